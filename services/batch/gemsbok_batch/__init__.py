"""Batch: archives each model's events, keeps its part of the store tidy, and builds generations."""

from gemsbok.service import Context, ModelContext, Service
from gemsbok.tasks import Trouble, keep, race
from gemsbok_batch.activation import keep_activated
from gemsbok_batch.archiver import Archiver
from gemsbok_batch.compaction import Compactor
from gemsbok_batch.housekeeping import keep_snapshot, pass_on_bad_control_records
from gemsbok_batch.trainer import Trainer
from gemsbok_schemas.records import Progress


class _Keeper:
    """All that batch does for one model. Each task goes on whatever befalls the others."""

    def __init__(self, model: ModelContext) -> None:
        self._model = model
        self._archiver, self._trainer = Archiver(model), Trainer(model)
        self._trouble = Trouble()

    def owned(self) -> bool:
        return self._model.context.heartbeats.owns("batch", self._model.name)

    async def run(self) -> None:
        model, heard = self._model, self._model.context.heartbeats.changed
        duties = {
            "archiving": self._archiver.run,
            "training": self._trainer.step,
            "compaction": Compactor(model).step,
            "snapshot": lambda: keep_snapshot(model),
            "dead letters": lambda: pass_on_bad_control_records(model),
        }
        if not model.settings.speed:
            duties["activation"] = lambda: keep_activated(model)
        while True:
            await heard.until(self.owned)
            await race(
                heard.until(lambda: not self.owned()),
                *(
                    keep(f"{model.name}: {name}", duty, self._trouble)
                    for name, duty in duties.items()
                ),
            )

    def progress(self) -> Progress:
        return Progress(
            position=self._model.control.state.position,
            activity=self._trainer.activity,
            problem=self._trouble.text,
        )


class Batch(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._keepers = {name: _Keeper(model) for name, model in context.models.items()}

    async def run(self) -> None:
        await race(*(keeper.run() for keeper in self._keepers.values()))

    def report(self) -> dict[str, Progress]:
        return {name: keeper.progress() for name, keeper in self._keepers.items() if keeper.owned()}
