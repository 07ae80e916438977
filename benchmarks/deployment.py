"""A real deployment for a benchmark, and generated events to put in it."""

import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tomlkit

from benchmarks import generate
from gemsbok.launch.up import running
from gemsbok.reading.rules import event_table
from gemsbok.settings import Http, load_settings

CHUNK = 1_000_000
FOLLOWING = 0.2  # events with no order in them would be ranked by plain ALS


@contextmanager
def deployed(*recommenders, **others):
    """`gemsbok up` in a new folder. Its models train only when asked; `others` have settings."""
    for name in [n for n in os.environ if n.startswith("GEMSBOK_") and n != "GEMSBOK_KAFKA__JARS"]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="gemsbok-benchmark-") as folder:
        config = Path(folder, "gemsbok.toml")
        models = {name: {} for name in recommenders} | others
        quiet = {name: {"auto_train": False} | own for name, own in models.items()}
        config.write_text(tomlkit.dumps({"models": quiet}))
        settings = load_settings(config).model_copy(
            update={"dir": Path(folder), "http": Http(port=0)}
        )
        with running(settings, config) as deployment:
            yield deployment


def named(prefix, numbers):
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def table(user, item, start=0):
    """Events of strength 1 with text ids, 10 ms apart."""
    count = len(user)
    times = pa.array(
        1_700_000_000_000 + 10 * np.arange(start, start + count), pa.timestamp("ms", "UTC")
    )
    ones, no = pa.array(np.ones(count, np.float32)), pa.array(np.zeros(count, bool))
    return event_table(
        named("user-", user), named("item-", item), ones, times, pa.nulls(count, pa.string()), no
    )


def chunks(count, users, items, following=0.0):
    user, item = generate.events(count, users, items, following=following)
    for start in range(0, count, CHUNK):
        yield table(user[start : start + CHUNK], item[start : start + CHUNK], start)


def load(client, model, count, users, items, following=0.0):
    for rows in chunks(count, users, items, following):
        client.send_rows(model, rows)
    wait_for_archive(client, model, count)


def wait_for_archive(client, model, count):
    deadline = time.monotonic() + 600
    while (archived := client.status()["models"][model]["archived"]) != count:
        assert archived < count and time.monotonic() < deadline, f"{archived} of {count} archived"
        time.sleep(0.02)


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began
