"""A generation's trees, and what their leaves have learned since."""

from collections.abc import Callable
from math import sqrt

import numpy as np
import pyarrow as pa

from gemsbok import threads
from gemsbok.app import Array, Arrays, Model, Score, Tables, unpacked
from gemsbok.apps.forest import leaves
from gemsbok.apps.forest.bins import Bins
from gemsbok.apps.forest.trees import Trees
from gemsbok.table import values
from gemsbok.table.features import Features

_ROWS_FOR_A_THREAD = 1000
_CELLS = 6_000_000  # rows × trees, or rows × classes, worked on at once
_LEARNED_CELLS = 500_000


class ForestModel(Model):
    """Updates are the binned rows themselves, which each copy adds to its own leaves: a row is
    far smaller than the leaves that it changes, one in each tree."""

    def __init__(self, arrays: Arrays, named: Callable[[pa.Table], pa.Table]) -> None:
        """`named` gives stored rows under their columns' names."""
        self.features, self._named = Features.open(arrays), named
        self.bins = Bins(*(arrays[name] for name in Bins._fields))
        self.trees = Trees(*(arrays[name] for name in Trees._fields))
        about = unpacked(arrays["about"])
        self.importances: list[float] = about["importances"]
        self._baseline: float = about["baseline"]
        assert self.features.target
        self.target = self.features.target
        self.labels = list(self.target.categories or ())  # and then those first seen live
        self._new_codes: dict[values.Key, int] = {}
        self.live, self._entries = leaves.Live.empty(), 1

    def answers(self, rows: Array) -> Array:
        """For each row of inputs, the probability of each class, or one number."""
        return self._in_lots(rows, lambda found: found)

    def predict(self, rows: Array) -> Array:
        """For each row of inputs, the index of its likeliest label, or its number."""
        return self._in_lots(rows, lambda found: found.argmax(1) if self.labels else found[:, 0])

    def _in_lots(self, rows: Array, keep: Callable[[Array], Array]) -> Array:
        trees, live, classes = self.trees, self.live, len(self.labels)

        def answer(lot: Array) -> Array:
            return keep(leaves.answers(trees, live, trees.leaves(self.bins.binned(lot)), classes))

        cells = len(rows) * max(len(trees.roots), classes)
        shares = threads.shares(len(rows), _ROWS_FOR_A_THREAD)
        if shares == 1 and cells < _CELLS:
            return answer(rows)
        lots = np.array_split(rows, shares * (1 + cells // (_CELLS * shares)))
        return np.concatenate(threads.each(answer, lots))

    def score(self, test: pa.Table) -> Score | None:
        wanted = self.features.targets(test)
        known = ~np.isnan(wanted)
        if not known.any():
            return None
        found, wanted = self.predict(self.features.matrix(test)[known]), wanted[known]
        if self.labels:
            right, trivial = np.mean(found == wanted), np.mean(wanted == self._baseline)
            error = sqrt(right * (1 - right) / len(wanted))
            return Score(f"accuracy of {self.target.name}", float(right), float(trivial), error)
        (rmse, error), (baseline, _) = _rmse(found, wanted), _rmse(self._baseline, wanted)
        return Score(f"RMSE of {self.target.name}", rmse, baseline, error, lower_is_better=True)

    def learn(self, rows: pa.Table) -> Tables:
        targets, labels = self._targets(rows)
        known = ~np.isnan(targets)
        binned = self.bins.binned(self.features.matrix(rows)[known])
        bins = pa.FixedSizeListArray.from_arrays(binned.ravel(), binned.shape[1])
        changes = {"rows": pa.table({"bins": bins, "target": targets[known]})} | _labels(labels)
        self.apply(changes)
        return changes

    def _targets(self, rows: pa.Table) -> tuple[Array, list[str]]:
        """And the labels that are new, whose codes follow those of `labels`."""
        targets, new = self.features.targets(rows), dict[values.Key, str]()
        if self.target.categories is None:
            return targets, []
        unseen = targets == len(self.target.categories)
        if unseen.any():
            words = values.whole(self._named(rows.filter(unseen))[self.target.name])
            coded, codes = words.dictionary_encode(), dict(self._new_codes)
            distinct = coded.dictionary.to_pylist()
            for word in distinct:
                if (key := values.key(word)) not in codes:
                    codes[key], new[key] = len(self.labels) + len(new), word
            found = np.array([codes[values.key(word)] for word in distinct])
            targets[unseen] = found[coded.indices.to_numpy()]
        return targets, list(new.values())

    def apply(self, changes: Tables) -> None:
        for label in changes["labels"]["label"].to_pylist() if "labels" in changes else ():
            self._new_codes[values.key(label)] = len(self.labels)
            self.labels.append(label)
        if "leaves" in changes:
            self._add(*(column.to_numpy() for column in changes["leaves"].columns))
        if "rows" in changes:
            trees = len(self.trees.roots)
            for lot in changes["rows"].to_batches(_LEARNED_CELLS // trees):
                binned = lot["bins"].flatten().to_numpy().reshape(-1, len(self.features.inputs))
                reached = self.trees.leaves(binned)
                self._add(reached, np.tile(lot["target"], trees), np.ones(len(reached)))

    def _add(self, reached: Array, targets: Array, counts: Array) -> None:
        if not len(reached):
            return
        if (needed := self._entries + len(reached)) > len(self.live.counts):
            self.live = self.live.grown(len(self.trees.weights), 2 * needed)
        self._entries = self.live.add(self._entries, reached, targets, counts, not self.labels)

    def changes(self) -> Tables:
        live, used = self.live, slice(1, self._entries)
        learned = {"leaf": live.leaves, "value": live.values, "count": live.counts}
        table = pa.table({name: array[used].copy() for name, array in learned.items()})
        return {"leaves": table} | _labels(self.labels[len(self.target.categories or ()) :])


def _labels(labels: list[str]) -> dict[str, pa.Table]:
    return {"labels": pa.table({"label": labels})} if labels else {}


def _rmse(found: Array | float, wanted: Array) -> tuple[float, float]:
    """And its standard error, by the delta method."""
    errors = found - wanted
    unit = float(np.abs(errors).max())  # or the squares might overflow
    if not unit:
        return 0, 0
    squares = (errors / unit) ** 2
    root = sqrt(squares.mean())
    return unit * root, unit * float(squares.std()) / sqrt(len(squares)) / (2 * root)
