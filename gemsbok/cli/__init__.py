"""The `gemsbok` command. Commands import what they need when they run, so `--help` is instant."""

import sys

import typer

from gemsbok.cli.ingest import ingest
from gemsbok.cli.operate import reset, status, train
from gemsbok.cli.start import demo, run, up
from gemsbok.cli.tail import tail
from gemsbok.errors import GemsbokError

app = typer.Typer(
    help="Self-hosted real-time machine learning on Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, up, run, ingest, train, status, tail, reset):
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="gemsbok")
    except GemsbokError as error:
        sys.exit(f"gemsbok: {error}")
