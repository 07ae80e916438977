"""Ingest: validates what comes by HTTP and on topics, and is the only writer of `events`."""

from collections.abc import Iterable

from gemsbok.bus.feeds import feeds
from gemsbok.http.endpoints import Endpoint
from gemsbok.service import Context, Service
from gemsbok.tasks import race
from gemsbok_ingest.forwarder import Forwarder
from gemsbok_ingest.packer import Packer
from gemsbok_ingest.writes import endpoints
from gemsbok_schemas.records import Progress


class Ingest(Service):
    listens = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._packers = {name: Packer(model) for name, model in context.models.items()}
        self._forwarders = {
            name: [Forwarder(packer, feed) for feed in feeds(context.settings, name)]
            for name, packer in self._packers.items()
        }

    async def run(self) -> None:
        await race(
            *(p.run() for p in self._packers.values()),
            *(f.run() for each in self._forwarders.values() for f in each),
        )

    def report(self) -> dict[str, Progress]:
        return {
            name: Progress(
                lag=sum(f.lag for f in each),
                problem="; ".join(dict.fromkeys(filter(None, (f.problem for f in each)))) or None,
            )
            for name, each in self._forwarders.items()
        }

    def endpoints(self) -> Iterable[Endpoint]:
        self.context.telemetry.observe(
            "events",
            "Events acknowledged",
            lambda: [
                (packer.written, {"model": name, "process": self.context.instance})
                for name, packer in self._packers.items()
            ],
            counter=True,
        )
        return [endpoint for packer in self._packers.values() for endpoint in endpoints(packer)]
