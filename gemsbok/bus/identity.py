"""Kafka's ids of topics, which tell a topic from an earlier one of the same name.

They came with version 10 of the Metadata request, and aiokafka stops at 5.
"""

from io import BytesIO
from typing import Any

from aiokafka.errors import UnknownTopicOrPartitionError, for_code
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Schema,
    TaggedFields,
)


class _Uuid:
    @staticmethod
    def encode(value: bytes) -> bytes:
        return value

    @staticmethod
    def decode(data: BytesIO) -> bytes:
        return data.read(16)


def _list(**fields: Any) -> Any:
    return CompactArray(*fields.items(), ("tags", TaggedFields))


_TEXT, _NODES = CompactString("utf-8"), CompactArray(Int32)


class _Answer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle", Int32),
        ("brokers", _list(node=Int32, host=_TEXT, port=Int32, rack=_TEXT)),
        ("cluster", _TEXT),
        ("controller", Int32),
        (
            "topics",
            _list(
                error=Int16,
                name=_TEXT,
                id=_Uuid,
                internal=Boolean,
                partitions=_list(
                    error=Int16,
                    index=Int32,
                    leader=Int32,
                    epoch=Int32,
                    replicas=_NODES,
                    in_sync=_NODES,
                    offline=_NODES,
                ),
                operations=Int32,
            ),
        ),
        ("operations", Int32),
        ("tags", TaggedFields),
    )


class _Question(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE, FLEXIBLE_VERSION = 3, 10, _Answer, True
    SCHEMA = Schema(
        ("topics", _list(id=_Uuid, name=_TEXT)),
        ("create", Boolean),
        ("cluster_operations", Boolean),
        ("topic_operations", Boolean),
        ("tags", TaggedFields),
    )


class _Metadata(Request[_Question]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics: list[Any] = [(bytes(16), name, {}) for name in topics]

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class(self._topics, False, False, False, {})


async def describe(client: Any, topics: list[str]) -> dict[str, tuple[str, int]]:
    """The id and the number of partitions of each topic that exists."""
    answer = await client.send(client.get_random_node(), _Metadata(topics))
    found = {}
    for error, name, identity, _, partitions, *_ in answer.topics:
        if not error:
            found[name] = identity.hex(), len(partitions)
        elif error != UnknownTopicOrPartitionError.errno:
            raise for_code(error)(name)
    return found
