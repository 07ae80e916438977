"""Gemsbok beside a peer, in one run: `python -m benchmarks NAME [--json] [--data DIR]`.

Each benchmark is a module with `run(data: Path | None) -> Iterator[Result]`.
"""

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """One comparison. A higher `ratio` is better for us; `target` is the least that passes."""

    case: str
    peer: str
    ours: float
    theirs: float
    unit: str
    ratio: float
    target: float | None


def cost(case, peer, ours, theirs, unit, target):
    """A measure where less is better, such as seconds."""
    return Result(case, peer, ours, theirs, unit, theirs / ours, target)


def gain(case, peer, ours, theirs, unit, target):
    """A measure where more is better, such as requests a second."""
    return Result(case, peer, ours, theirs, unit, ours / theirs, target)


def note(text):
    """Progress, kept apart from the results."""
    print(text, file=sys.stderr, flush=True)
