"""One activation, and the updates that extend it."""

from dataclasses import dataclass, field

from gemsbok import generations
from gemsbok.app import Model
from gemsbok.errors import Damaged
from gemsbok_schemas.records import Update


@dataclass
class View:
    claim: str | None = None
    generation: int | None = None
    model: Model | None = None
    position: int = 0
    parts: list[bytes] = field(default_factory=list)

    def extend(self, update: Update) -> bool:
        """Apply an update once its last part is here, and say whether that was now."""
        if update.claim != self.claim or self.model is None or update.end <= self.position:
            return False
        # Records that changed nothing are in no update, so a checkpoint may lie after `start`.
        if update.start > self.position or update.part != len(self.parts):
            raise Damaged(f"updates are missing after position {self.position}")
        self.parts.append(update.data)
        if len(self.parts) < update.parts:
            return False
        data, self.parts = b"".join(self.parts), []
        self.model.apply(generations.decode_changes(data))
        self.position = update.end
        return True
