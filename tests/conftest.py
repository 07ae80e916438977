"""One real broker and one real Ray head, each started by the first test that asks for it."""

import os
import secrets
import sys

import hypothesis
import pytest

from gemsbok import cluster
from gemsbok.launch.broker import Broker
from gemsbok.launch.ray_head import RayHead
from gemsbok.launch.supervisor import Supervisor
from gemsbok.settings import Settings

# A machine with no way to Maven Central still needs its mirror.
JARS = os.environ.get("GEMSBOK_KAFKA__JARS")
for name in [name for name in os.environ if name.startswith(("GEMSBOK_", "RAY_"))]:
    del os.environ[name]

# Set before any test module imports Ray.
os.environ.update(cluster.PRIVATE | cluster.LOOPBACK_ONLY | cluster.DRIVER)
os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(16))

pytest.register_assert_rewrite("tests.harness", "tests.faults.traffic")
hypothesis.settings.register_profile(
    "gemsbok",
    derandomize=True,
    max_examples=50,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("gemsbok")


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The bootstrap servers of an embedded broker."""
    broker = Broker(Settings(dir=tmp_path_factory.mktemp("kafka"), kafka={"jars": JARS}))
    with Supervisor() as supervisor:
        supervisor.start(broker.child)
        supervisor.wait_until(broker.listening, "Kafka")
        yield broker.servers
        supervisor.hold("kafka")


@pytest.fixture(scope="session")
def ray_cluster(tmp_path_factory):
    """The variables with which a process joins an embedded head.

    To join from a test, pass `cluster.connect` settings whose `ray.address` is the value of
    `GEMSBOK_RAY__ADDRESS` here.
    """
    settings = Settings(dir=tmp_path_factory.mktemp("ray"), ray={"cpus": 2, "object_store_mb": 500})
    with Supervisor() as supervisor:
        head = RayHead(settings, supervisor.scratch)
        supervisor.start(head.child)
        supervisor.wait_until(head.ready, "Ray")
        yield head.env
        if ray := sys.modules.get("ray"):
            ray.shutdown()


@pytest.fixture(scope="session")
def joined(ray_cluster):
    """This process is a driver of the shared Ray."""
    cluster.connect(Settings(ray={"address": ray_cluster["GEMSBOK_RAY__ADDRESS"]}))
