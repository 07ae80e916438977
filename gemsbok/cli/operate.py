"""Commands that look at a running deployment, or tell it what to do."""

import json
import sys
from typing import Annotated, Any

import typer

from gemsbok.cli.options import AsJson, Dir, ModelName, connect
from gemsbok.cli.words import chosen, labelled, printable, scored
from gemsbok.wording import counted


def train(model: ModelName = None, directory: Dir = None) -> None:
    """Build a generation from all events so far, and wait until it is serving."""
    from rich.console import Console

    client, name = connect(model, directory)
    with Console(stderr=True).status(f"Training {name}"):
        generation = client.train(name)
    state = "is serving" if generation["serving"] else "waits, since another is pinned"
    print(
        f"Generation {generation['number']} of {name} {state}: "
        f"{counted(generation['events'], 'event')}, built in {generation['seconds']:.1f} s."
    )
    if score := scored(generation):
        print(printable(f"On a test split: {score}."))
    if choices := chosen(generation["choices"]):
        print(printable(f"It chose {choices}."))


def reset(
    model: ModelName = None,
    directory: Dir = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Forget one model's events and generations."""
    client, name = connect(model, directory, "reset")
    if not yes:
        events = client.status()["models"][name]["archived"]
        typer.confirm(f"Delete the {events:,} events and every generation of {name}?", abort=True)
    client.reset(name)
    print(f"{name} is empty.")


def status(
    model: Annotated[str | None, typer.Option("--model", help="Show this model alone.")] = None,
    directory: Dir = None,
    as_json: AsJson = False,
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
        score = choices = ""
        for kept in model["generations"]:
            if kept["number"] == model["generation"]:
                events = counted(kept["events"], "event")
                generation = f"{kept['number']}, from {events}, built {kept['time']}"
                generation, score = generation + ", pinned" * kept["pinned"], scored(kept)
                choices = chosen(kept["choices"])
        lag = ", ".join(f"{k} {v:,}" for k, v in model["lag"].items() if v is not None)
        rows = [
            ("archived", counted(model["archived"], "event")),
            ("generation", generation),
            ("score", score),
            ("chose", choices),
            (
                "held back",
                model["held"] and "generation {number}: {held}".format(**model["generations"][-1]),
            ),
            ("dead letters", f"{model['dead_letters']:,}"),
            ("lag, records", lag),
            ("next build", model["deferred"] and f"{model['deferred']:,} events wait for it"),
            ("erasing", model["erasing"] and f"{model['erasing']:,} still in the store"),
            ("now", ", ".join(model["activity"])),
            ("build failed", model["failure"]),
            *(("problem", problem) for problem in model["problems"]),
            *(("notice", "{time} {text}".format(**notice)) for notice in model["notices"][-5:]),
        ]
        lines += ["", f"{name} ({model['app']})"]
        lines += labelled(rows)
    return "\n".join(lines) + "\n"
