"""Keeps child processes running, and leaves none behind."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gemsbok.errors import GemsbokError, NotFound, Unavailable, unknown
from gemsbok.launch import enlist, guard

log = logging.getLogger(__name__)

_STEADY = 10  # seconds of life after which a death no longer counts as a failure to start
_ATTEMPTS = 3
_LOG_BYTES = 16 << 20


@dataclass(frozen=True)
class Child:
    name: str
    command: Sequence[str]
    env: Mapping[str, str] | None = field(default=None, repr=False)
    cwd: Path | None = None
    log: Path | None = None  # without one, it writes where the supervisor does
    fds: Sequence[int] = ()
    grace: float = 8  # seconds from SIGTERM to SIGKILL
    follows: str | None = None  # restarted whenever the child of this name ends


@dataclass
class _Slot:
    child: Child
    process: subprocess.Popen[bytes] | None = None
    wanted: bool = True
    dismissed: bool = False  # the running process was told to stop, so its end is no failure
    due: float = 0
    deaths: int = 0
    failures: int = 0  # deaths in a row that came soon after the start
    cause: str = ""


class Supervisor:
    """Restarts children that die, and on leaving `with` stops them in reverse order.

    `on_change` is given the running children's pids whenever they change. The descriptors in
    `locks` stay open until the last process is gone, even if this one is killed. `scratch` is a
    private folder that lasts as long, with a path short enough for Unix sockets.
    """

    def __init__(
        self,
        on_change: Callable[[dict[str, int]], None] = lambda pids: None,
        locks: Sequence[int] = (),
    ) -> None:
        self._on_change = on_change
        self._locks = locks
        self._slots: dict[str, _Slot] = {}
        self._changed = threading.Condition()
        self._closed = False

    def __enter__(self) -> Self:
        parent = tempfile.gettempdir()
        short = len(os.fsencode(parent)) <= 40
        self.scratch = Path(tempfile.mkdtemp(prefix="gemsbok-", dir=parent if short else "/tmp"))
        self._guard_input, self._lifeline = os.pipe()
        self._guard = threading.Thread(target=self._keep_guard, daemon=True)
        self._guard.start()
        return self

    def __exit__(self, *error: object) -> None:
        try:
            with self._changed:
                for slot in self._slots.values():
                    slot.wanted = False
            for name in reversed(self._slots):
                self.hold(name, signal.SIGTERM)
        finally:  # after a second Ctrl-C, the guard kills the rest at once
            with self._changed:
                self._closed = True
                os.close(self._lifeline)
                self._changed.notify_all()
            self._guard.join()
            os.close(self._guard_input)

    def start(self, child: Child, delay: float = 0) -> None:
        """Run `child` from now on, or from `delay` seconds on."""
        with self._changed:
            slot = self._slots[child.name] = _Slot(child, due=time.monotonic() + delay)
            threading.Thread(target=self._keep, args=(slot,), daemon=True).start()
            if not delay:
                self._changed.wait_for(lambda: slot.process or slot.deaths)

    def pid(self, name: str) -> int:
        """A child's pid. One that is between two runs is waited for."""
        slot = self._slot(name)
        with self._changed:
            self._changed.wait_for(lambda: slot.process or not slot.wanted, timeout=60)
            if slot.process is None:
                raise Unavailable(f"{name} is not running")
            return slot.process.pid

    def pids(self) -> dict[str, int]:
        with self._changed:
            return {name: slot.process.pid for name, slot in self._slots.items() if slot.process}

    def hold(self, name: str, how: signal.Signals = signal.SIGKILL) -> None:
        """End a child with all that it started, and keep it down until `release`."""
        slot = self._slot(name)
        with self._changed:
            slot.wanted = False
            self._dismiss(slot, how)

    def release(self, name: str) -> None:
        slot = self._slot(name)
        with self._changed:
            deaths = slot.deaths
            slot.wanted, slot.due = True, 0
            self._changed.notify_all()
            self._changed.wait_for(lambda: slot.process or slot.deaths > deaths)

    @contextmanager
    def down(self, name: str, how: signal.Signals = signal.SIGKILL) -> Iterator[None]:
        """Keep a child down for the length of a `with` block."""
        self.hold(name, how)
        try:
            yield
        finally:
            self.release(name)

    def restart(self, name: str, how: signal.Signals = signal.SIGKILL) -> None:
        self.hold(name, how)
        self.release(name)

    def wait_until(self, ready: Callable[[], object], what: str, timeout: float = 120) -> None:
        """Wait for `what` to start, but not for a child that keeps dying."""
        deadline = time.monotonic() + timeout
        before = {name: slot.deaths for name, slot in self._slots.items()}
        while not ready():
            for name, slot in self._slots.items():
                if slot.deaths - before.get(name, 0) >= _ATTEMPTS:
                    raise GemsbokError(f"{name} cannot start: it {slot.cause}. {_tail(slot.child)}")
            if time.monotonic() > deadline:
                raise Unavailable(f"{what} did not answer within {timeout:.0f} s")
            time.sleep(0.1)

    def _slot(self, name: str) -> _Slot:
        if name not in self._slots:
            raise NotFound(unknown("child", name, self._slots))
        return self._slots[name]

    def _dismiss(self, slot: _Slot, how: signal.Signals) -> None:
        """End the slot's present process, if any. The caller holds the lock."""
        if process := slot.process:
            slot.dismissed = True
            process.send_signal(how)
            if not self._changed.wait_for(lambda: slot.process is not process, slot.child.grace):
                process.kill()
                self._changed.wait_for(lambda: slot.process is not process)

    def _keep(self, slot: _Slot) -> None:
        """A child's own thread, which sleeps in `wait` for as long as the child runs."""
        while process := self._next_run(slot):
            began = time.monotonic()
            code = process.wait()
            guard.end([process.pid])
            with self._changed:
                self._tell_guard(-process.pid)
                slot.process = None
                if slot.wanted and not slot.dismissed:
                    if time.monotonic() - began > _STEADY:
                        slot.failures = 0
                    how = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
                    self._back_off(slot, how)
                self._announce()
                for other in list(self._slots.values()):
                    if other.child.follows == slot.child.name and other.wanted:
                        self._dismiss(other, signal.SIGTERM)

    def _next_run(self, slot: _Slot) -> subprocess.Popen[bytes] | None:
        with self._changed:
            while not self._closed:
                pause = slot.due - time.monotonic()
                if not slot.wanted or pause > 0:
                    self._changed.wait(pause if slot.wanted else None)
                    continue
                try:
                    slot.process, slot.dismissed = self._spawn(slot.child), False
                except OSError as error:
                    self._back_off(slot, f"could not be run ({error})")
                self._announce()
                if slot.process:
                    return slot.process
            return None

    def _spawn(self, child: Child) -> subprocess.Popen[bytes]:
        if child.log:
            child.log.parent.mkdir(parents=True, exist_ok=True)
            if child.log.exists() and child.log.stat().st_size > _LOG_BYTES:
                child.log.replace(child.log.with_suffix(".old.log"))
        with child.log.open("ab") if child.log else nullcontext() as output:
            return subprocess.Popen(
                (sys.executable, "-I", "-S", enlist.__file__, *child.command),
                env=child.env,
                cwd=child.cwd,
                stdin=self._lifeline,
                stdout=output,
                stderr=output,
                pass_fds=child.fds,
                start_new_session=True,  # which also keeps Ctrl-C from reaching all at once
            )

    def _back_off(self, slot: _Slot, cause: str) -> None:
        pause = min(0.1 * 2 ** min(slot.failures, 10), 15)
        slot.due, slot.cause = time.monotonic() + pause, cause
        slot.deaths += 1
        slot.failures += 1
        see = f" (see {slot.child.log})" if slot.child.log else ""
        log.warning("%s %s%s; starting it again in %.1f s", slot.child.name, cause, see, pause)

    def _announce(self) -> None:
        self._changed.notify_all()
        if not self._closed:
            with suppress(OSError):  # a full disk must not end the supervision
                self._on_change(self.pids())

    def _tell_guard(self, session: int) -> None:
        if not self._closed:
            os.write(self._lifeline, b"%+d\n" % session)

    def _keep_guard(self) -> None:
        while subprocess.call(
            (sys.executable, "-P", guard.__file__, self.scratch),
            stdin=self._guard_input,
            pass_fds=self._locks,
            start_new_session=True,
        ):
            with self._changed:
                if self._closed:
                    return
                for pid in self.pids().values():
                    self._tell_guard(pid)
            time.sleep(0.5)


def _tail(child: Child) -> str:
    if child.log is None or not child.log.exists():
        return "Its own messages are above."
    lines = child.log.read_text(errors="replace").splitlines()[-20:]
    return "\n".join((f"The end of {child.log}:", *lines))
