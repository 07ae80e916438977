"""Builds a recommender's generation as Ray tasks over blocks of rows.

Events are exchanged by user, and their pairs once more by item. The factors are then solved a side
at a time, each block against the whole of the other side.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gemsbok.app import Array, History, Trained
from gemsbok.apps.als import history, solver, topn
from gemsbok.apps.als.history import Events, Pairs
from gemsbok.apps.als.loss import Loss
from gemsbok.apps.als.settings import AlsSettings
from gemsbok.dataflow import Flow, Shared, by_hash, by_range
from gemsbok.errors import GemsbokError
from gemsbok.ids import Ids, hashes

_ONE_BLOCK = 50_000  # events
_BLOCK = 6_000_000
_MOSTLY = 0.95
_ROW_COST = 8  # solving a row costs about as much as this many of its pairs


class _Summary(NamedTuple):
    """What the driver needs of a block of users. Its items are numbered within the block."""

    users: pa.Array
    items: pa.Array
    events_per_user: Array
    items_per_user: Array
    users_per_item: Array
    sizes: Array
    useful: bool


def train(data: History, settings: AlsSettings) -> Trained:
    return Build(data, settings).finish(settings)


class Build:
    """Prepares the events. `sample` has tables with all events of a `share` of the users."""

    def __init__(self, data: History, settings: AlsSettings, share: float = 0) -> None:
        blocks = 1 if data.rows <= _ONE_BLOCK else 2 * -(-data.rows // (2 * _BLOCK))
        rows = data.read(None).map(_compact, settings, share > 0).exchange(by_hash("user"), blocks)
        prepared = rows.map(_prepare, settings, data.now, share).unzip(4)
        described, self._events, self._pairs, self.sample = prepared
        del rows, prepared  # each flow holds its blocks in the object store

        self.users, self.items = Ids(), Ids()
        self._summaries: list[_Summary] = []
        self._numbers = []
        for summary in described:
            self.users.add(summary.users)
            self._numbers.append(self.items.add(summary.items))
            self._summaries.append(summary)
        if not any(summary.useful for summary in self._summaries):
            raise GemsbokError(
                "nothing is left to train on: every event was deleted, has no strength above 0, "
                "or has faded under `decay` and `zero_threshold`"
            )
        sizes = np.sum([summary.sizes for summary in self._summaries], axis=0)
        self.typical = history.median(sizes)
        self.varied = history.share_of_ones(sizes) < _MOSTLY  # whether damping matters

    def latest(self, share: float) -> list[Events]:
        """That share of each block's events."""
        return self._events.map(_latest, Flow.of(self._numbers), share).collect()

    def finish(self, settings: AlsSettings) -> Trained:
        """Solve the factors, once. `settings` may differ from the first in their damping."""
        users, items, summaries, numbers = self.users, self.items, self._summaries, self._numbers
        blocks, events, typical = len(summaries), self._events, self.typical
        item_counts = np.zeros(len(items), np.int32)
        for summary, own in zip(summaries, numbers, strict=True):
            item_counts[own] += summary.users_per_item
        user_bounds = np.cumsum([0, *(len(summary.users) for summary in summaries)])
        cost = np.cumsum(item_counts + _ROW_COST, dtype=np.int64)
        item_bounds = np.append(
            np.searchsorted(cost, np.arange(blocks) * cost[-1] // blocks), len(items)
        )

        user_spans, item_spans = (Flow.of(pairwise(b.tolist())) for b in (user_bounds, item_bounds))
        by_user = self._pairs.map(_renumber, Flow.of(numbers), settings, typical).run()
        del self._pairs, self.sample
        triples = by_user.map(_triples, user_spans).exchange(by_range("item", item_bounds), blocks)
        by_item = triples.map(_by_item, item_spans).run()
        del triples

        # Seeded by id, so that the model does not depend on how users fell into blocks.
        codes = np.concatenate([hashes(summary.users) for summary in summaries])
        x = np.empty((len(users), settings.rank), np.float32)
        x[np.argsort(codes)] = solver.initial(len(users), settings.rank, settings.seed)
        xs, ys = (
            _Factors(x, by_user, user_spans),
            _Factors(np.zeros((len(items), settings.rank), np.float32), by_item, item_spans),
        )
        for _ in range(settings.iterations):
            ys.improve(settings.loss, xs)
            xs.improve(
                settings.loss, ys
            )  # users last, so that they are as the speed layer solves them
        index = Flow.of([ys.shared]).map(topn.build_index).run()

        lengths = np.concatenate([[0], *(summary.events_per_user for summary in summaries)])
        return pack(
            users=users,
            items=items,
            x=xs.matrix,
            y=ys.matrix,
            history_parts=(
                np.cumsum(lengths),
                (own[block.others] for own, block in zip(numbers, events, strict=True)),
                (block.strengths for block in events),
                (block.times for block in events),
            ),
            counts=(np.concatenate([summary.items_per_user for summary in summaries]), item_counts),
            index=index.collect()[0],
            typical=typical,
        )


def pack(
    *,
    users: Ids,
    items: Ids,
    x: Array,
    y: Array,
    history_parts: tuple[Array | Iterator[Array], ...],
    counts: tuple[Array, Array],
    index: dict[str, Array],
    typical: float,
) -> Trained:
    """Format 1 of a generation: the arrays that `AlsModel` opens."""
    return {
        **users.arrays("users.ids"),
        **items.arrays("items.ids"),
        "users.vectors": x,
        "items.vectors": y,
        "users.gram": solver.gram(x),
        "items.gram": solver.gram(y),
        "users.counts": counts[0].astype(np.int32),
        "items.counts": counts[1].astype(np.int32),
        **{
            f"history.{name}": part
            for name, part in zip(Events._fields, history_parts, strict=True)
        },
        **{f"index.{name}": array for name, array in index.items()},
        "typical": np.array([typical]),
    }


class _Factors:
    """One side's matrix, in the object store, and the blocks of pairs that it is solved from."""

    def __init__(self, matrix: Array, blocks: Flow, spans: Flow) -> None:
        self.matrix, self._blocks, self._spans = matrix, blocks, spans
        self.shared, self.gram = Shared.of(matrix), solver.gram(matrix)

    def improve(self, loss: Loss, other: "_Factors") -> None:
        solved = self._blocks.map(
            _improve, self._spans, loss, self.shared, other.shared, other.gram
        )
        gram = np.zeros(self.gram.shape)
        for (start, stop), (rows, part) in zip(self._spans, solved, strict=True):
            self.matrix[start:stop] = rows
            gram += part
        self.shared, self.gram = Shared.of(self.matrix), gram.astype(np.float32)


def _compact(rows: pa.Table, settings: AlsSettings, with_baskets: bool) -> pa.Table:
    strengths, times = history.strengths_and_times(rows, settings.weights)
    users = history.visitors(rows)
    columns = {"user": users, "item": rows["item"], "strength": strengths, "time": times}
    if with_baskets:  # 16 bits tell one user's baskets apart, and 0 is none
        columns["basket"] = np.zeros(len(rows), np.uint16)
        if "basket" in rows.column_names:
            codes = 1 + hashes(rows["basket"]) % np.uint64(2**16 - 1)
            columns["basket"][:] = codes * rows["basket"].is_valid().to_numpy()
    return pa.table(columns)


def _sample(rows: pa.Table, chosen: Array) -> pa.Table:
    """As the events came, but with weighted strengths."""
    rows = rows.filter(chosen)
    strengths, baskets = rows["strength"].to_numpy(), rows["basket"].to_numpy()
    return pa.table(
        {
            "user": rows["user"],
            "item": rows["item"],
            "strength": np.nan_to_num(strengths),
            "time": rows["time"].cast(pa.timestamp("ms", "UTC")),
            "delete": np.isnan(strengths),
            "basket": pa.array(baskets, mask=baskets == 0).cast(pa.string()),
        }
    )


def _latest(events: Events, numbers: Array, share: float) -> Events:
    if share < 1 and len(events.times):
        cut = np.quantile(
            events.times[:: 1 + len(events.times) // 10_000], 1 - share, method="lower"
        )
        kept = events.times > cut
        room = max(0, round(share * len(kept)) - kept.sum())
        kept[np.flatnonzero(events.times == cut)[:room]] = True  # a file without times has just one
        events = history.only(events, kept)
    return events._replace(others=numbers[events.others])


def _prepare(
    rows: pa.Table, settings: AlsSettings, now: int, share: float
) -> tuple[_Summary, Events, Pairs, pa.Table | None]:
    users, items = Ids(), Ids()
    user, item = users.add(rows["user"]), items.add(rows["item"])
    strengths, times = rows["strength"].to_numpy(), rows["time"].to_numpy()
    starts, order = history.group(user, len(users))
    events = history.settle(Events(starts, item[order], strengths[order], times[order]))
    # Ids whose events were all deleted get no number.
    kept_users = np.flatnonzero(np.diff(events.starts))
    used = np.bincount(events.others, minlength=len(items)) > 0
    events = events._replace(
        starts=np.append(events.starts[kept_users], len(events.others)),
        others=events.others
        if used.all()
        else (np.cumsum(used, dtype=np.int32) - 1)[events.others],
    )
    pairs = history.aggregate(events, settings, now)
    known = history.known(events) if settings.zero_threshold else pairs
    summary = _Summary(
        users.take(kept_users),
        items.take(np.flatnonzero(used)),
        np.diff(events.starts),
        np.diff(known.starts),
        np.bincount(known.others).astype(np.int32),
        history.sizes(pairs.values),
        bool((pairs.values > 0).any() if settings.implicit else len(pairs.values)),
    )
    sample = None
    if share:  # by the hash's low bits, as its high ones chose the block
        drawn = hashes(users.take(np.arange(len(users)))) % np.uint64(2**20) < share * 2**20
        sample = _sample(rows, drawn[user])
    return summary, events, pairs, sample


def _renumber(pairs: Pairs, numbers: Array, settings: AlsSettings, typical: float) -> Pairs:
    return Pairs(pairs.starts, numbers[pairs.others], history.damp(pairs.values, settings, typical))


def _triples(pairs: Pairs, span: tuple[int, int]) -> pa.Table:
    users = np.repeat(np.arange(*span, dtype=np.int32), np.diff(pairs.starts))
    return pa.table({"user": users, "item": pairs.others, "value": pairs.values})


def _by_item(triples: pa.Table, span: tuple[int, int]) -> Pairs:
    starts, order = history.group(triples["item"].to_numpy() - span[0], span[1] - span[0])
    return Pairs(starts, triples["user"].to_numpy()[order], triples["value"].to_numpy()[order])


def _improve(
    pairs: Pairs, span: tuple[int, int], loss: Loss, own: Array, other: Array, other_gram: Array
) -> tuple[Array, Array]:
    rows = own[span[0] : span[1]].copy()
    solver.improve(loss, *pairs, other, other_gram, rows)
    return rows, solver.gram(rows)
