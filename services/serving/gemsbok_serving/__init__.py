"""Serving: answers queries from each model's generation and its live updates."""

from collections.abc import Iterable

from gemsbok.http.endpoints import Endpoint
from gemsbok.service import Context, Service
from gemsbok.tasks import race
from gemsbok_schemas.records import Progress
from gemsbok_serving import exports
from gemsbok_serving.queries import Queries
from gemsbok_serving.replica import Replica


class Serving(Service):
    listens = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._replicas = {name: Replica(model) for name, model in context.models.items()}

    async def run(self) -> None:
        await race(*(replica.run() for replica in self._replicas.values()))

    def report(self) -> dict[str, Progress]:
        return {name: replica.progress() for name, replica in self._replicas.items()}

    def endpoints(self) -> Iterable[Endpoint]:
        yield from Queries(self.context.telemetry, self._replicas).endpoints()
        for replica in self._replicas.values():
            yield from exports.endpoints(replica)
