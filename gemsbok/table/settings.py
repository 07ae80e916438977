"""The settings that every table model has."""

from collections import Counter
from typing import Literal

from pydantic import Field, field_validator

from gemsbok.settings.base import Section

Type = Literal["number", "category", "text", "ignore"]
Task = Literal["classification", "regression"]
MOST_COLUMNS = 2000


class TableSettings(Section):
    columns: list[str] | None = Field(default=None, min_length=1, max_length=MOST_COLUMNS)
    types: dict[str, Type] = {}
    missing: list[str] | None = None  # in place of the usual marks, such as NA

    @field_validator("columns")
    @classmethod
    def _distinct(cls, names: list[str] | None) -> list[str] | None:
        for name, count in Counter(map(str.strip, names or ())).items():
            if count > 1 or not name:
                raise ValueError(f"{name!r} is there twice" if name else "a name is empty")
        return names and [name.strip() for name in names]

    @field_validator("missing")
    @classmethod
    def _no_numbers(cls, marks: list[str] | None) -> list[str] | None:
        for mark in marks or ():
            if mark.strip(" +-").replace(".", "").isdigit():
                raise ValueError(f"{mark!r} is a number, which cannot mark a missing value")
        return marks and [mark.strip() for mark in marks]


class TargetSettings(TableSettings):
    target: str
    task: Task | None = None
