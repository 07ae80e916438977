"""Calls to a recommender's catalogue."""

from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from gemsbok.client import rows as bodies
from gemsbok.client.calls import Calls, call
from gemsbok.client.recommender import Id, id_text
from gemsbok.client.rows import Batch, Row, Rows
from gemsbok.client.writing import Reading, options_of
from gemsbok.errors import BadInput

if TYPE_CHECKING:
    import pyarrow as pa


class CatalogueCalls(Calls):
    async def _post_items(self, model: str | None, batch: Batch) -> None:
        route, params = ("rows", {"kind": "items"}) if batch.kind == bodies.ARROW else ("items", {})
        async for _ in bodies.posted(
            self._link, self._link.path(model, route), batch, None, params
        ):
            pass

    @call
    async def send_items(
        self, items: Row | Rows, *, model: str | None = None, **reading: Unpack[Reading]
    ) -> None:
        """Add or replace items: dicts with an `id` and any fields, or a table.

        A table is read as `gemsbok ingest --items` reads a file; `item="sku"` names its ids.
        """
        if (found := bodies.listed(items)) is None:
            from gemsbok.client import frames

            read = partial(frames.items, items, options_of(reading))
            return await self._post_items(model, bodies.of_table(await self._link.work(read)))
        if not all(hasattr(item, "keys") for item in found):
            raise BadInput("items are dicts, a DataFrame or an Arrow table")
        if (key := reading.get("item", "id")) != "id":
            found = [{k: v for k, v in i.items() if k != key} | {"id": i.get(key)} for i in found]
        return await self._post_items(model, bodies.of_list(found))

    @call
    async def send_item_rows(self, model: str, rows: "pa.Table") -> None:
        """Write an Arrow table of `id`, `fields` as JSON and `time` as it is."""
        await self._post_items(model, bodies.of_table(rows))

    @call
    async def item(self, item: Id, *, model: str | None = None) -> dict[str, Any]:
        """An item's id and fields."""
        return dict(await self._link.get(self._link.path(model, "items", id_text(item))))

    @call
    async def delete_item(self, item: Id, *, model: str | None = None) -> None:
        """Take an item out of every ranking, until it is sent again."""
        await self._link.request("DELETE", self._link.path(model, "items", id_text(item)))
