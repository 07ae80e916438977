from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemsbok.app import History
from gemsbok.apps import wordcount
from gemsbok.dataflow import Flow
from gemsbok.errors import BadRow
from gemsbok.settings import Section

APP = wordcount.WordCount(Section())
lines = st.lists(
    st.lists(st.sampled_from("abcdeé"), min_size=1).map(" ".join), min_size=1, max_size=6
)


def table(texts):
    return pa.table({"text": texts})


@settings(max_examples=20)
@given(lines, lines, lines, lines)
def test_counts_are_exact_through_a_build_a_checkpoint_and_updates(joined, a, b, c, d):
    history = History(lambda _: Flow.of([table(a), table(b)]), 300_000, 0)
    arrays = APP.train(history)
    arrays["counts"] = np.concatenate(arrays["counts"])
    first, second, serving = (APP.load(arrays, int) for _ in range(3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wordcount, "_PAIRS_AT_ONCE", 10)
        serving.apply(first.learn(table(c)))
        second.apply(first.changes())
        serving.apply(second.learn(table(d)))
    split = [line.split() for line in a + b + c + d]
    assert serving.every(0) == Counter(word for words in split for word in words)
    others = {
        w: {o for words in split if w in words for o in words} - {w} for w in serving.every(0)
    }
    assert serving.every(1) == {word: len(met) for word, met in others.items()}


@pytest.mark.parametrize("line", [" ", None, "a " * 1001])
def test_an_empty_or_endless_line_is_refused(line):
    with pytest.raises(BadRow, match="row 2: a line takes 1 to 1000 words"):
        APP.check(table(["fine", line]))
