"""Kafka, as the services use it."""

from gemsbok.bus.connection import Bus, Headers, Missing
from gemsbok.bus.tail import Gap, Record, Replaced, Tail

__all__ = ["Bus", "Gap", "Headers", "Missing", "Record", "Replaced", "Tail"]
