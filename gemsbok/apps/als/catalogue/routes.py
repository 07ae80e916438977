"""The catalogue's own routes. Each docstring is the summary in OpenAPI."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gemsbok.app import App, Extra
from gemsbok.errors import UnknownId
from gemsbok.reading import items
from gemsbok.reading.items import ITEMS
from gemsbok.replies import JSON
from gemsbok.routes import Ask, Query, Write

if TYPE_CHECKING:
    from gemsbok.apps.als.model import AlsModel


def _post(app: App[Any], parts: list[bytes]) -> pa.Table:
    """Add or replace items: JSON objects with an `id` and any fields, or CSV with a header"""
    from gemsbok.reading.item_files import from_body

    return from_body(parts)


def _delete(app: App[Any], parts: list[bytes], item: str) -> pa.Table:
    """Take an item out of every ranking, until it is posted again"""
    return items.item_table([item], [None])


def _get(model: "AlsModel", ask: Ask, item: str) -> dict[str, Any]:
    """An item's fields"""
    if (number := model.items.ids.find(item)) < 0:
        raise UnknownId(item)
    [fields] = model.stock.catalogue.fields(np.array([number], np.int32))
    if fields is None:
        raise UnknownId(item)
    return {"id": item} | fields


EXTRA = Extra(items.SCHEMA, "id", items.check)
WRITES = (
    Write("POST", "items", _post, "application/json", ITEMS),
    Write("DELETE", "items/{id}", _delete, None, ITEMS),
)
QUERY = Query("items/{id}", _get, JSON, quick=True)
