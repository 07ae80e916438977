"""Commands that look at a running deployment, or tell it what to do."""

import json
import sys
from typing import Annotated, Any

import typer

from gemsbok.cli.options import Dir, ModelName
from gemsbok.errors import GemsbokError


def train(model: ModelName = None, directory: Dir = None) -> None:
    """Build a generation from all events so far, and wait until it is serving."""
    from rich.console import Console

    from gemsbok.client import Client

    client = Client(directory=directory)
    name = client.model(model)["name"]
    with Console(stderr=True).status(f"Training {name}"):
        generation = client.train(name)
    print(
        f"Generation {generation['number']} of {name} is serving: "
        f"{generation['events']:,} events, built in {generation['seconds']:.1f} s."
    )


def reset(
    model: ModelName = None,
    directory: Dir = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Forget one model's events and generations."""
    from gemsbok.client import Client

    client = Client(directory=directory)
    models = client.status()["models"]
    if model is None and len(models) > 1:
        raise GemsbokError(f"say which model to reset with --model: {', '.join(models)}")
    name = client.model(model)["name"]
    if not yes:
        events = models[name]["archived"]
        typer.confirm(f"Delete the {events:,} events and every generation of {name}?", abort=True)
    client.reset(name)
    print(f"{name} is empty.")


def status(
    model: Annotated[str | None, typer.Option("--model", help="Show this model alone.")] = None,
    directory: Dir = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False,
) -> None:
    """Show the services, and each model's events, generation and lag."""
    from gemsbok.client import Client

    client = Client(directory=directory, patience=5)
    found = client.status()
    if model is not None:
        found["models"] = {model: found["models"][client.model(model)["name"]]}
    sys.stdout.write(json.dumps(found, indent=2) + "\n" if as_json else _described(found))


def _described(found: dict[str, Any]) -> str:
    def running(copies: list[Any]) -> str:
        return "DOWN" if not copies else "up" if len(copies) == 1 else f"{len(copies)} copies"

    services = ", ".join(f"{name} {running(c)}" for name, c in found["services"].items())
    lines = [f"Kafka     {found['kafka']['problem'] or 'connected'}", f"Services  {services}"]
    for name, model in found["models"].items():
        generation = "none yet" if not model["generations"] else "none is serving"
        for kept in model["generations"]:
            if kept["number"] == model["generation"]:
                generation = "{number}, from {events:,} events, built {time}".format(**kept)
        lag = ", ".join(f"{k} {v:,}" for k, v in model["lag"].items() if v is not None)
        rows = [
            ("archived", f"{model['archived']:,} event" + "s" * (model["archived"] != 1)),
            ("generation", generation),
            ("dead letters", f"{model['dead_letters']:,}"),
            ("lag, records", lag),
            ("next build", model["deferred"] and f"{model['deferred']:,} events wait for it"),
            ("now", ", ".join(model["activity"])),
            ("build failed", model["failure"]),
            *(("problem", problem) for problem in model["problems"]),
            *(("notice", "{time} {text}".format(**notice)) for notice in model["notices"][-5:]),
        ]
        lines += ["", f"{name} ({model['app']})"]
        lines += [f"  {label:<13} {_printable(text)}" for label, text in rows if text]
    return "\n".join(lines) + "\n"


def _printable(text: str) -> str:
    """A cause may quote an id, which must not drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
