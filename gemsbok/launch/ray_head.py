"""The embedded Ray head: one node on loopback that asks for the data folder's token."""

import json
import os
import sys
from pathlib import Path

from gemsbok import cluster
from gemsbok.launch.ports import LOOPBACK, free_port
from gemsbok.launch.supervisor import Child
from gemsbok.settings import Settings


class RayHead:
    """A supervisor starts `child`; a process with the variables in `env` can join it.

    `scratch` takes Ray's sockets, whose paths may be only about 100 bytes long.
    """

    def __init__(self, settings: Settings, scratch: Path) -> None:
        port = free_port()
        data = settings.dir.absolute()
        self.address = f"{LOOPBACK}:{port}"
        shared = cluster.environment(self.address, data) | {
            "GEMSBOK_RAY__ADDRESS": self.address,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": cluster.token(data),
        }
        self.env = shared | cluster.DRIVER
        self._ready = scratch / "ray" / "ready"
        options = {
            "port": port,
            "cpus": settings.ray.cpus,
            "store_mb": settings.ray.object_store_mb,
            "temp": str(self._ready.parent),
            "logs": str(data / "logs" / "ray"),
            "spill": str(data / "spill"),
        }
        self.child = Child(
            "ray",
            (sys.executable, "-P", "-m", "gemsbok.launch.ray_node", json.dumps(options)),
            env={**os.environ, **shared},
            log=data / "logs" / "ray.log",
            grace=1,
        )

    def ready(self) -> bool:
        """Whether the node has registered, so that a driver can join."""
        return self._ready.exists()
