"""`gemsbok tail`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gemsbok.cli.options import Config, Dir, ModelName, settings_from


def tail(
    topic: Annotated[
        str, Argument(help="input, events, updates, control, dead-letters or heartbeats.")
    ] = "events",
    model: ModelName = None,
    last: Annotated[int, Option("--last", "-n", min=0, help="Records of each partition.")] = 10,
    everything: Annotated[bool, Option("--all", help="Start at the first record.")] = False,
    follow: Annotated[bool, Option("--follow", "-f", help="Wait for more.")] = False,
    directory: Dir = None,
    config: Config = None,
) -> None:
    """Print a topic's latest records as JSON, one to a line."""
    import asyncio
    import sys

    from gemsbok import folder
    from gemsbok.bus.browse import browse
    from gemsbok.settings import config_file

    async def show() -> None:
        settings = settings_from(config, directory)
        if not config_file(config) and (used := folder.read(settings.dir, folder.CONFIG)):
            settings = settings_from(Path(used), settings.dir)  # the file that `up` was given
        async for line in browse(settings, model, topic, None if everything else last, follow):
            sys.stdout.buffer.write(line + b"\n")
            sys.stdout.buffer.flush()

    with suppress(KeyboardInterrupt):
        asyncio.run(show())
