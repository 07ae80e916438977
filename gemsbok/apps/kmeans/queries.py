"""The routes that read a clustering."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gemsbok.app import Array
from gemsbok.replies import JSON, NUMBERS, RAW, STRINGS, number_text
from gemsbok.routes import Ask, Query

if TYPE_CHECKING:
    from gemsbok.apps.kmeans.model import KMeansModel

_QUICK_BYTES = 2000
_QUICK_WORK = 50_000  # values of centres that a hurried query may go through
# Ids are digits, and checking each for a need to quote would take longer than finding it.
_IDS = replace(STRINGS, text=lambda ids: "\n".join([*ids, ""]))


def _one(model: "KMeansModel", ask: Ask, row: str) -> tuple[Array, Array]:
    ask.slow_if(model.clusters.centres.size > _QUICK_WORK)
    return model.nearest(model.features.one(row)[:, None])


def _many(model: "KMeansModel", ask: Ask) -> tuple[Array, Array]:
    ask.slow_if(sum(map(len, ask.parts)) > _QUICK_BYTES)
    ask.slow_if(model.clusters.centres.size > _QUICK_WORK / 10)
    return model.nearest(model.features.many(ask.parts).T)


def _assign(model: "KMeansModel", ask: Ask, row: str) -> str:
    """The id of the cluster whose centre is nearest to a row"""
    return str(_one(model, ask, row)[0][0])


def _assign_many(model: "KMeansModel", ask: Ask) -> list[str]:
    """For each row, the id of the cluster whose centre is nearest"""
    texts: list[str] = model.ids[_many(model, ask)[0]].tolist()
    return texts


def _distance(model: "KMeansModel", ask: Ask, row: str) -> str:
    """The distance from a row to the nearest centre"""
    return number_text(float(_one(model, ask, row)[1][0]) ** 0.5)


def _distances(model: "KMeansModel", ask: Ask) -> list[float]:
    """For each row, the distance to the nearest centre"""
    distances: list[float] = np.sqrt(_many(model, ask)[1]).tolist()
    return distances


def _clusters(model: "KMeansModel", ask: Ask) -> list[dict[str, Any]]:
    """Each cluster's id, its size, and its centre by column"""
    return [
        {"id": id_, "size": int(size), "centre": model.space.describe(centre)}
        for id_, centre, size in zip(model.ids, *model.clusters, strict=True)
    ]


QUERIES = (
    Query("assign/{row}", _assign, RAW, quick=True),
    Query("assign", _assign_many, _IDS, quick=True, method="POST"),
    Query("distanceToNearest/{row}", _distance, RAW, quick=True),
    Query("distanceToNearest", _distances, NUMBERS, quick=True, method="POST"),
    Query("clusters", _clusters, JSON, scope="inspect"),
)
