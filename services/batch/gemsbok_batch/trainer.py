"""Runs a model's builds, one at a time, and announces how each ended."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from gemsbok import clock, cluster, generations
from gemsbok.errors import Damaged, GemsbokError, Unavailable
from gemsbok.service import ModelContext
from gemsbok.tasks import cause_of
from gemsbok_batch.build import NoEvents, build
from gemsbok_batch.housekeeping import Sweeper
from gemsbok_batch.purge import Purge
from gemsbok_batch.schedule import is_due, is_resting
from gemsbok_schemas.records import Built, ControlState, Generation

log = logging.getLogger("gemsbok")
_RAY_PATIENCE = 60


class Trainer:
    def __init__(self, model: ModelContext) -> None:
        self._model, self._sweeper = model, Sweeper(model)
        self._purge = Purge(model)
        self._thread = ThreadPoolExecutor(1)  # its own, so that archiving never waits for one
        self._attempted: asyncio.Task[Built] | None = None
        self.activity: str | None = None

    async def step(self) -> None:
        model, control = self._model, self._model.control
        if self._attempted:
            # It outlives this call until Kafka has its outcome, because it may have cost hours.
            await control.append(await asyncio.shield(self._attempted))
            self._attempted = None
        await self._sweeper.step()
        tainted, state = await self._purge.step(), control.state
        if state.commands:
            wanted, tainted = state.commands[0].position <= state.position, None
        elif tainted:
            wanted = not is_resting(state, clock.now())
            # Unless the operator or a score has preferred it, any next build will replace it.
            if tainted.number == state.last_number and not state.pinned:
                tainted = None
        else:
            wanted = is_due(state, model.settings, model.app, clock.now())
        if wanted:
            self._attempted = asyncio.create_task(self._attempt(await control.sync(), tainted))
        else:
            await control.changed.wait(1)

    async def _attempt(self, state: ControlState, like: Generation | None) -> Built:
        """Build as the settings say, or else again as `like` was built."""
        generation = failure = held = None
        self._say("training")
        try:
            await self._model.warm()
            loop = asyncio.get_running_loop()
            generation, held = await loop.run_in_executor(self._thread, self._build, state, like)
        except Exception as error:
            failure = cause_of(error)[:2000]
            unforeseen = not isinstance(error, GemsbokError)
            log.warning("%s: the build failed: %s", self._model.name, failure, exc_info=unforeseen)
        finally:
            self._say(None)
        replaces = like.number if like else None
        return Built(generation, failure, state.position, state.resets, clock.now(), held, replaces)

    def _say(self, activity: str | None) -> None:
        self.activity = activity
        self._model.context.heartbeats.hurry()

    def _build(self, state: ControlState, like: Generation | None) -> tuple[Generation, str | None]:
        deadline = time.monotonic() + _RAY_PATIENCE
        while state.files:
            try:
                cluster.connect(self._model.context.settings)
                break
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.25)
        model, selection = self._model, self._model.settings.selection
        if like:
            with suppress(Damaged, NoEvents):  # it is beyond repair, so a new one takes over
                app = generations.trained_as(model.app, like)
                unjudged = selection.model_copy(update={"vary": {}, "threshold": None})
                again, _ = build(app, unjudged, model.store, state, like.position)
                return replace(again, asked=like.asked), None
        return build(model.app, selection, model.store, state)
