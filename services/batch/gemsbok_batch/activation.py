"""Without a speed layer, batch puts a generation into service as it is."""

import secrets

from gemsbok.control import lineup
from gemsbok.service import ModelContext
from gemsbok_schemas.records import Activation


async def keep_activated(model: ModelContext) -> None:
    state = model.control.state
    chosen, checkpoint = lineup.wanted(state), state.checkpoint
    if chosen and not (
        checkpoint
        and checkpoint.activation.generation == chosen.number
        and checkpoint.activation.changes is None
        and checkpoint.log == await model.bus.topic_id(model.updates, age=5)
    ):
        await model.activate(Activation(secrets.token_hex(8), chosen.number, None, chosen.position))
    await model.control.changed.within(1, lambda: model.control.state is not state)
