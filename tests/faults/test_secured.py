"""Every client, Faust's too, reaches a broker that demands SASL over TLS."""

import os
import subprocess
import sys
from pathlib import Path

from gemsbok.client import Client
from gemsbok.errors import Unavailable
from gemsbok.launch.broker import Broker
from gemsbok.launch.ports import free_port
from gemsbok.launch.supervisor import Child, Supervisor
from gemsbok.settings import Settings
from tests.conftest import JARS
from tests.harness import becomes, taste_groups

SECURED = """
listener.security.protocol.map=SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
ssl.keystore.type=PEM
ssl.keystore.location=both.pem
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_ssl.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_gemsbok="secret";
"""


def secure(home: Path, port):
    """Add a listener to the embedded broker's, which only the broker itself then uses."""
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *request.split(), *names], cwd=home, check=True, capture_output=True)
    (home / "both.pem").write_text((home / "key.pem").read_text() + (home / "cert.pem").read_text())
    properties = home / "server.properties"
    listeners = f"listeners=SASL_SSL://127.0.0.1:{port},"
    properties.write_text(properties.read_text().replace("listeners=", listeners) + SECURED)


def test_all_services_in_one_process_work_through_sasl_and_tls(tmp_path, ray_cluster):
    broker, kafka, http = (
        Broker(Settings(dir=tmp_path, kafka={"jars": JARS})),
        free_port(),
        free_port(),
    )
    secure(tmp_path / "kafka", kafka)
    (tmp_path / "gemsbok.toml").write_text(f"""
        dir = "."
        [kafka]
        servers = "127.0.0.1:{kafka}"
        security_protocol = "SASL_SSL"
        sasl_username = "gemsbok"
        sasl_password = "secret"
        tls_ca = "kafka/cert.pem"
        [models.default]
        rank = 4
    """)
    run = ["run", "ingest", "batch", "speed", "serving", "--port", str(http)]

    def status():
        try:
            return Client(f"http://127.0.0.1:{http}", patience=0).status()
        except Unavailable:
            return None

    with Supervisor() as supervisor:
        supervisor.start(broker.child)
        command = [sys.executable, "-m", "gemsbok", *run]
        supervisor.start(Child("services", command, os.environ | ray_cluster, tmp_path))
        supervisor.wait_until(status, "the services")
        client = Client(f"http://127.0.0.1:{http}", directory=tmp_path)
        client.request("POST", "/ingest", content=taste_groups())
        client.train("default")
        client.request("POST", "/pref/new/g1-0")
        becomes(lambda: client.get("/knownItems/new"), ["g1-0"])
