"""What every table of settings is made of."""

import re
from datetime import timedelta
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    model_validator,
)

from gemsbok.errors import BadSettings, unknown

M = TypeVar("M", bound=BaseModel)

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


Name = Annotated[
    str,
    matching(r"[a-z0-9][a-z0-9_-]{0,62}", "a name is up to 63 lower-case letters, digits, _ and -"),
]


def _duration(value: object) -> object:
    if isinstance(value, timedelta):
        return value
    # A bare number is refused: read in the wrong unit, an age limit would delete the archive.
    if match := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([smhd])\s*", str(value)):
        return float(match[1]) * _SECONDS[match[2]]
    raise ValueError('write a duration such as "30s", "15m", "6h" or "90d"')


Duration = Annotated[
    timedelta,
    BeforeValidator(_duration),
    PlainSerializer(lambda span: f"{span.total_seconds():f}s", when_used="json"),
    Field(gt=timedelta(0)),
]


class Section(BaseModel):
    """A table of settings that refuses an unknown key, naming the nearest one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and cls.model_config.get("extra") != "allow":
            for key in sorted(given.keys() - cls.model_fields.keys()):
                raise ValueError(unknown("key", key, cls.model_fields))
        return given


def validated(section: type[M], given: dict[str, Any], *place: str) -> M:
    """Build `section`, or say which key under `place` is wrong and why."""
    try:
        return section(**given)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            where = ".".join(map(str, (*place, *fault["loc"]))).removesuffix(".[key]") or "settings"
            faults.append(f"{where}: {fault['msg'].removeprefix('Value error, ')}")
        raise BadSettings("; ".join(faults)) from None
    except ValueError as error:
        raise BadSettings(str(error)) from error
