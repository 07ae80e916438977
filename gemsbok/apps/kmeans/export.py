"""A clustering as a PMML `ClusteringModel`, with its scaling and one-hot encoding."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gemsbok.apps import pmml
from gemsbok.apps.pmml import element

if TYPE_CHECKING:
    from gemsbok.apps.kmeans.model import KMeansModel


def to_pmml(model: "KMeansModel") -> bytes:
    (centres, sizes), fields = model.clusters, dict(_coordinates(model))
    derived = (
        element("DerivedField", expression, name=name, optype="continuous", dataType="double")
        for name, expression in fields.items()
    )
    clusters = (
        element("Cluster", pmml.numbers(centre), id=id_, name=id_, size=size)
        for id_, centre, size in zip(model.ids, centres.tolist(), sizes, strict=True)
    )
    body = element(
        "ClusteringModel",
        pmml.mining_schema(model.features),
        element("LocalTransformations", *derived),
        element("ComparisonMeasure", element("euclidean"), kind="distance"),
        *(element("ClusteringField", field=name, compareFunction="absDiff") for name in fields),
        *clusters,
        functionName="clustering",
        modelClass="centerBased",
        numberOfClusters=len(centres),
    )
    return pmml.document(model.features, [body])


def _coordinates(model: "KMeansModel") -> Iterator[tuple[str, str]]:
    """A name and an expression for each coordinate of a centre."""
    inputs = model.features.inputs
    mark = "#"
    while any(mark in each.name for each in inputs):  # so that no name is a column's
        mark += "#"
    names = [each.name for each in inputs if each.categories is None]
    for name, (mean, origin, factor) in zip(names, model.space.scaling.T.tolist(), strict=True):
        value = element("FieldRef", field=name, mapMissingTo=mean)
        shifted = _apply("-", value, _constant(origin))
        yield f"{name}{mark}scaled", _apply("*", shifted, _constant(factor))
    for name, known in ((e.name, e.categories) for e in inputs if e.categories is not None):
        missing = _apply("isMissing", element("FieldRef", field=name))
        slots = {
            f"{name}{mark}={value}": element(
                "NormDiscrete", field=name, value=value, mapMissingTo=0
            )
            for value in known
        }
        last = f"{name}{mark}missing", _apply("if", missing, _constant(1), _constant(0))
        taken = (element("FieldRef", field=slot) for slot in slots)
        other = _apply("-", _constant(1), _apply("sum", *taken, last[1]))
        yield from (*slots.items(), (f"{name}{mark}other", other), last)


def _apply(function: str, *arguments: str) -> str:
    return element("Apply", *arguments, function=function)


def _constant(value: float) -> str:
    return element("Constant", repr(value), dataType="double")
