"""Options that several commands take."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gemsbok.errors import GemsbokError

if TYPE_CHECKING:
    from gemsbok.client import Client
    from gemsbok.settings import Settings

Dir = Annotated[
    Path | None, Option("--dir", help="The data folder; else GEMSBOK_DIR, or ./gemsbok-data.")
]
Config = Annotated[
    Path | None, Option(help="The settings file; else ./gemsbok.toml, if it exists.")
]
Port = Annotated[int | None, Option(help="The HTTP port; else 8080. 0 takes any free one.")]
ModelName = Annotated[str | None, Option("--model", help="The model; else the first.")]
AsJson = Annotated[bool, Option("--json", help="Print it as JSON.")]


def connect(
    model: str | None, directory: Path | None, to: str | None = None
) -> tuple["Client", str]:
    """A client and a model's name. With `to`, the first of several models is no default."""
    from gemsbok.client import Client

    client = Client(directory=directory)
    if to and model is None and len(names := client.status()["models"]) > 1:
        raise GemsbokError(f"say which model to {to} with --model: {', '.join(names)}")
    return client, client.model(model)["name"]


def settings_from(
    config: Path | None, directory: Path | None, port: int | None = None
) -> "Settings":
    """Options become variables, so that they win over the file and reach child processes."""
    from gemsbok.settings import load_settings

    if directory is not None:
        os.environ["GEMSBOK_DIR"] = str(directory)
    if port is not None:
        os.environ["GEMSBOK_HTTP__PORT"] = str(port)
    return load_settings(config)
