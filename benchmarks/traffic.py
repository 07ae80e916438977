"""Requests from a client so light that it leaves the cores to the server."""

import asyncio
import json
import multiprocessing
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import uvloop

from benchmarks import generate


def post(path, body, key):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nIdempotency-Key: {key}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def as_json(user, item):
    pairs = zip(user.tolist(), item.tolist(), strict=True)
    return json.dumps([{"user": f"user-{u}", "item": f"item-{i}"} for u, i in pairs]).encode()


def send(url, requests, connections, rate=None, stop=None):
    """Send them all, at `rate` a second or else flat out. Returns how many were sent."""

    async def main():
        numbered, began = enumerate(requests), time.monotonic()

        async def connection():
            reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
            sent = 0
            for number, request in numbered:
                if rate:
                    await asyncio.sleep(began + number / rate - time.monotonic())
                if stop and stop.is_set():
                    break
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                assert head.startswith(b"HTTP/1.1 204"), head
                sent += 1
            writer.close()
            return sent

        return sum(await asyncio.gather(*(connection() for _ in range(connections))))

    return uvloop.run(main())


def _stream(url, path, shape, rate, size, started, stop, achieved):
    """Events that go on as the generated history did, for at most a minute."""
    user, item = generate.events(max(60 * rate, 2 * max(shape)), *shape, seed=rate + size)
    requests = [
        post(path, as_json(user[at : at + size], item[at : at + size]), f"{rate}-{size}-{at}")
        for at in range(0, 60 * rate, size)
    ]
    started.set()
    began = time.monotonic()
    sent = send(url, requests, max(4, rate // size // 20), rate / size, stop)
    achieved.value = sent * size / (time.monotonic() - began)


@contextmanager
def arriving(url, shape, rate, size, model=None):
    """`rate` events a second in requests of `size`, from another process. Yields the true rate,
    which is known once the block ends."""
    spawn = multiprocessing.get_context("spawn")
    started, stop, achieved = spawn.Event(), spawn.Event(), spawn.RawValue("d")
    path = f"/models/{model}/events" if model else "/events"
    process = spawn.Process(
        target=_stream, args=(url, path, shape, rate, size, started, stop, achieved)
    )
    process.start()
    try:
        assert started.wait(120)
        yield achieved
    finally:
        stop.set()
        process.join()
    assert process.exitcode == 0
