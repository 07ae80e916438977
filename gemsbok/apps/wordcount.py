"""Oryx's example app: for each word, how many different words have shared a line with it.

It also counts how often each word occurs, which shows at once if a line was counted twice.
"""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.app import Array, Arrays, History, Model, Tables, Trained
from gemsbok.clock import Clock
from gemsbok.dataflow import by_hash
from gemsbok.errors import BadInput, BadRow, UnknownId
from gemsbok.growing import with_room
from gemsbok.ids import Ids, hashes
from gemsbok.kinds import LineApp
from gemsbok.replies import NUMBER, TALLY
from gemsbok.routes import Ask, Query
from gemsbok.settings import Section

MOST_WORDS = 1000  # on one line, whose pairs grow with the square
_PAIRS_AT_ONCE = 2_000_000
_NO_PAIRS = np.zeros(0, np.uint64)
_LINES_PER_BLOCK = 200_000
_OCCURRENCES, _DISTINCT = 0, 1


def _split(lines: pa.Table) -> tuple[pa.Array, Array]:
    """Every word, and the line that it is on."""
    lists = pc.utf8_split_whitespace(lines["text"].combine_chunks())
    words, line = lists.flatten(), lists.value_parent_indices().to_numpy()
    real = pc.binary_length(words).to_numpy() > 0
    return words.filter(real), line[real]


class _Pairs:
    """A set of 64-bit names of pairs, as a few sorted arrays of falling size."""

    def __init__(self, stored: Array = _NO_PAIRS) -> None:
        self._stored = stored
        self.added: list[Array] = []

    def add(self, pairs: Array) -> Array:
        """Which of these are new. Of a pair that is given twice, the first is."""
        distinct, first = np.unique(pairs, return_index=True)
        for known in (self._stored, *self.added):
            if len(known):
                absent = known.take(np.searchsorted(known, distinct), mode="clip") != distinct
                distinct, first = distinct[absent], first[absent]
        while self.added and len(self.added[-1]) <= 2 * len(distinct):
            distinct = np.sort(np.concatenate([self.added.pop(), distinct]), kind="stable")
        self.added += [distinct] if len(distinct) else []
        new = np.zeros(len(pairs), bool)
        new[first] = True
        return new


