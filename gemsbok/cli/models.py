"""`gemsbok models`: generations, and which of them serves."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gemsbok.cli.options import AsJson, Dir, ModelName, connect
from gemsbok.cli.words import labelled, printable, scored
from gemsbok.errors import BadInput, GemsbokError
from gemsbok.wording import figure

if TYPE_CHECKING:
    from gemsbok.client import Client

models = typer.Typer(help="List, show, pin, roll back and export generations.")
Every = Annotated[str | None, typer.Option("--model", help="This model alone.")]


@models.callback(invoke_without_command=True)
def _default(
    context: typer.Context, model: Every = None, directory: Dir = None, as_json: AsJson = False
) -> None:
    if context.invoked_subcommand is None:
        list_all(model, directory, as_json)
    elif model or directory or as_json:
        raise typer.BadParameter(f"put options after `{context.invoked_subcommand}`")


@models.command("list")
def list_all(model: Every = None, directory: Dir = None, as_json: AsJson = False) -> None:
    """Each model's generations and their scores."""
    client, name = connect(model, directory)
    found = {n: m for n, m in client.status()["models"].items() if not model or n == name}
    if as_json:
        print(json.dumps({name: each["generations"] for name, each in found.items()}, indent=2))
        return
    print("\n\n".join(f"{n} ({m['app']})\n{_table(m['generations'])}" for n, m in found.items()))


def _state(generation: dict[str, Any]) -> str:
    states = [word for word in ("serving", "pinned") if generation[word]]
    return ", ".join(states + [f"held back: {generation['held']}"] * bool(generation["held"]))


def _table(generations: list[dict[str, Any]]) -> str:
    if not generations:
        return "  no generation yet"
    rows = [["number", "built", "events", "measure", "score", "baseline", ""]]
    for each in generations:
        found = each["evaluation"] or {}
        scores = figure(found.get("score")), figure(found.get("baseline"))
        start = str(each["number"]), each["time"], f"{each['events']:,}"
        rows.append([*start, found.get("measure") or "", *scores, _state(each)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(f"  {printable(line)}" for line in lines)


@models.command()
def show(
    number: Annotated[int | None, typer.Argument(help="By default, the one in service.")] = None,
    model: ModelName = None,
    directory: Dir = None,
    as_json: AsJson = False,
) -> None:
    """One generation's settings, data and scores."""
    client, name = connect(model, directory)
    if number is None:
        if not (kept := client.generations(name)):
            raise GemsbokError(f"{name} has no generation yet; run `gemsbok train`")
        number = next((each for each in kept if each["serving"]), kept[-1])["number"]
    found = dict(client.generation(name, number))
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print("\n".join([f"Generation {number} of {name}", *labelled(_details(found))]))


def _settings(values: dict[str, Any]) -> str:
    pairs = ((k, json.dumps(v, ensure_ascii=False)) for k, v in values.items() if v is not None)
    return ", ".join(f"{key} = {value}" for key, value in pairs)


def _details(generation: dict[str, Any]) -> list[tuple[str, Any]]:
    span = generation["oldest"] and ", dated {oldest} to {newest}".format(**generation)
    rows = [
        ("state", _state(generation)),
        ("built", "{time}, in {seconds:.1f} s".format(**generation)),
        ("events", f"{generation['events']:,}{span or ''}"),
        ("settings", _settings(generation["settings"])),
        ("score", scored(generation)),
    ]
    if found := generation["evaluation"]:
        rows += [
            ("also", ", ".join(f"{key} {figure(v)}" for key, v in found["others"].items())),
            ("predecessor", figure(found["predecessor"])),
            ("split", "{train_rows:,} to build on, {test_rows:,} to test".format(**found)),
        ]
    for trial in generation["trials"]:
        outcome = trial["failure"] or figure(trial["score"])
        if trial["settings"]:
            rows.append(("candidate", f"{_settings(trial['settings'])}: {outcome}"))
        elif trial["failure"]:
            rows.append(("no score", outcome))
    return rows


@models.command()
def pin(number: int, model: ModelName = None, directory: Dir = None) -> None:
    """Serve this generation, even if it was held back, until `unpin`."""
    client, name = connect(model, directory, "pin")
    client.pin(name, number)
    print(f"Generation {number} of {name} is serving, until `gemsbok models unpin`.")


@models.command()
def unpin(model: ModelName = None, directory: Dir = None) -> None:
    """Serve the newest generation that is not held back."""
    client, name = connect(model, directory, "unpin")
    serving = client.unpin(name)
    print(f"Generation {serving['number']} of {name} is serving." if serving else "None is pinned.")


@models.command()
def rollback(
    number: Annotated[int | None, typer.Argument(help="By default, the one before.")] = None,
    model: ModelName = None,
    directory: Dir = None,
) -> None:
    """Serve an earlier generation, with every event since, until the next build."""
    client, name = connect(model, directory, "roll back")
    serving = client.rollback(name, number)
    until = "it is unpinned" if serving["pinned"] else "the next build"
    print(f"Generation {serving['number']} of {name} is serving, until {until}.")


@models.command()
def export(
    out: Annotated[
        Path | None,
        typer.Argument(help="A folder; or for a single file its name, or - for standard output."),
    ] = None,
    model: ModelName = None,
    generation: Annotated[
        int | None, typer.Option(help="This one as it was built, and not the live model.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite files.")] = False,
    directory: Dir = None,
) -> None:
    """Write a forest or clusters as PMML, or a recommender's factors as Parquet."""
    client, name = connect(model, directory)
    if not (files := client.model(name)["exports"]):
        raise GemsbokError(f"the app of {name} exports nothing")
    paths = _paths(out, name, files)
    for path in (path for path in paths if path.exists() and not force):
        raise BadInput(f"{path} exists; give --force to overwrite it")
    for path, content in zip(paths, _contents(client, name, files, generation), strict=True):
        if str(path) == "-":
            sys.stdout.buffer.write(content)
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            raise GemsbokError(f"cannot write {path}: {error}") from error
        print(f"Wrote {path}, {len(content):,} bytes.")


def _paths(out: Path | None, model: str, files: list[str]) -> list[Path]:
    if out is None or out.is_dir() or not (out.suffix or str(out) == "-"):
        return [(out or Path()) / Path(f"{model}-{file}").name for file in files]
    if len(files) > 1:
        raise BadInput(f"{model} exports {' and '.join(files)}; name a folder")
    return [out]


def _contents(client: "Client", model: str, files: list[str], number: int | None) -> list[bytes]:
    """Of one generation, since the factors of two do not go together."""

    def serving() -> int | None:
        return client.status()["models"][model]["generation"] if number is None else number

    while True:
        before = serving()
        contents = [client.export(model, file, number) for file in files]
        if len(files) == 1 or serving() == before:
            return contents
