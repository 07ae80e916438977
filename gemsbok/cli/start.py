"""Commands that start services."""

from typing import Annotated

from typer import Argument, Option

from gemsbok.cli.options import Config, Dir, Port, settings_from


def demo(port: Port = None) -> None:
    """Start everything on a generated shop, and watch recommendations change."""
    from gemsbok.demo.tour import tour

    tour(port)


def up(directory: Dir = None, port: Port = None, config: Config = None) -> None:
    """Start Kafka, Ray and every service, and keep them running."""
    from gemsbok.launch import up as launch

    launch.up(settings_from(config, directory, port), config)


def run(
    services: Annotated[list[str], Argument(help="Any of ingest, batch, speed and serving.")],
    directory: Dir = None,
    port: Port = None,
    config: Config = None,
    fd: Annotated[int | None, Option(help="Listen on this inherited socket.")] = None,
) -> None:
    """Run services in one process, on an existing Kafka and Ray."""
    settings = settings_from(config, directory, port)
    from gemsbok import runner

    runner.run(settings, services, fd, listen=port is not None)
