"""Runs a model's builds, one at a time, and announces how each ended."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor

from gemsbok import clock, cluster
from gemsbok.errors import GemsbokError, Unavailable
from gemsbok.service import ModelContext
from gemsbok.tasks import cause_of
from gemsbok_batch.build import build
from gemsbok_batch.housekeeping import Sweeper
from gemsbok_batch.schedule import is_due
from gemsbok_schemas.records import Built, ControlState, Generation

log = logging.getLogger("gemsbok")
_RAY_PATIENCE = 60


class Trainer:
    def __init__(self, model: ModelContext) -> None:
        self._model, self._sweeper = model, Sweeper(model)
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
        state = control.state
        if state.commands:
            wanted = state.commands[0].position <= state.position
        else:
            wanted = is_due(state, model.settings, model.app, clock.now())
        if wanted:
            self._attempted = asyncio.create_task(self._attempt(await control.sync()))
        else:
            await control.changed.wait(1)

    async def _attempt(self, state: ControlState) -> Built:
        generation = failure = held = None
        self._say("training")
        try:
            await self._model.warm()
            loop = asyncio.get_running_loop()
            generation, held = await loop.run_in_executor(self._thread, self._build, state)
        except Exception as error:
            failure = cause_of(error)[:2000]
            unforeseen = not isinstance(error, GemsbokError)
            log.warning("%s: the build failed: %s", self._model.name, failure, exc_info=unforeseen)
        finally:
            self._say(None)
        return Built(generation, failure, state.position, state.resets, clock.now(), held)

    def _say(self, activity: str | None) -> None:
        self.activity = activity
        self._model.context.heartbeats.hurry()

    def _build(self, state: ControlState) -> tuple[Generation, str | None]:
        deadline = time.monotonic() + _RAY_PATIENCE
        while state.files:
            try:
                cluster.connect(self._model.context.settings)
                break
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.25)
        model = self._model
        return build(model.app, model.settings.selection, model.store, state)
