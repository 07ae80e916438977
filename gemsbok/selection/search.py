"""The settings that a build tries."""

import math
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np

from gemsbok.app import App
from gemsbok.errors import BadSettings, unknown
from gemsbok.settings import validated
from gemsbok.settings.selection import MOST_CANDIDATES, Range, Selection

_DEFAULT_CANDIDATES = 8


class Candidate(NamedTuple):
    varied: dict[str, Any]
    app: App[Any]


def candidates(app: App[Any], selection: Selection, place: str = "vary") -> list[Candidate]:
    """No two alike, and the same ones at every build."""
    known = app.Settings.model_fields.keys() - app.live
    for key in sorted(selection.vary.keys() - known):
        raise BadSettings(f"{place}: {unknown('key', key, known)}")
    if not selection.vary:
        return [Candidate({}, app)]
    own = app.settings.model_dump(exclude_unset=True)
    found: list[Candidate] = []
    search = _grid if selection.search == "grid" else _random
    for values in search(list(selection.vary.values()), selection.candidates, place):
        varied = dict(zip(selection.vary, values, strict=True))
        if varied not in [each.varied for each in found]:
            settings = validated(app.Settings, own | varied, place)
            found.append(Candidate(varied, app.using(settings, app.inferred)))
    return found


def _at(span: Range, share: float) -> int | float:
    """The value that lies this share of the way from one end to the other."""
    if span.log:
        value = span.min * (span.max / span.min) ** share
    else:
        value = span.min + (span.max - span.min) * share
    whole = isinstance(span.min, int) and isinstance(span.max, int)
    return round(value) if whole else float(f"{value:.6g}")


def _spaced(choices: Range | list[Any], steps: int) -> list[Any]:
    if isinstance(choices, list):
        return choices
    shares = np.linspace(0, 1, steps).tolist() if steps > 1 else [0.5]
    return list(dict.fromkeys(_at(choices, share) for share in shares))


def _grid(choices: list[Range | list[Any]], wanted: int | None, place: str) -> list[Any]:
    """Every listed value, and the fewest evenly spaced ones of each range that make `wanted`."""
    for steps in count(1 if wanted else 2):
        axes = [_spaced(each, steps) for each in choices]
        size = math.prod(map(len, axes))
        if size >= (wanted or _DEFAULT_CANDIDATES) or steps >= MOST_CANDIDATES:
            break
    if size > (100 * MOST_CANDIDATES if wanted else MOST_CANDIDATES):
        raise BadSettings(f'{place}: the grid has {size:,} points; use search = "random"')
    points = list(product(*axes))
    if wanted and wanted < size:  # the first ones alone would never vary the first key
        chosen = np.random.default_rng(0).choice(size, wanted, replace=False)
        return [points[at] for at in sorted(chosen)]
    return points


def _random(choices: list[Range | list[Any]], wanted: int | None, place: str) -> list[Any]:
    random, wanted = np.random.default_rng(0), wanted or _DEFAULT_CANDIDATES
    points: list[list[Any]] = []
    for _ in range(20 * wanted):  # there may be fewer different ones than are wanted
        point = [
            each[random.integers(len(each))]
            if isinstance(each, list)
            else _at(each, random.random())
            for each in choices
        ]
        if len(points) < wanted and point not in points:
            points.append(point)
    return points
