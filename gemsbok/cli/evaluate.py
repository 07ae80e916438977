"""`gemsbok evaluate`: how a recommender would have done on a file, with no deployment."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from gemsbok.cli.files import Files, expanded, progress_bar, reads_files
from gemsbok.cli.options import AsJson, Config, ModelName, settings_from
from gemsbok.cli.reports import described, drawn
from gemsbok.errors import BadInput, GemsbokError, unknown
from gemsbok.evaluation import Plan

if TYPE_CHECKING:
    import pyarrow as pa

    from gemsbok.reading.files import Options


@reads_files
def evaluate(
    files: Files,
    options: "Options",
    config: Config = None,
    model: ModelName = None,
    test_fraction: Annotated[
        float, Option(min=0.001, max=0.9, help="The latest share, which training does not see.")
    ] = Plan.test_fraction,
    events: Annotated[int, Option(min=1, help="How many of those to replay.")] = Plan.events,
    how_many: Annotated[int, Option(min=1, max=1000, help="A list's length.")] = Plan.how_many,
    repeats: Annotated[
        bool, Option(help="Without, only a user's first event with each item is kept.")
    ] = Plan.repeats,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Pass over bad rows.")] = False,
    plot: Annotated[
        Path | None, Option(help="Write the hit rate along the replay to this SVG file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train a recommender on a file's earlier events, and measure it on the later ones."""
    from gemsbok.app import App
    from gemsbok.catalog import create_app
    from gemsbok.tables import concat

    models = settings_from(config, None).models
    name = model or next(iter(models))
    if name not in models:
        raise BadInput(unknown("model", name, models))
    app = create_app(name, models[name])
    if type(app).evaluate is App.evaluate:
        raise BadInput(f"model {name} is no recommender; name one with --model")
    rows = _timed(concat(_read(path, options, skip_bad) for path in expanded(files)))
    with progress_bar(name) as show:
        report = app.evaluate(rows, Plan(test_fraction, events, how_many, repeats), show)
    typer.echo(json.dumps(asdict(report), indent=2) if as_json else described(report))
    if plot:
        try:
            plot.write_text(drawn(report), "utf-8")
        except OSError as error:
            raise GemsbokError(f"cannot write the plot: {error}") from error


def _read(path: str, options: "Options", skip_bad: bool) -> "pa.Table":
    from gemsbok.reading.sending import read_events

    name = "standard input" if path == "-" else typer.format_filename(path)
    try:
        with progress_bar(name) as show:
            rows, outcome = read_events(path, options, skip_bad, partial(show, "reading"))
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from error
    lines = [f"{name}: {outcome.rows:,} events", *outcome.explanation]
    if outcome.bad:
        lines.append(f"passed over {outcome.bad:,} bad; the first is {outcome.first_bad}")
    typer.echo("\n  ".join(lines), err=True)
    return rows


def _timed(rows: "pa.Table") -> "pa.Table":
    import numpy as np
    import pyarrow as pa

    from gemsbok import clock

    times = rows["time"]
    if times.null_count == len(rows):
        typer.echo(
            "With no times, the order of the rows stands for them here. `gemsbok ingest` gives "
            "such rows one time, so add a column of times before you load the file.",
            err=True,
        )
        filled = pa.array(1000 * np.arange(len(rows)), times.type)
    else:
        filled = times.fill_null(pa.scalar(clock.now(), times.type))
    return rows.set_column(rows.schema.get_field_index("time"), "time", filled)
