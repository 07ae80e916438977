"""What a service is, and what it is given."""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar

from filelock import FileLock

from gemsbok import clock, generations
from gemsbok.app import App, Unsettled
from gemsbok.bus import Bus, Record
from gemsbok.catalog import create_app
from gemsbok.control import Control
from gemsbok.errors import Damaged
from gemsbok.heartbeats import Heartbeats
from gemsbok.http.endpoints import Endpoint
from gemsbok.settings import Settings
from gemsbok.store import Store
from gemsbok.tasks import race
from gemsbok.telemetry import Telemetry
from gemsbok_schemas import topics
from gemsbok_schemas.records import Activation, Checkpoint, Command, DeadLetter, Inferred, Progress

T = TypeVar("T")
_REPAIR_INTERVAL = 3_600_000


class Context:
    """A process's connections, shared by the services in it."""

    def __init__(self, settings: Settings, name: str) -> None:
        self.settings = settings
        self.instance = secrets.token_hex(4)
        self.bus = Bus(settings)
        self.telemetry = Telemetry(settings.telemetry, name, self.instance)
        topic = settings.kafka_name(None, topics.HEARTBEATS.name)
        self.heartbeats = Heartbeats(self.bus, topic, self.instance)
        self.models = {name: ModelContext(self, name) for name in settings.models}


class ModelContext:
    """One model's app, topics, control state and part of the store."""

    def __init__(self, context: Context, name: str) -> None:
        self.name, self.context = name, context
        self.bus, self.telemetry = context.bus, context.telemetry
        self.settings = context.settings.models[name]
        self._app = create_app(name, self.settings)
        self.store = Store.of(context.settings, name)
        self.input, self.events, self.updates, self.control_topic, self._dead_letters = (
            context.settings.kafka_name(name, topic.name)
            for topic in (
                topics.INPUT,
                topics.EVENTS,
                topics.UPDATES,
                topics.CONTROL,
                topics.DEAD_LETTERS,
            )
        )
        self._repair_asked = 0
        self.control = Control(
            self.bus, self.store, self.control_topic, self.events, self._app.record
        )

    @property
    def app(self) -> App[Any]:
        if self._app.inferred != (inferred := self.control.state.inferred):
            self._app = self._app.using(self._app.settings, inferred)
        return self._app

    async def settled(
        self, read: Callable[[App[Any]], T], small: bool = False
    ) -> tuple[T, int | None]:
        """What `read` makes of new rows, once the app has inferred what it needs from them.

        With it comes the count of resets, if the rows rest on an inference.
        """
        while True:
            resets, app = self.control.state.resets, self.app
            if app.inferred is None and not self.control.state.control_log:
                await self.control.sync()  # or a good row might be judged as a model's first
                continue
            try:
                found = read(app) if small else await asyncio.to_thread(read, app)
                return found, None if app.inferred is None else resets
            except Unsettled as first:
                await self.control.append(Inferred(first.proposal, resets))

    async def run(self) -> None:
        await race(self.control.run(), self._drop_old_copies())

    async def _drop_old_copies(self) -> None:
        """This machine's copies of a remote store's generations go when those do."""
        kept = None
        while True:
            await self.control.changed.wait()
            if (state := self.control.state).generations != kept:
                kept = state.generations
                generations.drop_old_copies(self.store, state)

    async def warm(self) -> None:
        """Load the app's compiled code. Of processes that start together, one compiles it."""

        def in_turn() -> None:
            with FileLock(self.context.settings.dir / "compile.lock"):
                self.app.warm()

        await asyncio.to_thread(in_turn)

    async def dead_letters(
        self, topic: str, bad: Iterable[tuple[Record, str]], partition: int = 0
    ) -> None:
        """Keep records with the cause of their refusal. Counting them is up to the caller."""
        letters = [
            DeadLetter(
                topic,
                partition,
                record.offset,
                cause,
                (record.value or b"")[: topics.MAX_PAYLOAD],
                clock.now(),
            )
            for record, cause in bad
        ]
        if letters:
            await self.bus.append(self._dead_letters, *letters)

    async def ask_for_build(self, name: str, position: int) -> None:
        if self.settings.auto_train:
            await self.control.append(Command(name, "train", position, clock.now()))

    async def report_damage(self, generation: int, error: Damaged) -> None:
        """Ask for a new generation, but seldom: the fault may lie with this process's store."""
        await self.control.notice(f"generation {generation} is unusable: {error}")
        if clock.now() - self._repair_asked > _REPAIR_INTERVAL:
            await self.ask_for_build(f"repair-{generation}", self.control.state.position)
            self._repair_asked = clock.now()

    async def activate(self, activation: Activation) -> Checkpoint:
        """Switch serving to a model, and leave word on control for copies that start later."""
        log = await self.bus.topic_id(self.updates)
        checkpoint = Checkpoint(
            activation, log, await self.bus.append(self.updates, activation) + 1
        )
        await self.control.append(checkpoint)
        return checkpoint


class Service(ABC):
    """Found through the entry point group `gemsbok.services`."""

    listens: ClassVar[bool] = False

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    async def run(self) -> None:
        """Work until cancelled. An error ends the process."""

    @abstractmethod
    def report(self) -> dict[str, Progress]:
        """For each heartbeat: how far it is with each model that it works on."""

    def endpoints(self) -> Iterable[Endpoint]:
        return ()
