"""Small tools for long-running asyncio tasks."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

from gemsbok.errors import BadSettings, GemsbokError, Unavailable

log = logging.getLogger("gemsbok")
_LONGEST_PAUSE = 5


class Signal:
    """Wakes everything that waits on it, so that each can look at the state again."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def wait(self, seconds: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._event.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._event.wait()

    async def within(self, seconds: float, condition: Callable[[], object]) -> bool:
        """As `until`, but give up after `seconds`. Says whether the condition came true."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.until(condition)
                return True
        return False


class Trouble:
    """Remembers a failure for as long as it would recur if its cause were still there."""

    def __init__(self) -> None:
        self._cause, self._until = "", 0.0

    def __call__(self, cause: str) -> None:
        self._cause, self._until = cause, time.monotonic() + _LONGEST_PAUSE + 2

    def clear(self) -> None:
        self._until = 0

    @property
    def text(self) -> str | None:
        return self._cause if time.monotonic() < self._until else None


def cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, GemsbokError) else f"{type(error).__name__}: {error}"


async def keep(
    name: str, work: Callable[[], Awaitable[None]], report: Callable[[str], None] | None = None
) -> NoReturn:
    """Run `work` again whenever it returns or fails. Only wrong settings end the process."""
    loop, last, pause = asyncio.get_running_loop(), None, 0.25
    while True:
        began = loop.time()
        try:
            await work()
        except BadSettings:
            raise
        except Exception as error:
            if loop.time() - began > 30:
                last, pause = None, 0.25
            cause = cause_of(error)
            if cause != last:
                level = logging.INFO if isinstance(error, Unavailable) else logging.WARNING
                log.log(level, "%s: %s", name, cause, exc_info=not isinstance(error, GemsbokError))
            if report:
                report(cause)
            last, pause = (
                cause,
                min(pause * 2, 1 if isinstance(error, Unavailable) else _LONGEST_PAUSE),
            )
            await asyncio.sleep(pause)


async def race(*work: Coroutine[Any, Any, Any]) -> None:
    """Run all until one ends, then cancel the others. Its error, if any, is raised as it is."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
