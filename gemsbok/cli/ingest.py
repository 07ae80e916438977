"""`gemsbok ingest`: files to a model."""

from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from gemsbok.cli.files import Files, expanded, progress_bar, reads_files
from gemsbok.errors import BadInput

if TYPE_CHECKING:
    from gemsbok.reading.files import Options
    from gemsbok.reading.sending import Outcome


@reads_files
def ingest(
    files: Files,
    options: "Options",
    model: Annotated[str | None, typer.Option(help="By default, the first model.")] = None,
    items: Annotated[
        bool, typer.Option("--items", help="The files are a catalogue: an id, and any fields.")
    ] = False,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Set bad rows aside in a file and send the rest.")
    ] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Send a file even if the model has it already.")
    ] = False,
) -> None:
    """Send events, items or a table to a model: CSV, TSV, JSON or Parquet, compressed or not."""
    from gemsbok.client import Client
    from gemsbok.reading.sending import send_file, send_items

    paths, refused = expanded(files), False
    with closing(Client()) as client:
        target = client.model(model)
        reads = target["reads"]
        if items and reads != "events":
            raise BadInput(
                f"--items is for a recommender, and model {target['name']} takes {reads}"
            )
        how = send_items if items else partial(send_file, reads=reads, again=again)
        send = partial(how, client, target["name"], options=options, skip_bad=skip_bad)
        for path in paths:
            name = "standard input" if path == "-" else typer.format_filename(path)
            try:
                with progress_bar(name) as show:
                    outcome = send(path, progress=show)
            except BadInput as error:
                typer.echo(f"gemsbok: {name}: {error}", err=True)
                refused = True
            else:
                typer.echo(
                    f"{name}: {_report(outcome, target['name'], 'items' if items else reads)}"
                )
    if refused:
        raise typer.Exit(1)


def _report(outcome: "Outcome", model: str, reads: str) -> str:
    def some(count: int, things: str = reads) -> str:
        return f"{count:,} {things.removesuffix('s') if count == 1 else things}"

    if not outcome.rows:
        return f"it has no {reads}, so nothing was sent"
    if outcome.had == outcome.rows:
        return f"skipped: model {model} has its {some(outcome.rows)} already (--again repeats it)"
    sent = f"sent {some(outcome.rows - outcome.had)} to model {model}"
    if outcome.had:
        sent += f", resuming after the {outcome.had:,} that it had"
    lines = [sent, *outcome.explanation]
    if outcome.set_aside:
        place = typer.format_filename(outcome.set_aside)
        lines.append(f"set aside {some(outcome.bad, 'bad rows')} in {place}, to mend and ingest")
        lines.append(f"the first is {outcome.first_bad}")
    return "\n  ".join(lines)
