"""A recommender's factors as Parquet. A user's times an item's is what `/estimate` answers."""

from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

if TYPE_CHECKING:
    from gemsbok.apps.als.model import Side

_GROUP = 65_536  # rows


def _parquet(side: "Side") -> bytes:
    schema = pa.schema({"id": pa.string(), "factors": pa.list_(pa.float32(), side.vectors.rank)})
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, schema, use_dictionary=False, compression="none") as writer:
        for numbers in side.with_vectors(_GROUP):
            writer.write_table(pa.table(side.table(numbers).columns[:2], schema=schema))
    return bytes(sink.getvalue())


EXPORTS = {
    "users.parquet": lambda model: _parquet(model.users),
    "items.parquet": lambda model: _parquet(model.items),
}
