"""What a request and the settings may ask of a ranking, beyond its page."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from gemsbok.apps.als.catalogue.language import parse
from gemsbok.errors import BadInput

MOST_BOOSTS, MOST_CAPS, MOST_IDS = 10, 5, 100_000
Factor = Annotated[float, Field(ge=1e-3, le=1e3)]
Cap = Annotated[int, Field(ge=1)]


def _parsed(text: str) -> str:
    try:
        parse(text, "in the filter")
    except BadInput as error:
        raise ValueError(str(error)) from None
    return text


StandingFilter = Annotated[str, AfterValidator(_parsed)]


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else () if given is None else [given]


def _ids(given: Any) -> Any:
    return [str(each) if type(each) is int else each for each in _listed(given)]


def _pairs(example: str, number_first: bool) -> BeforeValidator:
    """From `{text: number}` in a body, or from texts such as the `example`."""

    def pair(given: Any) -> Any:
        if not isinstance(given, str):
            return given
        if ":" not in given:
            raise ValueError(f"write it as in {example}")
        return given.split(":", 1)[::-1] if number_first else given.rsplit(":", 1)

    return BeforeValidator(
        lambda given: list(
            given.items() if isinstance(given, Mapping) else map(pair, _listed(given))
        )
    )


_Texts = Annotated[tuple[str, ...], BeforeValidator(_listed), Field(max_length=200)]
_Ids = Annotated[tuple[str, ...], BeforeValidator(_ids), Field(max_length=MOST_IDS)]
_AS_TEXTS: dict[str, Any] = {"items": {"type": "string"}}  # in OpenAPI


class Wishes(BaseModel, frozen=True):
    filter: _Texts = ()
    exclude: _Ids = ()
    candidates: _Ids = ()
    boost: Annotated[tuple[tuple[str, Factor], ...], _pairs("2:brand='Acme'", True)] = Field(
        default=(), max_length=MOST_BOOSTS, json_schema_extra=_AS_TEXTS
    )
    cap: Annotated[tuple[tuple[str, Cap], ...], _pairs("category:2", False)] = Field(
        default=(), max_length=MOST_CAPS, json_schema_extra=_AS_TEXTS
    )
    fields: _Texts = ()
