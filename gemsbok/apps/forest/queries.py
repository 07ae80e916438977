"""The routes that read a forest."""

from typing import TYPE_CHECKING

import numpy as np
import orjson

from gemsbok.app import Array
from gemsbok.errors import BadInput, NotFound, TooLarge
from gemsbok.replies import NUMBER, NUMBERS, RAW, SCORES, STRINGS, Shape, number_text
from gemsbok.routes import Ask, Query

if TYPE_CHECKING:
    from gemsbok.apps.forest.model import ForestModel

_HURRIED_BYTES, _HURRIED_STEPS = 2000, 600  # a step is one row's tree or class
_MOST_PROBABILITIES = 10_000_000
Distributions = tuple[list[str], Array]


def predict(model: "ForestModel", ask: Ask, row: str) -> str:
    """The likeliest label, or the number, for a line of CSV or a JSON object"""
    (found,) = model.predict(_one(model, ask, row)).tolist()
    return model.labels[found] if model.labels else number_text(found)


def predict_many(model: "ForestModel", ask: Ask) -> list[str]:
    """The likeliest label, or the number, for each row of the body"""
    found = model.predict(_many(model, ask))
    if not model.labels:
        return _texts(found)
    labels: list[str] = np.array(model.labels, object)[found].tolist()
    return labels


def distribution(model: "ForestModel", ask: Ask, row: str) -> list[tuple[str, float]]:
    """Each label with its probability"""
    _classifies(model)
    return list(zip(model.labels, model.answers(_one(model, ask, row))[0].tolist(), strict=False))


def distributions(model: "ForestModel", ask: Ask) -> Distributions:
    """Each label's probability for each row of the body; as text, under a line of labels"""
    _classifies(model)
    rows, most = _many(model, ask), _MOST_PROBABILITIES // len(model.labels)
    if len(rows) > most:
        raise TooLarge(f"with {len(model.labels):,} classes, send at most {most:,} rows at once")
    found = model.answers(rows)
    return model.labels[: found.shape[1]], found


def importances(model: "ForestModel", ask: Ask) -> list[tuple[str, float]]:
    """Each predictor's share of all that the splits gained, highest first"""
    names = [each.name for each in model.features.inputs]
    return sorted(zip(names, model.importances, strict=True), key=lambda pair: -pair[1])


def by_position(model: "ForestModel", ask: Ask) -> list[float]:
    """The importance of each column in order, 0 unless it is a predictor"""
    found = dict(importances(model, ask))
    return [found.get(name, 0.0) for name in model.features.names]


def at_position(model: "ForestModel", ask: Ask, n: str) -> float:
    """The importance of one column, counted from 0"""
    found = by_position(model, ask)
    try:
        position = int(n)
    except ValueError:
        raise NotFound(f"{n[:100]!r} is no column number; /importances goes by name") from None
    if not 0 <= position < len(found):
        raise BadInput(f"columns are numbered 0 to {len(found) - 1}")
    return found[position]


def _classifies(model: "ForestModel") -> None:
    if not model.labels:
        raise BadInput(f"{model.target.name!r} is a number, and has no classes; ask /predict")


def _one(model: "ForestModel", ask: Ask, row: str) -> Array:
    ask.slow_if(len(model.trees.roots) + len(model.labels) > _HURRIED_STEPS)
    return model.features.one(row)[None]


def _many(model: "ForestModel", ask: Ask) -> Array:
    ask.slow_if(sum(map(len, ask.parts)) > _HURRIED_BYTES)
    rows = model.features.many(ask.parts)
    ask.slow_if(len(rows) * (len(model.trees.roots) + len(model.labels)) > _HURRIED_STEPS)
    return rows


def _texts(numbers: Array) -> list[str]:
    """`number_text` of each. JSON differs from it only where Java writes an exponent."""
    listed = orjson.dumps(numbers.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].decode()
    texts, sizes = listed.split(",") if listed else [], np.abs(numbers.ravel())
    for at in np.flatnonzero((sizes >= 1e7) | ((sizes < 1e-3) & (sizes > 0))).tolist():
        texts[at] = number_text(float(texts[at]))
    return texts


def _as_text(found: Distributions) -> str:
    labels, shares = found
    head = ",".join(STRINGS.text([label])[:-1] for label in labels)
    rows = (
        line
        for lot in _lots(shares)
        for line in map(",".join, zip(*[iter(_texts(lot))] * len(labels), strict=True))
    )
    return "\n".join([head, *rows, ""])


def _as_json(found: Distributions) -> bytes:
    labels, shares = found
    lots = ([dict(zip(labels, row, strict=True)) for row in lot.tolist()] for lot in _lots(shares))
    return b"[%b]" % b",".join([orjson.dumps(lot)[1:-1] for lot in lots])


def _lots(shares: Array) -> list[Array]:
    """No one call may hold the GIL for long."""
    step = 1 + 20_000 // shares.shape[1]
    return [shares[start : start + step] for start in range(0, len(shares), step)]


_BY_LABEL = {"type": "object", "additionalProperties": {"type": "number"}}
_DISTRIBUTIONS = Shape(_as_text, _as_json, {"type": "array", "items": _BY_LABEL})

QUERIES = (
    Query("predict/{row}", predict, RAW, quick=True),
    Query("predict", predict_many, STRINGS, quick=True, method="POST"),
    Query("classificationDistribution/{row}", distribution, SCORES, quick=True),
    Query("classificationDistribution", distributions, _DISTRIBUTIONS, quick=True, method="POST"),
    Query("feature/importance", by_position, NUMBERS),
    Query("feature/importance/{n}", at_position, NUMBER),
    Query("importances", importances, SCORES),
)
