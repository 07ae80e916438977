"""Real deployments for tests, and ways to poke them from outside."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import httpx
import tomlkit
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from gemsbok import archive, tables
from gemsbok.client import model_path
from gemsbok.launch.up import running
from gemsbok.settings import load_settings
from gemsbok.store import Store
from gemsbok_schemas import codec
from gemsbok_schemas.records import ControlState
from tests.conftest import JARS


def eventually(check, seconds=60):
    """What `check` returns, once it is true and raises no AssertionError."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            found = check()
            assert found, "it never became true"
            return found
        except (AssertionError, httpx.TransportError):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.05)


def becomes(read, expected, seconds=60):
    def check():
        assert read() == expected
        return True

    eventually(check, seconds)


def taste_groups(users=40, groups=4, size=6):
    """Lines in which user `u<n>` has all items of group `n % groups` but the `n // groups`th."""
    return "".join(
        f"u{user},g{user % groups}-{item}\n"
        for user in range(users)
        for item in range(size)
        if item != user // groups % size
    )


def declared_models(request, package):
    """The `MODELS` of the package's modules that this run has tests from."""
    modules = [item.module for item in request.session.items]
    own = [vars(module).get("MODELS", {}) for module in modules if module.__package__ == package]
    return {name: settings for models in own for name, settings in models.items()}


@contextmanager
def deployed(folder, models, kafka=None, ray=None, more="", name=None):
    """`gemsbok up` in `folder`; on its own broker or Ray unless the shared ones are given."""
    config = folder / "gemsbok.toml"
    if not config.exists():
        lines = [
            f'deployment = "{name or secrets.token_hex(4)}"',
            more,
            "[kafka]",
            "input_partitions = 2",
        ]
        quiet = {model: {"auto_train": False} | settings for model, settings in models.items()}
        lines.append(tomlkit.dumps({"models": quiet}))
        config.write_text("\n".join(lines))
    settings = load_settings(config)
    address = ray and ray["GEMSBOK_RAY__ADDRESS"]
    settings = settings.model_copy(
        update={
            "dir": folder / "data",
            "http": settings.http.model_copy(update={"port": 0}),
            "kafka": settings.kafka.model_copy(update={"servers": kafka, "jars": JARS}),
            "ray": settings.ray.model_copy(update={"address": address, "object_store_mb": 300}),
        }
    )
    with running(settings, config) as deployment:
        yield Site(deployment, settings, config)


class Site:
    def __init__(self, deployment, settings, config):
        self.deployment, self.settings, self.config = deployment, settings, config
        self.url, self.supervisor = deployment.url, deployment.supervisor
        self.client = deployment.client()
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        self.kafka = {"bootstrap.servers": deployment.kafka, "log_level": 0}

    def __getitem__(self, name):
        return Model(self, name)

    def command(self, *arguments, input=None, check=True):
        done = subprocess.run(
            [sys.executable, "-m", "gemsbok", *map(str, arguments)],
            env=os.environ
            | {"GEMSBOK_DIR": str(self.settings.dir), "GEMSBOK_CONFIG": str(self.config)},
            cwd=self.config.parent,
            input=input,
            capture_output=True,
            text=True,
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def start_copy(self, name, *services):
        """One more process with these services, beside the ones that `up` runs."""
        first = self.supervisor._slots["batch"].child
        self.supervisor.start(replace(first, name=name, command=(*first.command[:-1], *services)))


class Model:
    def __init__(self, site, name):
        self.site, self.name = site, name
        self.store = Store.of(site.settings, name)

    def request(self, method, path, **options):
        return self.site.http.request(method, f"/models/{self.name}/{path}", **options)

    def post(self, path, content=None, **options):
        response = self.request("POST", path, content=content, **options)
        assert response.status_code == 204, response.text

    def get(self, *segments, **params):
        """The JSON answer, or the status if there is none."""
        response = self.site.http.get(
            model_path(self.name, *segments), params=params, headers={"Accept": "application/json"}
        )
        return response.json() if response.is_success else response.status_code

    def ids(self, *segments, **params):
        found = self.get(*segments, **params)
        return found if isinstance(found, int) else [each["id"] for each in found]

    def known(self, user):
        found = self.get("knownItems", user)
        return found if isinstance(found, int) else set(found)

    def train(self):
        return self.site.client.train(self.name)

    def status(self):
        return self.site.client.status()["models"][self.name]

    def state(self):
        """The control state, as last snapshotted."""
        assert self.store.exists("control.avro")
        return codec.decode(self.store.get("control.avro").to_pybytes(), ControlState)

    def archived(self, count):
        """The archive's rows, once it has `count`."""
        becomes(lambda: self.status()["archived"], count)
        becomes(lambda: sum(f.rows for f in archive.files_of(self.state().files)), count)
        files = archive.files_of(self.state().files)
        return tables.concat(archive.read_placed(self.store, f) for f in files).to_pylist()

    def topic(self, name):
        return self.site.settings.kafka_name(self.name, name)

    def produce(self, topic, *values, partition=0, headers=None):
        producer = Producer(self.site.kafka | {"enable.idempotence": True})
        failures = []
        for value in values:
            producer.produce(
                self.topic(topic),
                value,
                partition=partition,
                headers=headers,
                on_delivery=lambda error, _: error and failures.append(error),
            )
        assert producer.flush(60) == 0 and not failures

    def tail(self, topic):
        lines = self.site.command("tail", topic, "--all", "--model", self.name).stdout
        return [json.loads(line) for line in lines.split("\n")[:-1]]

    def expire(self, topic):
        """Do what retention does: drop every record so far."""
        admin = AdminClient(self.site.kafka)
        for done in admin.delete_records([TopicPartition(self.topic(topic), 0, -1)]).values():
            done.result()

    def delete_topic(self, topic):
        admin = AdminClient(self.site.kafka)
        admin.delete_topics([self.topic(topic)])[self.topic(topic)].result()

    def wait_for_topic(self, topic):
        admin = AdminClient(self.site.kafka)
        eventually(lambda: self.topic(topic) in admin.list_topics(timeout=10).topics)
