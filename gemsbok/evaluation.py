"""What `gemsbok evaluate` asks of an app, and what it gets back."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Plan:
    test_fraction: float = 0.2  # the latest events, which the build does not see
    events: int = 15_000  # of those, how many to replay
    how_many: int = 10
    repeats: bool = True  # with false, only a user's first event with each item is kept


@dataclass(frozen=True)
class Measures:
    """Of one way to rank. The first two are None if nothing was asked."""

    events: int
    hit_rate: float | None  # the share of events whose item was in the list
    ndcg: float | None  # the mean over asks
    coverage: float  # the share of all items that were in some list


@dataclass(frozen=True)
class Report:
    how_many: int
    trained_on: int
    replayed: int
    asks: int
    items: int
    choices: dict[str, Any]
    recommend: dict[str, dict[str, Measures]]  # by method, then "all", "new" or "returning" users
    related: dict[str, Measures]  # by method
    course: dict[str, list[float]]  # by method, the hit rate in each stretch of the replay
