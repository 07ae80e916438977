"""Starts a deployment in a temporary folder, and shows it learn."""

import os
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gemsbok.client import Client
from gemsbok.demo import shop
from gemsbok.errors import GemsbokError
from gemsbok.launch.ports import is_free
from gemsbok.launch.up import Deployment, running
from gemsbok.settings import Http, load_settings

# So small a catalogue has few tastes to tell apart.
_SETTINGS = '[models.default]\napp = "als"\nrank = 8\n'
_KEPT = ("GEMSBOK_KAFKA__JARS",)


def tour(port: int | None) -> None:
    # Generated events must never reach a real deployment that the variables describe.
    for name in [name for name in os.environ if name.startswith("GEMSBOK_") and name not in _KEPT]:
        del os.environ[name]
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="gemsbok-demo-") as folder:
        config = Path(folder, "gemsbok.toml")
        config.write_text(_SETTINGS)
        http = Http(port=_usual_port() if port is None else port)
        settings = load_settings(config).model_copy(update={"dir": Path(folder), "http": http})
        _say("Starting Kafka, Ray and the services. The first start also compiles the kernels.")
        with running(settings, config) as deployment:
            _show(deployment.client())
            if sys.stdin.isatty() and sys.stdout.isatty():
                _say(_invitation(deployment))
                deployment.wait()


def _usual_port() -> int:
    return Http().port if is_free(Http().port) else 0


def _say(text: str) -> None:
    print(text, flush=True)


def _show(client: Client) -> None:
    rows = shop.purchases()
    _say(f"Loading a generated shop: {len(rows):,} purchases by {shop.SHOPPERS:,} shoppers.")
    client.send_rows("default", rows)
    client.send_items(shop.catalogue())
    _say("Training.")
    client.train("default")

    def recommended(**params: Any) -> Any:
        return client.get(f"/recommend/{shop.SHOPPER}", **{"howMany": 6} | params)

    before = recommended()
    _list(f"{shop.SHOPPER} has bought {' and '.join(shop.HAS_BOUGHT)}. Recommended:", before)
    client.send({"user": shop.SHOPPER, "item": shop.BUYS_NEXT, "type": "purchase", "strength": 3})
    after, elapsed = _changed(recommended, before)
    _list(f"One event: {shop.SHOPPER} buys a {shop.BUYS_NEXT}. {elapsed:.0f} ms later:", after)
    _list("With explain=true:", recommended(howMany=3, explain="true"))
    fields = "department,price"
    _list(f"With the filter {shop.FILTER}:", recommended(filter=shop.FILTER, fields=fields))

    new = shop.NEW_ITEM["id"]
    client.send_items(shop.NEW_ITEM)
    found, elapsed = _changed(lambda: recommended(candidates=new, fields=fields), [])
    _list(f"A new item, which nobody has bought. {elapsed:.0f} ms later it can be ranked:", found)
    _list("Its fields have placed it next to:", client.get(f"/similarity/{new}", howMany=3))


def _changed(ask: Callable[[], Any], before: Any) -> tuple[Any, float]:
    """The first answer that differs, and the milliseconds until it came."""
    sent = time.monotonic()
    while (after := ask()) == before:
        if time.monotonic() - sent > 60:
            raise GemsbokError("a write did not change the recommendations within a minute")
        time.sleep(0.002)
    return after, (time.monotonic() - sent) * 1000


def _list(title: str, scores: list[dict[str, Any]]) -> None:
    _say(f"\n{title}")
    for each in scores:
        notes = [*map(str, each.get("fields", {}).values())]
        if each.get("because"):
            notes.append(f"because of {', '.join(each['because'])}")
        _say("  ".join([f"  {each['id']:<18} {each['value']:.2f}", *notes]))


def _invitation(deployment: Deployment) -> str:
    url = deployment.url
    return f"""
It is still running. In another terminal, try:

  curl '{url}/recommend/{shop.SHOPPER}?howMany=5'
  curl {url}/events --json '{{"user": "me", "item": "capo"}}'
  curl {url}/recommend/me
  curl -G {url}/recommend/me --data-urlencode 'filter=price < 30' -d fields=price
  curl {url}/similarity/trowel
  {shlex.quote(sys.argv[0])} status --dir {shlex.quote(str(deployment.dir))}

Ctrl-C stops it and deletes its data."""
