"""Kills of the broker, of Ray and of `up` itself."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from gemsbok import folder
from gemsbok.client import Client
from gemsbok.launch.broker import Broker
from gemsbok.launch.ray_head import RayHead
from gemsbok.launch.supervisor import Supervisor
from gemsbok.launch.up import PIDS
from gemsbok.settings import Settings
from tests.conftest import JARS
from tests.test_launch import join, listeners
from tests.test_launch_supervisor import alive, eventually

AWKWARD = "my dätä, 'a\\b' 日本 " + "long" * 30


async def write(servers, values):
    admin = AIOKafkaAdminClient(bootstrap_servers=servers)
    await admin.start()
    await admin.create_topics([NewTopic("kept", 1, 1)])
    await admin.close()
    async with AIOKafkaProducer(
        bootstrap_servers=servers, enable_idempotence=True, compression_type="zstd"
    ) as producer:
        for value in values:
            await producer.send_and_wait("kept", value)


async def read(servers, count):
    async with AIOKafkaConsumer(bootstrap_servers=servers, auto_offset_reset="earliest") as reader:
        reader.assign([TopicPartition("kept", 0)])
        return [(await reader.getone()).value for _ in range(count)]


def test_the_broker_keeps_what_it_acknowledged_and_its_port_while_that_is_free(tmp_path):
    settings = Settings(dir=tmp_path / AWKWARD, kafka={"jars": JARS})
    (settings.dir / "kafka/tmp/interrupted/data").mkdir(parents=True)
    values = [b"%d" % number for number in range(100)]
    broker = Broker(settings)
    with Supervisor() as supervisor:
        supervisor.start(broker.child)
        supervisor.wait_until(broker.listening, "Kafka")
        asyncio.run(write(broker.servers, values))
        supervisor.restart("kafka")
        supervisor.wait_until(broker.listening, "Kafka")
        assert asyncio.run(read(broker.servers, 100)) == values
        ports = [port for _, port in listeners([psutil.Process(supervisor.pid("kafka"))])]
        supervisor.hold("kafka")
    assert Broker(settings).servers == broker.servers

    first, second = (socket.create_server(("127.0.0.1", port)) for port in ports)
    with first, second, Supervisor() as supervisor:
        moved = Broker(settings)
        supervisor.start(moved.child)
        supervisor.wait_until(moved.listening, "Kafka")
        assert moved.servers != broker.servers
        assert asyncio.run(read(moved.servers, 100)) == values


def test_ray_comes_back_whole_when_one_of_its_processes_is_killed(tmp_path):
    settings = Settings(dir=tmp_path / AWKWARD, ray={"cpus": 1, "object_store_mb": 100})
    with Supervisor() as supervisor:
        head = RayHead(settings, supervisor.scratch)
        supervisor.start(head.child)
        for victim in ("raylet", "gcs_server", "the head"):
            supervisor.wait_until(head.ready, "Ray")
            top = psutil.Process(supervisor.pid("ray"))
            family = top.children(recursive=True)
            {process.name(): process for process in family}.get(victim, top).kill()
            eventually(lambda: supervisor.pid("ray") != top.pid)  # noqa: B023
            assert not [process for process in family if alive(process.pid)]
            eventually(lambda: not head.ready())
        supervisor.wait_until(head.ready, "Ray")
        script = "cluster.connect(settings.load_settings()); import ray\n"
        done = join(head.env, script + "print(ray.get(ray.remote(lambda: 42).remote()))")
        assert done.stdout.strip() == "42", done.stderr


@contextmanager
def up(data):
    env = os.environ | ({"GEMSBOK_KAFKA__JARS": JARS} if JARS else {})
    command = (sys.executable, "-m", "gemsbok", "up", "--dir", data, "--port", "0")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=env, cwd=data.parent, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def serving(process):
    """Wait for the banner, and for Ray, then give every process of the deployment."""
    assert any("Gemsbok is up" in line for line in process.stdout)
    top = psutil.Process(process.pid)
    eventually(lambda: "raylet" in [each.name() for each in top.children(recursive=True)])
    return top.children(recursive=True)


def test_up_locks_its_folder_restarts_children_and_leaves_nothing_behind(tmp_path):
    data = tmp_path / AWKWARD

    def pids():
        return json.loads((data / PIDS).read_text())

    with up(data) as killed:
        family = serving(killed)
        servers = (data / folder.KAFKA).read_text()
        assert all(host.is_loopback for host, _ in listeners(family))
        with up(data) as second:
            assert "already running" in second.stdout.read()
            assert second.wait() == 1

        before = pids()
        assert before.keys() == {"kafka", "ray", "batch", "speed", "http"}
        for name in ("http", "ray"):
            os.kill(before[name], signal.SIGKILL)
        restarted = ("http", "ray", "batch")
        eventually(lambda: all(pids().get(n, before[n]) != before[n] for n in restarted))
        assert Client(directory=data).request("GET", "/health").is_success
        assert pids()["speed"] == before["speed"]
        family += psutil.Process(killed.pid).children(recursive=True)

    with up(data) as stopped:
        later = serving(stopped)
        assert not [process for process in family if alive(process.pid)]
        assert (data / folder.KAFKA).read_text() == servers
        stopped.terminate()
        assert stopped.wait() == 0
        assert not [process for process in later if alive(process.pid)]
        assert not (data / PIDS).exists()
