"""How a model's builds are scored and chosen."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from gemsbok.settings.base import Section

MOST_CANDIDATES = 1000


class Range(Section):
    """Whole numbers if both ends are."""

    min: int | float
    max: int | float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError("min is above max")
        if self.log and self.min <= 0:
            raise ValueError("a range with log = true starts above 0")
        return self


def _choices(given: Any) -> Any:
    if isinstance(given, dict):
        return Range(**given)
    if not isinstance(given, list | Range) or given == []:
        raise ValueError("give a list of values, or a range such as {min = 2, max = 10}")
    return given


class Selection(Section):
    test_fraction: float = Field(default=0.1, ge=0, lt=1)
    vary: dict[str, Annotated[Range | list[Any], BeforeValidator(_choices)]] = {}
    search: Literal["grid", "random"] = "grid"
    candidates: int | None = Field(default=None, ge=1, le=MOST_CANDIDATES)
    parallelism: int = Field(default=4, ge=1, le=64)
    threshold: float | None = None
    tolerance: float = Field(default=0.2, ge=0)
    max_rows: int = Field(default=5_000_000, ge=100)

    @model_validator(mode="after")
    def _has_a_test(self) -> Self:
        if not self.test_fraction and (self.vary or self.threshold is not None):
            raise ValueError("vary and threshold need a test_fraction above 0")
        return self
