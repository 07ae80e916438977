"""Speed: Faust agents turn each model's events into updates."""

from gemsbok.service import Context, Service
from gemsbok.tasks import Trouble, keep, race
from gemsbok_schemas.records import Progress
from gemsbok_speed.agents import run_agents
from gemsbok_speed.worker import Worker


class Speed(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._trouble = Trouble()
        self._workers = [Worker(model) for model in context.models.values() if model.settings.speed]

    async def run(self) -> None:
        await race(
            keep("Faust", lambda: run_agents(self.context, self._workers), self._trouble),
            *(worker.run() for worker in self._workers),
        )

    def report(self) -> dict[str, Progress]:
        if (problem := self._trouble.text) and not any(w.assigned for w in self._workers):
            return {worker.model.name: Progress(problem=problem) for worker in self._workers}
        return {worker.model.name: worker.progress() for worker in self._workers if worker.assigned}
