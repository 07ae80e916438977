"""What the commands that read files share."""

import glob
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gemsbok.errors import BadInput

if TYPE_CHECKING:
    from gemsbok.reading.files import Options

Files = Annotated[list[str], typer.Argument(help="Files, globs, or - for standard input.")]


def _column(holds: str, *names: str) -> Any:
    text = f"The column of {holds}."
    return typer.Option(
        *names, metavar="C", help=text, rich_help_panel="Columns of events (name or number)"
    )


def _reading(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="When the file leaves doubt")


def _options(
    user: Annotated[str | None, _column("user ids")] = None,
    item: Annotated[str | None, _column("item ids")] = None,
    strength: Annotated[str | None, _column("strengths, or none")] = None,
    time: Annotated[str | None, _column("times, or none")] = None,
    kind: Annotated[str | None, _column("event types, or none", "--type")] = None,
    basket: Annotated[str | None, _column("orders or visits; a row may then lack its user")] = None,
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
) -> "Options":
    from gemsbok.reading.files import Options
    from gemsbok.reading.times import check_format

    check_format(time_format)
    if separator in ('"', "\n", "\r"):
        raise BadInput("--separator cannot be a quote or a line end")
    columns = {"user": user, "item": item, "strength": strength, "time": time, "type": kind}
    columns["basket"] = basket
    return Options(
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


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that say how to read a file. It gets them as `options`."""
    own, shared = inspect.signature(command).parameters, inspect.signature(_options).parameters

    @wraps(command)
    def run(**given: Any) -> None:
        command(options=_options(**{name: given.pop(name) for name in shared}), **given)

    parameters = [each for each in (*own.values(), *shared.values()) if each.name != "options"]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


@contextmanager
def progress_bar(name: str) -> Iterator[Callable[[str, float], None]]:
    if not sys.stderr.isatty():
        yield lambda stage, done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    parts = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*parts, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(f"{name}: opening", total=1)
        yield lambda stage, done: bar.update(task, description=f"{name}: {stage}", completed=done)


def expanded(patterns: list[str]) -> list[str]:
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
