"""The process behind `RayHead`. It starts Ray's own, and exits as soon as one of them does.

`ray start` always adds the dashboard's process, which probes cloud metadata addresses, so the node
is built here from the class that `ray start` uses.
"""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from gemsbok.launch.ports import LOOPBACK

_NICE = 5  # about a quarter of a contended core: serving comes first, yet builds still finish
_SESSION = "s"
_CONFIG: dict[str, Any] = {
    # Workers have paid for their imports and kernels, so they are kept between builds.
    "idle_worker_killing_time_threshold_ms": 24 * 3600 * 1000,
    # Nothing reads these reports, and one node has nobody to tell about its load.
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "event_stats": False,
    "raylet_report_resources_period_milliseconds": 1000,
    # A busy machine must not make the node look dead. If it does die, this process sees it.
    "health_check_failure_threshold": 1000,
    "agent_register_timeout_ms": 120_000,
    "worker_niceness": _NICE,  # on top of the node's
}


def _yield_to_serving() -> None:
    os.setpriority(os.PRIO_PGRP, 0, os.nice(0) + _NICE)
    # Linux may share the processors among sessions first, and then only this counts.
    with suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(_NICE))


def _lay_out(temp: Path, logs: Path, spill: Path) -> None:
    """Every run starts from empty folders. The last run's logs are kept."""
    old_logs = logs.with_suffix(".old")
    for path in (temp, spill, old_logs):
        shutil.rmtree(path, ignore_errors=True)
    if logs.exists():
        logs.rename(old_logs)
    for path in (temp / _SESSION, logs, spill):
        path.mkdir(parents=True, exist_ok=True)
    (temp / _SESSION / "logs").symlink_to(logs)
    (temp / "ray_bootstrap_config.yaml").write_text("{}")


def main(
    port: int, cpus: int | None, store_mb: int | None, temp: str, logs: str, spill: str
) -> None:
    _lay_out(Path(temp), Path(logs), Path(spill))

    from ray._private.node import Node
    from ray._private.parameter import RayParams

    home = str(Path.home())

    class Head(Node):
        def start_api_server(self, **options: Any) -> None:
            """No dashboard."""

        def start_ray_processes(self) -> None:
            os.environ["HOME"] = home  # workers need the user's caches and credentials
            super().start_ray_processes()  # type: ignore[no-untyped-call]

    # A second defence: with a bootstrap file in its home, a head probes no metadata address.
    os.environ["HOME"] = temp
    parameters = RayParams(
        node_ip_address=LOOPBACK,
        gcs_server_port=port,
        num_cpus=cpus,
        resources={"TPU": 0},  # on finding what may be one, Ray asks a metadata address about it
        object_store_memory=store_mb and store_mb << 20,
        temp_dir=temp,
        session_name=_SESSION,
        object_spilling_directory=spill,
        include_dashboard=False,
        include_log_monitor=False,  # type: ignore[arg-type]
        no_monitor=True,
        _system_config=dict(_CONFIG),
    )
    node = Head(parameters, head=True, shutdown_at_exit=False)
    _yield_to_serving()  # not sooner: the raylet gives up on helpers that are slow to start
    names = {run.process.pid: name for name, runs in node.all_processes.items() for run in runs}
    ready = Path(temp, "ready")
    ready.touch()
    while (pid := os.wait()[0]) not in names:
        pass
    ready.unlink()
    sys.exit(f"Ray's {names[pid]} ended; its logs are in {logs}, or in ray.old after a restart")


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
