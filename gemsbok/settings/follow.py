"""A topic of someone else's that a model takes its events from."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, SecretStr, ValidationError, WrapValidator, model_validator

from gemsbok.settings.base import Section, matching

Topic = Annotated[str, matching(r"[A-Za-z0-9._-]{1,249}", "a topic has letters, digits and ._-")]
Registry = Annotated[
    str,
    matching(
        r"https?://[^/@?#\s]+(/[^?#\s]*)?",
        "give an http:// or https:// address; credentials go in registry_username and "
        "registry_password",
    ),
]


def _or_else(advice: str) -> WrapValidator:
    """One piece of advice, in place of a complaint for each member of a union."""

    def check(given: Any, validate: Any) -> Any:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError(advice) from None

    return WrapValidator(check)


class Follow(Section):
    topic: Topic
    format: Literal["oryx", "json", "avro"]
    fields: dict[str, str] = {}
    start: Annotated[
        Literal["earliest", "latest"] | AwareDatetime,
        _or_else('give "earliest", "latest" or a time with its zone, such as 2025-05-01T12:00:00Z'),
    ] = "earliest"
    schemas: Annotated[
        Path | dict[int, Path],
        _or_else('give an .avsc file, or files by schema id, such as {7 = "click.avsc"}'),
    ] = {}
    registry: Registry | None = None
    registry_username: str | None = None
    registry_password: SecretStr | None = None
    registry_ca: Path | None = None

    @model_validator(mode="after")
    def _suits_the_format(self) -> Self:
        if (self.format == "avro") != bool(self.registry or self.schemas):
            raise ValueError('format = "avro" needs registry or schemas, and no other takes them')
        if self.registry and isinstance(self.schemas, Path):
            raise ValueError('beside a registry, give schemas by id, such as {7 = "click.avsc"}')
        if self.format == "oryx" and self.fields:
            raise ValueError("Oryx's lines are read by position, so they take no fields")
        if (self.registry_username is None) != (self.registry_password is None):
            raise ValueError("registry_username and registry_password go together")
        return self
