"""An environment that is built when the first of many callers needs it."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import PurePosixPath

from cerulean_async.errors import CeruleanError


class LazyEnvironment:
    """Callers who come together share one result or error. If the one that builds is cancelled, the next goes on."""

    def __init__(self, ensure: Callable[[], Awaitable[PurePosixPath]]) -> None:
        self._ensure = ensure
        self._path: PurePosixPath | None = None
        self._error: CeruleanError | None = None
        self._lock: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None

    async def python(self) -> PurePosixPath:
        """The path of the interpreter. A call that begins after a failure tries again."""
        if not self._lock or self._lock[0] is not asyncio.get_running_loop():
            self._lock = asyncio.get_running_loop(), asyncio.Lock()
        earlier_error = self._error
        async with self._lock[1]:
            if self._path is None:
                if self._error and self._error is not earlier_error:
                    raise self._error
                try:
                    self._path = await self._ensure()
                except CeruleanError as error:
                    self._error = error
                    raise
            return self._path
