"""For the tests of an app or a rescorer. Nothing here needs Kafka, or a running Ray."""

from gemsbok.testing.contract import Contract
from gemsbok.testing.sandbox import Sandbox

__all__ = ["Contract", "Sandbox"]
