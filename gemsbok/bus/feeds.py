"""The topics from which ingest forwards a model's records: its `input`, and those it follows."""

import asyncio
import time
from dataclasses import dataclass

from gemsbok.bus.connection import Bus, Missing
from gemsbok.errors import BadSettings, Unavailable
from gemsbok.settings import Settings
from gemsbok.settings.follow import Follow
from gemsbok_schemas.topics import INPUT


@dataclass(frozen=True)
class Feed:
    topic: str
    group: str
    follow: Follow | None = None

    def source(self, log: str, partition: int) -> str:
        """The name under which the archive counts a partition's offsets."""
        return f"{'follow' if self.follow else 'input'}:{log}:{partition}"


def feeds(settings: Settings, model: str) -> list[Feed]:
    found = [Feed(settings.kafka_name(model, INPUT.name), settings.kafka_name(model, "ingest"))]
    for each in settings.models[model].follow:
        if each.topic in [feed.topic for feed in found]:
            raise BadSettings(f"models.{model}.follow: the model already reads {each.topic}")
        # A group for each topic, so that one which is missing or forbidden holds up no other.
        found.append(Feed(each.topic, settings.kafka_name(model, f"follow.{each.topic}"), each))
    return found


async def forwarded(bus: Bus, feed: Feed, seconds: float) -> None:
    """Wait until ingest has read all that the topic holds now."""
    deadline = time.monotonic() + seconds
    try:
        await bus.topic_id(feed.topic)
        ends = await bus.ends(feed.topic)
    except Missing:
        return
    while any(ends):
        done = await bus.committed(feed.group, feed.topic)
        if all(done.get(partition, 0) >= end for partition, end in enumerate(ends)):
            return
        if time.monotonic() > deadline:
            raise Unavailable(
                f"ingest has not yet read all of {feed.topic}; see `gemsbok status`, and try again"
            )
        await asyncio.sleep(0.2)
