"""When a build is due without anyone asking for it."""

from typing import Any

from gemsbok import archive, clock, generations
from gemsbok.app import App
from gemsbok.ledger import BULK, is_bulk
from gemsbok.settings import ModelSettings
from gemsbok_schemas.records import ControlState

_QUIET = 2000  # ms without new events
_BUSY = 10_000  # ms that a steady stream waits for its first build
_UPLOAD_QUIET = 5000
_RETRY = 60_000


def is_resting(state: ControlState, now: int) -> bool:
    return state.failed is not None and now - state.failed.time < _RETRY


def is_due(state: ControlState, settings: ModelSettings, app: App[Any], now: int) -> bool:
    files = archive.files_of(state.files)
    if not settings.auto_train or not files:
        return False
    if state.failed and state.failed.position > files[0].start:  # not just for want of events
        return not is_resting(state, now)
    latest = state.generations[-1] if state.generations else None
    new = [file for file in files if not latest or file.end > latest.position]
    rows = sum(file.rows for file in files)
    if latest:
        extras = [f for f in state.files if f.kind in app.extras and f.end > latest.position]
        if sum(f.rows for f in extras) > max(BULK, latest.events // 100):
            return now - max(f.newest for f in extras) >= _UPLOAD_QUIET
        if not generations.is_as_asked(app, settings.selection, latest):
            return True
        if now - latest.time >= clock.millis(settings.train_interval):
            return bool(new or extras) or rows != latest.events
    if not new or (latest and rows < 2 * latest.events):
        return False
    # The first events, or as many again as the generation knows: build once they pause.
    if any(is_bulk(file) and now - file.newest < _UPLOAD_QUIET for file in new):
        return False
    return now - new[-1].newest >= _QUIET or now - new[0].oldest >= _BUSY
