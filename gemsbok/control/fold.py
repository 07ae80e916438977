"""How control records change a model's state.

Every reader folds the same records in the same order, so all agree on which of two competing
commits won: the first valid one. An invalid record changes nothing.
"""

from dataclasses import replace

from gemsbok.control import lineup
from gemsbok.errors import BadInput
from gemsbok.routes import ERASURES
from gemsbok_schemas.records import (
    Archived,
    Built,
    Checkpoint,
    Command,
    Compacted,
    ControlRecord,
    ControlState,
    Erased,
    Hold,
    Inferred,
    LogOpened,
    Notice,
    Outcome,
    Retired,
    Started,
)

LOG_SPAN = 2**40  # positions given to each events topic, so that they only ever rise
FILE_SOURCE = "file:"
_REMEMBERED = 50


def fold(state: ControlState, record: ControlRecord) -> ControlState:
    match record:
        case LogOpened() if record.previous == state.events_log:
            return _opened(state, record)
        case Archived() if (record.start, record.resets) == (state.position, state.resets):
            return _archived(state, record)
        case Compacted():
            return _compacted(state, record)
        case Command() if not _is_known(state, record.id):
            return _commanded(state, record)
        case Built() if record.resets == state.resets:
            return _built(state, record)
        case Retired():
            return _retired(state, record)
        case Checkpoint() if is_kept(state, record.activation.generation):
            return replace(state, checkpoint=record)
        case Inferred() if (state.inferred, record.resets) == (None, state.resets):
            return replace(state, inferred=record.value)
        case Erased():
            return _erased(state, record.position)
        case Started() if record.sources.keys().isdisjoint(state.sources):
            return replace(state, sources=state.sources | record.sources)
        case Notice():
            return noticed(state, record)
    return state


def noticed(state: ControlState, notice: Notice) -> ControlState:
    if any(known.text == notice.text for known in state.notices):
        return state
    return replace(
        state,
        notices=[*state.notices, notice][-_REMEMBERED:],
        dead_letters=state.dead_letters + notice.dead_letters,
    )


def _is_known(state: ControlState, command: str) -> bool:
    return command in [c.id for c in state.commands] + [o.command for o in state.outcomes]


def is_kept(state: ControlState, number: int | None) -> bool:
    return number is None or any(kept.number == number for kept in state.generations)


def _opened(state: ControlState, record: LogOpened) -> ControlState:
    if record.previous is None:
        return replace(state, events_log=record.log, rows=record.rows)
    base = state.base + LOG_SPAN
    text = (
        f"the events topic was made anew (id {record.log}); whatever the old one held after "
        f"offset {state.position - state.base}, where the archive ends, is lost"
    )
    state = replace(state, events_log=record.log, base=base, position=base)
    return noticed(state, Notice(text, record.time))


def _archived(state: ControlState, record: Archived) -> ControlState:
    if record.lost:
        text = (
            f"Kafka dropped {record.lost} records of the events topic, from offset "
            f"{record.start - state.base}, before they were archived; raise its retention"
        )
        state = noticed(state, Notice(text, record.time))
    return replace(
        state,
        position=record.end,
        files=state.files + record.files,
        sources=state.sources | record.sources,
        dead_letters=state.dead_letters + record.dead_letters,
    )


def _compacted(state: ControlState, record: Compacted) -> ControlState:
    removed = set(record.removed)
    kept = [each for each in state.files if each.file.path not in removed]
    if len(kept) + len(removed) != len(state.files):
        return state
    return replace(state, files=sorted(kept + record.added, key=lambda each: each.start))


def _answered(
    state: ControlState, commands: list[Command], generation: int | None, failure: str | None
) -> ControlState:
    outcomes = [Outcome(command.id, generation, failure) for command in commands]
    return replace(
        state,
        commands=[command for command in state.commands if command not in commands],
        outcomes=(state.outcomes + outcomes)[-_REMEMBERED:],
    )


def _commanded(state: ControlState, command: Command) -> ControlState:
    if command.action == "train":
        return replace(state, commands=[*state.commands, command])
    if command.action in lineup.ACTIONS:
        try:
            state = lineup.commanded(state, command)
        except BadInput as error:
            return _answered(state, [command], None, str(error))
        chosen = lineup.wanted(state)
        return _answered(state, [command], chosen.number if chosen else None, None)
    if command.action != "reset":
        return _answered(state, [command], None, f"unknown action {command.action!r}")
    state = _answered(state, state.commands, None, "the model was reset")
    return replace(
        _answered(state, [command], None, None),
        position=max(state.position, command.position),
        files=[],
        # Files may be sent again now; what was read from a topic stays read.
        sources={k: v for k, v in state.sources.items() if not k.startswith(FILE_SOURCE)},
        dead_letters=0,
        resets=state.resets + 1,
        generations=[],
        failed=None,
        checkpoint=None,
        notices=[],
        inferred=None,
        pinned=None,
        holds=[],
    )


def _built(state: ControlState, built: Built) -> ControlState:
    covered = [command for command in state.commands if command.position <= built.position]
    if built.replaces is not None:  # it was not built under today's settings
        covered = []
    if (new := built.generation) is None:
        return replace(_answered(state, covered, None, built.failure), failed=built)
    if new.number != state.last_number + 1 or lineup.predates(new, state.erased):
        return state
    return replace(
        _answered(state, covered, new.number, None),
        generations=[*state.generations, new],
        last_number=new.number,
        failed=None,
        pinned=new.number if state.pinned and state.pinned == built.replaces else state.pinned,
        holds=state.holds + ([Hold(new.number, built.held)] if built.held else []),
    )


def _retired(state: ControlState, record: Retired) -> ControlState:
    return _without(state, set(record.generations) - lineup.in_use(state))


def _erased(state: ControlState, position: int) -> ControlState:
    gone = {each.number for each in state.generations if lineup.predates(each, position)}
    checkpoint = state.checkpoint
    return replace(
        _without(state, gone),
        files=[each for each in state.files if each.kind != ERASURES or each.end > position],
        erased=max(state.erased, position),
        pinned=None if state.pinned in gone else state.pinned,
        checkpoint=None if checkpoint and checkpoint.activation.generation in gone else checkpoint,
    )


def _without(state: ControlState, gone: set[int]) -> ControlState:
    return replace(
        state,
        generations=[g for g in state.generations if g.number not in gone],
        holds=[hold for hold in state.holds if hold.generation not in gone],
    )
