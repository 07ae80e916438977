"""Time as records carry it: milliseconds since 1970, UTC."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

Clock = Callable[[], int]
DAY = 86_400_000


def now() -> int:
    return time.time_ns() // 1_000_000


def millis(span: timedelta) -> int:
    return span // timedelta(milliseconds=1)


def iso(moment: int) -> str:
    return datetime.fromtimestamp(moment / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
