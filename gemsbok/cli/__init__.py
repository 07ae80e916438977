"""The `gemsbok` command. Commands import what they need when they run, so `--help` is instant."""

import sys

import typer

from gemsbok.errors import GemsbokError

app = typer.Typer(
    help="Self-hosted real-time machine learning on Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback()
def _group() -> None:
    pass


def main() -> None:
    try:
        app(prog_name="gemsbok")
    except GemsbokError as error:
        sys.exit(f"gemsbok: {error}")
