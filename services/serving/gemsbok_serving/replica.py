"""Keeps this process's copy of a model current."""

import asyncio
from contextlib import suppress
from itertools import groupby

from gemsbok import clock, generations
from gemsbok.app import Arrays, Model
from gemsbok.bus import Record, Tail
from gemsbok.control import lineup
from gemsbok.control.fold import is_kept
from gemsbok.errors import Damaged, GemsbokError, Unavailable
from gemsbok.service import ModelContext
from gemsbok.tasks import Trouble, keep, race
from gemsbok_schemas import codec
from gemsbok_schemas.records import Activation, Generation, Progress, Update, UpdatesRecord
from gemsbok_serving.view import View

_LITTLE = 200_000  # bytes of updates that the event loop applies itself


class Replica:
    def __init__(self, context: ModelContext) -> None:
        self.context = context
        about = "From an event's write to its effect"
        self._freshness = context.telemetry.seconds("freshness", about, model=context.name)
        self._view = View()  # replaced whole, so a query sees one generation
        self._mapped: dict[int, asyncio.Task[Arrays]] = {}
        self._trouble = Trouble()
        self._lag = 0

    def model(self) -> Model:
        if (model := self._view.model) is None:
            raise Unavailable(self._why_not())
        return model

    def _why_not(self) -> str:
        context, state = self.context, self.context.control.state
        if problem := context.bus.problem or context.control.problem or self._trouble.text:
            return f"no model is loaded: {problem}"
        if state.holds and not lineup.wanted(state):
            return "generation {0.generation} is held back: {0.cause}".format(state.holds[-1])
        if state.generations or state.control_log is None:
            return "the model is loading; see `gemsbok status`"
        if state.failed:
            return f"there is no model yet, and the last build failed: {state.failed.failure}"
        return (
            f"there is no model yet: send events, then run `gemsbok train --model {context.name}`"
        )

    def progress(self) -> Progress:
        view = self._view
        return Progress(view.generation, view.position, self._lag, problem=self._trouble.text)

    async def run(self) -> None:
        await self.context.warm()
        await race(keep(self.context.updates, self._follow, self._trouble), self._watch_control())

    def _show(self, view: View) -> None:
        shown = self._view
        if view is not shown and (view.claim != shown.claim or view.position >= shown.position):
            self._view = view
            self.context.context.heartbeats.hurry()

    async def _follow(self) -> None:
        """Start at the last checkpoint. After a gap or damage, speed's next one is the repair."""
        context, bus, topic = self.context, self.context.bus, self.context.updates
        await bus.connected()
        checkpoint = (await context.control.sync()).checkpoint
        log, end, offset = await bus.topic_id(topic), await bus.end(topic), await bus.first(topic)
        view = View()
        if checkpoint:
            view = await self._open(checkpoint.activation)
            offset = checkpoint.offset if checkpoint.log == log else offset
        try:
            async with Tail.open(bus, topic, log, offset) as tail:
                while True:
                    if tail.offset >= end:  # until then, what is shown may be newer
                        self._show(view)
                        self._trouble.clear()
                    view = await self._take(view, await tail.read())
                    self._lag = tail.lag
        except GemsbokError:
            if self._view.model is None:
                self._show(view)
            raise

    async def _take(self, view: View, records: list[Record]) -> View:
        decoded = []
        for record in records:
            with suppress(codec.BadRecord):  # speed sends it to dead letters
                decoded.append((record, codec.decode(record.value, UpdatesRecord)))
        for kind, group in groupby(decoded, lambda pair: type(pair[1])):
            run = list(group)
            if kind is Activation:
                view = await self._open(run[-1][1])
            elif sum(len(update.data) + 20_000 for _, update in run) < _LITTLE:
                self._extend(view, run)
            else:
                await asyncio.to_thread(self._extend, view, run)
        return view

    def _extend(self, view: View, updates: list[tuple[Record, Update]]) -> None:
        context = self.context
        if view is not self._view:  # catching up: these were traced and timed long ago
            for _, update in updates:
                view.extend(update)
            return
        for record, update in updates:
            with context.telemetry.follow("apply", record.headers, context.name):
                if view.extend(update):
                    self._freshness.record(max(0, clock.now() - update.sent) / 1000)

    async def _open(self, activation: Activation) -> View:
        context, number = self.context, activation.generation
        state = await context.control.sync()
        if number is None or (state.checkpoint is None and not is_kept(state, number)):
            return View(activation.claim, position=activation.position)  # none, or reset since
        generation = generations.find(state, number)

        def load(arrays: Arrays) -> Model:
            model = generations.open_model(context.app, generation, arrays)
            return generations.restore(context.store, model, activation.changes)

        try:
            model = await asyncio.to_thread(load, await asyncio.shield(self._map(generation)))
        except GemsbokError as error:
            self._mapped.pop(number, None)
            # Speed may not know. What a later checkpoint has replaced, though, is no loss.
            if (
                isinstance(error, Damaged)
                and state.checkpoint
                and state.checkpoint.activation == activation
            ):
                await context.report_damage(number, error)
            raise
        return View(activation.claim, number, model, activation.position)

    def _map(self, generation: Generation) -> asyncio.Task[Arrays]:
        if generation.number not in self._mapped:
            mapping = asyncio.to_thread(generations.map_arrays, self.context.store, generation)
            self._mapped[generation.number] = task = asyncio.create_task(mapping)
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return self._mapped[generation.number]

    async def _watch_control(self) -> None:
        """Verify a new generation while speed catches up with it, so that the swap is quick."""
        control = self.context.control
        while True:
            state, shown = control.state, self._view
            if (coming := lineup.wanted(state)) and coming.number not in self._mapped:
                self._map(coming)
            if shown.model and not state.generations:  # reset, which does not wait for speed
                shown.model = shown.generation = None
                self.context.context.heartbeats.hurry()
            wanted = {coming and coming.number, shown.generation}
            self._mapped = {n: task for n, task in self._mapped.items() if n in wanted}
            await control.changed.wait()
