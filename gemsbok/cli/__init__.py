"""The `gemsbok` command. Commands import what they need when they run, so `--help` is instant."""

import sys
from typing import Annotated

import typer

from gemsbok.cli.evaluate import evaluate
from gemsbok.cli.ingest import ingest
from gemsbok.cli.models import models
from gemsbok.cli.operate import reset, status, train
from gemsbok.cli.oryx import import_oryx
from gemsbok.cli.start import demo, run, up
from gemsbok.cli.tail import tail
from gemsbok.errors import GemsbokError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, up, run, ingest, evaluate, train, status, tail, reset, import_oryx):
    app.command()(command)
app.add_typer(models, name="models")


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"gemsbok {version('gemsbok')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Self-hosted real-time machine learning on Kafka."""


def main() -> None:
    try:
        app(prog_name="gemsbok")
    except GemsbokError as error:
        sys.exit(f"gemsbok: {error}")
