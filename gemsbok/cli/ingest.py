"""`gemsbok ingest`: files to a model."""

import glob
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gemsbok.errors import BadInput

if TYPE_CHECKING:
    from gemsbok.reading.sending import Outcome


def _column(holds: str, *names: str) -> Any:
    text = f"The column of {holds}."
    return typer.Option(
        *names, metavar="C", help=text, rich_help_panel="Columns of events (name or number)"
    )


def _reading(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="When the file leaves doubt")


def ingest(
    files: Annotated[list[str], typer.Argument(help="Files, globs, or - for standard input.")],
    model: Annotated[str | None, typer.Option(help="By default, the first model.")] = None,
    user: Annotated[str | None, _column("user ids")] = None,
    item: Annotated[str | None, _column("item ids")] = None,
    strength: Annotated[str | None, _column("strengths, or none")] = None,
    time: Annotated[str | None, _column("times, or none")] = None,
    kind: Annotated[str | None, _column("event types, or none", "--type")] = None,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Set bad rows aside in a file and send the rest.")
    ] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Send a file even if the model has it already.")
    ] = False,
    time_format: Annotated[
        str | None,
        _reading("s, ms, us, ns, excel, day-first, month-first, or a strptime pattern."),
    ] = None,
    decimal: Annotated[Literal["point", "comma"] | None, _reading("The decimal mark.")] = None,
    empty_strength: Annotated[
        Literal["1", "delete"] | None, _reading("What an empty strength means.")
    ] = None,
    empty_time: Annotated[Literal["now"] | None, _reading("What an empty time means.")] = None,
    keep_na: Annotated[bool, _reading("NA, NULL and the like are real ids.", "--keep-na")] = False,
    separator: Annotated[str | None, _reading("The text between fields, or tab.")] = None,
    header: Annotated[
        bool | None, _reading("Whether the columns have names.", "--header/--no-header")
    ] = None,
    encoding: Annotated[str | None, _reading("The text's encoding, if not UTF-8.")] = None,
) -> None:
    """Send events or a table to a model: CSV, TSV, JSON lines or Parquet, compressed or not."""
    from gemsbok.client import Client
    from gemsbok.reading.files import Options
    from gemsbok.reading.sending import send_file
    from gemsbok.reading.times import check_format

    check_format(time_format)
    if separator in ('"', "\n", "\r"):
        raise BadInput("--separator cannot be a quote or a line end")
    columns = {"user": user, "item": item, "strength": strength, "time": time, "type": kind}
    options = Options(
        columns={role: name for role, name in columns.items() if name is not None},
        separator="\t" if separator in ("tab", "\\t") else separator,
        header=header,
        encoding=encoding,
        decimal={"point": ".", "comma": ",", None: None}[decimal],
        time_format=time_format,
        empty_strength=empty_strength,
        empty_time=empty_time,
        keep_na=keep_na,
    )
    paths, refused = _paths(files), False
    with closing(Client()) as client:
        target = client.model(model)
        send = partial(
            send_file,
            client,
            target["name"],
            reads=target["reads"],
            options=options,
            skip_bad=skip_bad,
            again=again,
        )
        for path in paths:
            name = "standard input" if path == "-" else typer.format_filename(path)
            try:
                with _progress_bar(name) as show:
                    outcome = send(path, progress=show)
            except BadInput as error:
                typer.echo(f"gemsbok: {name}: {error}", err=True)
                refused = True
            else:
                typer.echo(f"{name}: {_report(outcome, target['name'], target['reads'])}")
    if refused:
        raise typer.Exit(1)


@contextmanager
def _progress_bar(name: str) -> Iterator[Callable[[str, float], None]]:
    if not sys.stderr.isatty():
        yield lambda stage, done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    parts = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*parts, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(f"{name}: opening", total=1)
        yield lambda stage, done: bar.update(task, description=f"{name}: {stage}", completed=done)


def _paths(patterns: list[str]) -> list[str]:
    paths = []
    for pattern in patterns:
        if pattern != "-" and Path(pattern).is_dir():
            raise BadInput(f"{pattern} is a folder; name its files, as in {Path(pattern, '*.csv')}")
        if pattern == "-" or Path(pattern).exists():
            paths.append(pattern)
            continue
        matches = glob.glob(pattern, recursive=True)  # noqa: PTH207 (Path.glob is only relative)
        if not (found := sorted(path for path in matches if not Path(path).is_dir())):
            raise BadInput(f"no file is called {pattern}")
        paths += found
    return paths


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
