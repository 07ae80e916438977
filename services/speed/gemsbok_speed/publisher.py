"""Writes a model's updates topic, under one claim.

A claim is an activation: a whole, right model as of some position. So a copy that takes over
never reads the topic, and one that wrongly thinks it leads can only be superseded.
"""

import asyncio
import secrets
import time
from contextlib import suppress
from dataclasses import replace

from gemsbok import generations
from gemsbok.app import Tables
from gemsbok.bus import Gap, Headers, Tail
from gemsbok.errors import Unavailable
from gemsbok.service import ModelContext
from gemsbok_schemas import codec
from gemsbok_schemas.records import Activation, Checkpoint, StoredFile, Update, UpdatesRecord
from gemsbok_schemas.topics import MAX_PAYLOAD
from gemsbok_speed.learner import Learner

_CHECKPOINT_INTERVAL = 30.0
_CHECKPOINT_SHARE = 200  # learning pauses for a checkpoint for at most one part in this many


class Superseded(Unavailable):
    """The updates topic is not as this copy left it."""


class Publisher:
    def __init__(self, context: ModelContext, learner: Learner, checkpoint: Checkpoint) -> None:
        self._context, self.learner = context, learner
        self._checkpoint, self._offset = checkpoint, checkpoint.offset
        self._position = checkpoint.activation.position
        self._checkpoint_due = time.monotonic() + _CHECKPOINT_INTERVAL

    @classmethod
    async def claim(cls, context: ModelContext, learner: Learner) -> "Publisher":
        """Put the learner's model into service."""
        changes = None
        if model := learner.model:
            changes = await asyncio.to_thread(lambda: _store(context, model.changes()))
        activation = Activation(
            secrets.token_hex(8), learner.generation, changes, learner.position, learner.deferred
        )
        return cls(context, learner, await context.activate(activation))

    async def publish(self, changes: Tables, end: int, sent: int, trace: Headers) -> None:
        data = generations.encode_changes(changes)
        pieces = [data[at : at + MAX_PAYLOAD] for at in range(0, len(data), MAX_PAYLOAD)]
        claim = self._checkpoint.activation.claim
        updates = [
            Update(claim, self._position, end, sent, part, len(pieces), piece)
            for part, piece in enumerate(pieces)
        ]
        following = (
            await self._context.bus.append(self._context.updates, *updates, headers=trace) + 1
        )
        if following != self._offset + len(updates):
            await self._superseded(following)
        self._position, self._offset = end, following

    async def verify(self) -> None:
        """Raise `Superseded` unless the topic is the same, and we were its last writer."""
        bus, topic = self._context.bus, self._context.updates
        if await bus.topic_id(topic, age=5) != self._checkpoint.log:
            raise Superseded(f"topic {topic} was made anew")
        if (end := await bus.end(topic)) != self._offset:
            await self._superseded(end)

    async def _superseded(self, end: int) -> None:
        context, topic = self._context, self._context.updates
        with suppress(Gap):
            async with Tail.open(context.bus, topic, self._checkpoint.log, self._offset) as tail:
                while tail.offset < end:
                    for record in await tail.read():
                        try:
                            codec.decode(record.value, UpdatesRecord)
                        except codec.BadRecord as error:
                            await context.dead_letters(topic, [(record, str(error))])
                            text = f"record {record.offset} of {topic} is bad: {error}"
                            await context.control.notice(text, dead_letters=1)
        raise Superseded(f"something else wrote to {topic}")

    async def checkpoint_if_due(self, learning: asyncio.Lock) -> None:
        """Let a copy of serving that starts now skip the updates so far."""
        context, model, last = self._context, self.learner.model, self._checkpoint
        if model is None:
            return
        needed = context.control.state.checkpoint != last  # lost with the control topic
        if self._offset > last.offset and not needed:
            needed = time.monotonic() > self._checkpoint_due
            needed = needed or await context.bus.first(context.updates) > last.offset
        if not needed:
            return
        async with learning:
            began = time.monotonic()
            changes = await asyncio.to_thread(model.changes)
            pause = time.monotonic() - began
            activation = replace(
                last.activation, position=self.learner.position, deferred=self.learner.deferred
            )
            offset = self._offset
        file = await asyncio.to_thread(_store, context, changes)
        self._checkpoint = Checkpoint(replace(activation, changes=file), last.log, offset)
        await context.control.append(self._checkpoint)
        self._checkpoint_due = time.monotonic() + max(
            _CHECKPOINT_INTERVAL, _CHECKPOINT_SHARE * pause
        )


def _store(context: ModelContext, changes: Tables) -> StoredFile:
    return context.store.add(
        generations.CHECKPOINTS, ".avro", [generations.encode_changes(changes)]
    )
