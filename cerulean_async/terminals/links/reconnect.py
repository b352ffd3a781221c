"""Logging in when there is no link or it has died: once for all callers, and never in quick succession."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from cerulean_async.concurrency import Backoff, OwnedTasks, clock
from cerulean_async.log import log
from cerulean_async.terminals.links.base import Link


class Reconnector:
    """Holds the one link of a pool, and replaces it when it has closed. Logins run in the pool's `tasks`."""

    def __init__(self, where: str, log_in: Callable[[], Awaitable[Link]], tasks: OwnedTasks) -> None:
        self._where = where
        self._log_in = log_in
        self._tasks = tasks
        self._link: Link | None = None
        self._login: asyncio.Task[Link] | None = None
        self._last_login = -math.inf
        self.pauses = Backoff(0.25, 8)
        """The least times between two logins. The pool resets them once a request has succeeded."""

    @property
    def open_link(self) -> Link | None:
        return self._link if self._link and not self._link.closed else None

    async def connect(self) -> Link:
        """The open link, or else a new one. Callers share a login that is under way, and cannot cancel it."""
        if self.open_link:
            return self.open_link
        if not self._login or self._login.done():
            self._login = self._tasks.start(self._reconnect(), expected=Exception)
            self._login.add_done_callback(self._forget_login)
        return await asyncio.shield(self._login)

    async def disconnect(self) -> None:
        if self._link:
            await self._link.aclose()
            self._link = None

    async def _reconnect(self) -> Link:
        await self.disconnect()
        await asyncio.sleep(self._last_login + self.pauses.next() - clock.now())
        log.debug("Connecting to %s", self._where)
        try:
            self._link = await self._log_in()
        finally:
            self._last_login = clock.now()
        return self._link

    def _forget_login(self, login: asyncio.Task[Link]) -> None:
        """Let go of a finished login, as the traceback of a failed one would keep a dropped terminal alive."""
        if self._login is login:
            self._login = None
