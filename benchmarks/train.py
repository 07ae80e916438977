"""From the archive to a serving generation, beside pandas and `implicit` on the same files."""

import threading
import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
import psutil
import scipy.sparse
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from benchmarks import cost, note
from benchmarks.deployment import deployed, load, timed
from gemsbok.apps.als.settings import AlsSettings

EVENTS = 10_000_000
SHAPES = {"tall": (138_000, 27_000), "wide": (500_000, 1_000_000)}


def run(data):
    with deployed("warm", *SHAPES, "longer", "larger") as deployment:
        client, seconds = deployment.client(), {}
        # Both sides are timed with their code imported and compiled.
        load(client, "warm", 200_000, 5000, 5000)
        client.train("warm")
        for name, shape in SHAPES.items():
            load(client, name, EVENTS, *shape)
            seconds[name] = timed(client.train, name)
            theirs = timed(
                peer, deployment.dir / "store/gemsbok" / name / "archive", deployment.dir
            )
            case = f"10M events, {shape[0]:,} users, {shape[1]:,} items"
            yield cost(case, "pandas + implicit", seconds[name], theirs, "s", 2)
            client.reset(name)

        total, limit = psutil.virtual_memory().total / 2**30, 12 * seconds["tall"]
        users, items = SHAPES["tall"]
        for name, shape in {"longer": (users, items), "larger": (10 * users, 10 * items)}.items():
            load(client, name, 10 * EVENTS, *shape)
            with memory_watched() as used:
                large = timed(client.train, name)
            case = f"100M events, {shape[0]:,} users, {shape[1]:,} items"
            yield cost(case, "12 × our first case", large, limit, "s", 1)
            yield cost(f"{case}, memory in use", "this machine", max(used), total, "GiB", 1)
            client.reset(name)


@contextmanager
def memory_watched():
    used, stop = [], threading.Event()

    def watch():
        while not stop.wait(0.25):
            memory = psutil.virtual_memory()
            used.append((memory.total - memory.available) / 2**30)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield used
    finally:
        stop.set()


def peer(archive, folder):
    """The same rank and number of epochs. It keeps no history and builds no index."""
    began, ours = time.perf_counter(), AlsSettings()
    events = pd.read_parquet(archive, columns=["user", "item", "strength"])
    (user, users), (item, items) = pd.factorize(events["user"]), pd.factorize(events["item"])
    pairs = scipy.sparse.csr_matrix((events["strength"].to_numpy(), (user, item)))
    pairs.data = 1 + ours.alpha * np.log2(1 + pairs.data)
    note(f"the peer prepared its matrix in {time.perf_counter() - began:.1f} s")
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(ours.rank, 10, iterations=ours.iterations, random_state=0)
        model.fit(pairs, show_progress=False)
    model.save(folder / "peer.npz")
    scipy.sparse.save_npz(folder / "known.npz", pairs, compressed=False)
    for name, ids in (("users", users), ("items", items)):
        ids.to_frame(name="id").to_parquet(folder / f"{name}.parquet")
