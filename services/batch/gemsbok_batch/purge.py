"""Takes erased users out of the store.

1. Rewrite the archive's files without them.
2. Have the generation in service built again, unless it is newer than the tombstones.
3. Once speed has left the older generations, retire those, and the tombstones with them.

Each step is read off the control state, so any copy can go on from any point.
"""

import asyncio
from dataclasses import replace

from gemsbok import archive, clock
from gemsbok.control import lineup
from gemsbok.erasure import ERASURES, USER, Tombstones
from gemsbok.errors import Damaged
from gemsbok.service import ModelContext
from gemsbok.settings import ModelSettings
from gemsbok_schemas.records import ArchiveFile, Compacted, ControlState, Erased, Generation

_LEAST_DELAY = 10_000  # ms
_BUILDS_OF_DELAY = 20  # so that steady erasures keep the cluster busy for a small part of the time


def due_until(state: ControlState, settings: ModelSettings, now: int) -> int | None:
    """The position before which tombstones are to be carried out now."""
    if not (files := archive.files_of(state.files, ERASURES)):
        return None
    serving = lineup.wanted(state)
    delay = max(_LEAST_DELAY, serving.seconds * 1000 * _BUILDS_OF_DELAY if serving else 0)
    # Without a speed layer, only a build takes the user out of the answers.
    delay = min(delay, clock.millis(settings.erasure_delay)) if settings.speed else 0
    return files[-1].end if now - files[0].oldest >= delay else None


class Purge:
    def __init__(self, model: ModelContext) -> None:
        self._model = model
        self._until: int | None = None  # fixed for a round, or later erasures would prolong it
        self._clean: set[str] = set()

    async def step(self) -> Generation | None:
        """Go as far as possible. Returns a generation that has to be built again first."""
        control = self._model.control
        if self._until is None:
            self._until = due_until(control.state, self._model.settings, clock.now())
            self._clean.clear()
        if (until := self._until) is None:
            return None
        if not await self._rewrite_archive(until):
            return None
        state = control.state
        if archive.files_of(state.files) and (serving := lineup.wanted(state)):
            if lineup.predates(serving, until):
                return serving
            if any(
                lineup.predates(g, until) for g in state.generations if g.number == _live(state)
            ):
                return None
        await control.append(Erased(until))
        self._until = None
        return None

    async def _rewrite_archive(self, until: int) -> bool:
        """Says whether all of it is clean."""
        control, store, tombstones = self._model.control, self._model.store, None
        damaged: set[str] = set()
        # Compaction may merge a file meanwhile; the merged one is then looked at in its turn.
        while file := next(
            (
                each
                for each in archive.files_of(control.state.files)
                if each.start < until
                and each.file.path not in self._clean
                and each.file.path not in damaged
            ),
            None,
        ):
            if tombstones is None:
                tombstones = await asyncio.to_thread(Tombstones.of, store, control.state.files)
            try:
                rewritten = await asyncio.to_thread(self._without, tombstones, file)
            except Damaged as error:
                await control.notice(f"an erasure waits until this is restored: {error}")
                damaged.add(file.file.path)
                continue
            if rewritten != [file]:
                await control.append(Compacted([file.file.path], rewritten))
            self._clean.update(each.file.path for each in rewritten)
        return not damaged

    def _without(self, tombstones: Tombstones, file: ArchiveFile) -> list[ArchiveFile]:
        store = self._model.store
        if len(tombstones.read(store, file, [USER])) == file.rows:
            return [file]
        if not len(rows := tombstones.spare(archive.read_placed(store, file))):
            return []
        return [replace(file, file=archive.write(store, rows), rows=len(rows))]


def _live(state: ControlState) -> int | None:
    return state.checkpoint.activation.generation if state.checkpoint else None
