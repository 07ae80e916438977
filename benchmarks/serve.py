"""`/recommend` under wrk, beside `implicit` behind FastAPI and an empty Starlette route.

Each server is one process. Events arrive while ours is measured; the peers get a quiet machine.
Filters are then measured against no filter, while items are posted too.
"""

import multiprocessing
import re
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import quote

import httpx
import numpy as np
import pyarrow as pa
import uvicorn

from benchmarks import cost, gain, generate, note
from benchmarks.deployment import FOLLOWING, deployed, load, named
from benchmarks.traffic import arriving

EVENTS, SHAPE = 10_000_000, (500_000, 1_000_000)
SCRIPT = f"""
init = function(args) query = args[1] and "?filter=" .. args[1] or "" end
wrk.headers.Accept = "application/json"
request = function()
  return wrk.format("GET", "/recommend/user-" .. math.random(0, {SHAPE[0] - 1}) .. query)
end
"""
FILTERS = {
    "half of the items": "in_stock and price < 62.5",
    "1 item in 20": "in_stock and tags = t3 and price < 62.5",
    "1 item in 100": "category = c7",
    "300 items": "category = c7 and price < 3",
}


def run(data):
    with deployed("blend", als={"ranking": "als"}) as deployment:
        client, ours, filtered = deployment.client(), {}, []
        script = deployment.dir / "users.lua"
        for ranking in ("blend", "als"):
            load(client, ranking, EVENTS, *SHAPE, FOLLOWING * (ranking == "blend"))
            assert client.train(ranking)["choices"].get("ranking", "als") == ranking
            script.write_text(SCRIPT.replace("/recommend", f"/models/{ranking}/recommend"))
            with arriving(deployment.url, SHAPE, 1000, 50, ranking) as rate:
                ours[ranking] = wrk(deployment.url, script)
            note(f"{rate.value:,.0f} events/s arrived")
            assert rate.value > 950
            filtered += filters(deployment, script, ranking)
            client.reset(ranking)
        script.write_text(SCRIPT)
        with served(empty) as url:
            bare, _ = wrk(url, script)
        with served(recommender) as url:
            theirs, their_p99 = wrk(url, script)
    (blend, blend_p99), (als, als_p99) = ours.values()
    peer, plain = "implicit behind FastAPI", 'ranking = "als"'
    yield gain("/recommend", peer, blend, theirs, "requests/s", 10)
    yield cost("p99, 16 connections", "limit", blend_p99, 10, "ms", 1)
    yield gain(f"/recommend, {plain}", peer, als, theirs, "requests/s", 20)
    yield gain(f"/recommend, {plain}", "an empty Starlette route", als, bare, "requests/s", 1 / 3)
    yield cost(f"p99, 16 connections, {plain}", peer, als_p99, their_p99, "ms", None)
    yield from filtered


def filters(deployment, script, model):
    client = deployment.client()
    client.send_items(catalogue(SHAPE[1]), model=model)
    client.train(model)
    with restocking(client, model, 20):
        plain, _ = wrk(deployment.url, script, seconds=8)
        for name, text in FILTERS.items():
            rate, p99 = wrk(deployment.url, script, quote(text), seconds=8)
            note(f"{name}: p99 {p99:.1f} ms")
            yield gain(f"{model}, filter for {name}", "no filter", rate, plain, "requests/s", 1 / 2)


def catalogue(count):
    random = np.random.default_rng(0)
    tags = named("t", random.integers(20, size=2 * count))
    return pa.table(
        {
            "id": named("item-", np.arange(count)),
            "category": named("c", random.integers(100, size=count)),
            "price": random.integers(10_000, size=count) / 100,
            "in_stock": random.random(count) < 0.8,
            "tags": pa.ListArray.from_arrays(np.arange(0, 2 * count + 1, 2), tags),
        }
    )


@contextmanager
def restocking(client, model, rate):
    """So many requests a second, each of which changes an item."""
    items, stop = catalogue(10_000).to_pylist(), threading.Event()

    def post():
        while not stop.wait(1 / rate):
            client.send_items(items.pop(), model=model)

    with ThreadPoolExecutor(1) as pool:
        posting = pool.submit(post)
        try:
            yield
        finally:
            stop.set()
    posting.result()


def wrk(url, script, *arguments, seconds=15):
    for span in (3, seconds):  # the first warms up
        command = ["wrk", "-t1", "-c16", f"-d{span}s", "--latency", "--timeout", "10s"]
        report = subprocess.check_output([*command, "-s", script, url, *arguments], text=True)
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    p99, unit = re.search(r"99%\s+([\d.]+)(\w+)", report).groups()
    rate = float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])
    return rate, float(p99) * {"us": 0.001, "ms": 1, "s": 1000}[unit]


@contextmanager
def served(make):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(make, listener))
        process.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            httpx.get(f"{url}/recommend/user-0", timeout=300, trust_env=False).raise_for_status()
            yield url
        finally:
            process.terminate()
            process.join()


def _serve(make, listener):
    config = uvicorn.Config(
        make(), access_log=False, log_level="error", proxy_headers=False, server_header=False
    )
    uvicorn.Server(config).run([listener])


def empty():
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    async def nothing(request):
        return Response()

    return Starlette(routes=[Route("/recommend/{user}", nothing)])


def recommender():
    import scipy.sparse
    from fastapi import FastAPI
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")  # requests run side by side instead
    pairs = scipy.sparse.csr_matrix((np.ones(EVENTS, np.float32), generate.events(EVENTS, *SHAPE)))
    model = AlternatingLeastSquares(64, iterations=2)  # it scans every item, however well trained
    model.fit(pairs, show_progress=False)
    model.num_threads = 1
    users = {f"user-{n}": n for n in range(SHAPE[0])}
    app = FastAPI()

    @app.get("/recommend/{user}")
    def recommend(user: str):
        items, scores = model.recommend(users[user], pairs[users[user]])
        return [
            {"id": f"item-{i}", "value": s}
            for i, s in zip(items.tolist(), scores.tolist(), strict=True)
        ]

    return app
