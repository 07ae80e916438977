"""Places an item from its fields, by a ridge regression from their tokens to the factors.

A token is a field's value, a number's rough size, or a word of a text. The regression predicts the
mean vector of such items, which is short where the fields say little: so an item without events
does not displace those that are known to suit a user.
"""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from gemsbok.app import Array
from gemsbok.apps.als.catalogue import fields
from gemsbok.ids import hashes, text_buffers
from gemsbok.kernels import reads, typed, writes

SAMPLE = 30_000  # items to fit on
_TOKENS, _WORDS = 20_000, 32  # in all, and of one text
_RIDGE, _STEPS = 20.0, 20
_YEAR = 31_556_952_000  # milliseconds
_SALTS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


class _Tokens(NamedTuple):
    rows: Array
    codes: Array
    weights: Array


@typed(reads("int64"), reads("uint8"))
def _words(ends: Array, data: Array) -> tuple[Array, Array]:
    """For texts of several words: each word's text, and its hash in lower case."""
    room = min(_WORDS * len(ends), (ends[-1] - ends[0]) // 2 + len(ends))
    texts, codes, size = np.empty(room, np.int32), np.empty(room, np.uint64), 0
    for text in range(len(ends) - 1):
        first, code = size, np.uint64(0)
        for at in range(ends[text], ends[text + 1] + 1):
            byte = data[at] if at < ends[text + 1] else 0
            if byte >= 128 or 48 <= byte <= 57 or 97 <= (byte | 32) <= 122:
                code = (code ^ np.uint64(byte | 32)) * np.uint64(0x100000001B3)
            elif code:
                texts[size], codes[size], code = text, code, np.uint64(0)
                size += 1
                if size - first == _WORDS:
                    break
        size -= size == first + 1
    return texts[:size], codes[:size]


@typed(reads("int32"), reads("int32"), reads("float32"), reads("float32", 2), writes("float32", 2))
def _add(to: Array, of: Array, weights: Array, source: Array, sums: Array) -> None:
    """A sparse matrix times a dense one."""
    for at, weight in enumerate(weights):
        into, row = sums[to[at]], source[of[at]]
        for j in range(len(row)):
            into[j] += weight * row[j]


def _tokens(found: dict[str, fields.Field], first: int) -> list[_Tokens]:
    tokens = []
    salts = hashes(pa.array(list(found), pa.string()))
    for salt, field in zip(salts, found.values(), strict=True):
        rows, ones = field.rows + np.int32(first), np.ones(len(field.rows), np.float32)
        tokens.append(_Tokens(rows, field.keys().view(np.uint64) ^ salt, ones))
        if len(at := np.flatnonzero(~np.isnan(field.numbers))):
            size = np.abs(numbers := field.numbers[at])
            rough = np.where(
                size > _YEAR, numbers / _YEAR, np.sign(numbers) * 2 * np.log2(1 + size)
            )
            codes = fields.number_keys(np.floor(rough)).view(np.uint64) ^ salt ^ _SALTS[0]
            tokens.append(_Tokens(rows[at], codes, ones[at]))
        if field.texts is not None:
            texts, codes = _words(*text_buffers(field.texts))
            weights = np.bincount(texts)[texts].astype(np.float32) ** -0.25
            tokens.append(_Tokens(rows[texts], codes ^ salt ^ _SALTS[1], weights))
    return tokens


def _joined(tokens: list[_Tokens]) -> _Tokens:
    none = _Tokens(np.zeros(0, np.int32), np.zeros(0, np.uint64), np.zeros(0, np.float32))
    return _Tokens(*map(np.concatenate, zip(none, *tokens, strict=True)))


class Placing(NamedTuple):
    codes: Array  # of the tokens, sorted
    vectors: Array  # of each token, and last that of any item
    described: int = 0  # how many of the trained items had fields then

    @classmethod
    def unfitted(cls, rank: int) -> Self:
        return cls(np.zeros(0, np.uint64), np.zeros((1, rank), np.float32))

    @classmethod
    def fit(cls, objects: pa.Array, factors: Array, described: int) -> Self:
        """By conjugate gradients, for all dimensions at once."""
        tokens = _joined([t for at, found in fields.read(objects) for t in _tokens(found, at)])
        codes, counts = np.unique(tokens.codes, return_counts=True)
        common = np.argsort(-counts, kind="stable")[:_TOKENS]
        codes = codes[np.sort(common[counts[common] > 1])]
        rows, columns, weights = _known(tokens, codes)
        mean, shape = factors.mean(axis=0), (len(codes), factors.shape[1])

        def back(values: Array) -> Array:
            _add(
                columns, rows, weights, values - values.mean(axis=0), sums := np.zeros(shape, "f4")
            )
            return sums

        def forth(values: Array) -> Array:
            _add(rows, columns, weights, values, sums := np.zeros(factors.shape, np.float32))
            return sums

        scale = (1 / (np.bincount(columns, weights**2, len(codes)) + _RIDGE)).astype("f4")[:, None]
        solution, residual = np.zeros(shape, np.float32), back(factors)
        direction = residual * scale
        size = (residual * direction).sum(axis=0)
        for _ in range(_STEPS):
            turned = back(forth(direction)) + _RIDGE * direction
            step = size / ((direction * turned).sum(axis=0) + 1e-30)
            solution += step * direction
            residual -= step * turned
            size, before = (residual**2 * scale).sum(axis=0), size
            direction = residual * scale + size / (before + 1e-30) * direction
        return cls(codes, np.vstack([solution, mean - forth(solution).mean(axis=0)]), described)

    def place(self, objects: pa.Array) -> Array:
        """A vector for each item's JSON."""
        found: Array = self.vectors[-1:].repeat(len(objects), axis=0)
        for start, lot in fields.read(objects) if len(self.codes) else ():
            _add(*_known(_joined(_tokens(lot, start)), self.codes), self.vectors, found)
        return found

    def table(self) -> pa.Table:
        """The last row has `described` for a code."""
        vectors = pa.FixedSizeListArray.from_arrays(self.vectors.reshape(-1), self.vectors.shape[1])
        return pa.table(
            {"code": np.append(self.codes, np.uint64(self.described)), "vector": vectors}
        )

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        codes, vectors = table["code"].to_numpy(), table["vector"].combine_chunks().flatten()
        return cls(codes[:-1], vectors.to_numpy().reshape(len(codes), -1), int(codes[-1]))


def _known(tokens: _Tokens, codes: Array) -> tuple[Array, Array, Array]:
    """Of the tokens among `codes`: their rows, places there, and weights."""
    places = codes.searchsorted(tokens.codes).astype(np.int32)
    known = np.append(codes, np.uint64(0))[places] == tokens.codes
    known &= places < len(codes)
    return tokens.rows[known], places[known], tokens.weights[known]


def sample(items: Array) -> Array:
    return np.sort(np.random.default_rng(0).permutation(items)[:SAMPLE])
