"""Snapshots of the control state, old generations, and files that nothing refers to."""

import asyncio
import time
from itertools import pairwise

from gemsbok import archive, clock, generations
from gemsbok.bus import Record
from gemsbok.control import lineup
from gemsbok.service import ModelContext
from gemsbok.settings import ModelSettings
from gemsbok_schemas.records import ControlState, Retired

_FOLDERS = (*archive.FOLDERS.values(), archive.EXTRAS, generations.FOLDER, generations.CHECKPOINTS)


async def keep_snapshot(model: ModelContext) -> None:
    await model.control.sync()
    written = await model.control.snapshot()
    await model.control.changed.until(lambda: model.control.state is not written)


async def pass_on_bad_control_records(model: ModelContext) -> None:
    """Every reader counts them as it folds; this one keeps their bytes."""
    bad: asyncio.Queue[tuple[Record, str]] = asyncio.Queue()
    model.control.on_bad = lambda record, cause: bad.put_nowait((record, cause))
    try:
        while True:
            await model.dead_letters(model.control_topic, [await bad.get()])
    finally:
        model.control.on_bad = None


def outdated(state: ControlState, settings: ModelSettings, now: int) -> list[int]:
    in_use = lineup.in_use(state)
    successions = reversed(list(pairwise(state.generations)))
    return [
        generation.number
        for newer, (generation, successor) in enumerate(successions, 1)
        if generation.number not in in_use
        and (
            newer >= settings.max_generations
            or successor.time < now - clock.millis(settings.max_model_age)
        )
    ]


def referenced(state: ControlState) -> set[str]:
    files = [each.file for each in state.files]
    files += [array.file for generation in state.generations for array in generation.arrays]
    if state.checkpoint and state.checkpoint.activation.changes:
        files.append(state.checkpoint.activation.changes)
    return {file.path for file in files}


class Sweeper:
    """Call `step` between builds only: nothing refers to a build's files until it ends."""

    def __init__(self, model: ModelContext, grace: float | None = None) -> None:
        self._model = model
        self._grace = model.settings.file_grace.total_seconds() if grace is None else grace
        self._orphans: dict[str, float] = {}  # and since when
        self._due = 0.0

    async def step(self) -> None:
        model, control, now = self._model, self._model.control, time.monotonic()
        if old := outdated(control.state, model.settings, clock.now()):
            await control.append(Retired(old))
        if now < self._due:
            return
        self._due = now + self._grace / 5
        # An upload is referred to by the events topic alone until it is archived.
        if await control.archived_within(3):
            await asyncio.to_thread(self._sweep, referenced(await control.snapshot()), now)

    def _sweep(self, wanted: set[str], now: float) -> None:
        store = self._model.store
        found = {path for folder in _FOLDERS for path in store.paths(folder)} - wanted
        self._orphans = {path: self._orphans.get(path, now) for path in found}
        for path, since in self._orphans.items():
            if now - since >= self._grace:
                store.delete(path)
