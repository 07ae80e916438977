"""Kafka, as the services use it."""

from gemsbok.bus.connection import Bus, Headers
from gemsbok.bus.tail import Gap, Record, Replaced, Tail

__all__ = ["Bus", "Gap", "Headers", "Record", "Replaced", "Tail"]
