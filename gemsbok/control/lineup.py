"""Which generation should serve: the pinned one, or else the newest that is not held."""

from collections.abc import Collection
from dataclasses import replace

from gemsbok.errors import BadInput
from gemsbok_schemas.records import Command, ControlState, Generation, Hold

ACTIONS = ("pin", "unpin", "rollback")
_ROLLED_BACK = "it was rolled back to"


def wanted(state: ControlState, damaged: Collection[int] = ()) -> Generation | None:
    held = {hold.generation: hold.cause for hold in state.holds}
    whole = [g for g in state.generations if g.number not in damaged]
    usable = [g for g in whole if g.number not in held]
    if damaged and not usable:  # one that has served before is better than none
        usable = [g for g in whole if held[g.number].startswith(_ROLLED_BACK)]
    return next((g for g in usable if g.number == state.pinned), usable[-1] if usable else None)


def in_use(state: ControlState) -> set[int]:
    """The generations that may not be retired."""
    chosen, checkpoint = wanted(state), state.checkpoint
    numbers = chosen and chosen.number, checkpoint and checkpoint.activation.generation
    return {number for number in (state.last_number, *numbers) if number}


def built_until(state: ControlState) -> int:
    """The position up to which no further build is coming."""
    return max((generation.position for generation in state.generations), default=0)


def predates(generation: Generation, tombstones_until: int) -> bool:
    """Whether it may hold a user whom a tombstone before that position names."""
    return max(generation.position, generation.erased) < tombstones_until


def commanded(state: ControlState, command: Command) -> ControlState:
    """The state after a pin, an unpin or a rollback. `BadInput` says why it cannot be done."""
    if command.action == "unpin":
        return replace(state, pinned=None)
    target = _target(state, command)
    holds = [hold for hold in state.holds if hold.generation != target]
    if command.action == "pin":
        return replace(state, pinned=target, holds=holds)
    newer = {g.number for g in state.generations if g.number > target}
    newer -= {hold.generation for hold in holds}
    holds += [Hold(number, f"{_ROLLED_BACK} {target}") for number in sorted(newer)]
    return replace(state, pinned=state.pinned and target, holds=holds)


def _target(state: ControlState, command: Command) -> int:
    kept, current = [g.number for g in state.generations], wanted(state)
    if command.generation is not None or command.action == "pin":
        if command.generation not in kept:
            there = f"those kept are {', '.join(map(str, kept))}" if kept else "none is built"
            raise BadInput(f"there is no generation {command.generation}; {there}")
        return command.generation or 0
    older = [g for g in state.generations if current and g.number < current.number]
    if not (before := wanted(replace(state, generations=older))):
        raise BadInput("there is no earlier generation to roll back to")
    return before.number
