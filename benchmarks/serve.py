"""`/recommend` under wrk, beside `implicit` behind FastAPI and an empty Starlette route.

Each server is one process. Events arrive while ours is measured; the peers get a quiet machine.
"""

import multiprocessing
import re
import socket
import subprocess
from contextlib import contextmanager

import httpx
import numpy as np
import uvicorn

from benchmarks import cost, gain, generate, note
from benchmarks.deployment import FOLLOWING, deployed, load
from benchmarks.traffic import arriving

EVENTS, SHAPE = 10_000_000, (500_000, 1_000_000)
SCRIPT = f"""
wrk.headers.Accept = "application/json"
request = function()
  return wrk.format("GET", "/recommend/user-" .. math.random(0, {SHAPE[0] - 1}))
end
"""


def run(data):
    with deployed("blend", als={"ranking": "als"}) as deployment:
        client, ours = deployment.client(), {}
        script = deployment.dir / "users.lua"
        for ranking in ("blend", "als"):
            load(client, ranking, EVENTS, *SHAPE, FOLLOWING * (ranking == "blend"))
            assert client.train(ranking)["choices"].get("ranking", "als") == ranking
            script.write_text(SCRIPT.replace("/recommend", f"/models/{ranking}/recommend"))
            with arriving(deployment.url, SHAPE, 1000, 50, ranking) as rate:
                ours[ranking] = wrk(deployment.url, script)
            note(f"{rate.value:,.0f} events/s arrived")
            assert rate.value > 950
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


def wrk(url, script):
    for seconds in (3, 15):  # the first warms up
        command = ["wrk", "-t1", "-c16", f"-d{seconds}s", "--latency", "--timeout", "10s"]
        report = subprocess.check_output([*command, "-s", script, url], text=True)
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
