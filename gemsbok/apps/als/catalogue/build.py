"""Adds the catalogue to a generation. Items without events are numbered after the trained ones."""

from typing import Any

import numpy as np
import pyarrow as pa

from gemsbok.app import Trained
from gemsbok.apps.als import topn
from gemsbok.apps.als.catalogue import parts
from gemsbok.apps.als.catalogue.placing import Placing, sample
from gemsbok.ids import Ids


def with_catalogue(trained: Trained, rows: pa.Table) -> Trained:
    """`rows` has the latest for each item."""
    arrays: dict[str, Any] = dict(trained)
    ids, factors = Ids(arrays, "items.ids"), arrays["items.vectors"]
    items = ids.add(rows["id"])
    row_of = np.full(len(ids), -1)
    row_of[items] = np.arange(len(rows))
    given = rows["fields"].cast(pa.large_string()).combine_chunks()
    objects = given.take(pa.array(row_of, mask=row_of < 0))
    described = np.asarray(objects.is_valid())
    arrays |= parts.store(objects, gone=~described & (row_of >= 0))

    placing = Placing.unfitted(factors.shape[1])
    if len(known := np.flatnonzero(described[: ids.stored])):
        some = sample(known)
        placing = Placing.fit(objects.take(some), factors[some], len(known))
    arrays["catalogue.tokens"], arrays["catalogue.vectors"] = placing.codes, placing.vectors
    arrays["catalogue.counts"] = np.array([ids.stored, placing.described])
    if len(ids) == ids.stored:
        return arrays

    placed = placing.place(objects[ids.stored :])
    placed[~described[ids.stored :]] = 0  # deleted, and kept only to stay so if events come
    arrays["items.vectors"] = vectors = np.concatenate([factors, placed])
    arrays["items.counts"] = np.append(arrays["items.counts"], np.zeros(len(placed), np.int32))
    arrays |= {f"index.{name}": array for name, array in topn.build_index(vectors).items()}
    (everything := Ids()).add(ids.take(np.arange(len(ids))))
    return arrays | everything.arrays("items.ids")