def _facts(lines: pa.Table, seen: _Pairs | None = None) -> pa.Table:
    """For each word: its `occurrences`, and its `pairs` with other words that are not `seen`."""
    (words, line), ids, seen = _split(lines), Ids(), seen or _Pairs()
    word = ids.add(words)
    distinct = ids.take(np.arange(len(ids)))
    codes = hashes(distinct)
    on = np.unique(line.astype(np.int64) << 32 | word)
    on = pa.table({"line": on >> 32, "word": on & 0xFFFFFFFF})
    sizes = np.bincount(on["line"].to_numpy())
    steps = np.cumsum(sizes)[np.flatnonzero(np.diff(np.cumsum(sizes**2) // _PAIRS_AT_ONCE))]
    owners, names = [], []
    for start, stop in pairwise([0, *steps, len(on)]):
        some = on[start:stop]
        met = some.join(some.rename_columns(["line", "other"]), "line", join_type="inner")
        first, second = met["word"].to_numpy(), met["other"].to_numpy()
        first, second = first[first != second], second[first != second]
        pairs = codes[first] * np.uint64(0x9E3779B97F4A7C15) + codes[second]
        new = seen.add(pairs)
        owners.append(first[new].astype(np.int32))
        names.append(pairs[new])
    owner = np.concatenate(owners)
    starts = np.cumsum([0, *np.bincount(owner, minlength=len(ids))])
    lists = pa.LargeListArray.from_arrays(starts, np.concatenate(names)[np.argsort(owner)])
    occurrences = np.bincount(word, minlength=len(ids))
    return pa.table({"word": distinct, "occurrences": occurrences, "pairs": lists})


def _reduce(facts: pa.Table) -> tuple[pa.Array, Array, Array]:
    ids, lists = Ids(), facts["pairs"].combine_chunks()
    word = ids.add(facts["word"])
    pairs, first = np.unique(lists.flatten().to_numpy(), return_index=True)
    owners = word[lists.value_parent_indices().to_numpy()[first]]
    counts = np.zeros((len(ids), 2), np.int64)
    np.add.at(counts[:, _OCCURRENCES], word, facts["occurrences"].to_numpy())
    counts[:, _DISTINCT] = np.bincount(owners, minlength=len(ids))
    return ids.take(np.arange(len(ids))), counts, pairs


class Words(Model):
    def __init__(self, arrays: Arrays) -> None:
        self._ids, self._counts = Ids(arrays, "words"), arrays["counts"].copy()
        self._pairs = _Pairs(arrays["pairs"])
        self._changed: set[int] = set()

    def learn(self, rows: pa.Table) -> Tables:
        facts = _facts(rows, self._pairs)
        counts = np.column_stack([facts["occurrences"], pc.list_value_length(facts["pairs"])])
        numbers = self._ids.find_all(facts["word"])
        counts[numbers >= 0] += self._counts[numbers[numbers >= 0]]
        changes = {"words": _table(facts["word"], counts)}  # serving has no use for the pairs
        self.apply(changes)
        return changes

    def apply(self, changes: Tables) -> None:
        words = changes["words"]
        self._counts = with_room(self._counts, len(self._ids) + len(words))
        numbers = self._ids.add(words["word"])
        self._counts[numbers] = np.column_stack([words["occurrences"], words["distinct"]])
        self._changed.update(numbers.tolist())
        if "pairs" in changes:
            self._pairs.add(changes["pairs"]["pair"].to_numpy())

    def changes(self) -> Tables:
        numbers = np.fromiter(self._changed, np.int32)
        return {
            "words": _table(self._ids.take(numbers), self._counts[numbers]),
            "pairs": pa.table({"pair": np.concatenate([_NO_PAIRS, *self._pairs.added])}),
        }

    def one(self, word: str, column: int) -> int:
        if (number := self._ids.find(word)) < 0:
            raise UnknownId(word)
        return int(self._counts[number, column])

    def every(self, column: int) -> dict[str, int]:
        numbers = np.arange(len(self._ids))
        return dict(
            zip(self._ids.texts(numbers), self._counts[numbers, column].tolist(), strict=True)
        )


def _table(words: pa.Array, counts: Array) -> pa.Table:
    return pa.table(
        {"word": words, "occurrences": counts[:, _OCCURRENCES], "distinct": counts[:, _DISTINCT]}
    )


def _distinct(model: Words, ask: Ask) -> dict[str, int]:
    """For each word, how many different words have shared a line with it"""
    return model.every(_DISTINCT)


def _distinct_of(model: Words, ask: Ask, word: str) -> int:
    """How many different words have shared a line with this one"""
    try:
        return model.one(word, _DISTINCT)
    except UnknownId:
        ask.unknown = True
        raise BadInput(f"no such word: {word}") from None  # Oryx answers 400 here


def _count(model: Words, ask: Ask) -> dict[str, int]:
    """How often each word has occurred"""
    return model.every(_OCCURRENCES)


def _count_of(model: Words, ask: Ask, word: str) -> int:
    """How often this word has occurred"""
    return model.one(word, _OCCURRENCES)


class WordCount(LineApp[Section]):
    queries = (
        Query("distinct", _distinct, TALLY, scope="inspect"),
        Query("distinct/{word}", _distinct_of, NUMBER, quick=True),
        Query("count", _count, TALLY, scope="inspect"),
        Query("count/{word}", _count_of, NUMBER, quick=True),
    )

    def check(self, rows: pa.Table) -> None:
        words = np.bincount(_split(rows)[1], minlength=len(rows))
        for row in np.flatnonzero((words == 0) | (words > MOST_WORDS))[:1]:
            raise BadRow(int(row) + 1, f"a line takes 1 to {MOST_WORDS} words; it has {words[row]}")

    def train(self, history: History) -> Trained:
        blocks = -(-history.rows // _LINES_PER_BLOCK)
        facts = history.read(["text"]).map(_facts).exchange(by_hash("word"), blocks)
        words, counts, pairs = zip(*facts.map(_reduce), strict=True)
        ids = Ids()
        ids.add(pa.chunked_array(words))
        return {**ids.arrays("words"), "counts": counts, "pairs": np.sort(np.concatenate(pairs))}

    def load(self, arrays: Arrays, clock: Clock) -> Model:
        return Words(arrays)
