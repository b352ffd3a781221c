"""An environment that is built when the first of many callers needs it, and again if it has been removed."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import PurePosixPath

from cerulean_async.concurrency import retry
from cerulean_async.errors import CeruleanError
from cerulean_async.files.path import RemotePath
from cerulean_async.schedulers.scheduler import Scheduler, pool_support


class LazyEnvironment:
    """Callers who come together share one result or error. If the one that builds is cancelled, the next goes on."""

    def __init__(self, scheduler: Scheduler, ensure: Callable[[], Awaitable[PurePosixPath]]) -> None:
        self._scheduler = scheduler
        self._ensure = ensure
        self._path: PurePosixPath | None = None
        self._outcome: PurePosixPath | CeruleanError = PurePosixPath()
        self._outcomes = 0
        self._lock: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None

    async def python(self) -> PurePosixPath:
        """The path of the interpreter. A call that begins after a failure tries again."""
        if not self._lock or self._lock[0] is not asyncio.get_running_loop():
            self._lock = asyncio.get_running_loop(), asyncio.Lock()
        earlier_outcomes = self._outcomes
        async with self._lock[1]:
            if self._outcomes == earlier_outcomes:
                try:
                    self._outcome = await self._find_or_build()
                except CeruleanError as error:
                    self._outcome = error
                self._outcomes += 1
            if isinstance(self._outcome, CeruleanError):
                raise self._outcome
            return self._outcome

    async def _find_or_build(self) -> PurePosixPath:
        """One that is still there is kept, as the versions on this machine's disk may have changed since."""
        if self._path and self._scheduler.supports("native"):
            interpreter = RemotePath(self._scheduler.terminal, self._path)
            if await retry(interpreter.exists, pool_support(self._scheduler).settings.submit_timeout):
                return self._path
        self._path = await self._ensure()
        return self._path
