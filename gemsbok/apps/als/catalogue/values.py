"""What a field's value means. The function of one value is the rule, and that of many obeys it.

A value is a number or a text. True is 1, false is 0, a date is its epoch milliseconds, and a text
that spells one of those is that number. So it does not matter how a sender typed a field.
"""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.app import Array
from gemsbok.reading.cells import each_distinct

EXACT = 10**15  # a whole number from here on is a code, whose last digits a float would lose
_NUMBER = r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?"  # 007 is a code too
_DATE = r"[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}[-+:.0-9Z]*)?"
_FLAGS = dict.fromkeys(["true", "yes", "y"], 1.0) | dict.fromkeys(["false", "no", "n"], 0.0)
_IS_NUMBER, _IS_DATE = re.compile(_NUMBER).fullmatch, re.compile(_DATE).fullmatch


def number(text: str) -> float:
    """NaN for a text that spells none."""
    if _IS_NUMBER(text):
        return float(text)
    if _IS_DATE(text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    return _FLAGS.get(text.lower(), math.nan) if len(text) < 6 else math.nan


def numbers(texts: pa.Array) -> Array:
    found = np.full(len(texts), np.nan)
    any_kind = pc.match_substring_regex(texts, rf"^({_NUMBER}|{_DATE}|(?i:{'|'.join(_FLAGS)}))$")
    if any_kind.true_count:
        found[any_kind.to_numpy(zero_copy_only=False)] = _spelled(texts.filter(any_kind))
    return found


def _spelled(texts: pa.Array) -> Array:
    for kind in (pa.float64(), pa.timestamp("ms"), pa.timestamp("ms", "UTC")):
        with suppress(pa.ArrowInvalid):
            texts[:1].cast(kind)  # a cast that fails is slow, so try one first
            return np.asarray(texts.cast(kind)).astype(np.float64)
    return np.asarray(each_distinct(texts, number, pa.float64()).values)
