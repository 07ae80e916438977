"""The table of topics."""

from dataclasses import dataclass, field

MAX_RECORD = 1_000_000  # under Kafka's default limit, so that any cluster takes our records
MAX_PAYLOAD = 900_000


@dataclass(frozen=True)
class Topic:
    name: str
    per_model: bool = True
    ordered: bool = True  # one partition, so that a position is one integer
    config: dict[str, str] = field(default_factory=dict)


INPUT = Topic("input", ordered=False)
EVENTS = Topic("events")
UPDATES = Topic("updates", config={"retention.ms": "86400000", "segment.ms": "3600000"})
CONTROL = Topic(
    "control",
    config={"retention.ms": "-1", "retention.bytes": str(2**28), "segment.bytes": str(2**26)},
)
DEAD_LETTERS = Topic("dead-letters", ordered=False, config={"retention.ms": "2592000000"})
HEARTBEATS = Topic(
    "heartbeats", per_model=False, config={"retention.ms": "3600000", "segment.ms": "3600000"}
)

TOPICS = (INPUT, EVENTS, UPDATES, CONTROL, DEAD_LETTERS, HEARTBEATS)
