"""A catalogue through the services, the command and the client."""

import pandas as pd
import pytest

from gemsbok.errors import BadInput, NotFound
from tests.harness import becomes, eventually, taste_groups

MODELS = {"stocked": {"rank": 4, "caps": {"group": 3}}}
CSV = "sku;group;price;tags\n" + "".join(
    f"g{g}-{n};g{g};{n},50;any|t{n % 2}\n" for g in range(4) for n in range(7)
)


def test_a_catalogue_from_its_file_to_a_deleted_item(site, tmp_path):
    model, client, on = site["stocked"], site.client, {"model": "stocked"}
    (tmp_path / "items.csv").write_text(CSV)

    def ingest():
        return site.command("ingest", "--items", tmp_path / "items.csv", "--model", "stocked")

    def ids(**options):
        return sorted(row[0] for row in client.recommend("u0", **on, **options))

    assert "sent 28 items" in str(ingest())
    model.post("ingest", taste_groups())
    model.train()
    first = {"id": "g1-1", "group": "g1", "price": 1.5, "tags": ["any", "t1"]}
    assert client.item("g1-1", **on) == first
    assert ids(filter="price > 6 and group != g3") == [
        "g0-6",
        "g1-6",
        "g2-6",
    ]  # they have no events
    assert len(ids(filter="group = g1")) == 3
    assert len(ids(filter="group = g1", caps={"group": 5}, boosts={"tags = t1": 2})) == 5
    many = ["g1-1", "g1-2", *(f"other-{n}" for n in range(30_000))]
    [found] = client.recommend("u0", candidates=many, exclude="g1-2", fields="price", **on)
    assert (found[0], found.fields) == ("g1-1", {"price": 1.5})
    with pytest.raises(BadInput, match="the nearest is 'price'"):
        ids(filter="prise > 1")

    client.send_items(pd.DataFrame({"sku": ["g1-1", "a/b"], "price": [99, 100]}), **on)
    becomes(lambda: ids(filter="price > 50"), ["a/b", "g1-1"])
    client.delete_item("a/b", **on)
    becomes(lambda: ids(filter="price > 50"), ["g1-1"])
    ingest()
    becomes(lambda: client.item("g1-1", **on), first)
    client.erase("u1", **on)
    eventually(lambda: client.recommend("u1", **on) == client.recommend("stranger", **on))
    model.train()
    assert ids(filter="price > 50") == []
    with pytest.raises(NotFound):
        client.item("a/b", **on)
