"""Creates missing topics, and checks the settings of those that exist."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAlreadyExistsError, for_code

from gemsbok.bus.clients import abandon
from gemsbok.clock import millis
from gemsbok.errors import BadSettings
from gemsbok.settings import Kafka
from gemsbok_schemas.topics import INPUT, MAX_RECORD, Topic


@asynccontextmanager
async def admin_client(options: dict[str, Any]) -> AsyncIterator[Any]:
    admin = AIOKafkaAdminClient(**options)
    try:
        await admin.start()
        yield admin
    finally:
        await abandon(admin.close())


async def create(admin: Any, kafka: Kafka, topics: dict[str, Topic]) -> None:
    copies = kafka.replication or min(3, len((await admin.describe_cluster())["brokers"]))
    common = {
        "cleanup.policy": "delete",
        "retention.ms": str(millis(kafka.retention)),
        "min.insync.replicas": str(max(1, copies - 1)),
    }
    answer = await admin.create_topics(
        [
            NewTopic(
                name,
                kafka.input_partitions if topic is INPUT else 1,
                copies,
                topic_configs=common | topic.config,
            )
            for name, topic in topics.items()
        ]
    )
    for name, code, message in answer.topic_errors:
        if code not in (0, TopicAlreadyExistsError.errno):
            raise for_code(code)(f"cannot create {name}: {message}")


async def check(admin: Any, topics: dict[str, Topic], partitions: dict[str, int]) -> None:
    """Refuse settings under which a topic would lose or reorder records."""
    wanted = {"cleanup.policy": None, "max.message.bytes": None}
    answers = await admin.describe_configs(
        [ConfigResource(ConfigResourceType.TOPIC, name, wanted) for name in topics]
    )
    for code, message, _, name, entries in (each for a in answers for each in a.resources):
        if code:
            raise for_code(code)(f"cannot read the settings of {name}: {message}")
        config = {entry[0]: entry[1] for entry in entries}
        if topics[name].ordered and partitions[name] != 1:
            raise BadSettings(f"topic {name} has {partitions[name]} partitions and needs exactly 1")
        if config["cleanup.policy"] != "delete":
            raise BadSettings(f"topic {name} is compacted; set its cleanup.policy to delete")
        if topics[name] is not INPUT and int(config["max.message.bytes"]) < MAX_RECORD:
            raise BadSettings(f"topic {name} needs a max.message.bytes of {MAX_RECORD} or more")
