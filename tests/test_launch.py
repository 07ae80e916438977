"""The embedded broker and Ray head, joining Ray, and what `up` refuses before it starts them."""

import ipaddress
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from gemsbok import cluster
from gemsbok.errors import BadSettings, Unavailable
from gemsbok.launch.broker import Broker
from gemsbok.launch.up import running
from gemsbok.settings import Settings


def listeners(processes):
    """The addresses on which these processes listen, as (host, port)."""
    found = set()
    for process in processes:
        try:
            sockets = process.net_connections()
        except psutil.NoSuchProcess:
            continue
        for each in sockets:
            if each.status == psutil.CONN_LISTEN or each.type == socket.SOCK_DGRAM:
                host = ipaddress.ip_address(each.laddr.ip)
                found.add((getattr(host, "ipv4_mapped", None) or host, each.laddr.port))
    return found


def join(env, script):
    """Run a driver in a process of its own, with only these of Ray's variables."""
    clean = {name: text for name, text in os.environ.items() if not name.startswith("RAY_")}
    start = "from gemsbok import cluster, settings\n"
    command = (sys.executable, "-c", start + script)
    return subprocess.run(command, env=clean | env, capture_output=True, text=True, timeout=90)


@pytest.fixture
def taken_port():
    """Bound, so nobody else has it, yet refusing connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def test_kafka_ray_and_its_workers_listen_on_loopback_only(kafka, ray_cluster):
    address = ray_cluster["GEMSBOK_RAY__ADDRESS"]
    cluster.connect(Settings(ray={"address": address}))
    import ray

    worker = psutil.Process(ray.get(ray.remote(lambda: os.getpid()).remote()))
    everyone = [psutil.Process(), *psutil.Process().children(recursive=True)]
    found = listeners(everyone)
    assert worker in everyone
    assert {kafka, address} <= {f"{host}:{port}" for host, port in found}
    assert [host for host, _ in found if not host.is_loopback] == []
    # The dashboard's process is the one that probes cloud metadata addresses.
    family = worker.parent().parent().children()
    assert sorted(process.name() for process in family) == ["gcs_server", "raylet"]


def test_workers_have_the_users_home_and_a_lower_priority(ray_cluster):
    settings = Settings(ray={"address": ray_cluster["GEMSBOK_RAY__ADDRESS"]})
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(cluster.connect, [settings] * 2))
    import ray

    home, nice = ray.get(ray.remote(lambda: (Path.home(), os.nice(0))).remote())
    assert home == Path.home()
    assert nice >= min(os.nice(0) + 10, 19)


@pytest.mark.parametrize("first", ["", "import ray"])
def test_a_driver_takes_the_folders_token_and_keeps_its_signals(ray_cluster, tmp_path, first):
    (tmp_path / cluster.TOKEN).write_text(ray_cluster["RAY_AUTH_TOKEN"])
    env = {
        "GEMSBOK_RAY__ADDRESS": ray_cluster["GEMSBOK_RAY__ADDRESS"],
        "GEMSBOK_DIR": str(tmp_path),
    }
    script = f"""{first}
import signal
signal.signal(signal.SIGTERM, lambda *_: print("ours"))
cluster.connect(settings.load_settings())
import ray
print(ray.get(ray.remote(lambda: print("noise") or 42).remote()))
signal.raise_signal(signal.SIGTERM)
"""
    done = join(env, script)
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["42", "ours"], "")


def test_a_driver_with_another_token_is_refused(ray_cluster):
    env = ray_cluster | {"RAY_AUTH_TOKEN": "another"}
    done = join(env, "cluster.connect(settings.load_settings())")
    assert "refused the token; set RAY_AUTH_TOKEN" in done.stderr


def test_connect_says_what_is_wrong_with_the_address(taken_port):
    with pytest.raises(BadSettings, match=r"ray\.address is not set"):
        cluster.connect(Settings())
    with pytest.raises(BadSettings, match="HOST:PORT"):
        cluster.connect(Settings(ray={"address": "127.0.0.1:many"}))
    with pytest.raises(Unavailable, match="does not answer"):
        cluster.connect(Settings(ray={"address": f"127.0.0.1:{taken_port}"}))


def test_a_taken_port_is_refused_before_anything_starts(tmp_path, taken_port):
    settings = Settings(dir=tmp_path / "data", http={"port": taken_port})
    with pytest.raises(BadSettings, match="--port"), running(settings):
        pass
    assert not (settings.dir / "kafka").exists()
    assert settings.dir.stat().st_mode & 0o777 == 0o700
    with pytest.raises(BadSettings, match=r"kafka\.port"):
        Broker(Settings(dir=tmp_path, kafka={"port": taken_port}))
