"""A forest as PMML: a `MiningModel` that averages one `TreeModel` for each tree.

A comparison with a missing value is not true, so each split's first child is the one that missing
values do not take, and its second takes whatever is left.
"""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from gemsbok.apps import pmml
from gemsbok.apps.forest import leaves
from gemsbok.apps.forest.model import ForestModel
from gemsbok.apps.pmml import element
from gemsbok.errors import TooLarge

_MOST_BYTES, _LEAF_BYTES, _CLASS_BYTES = 10**9, 200, 50


def as_pmml(model: ForestModel) -> bytes:
    most = _MOST_BYTES // (_LEAF_BYTES + _CLASS_BYTES * len(model.labels))
    if (count := len(model.trees.weights)) > most:
        raise TooLarge(
            f"the forest has {count:,} leaves, and its PMML would take over 1 GB; "
            f"train it with max_leaves = {most} or fewer trees"
        )
    writer = _Writer(model)
    target = model.target._replace(categories=writer.labels or None)
    return pmml.document(model.features, writer.forest(), target)


class _Writer:
    def __init__(self, model: ForestModel) -> None:
        self._model, self._trees = model, model.trees
        # Copied, as the model goes on learning, and before the labels, which thus cover it.
        self._live = leaves.Live(*map(np.copy, model.live))
        self.labels = list(model.labels)
        self._function = "classification" if self.labels else "regression"
        self._test, self._leaf = (
            lru_cache(50_000)(self._test_text),
            lru_cache(5000)(self._leaf_text),
        )

    def forest(self) -> Iterator[str]:
        features = self._model.features
        yield f'<MiningModel functionName="{self._function}">'
        yield pmml.mining_schema(features, self._model.importances)
        yield '<Segmentation multipleModelMethod="average">'
        start = f'<TreeModel functionName="{self._function}" splitCharacteristic="binarySplit">'
        start += pmml.mining_schema(features)
        for number, root in enumerate(self._trees.roots.tolist()):
            nodes = "".join(self._nodes(root))
            yield f'<Segment id="{number}"><True/>{start}{nodes}</TreeModel></Segment>'
        yield "</Segmentation></MiningModel>"

    def _nodes(self, root: int) -> Iterator[str]:
        splits = self._trees.splits.reshape(-1, 4)
        pending: list[tuple[int, str] | None] = [(root, "<True/>")]  # trees may be very deep
        while pending:
            if (top := pending.pop()) is None:
                yield "</Node>"
            elif top[0] < 0:
                yield top[1].join(self._leaf(self._held(~top[0])))
            else:
                column, test, *children = splits[top[0]].tolist()
                predicate, side = self._test(column >> 1, column & 1, test)
                yield "<Node>" + top[1]
                pending += None, (children[1 - side], "<True/>"), (children[side], predicate)

    def _test_text(self, column: int, shift: int, test: int) -> tuple[str, int]:
        """A predicate that no missing value meets, and the side of the rows that do."""
        name, _, categories = self._model.features.inputs[column]
        if categories is None:
            if test + shift == 0:
                return element("SimplePredicate", field=name, operator="isNotMissing"), 1
            bins = self._model.bins
            edge = bins.edges[bins.edge_starts[column] + test + shift - 1]
            operator = "lessOrEqual" if shift else "greaterThan"
            return element("SimplePredicate", field=name, operator=operator, value=edge), 1 - shift
        mask = np.unpackbits(
            self._trees.masks[~test:], count=len(categories) + 2, bitorder="little"
        )
        missing, *sides, unseen = mask.tolist()
        listed = [word for word, side in zip(categories, sides, strict=True) if side != unseen]
        if not listed:
            return element("SimplePredicate", field=name, operator="isNotMissing"), unseen
        return pmml.is_among(name, listed, missing == unseen), 1 - missing

    def _held(self, leaf: int) -> tuple[tuple[float, float], ...]:
        """A leaf's classes, or its one mean, each with a count."""
        trees, live = self._trees, self._live
        learned = list(live.entries(leaf))
        if not self.labels:
            mean, count = float(trees.means[leaf]), float(trees.weights[leaf])
            for value, more in learned:
                count += more
                mean = leaves.towards(mean, value, more / count)
            return ((mean, count),)
        own = slice(trees.starts[leaf], trees.starts[leaf + 1])
        counts = Counter(
            dict(zip(trees.classes[own].tolist(), trees.counts[own].tolist(), strict=True))
        )
        counts.update(dict(learned))
        return tuple(sorted(counts.items()))

    def _leaf_text(self, held: tuple[tuple[float, float], ...]) -> tuple[str, str]:
        """What comes before its predicate, and after."""
        total = sum(count for _, count in held)
        if not self.labels:
            return f'<Node score="{held[0][0]}" recordCount="{total:.0f}">', "</Node>"
        counts = dict.fromkeys(self.labels, 0)  # pypmml averages no class that a leaf omits
        counts |= {self.labels[int(code)]: int(count) for code, count in held}
        shares = [element("ScoreDistribution", value=k, recordCount=n) for k, n in counts.items()]
        node = element("Node", score=max(counts, key=counts.__getitem__), recordCount=int(total))
        return node.removesuffix("/>") + ">", "".join(shares) + "</Node>"
