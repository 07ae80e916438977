"""Ends what a supervisor leaves behind, however it died.

Each child leads a session of its own, which its descendants inherit even when they are orphaned.
The guard reads `+SESSION` and `-SESSION` lines from a pipe. The pipe closes when the supervisor is
gone; the guard then kills every session still listed and removes the supervisor's scratch folder.
"""

import os
import shutil
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress

import psutil


def members(sessions: Collection[int]) -> list[psutil.Process]:
    """The processes of these sessions that still run."""
    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid and os.getsid(pid) in sessions:
                process = psutil.Process(pid)
                # A zombie's other threads may still hold its ports and files.
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    found.append(process)
    return found


def end(sessions: Collection[int]) -> None:
    """Kill these sessions' processes, and any that they start meanwhile."""
    deadline = time.monotonic() + 30  # one that is stuck in the kernel must not hold up the rest
    while (alive := members(sessions)) and time.monotonic() < deadline:
        for process in alive:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def main(scratch: str) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.SIG_IGN)
    sessions: set[int] = set()
    for session in map(int, sys.stdin):
        if session > 0:
            sessions.add(session)
        else:
            sessions.discard(-session)
    end(sessions)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
