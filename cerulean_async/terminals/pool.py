"""One link and the warm shells on it, shared by every task of one event loop."""

import asyncio
import collections
import logging
import time
from collections.abc import Awaitable, Callable

from cerulean_async.concurrency import Backoff, OwnedTasks
from cerulean_async.errors import ConnectionLostError, DeadlineError, SetupError
from cerulean_async.terminals.channel import Channel, Link, SessionRefusedError
from cerulean_async.terminals.shell import NeverStartedError, greeting

_log = logging.getLogger("cerulean_async")

MAX_SHELLS = 8  # OpenSSH allows ten by default, and is slow to count the closed ones as free.
_MAX_STREAMS = 4  # So that copies always leave room for short requests.
_SHELL_DEADLINE = 60
_RETRY_LIMIT_AFTER = 30


class ShellPool:
    def __init__(self, where: str, log_in: Callable[[], Awaitable[Link]]) -> None:
        self._where, self._log_in = where, log_in
        self._tasks, self._closing = OwnedTasks(), OwnedTasks()
        self._link: Link | None = None
        self._login: asyncio.Task[Link] | None = None
        self._login_pauses = Backoff(0.25, 8)
        self._last_login = -float("inf")
        self._idle: list[Channel] = []
        self._busy: set[Channel] = set()
        self._opening = 0
        self._limit, self._limited_until = MAX_SHELLS, 0.0
        self._refusal_pauses = Backoff(0.02, 2)
        self._waiters: collections.deque[asyncio.Future[Channel]] = collections.deque()
        self._bash_works = False
        self._closed = False
        self.streams = asyncio.Semaphore(_MAX_STREAMS)

    async def acquire(self, timeout: float | None) -> Channel:
        """Time spent queueing behind other calls, which have deadlines of their own, does not count."""
        if self._closed:
            raise self._closed_error()
        waiter: asyncio.Future[Channel] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._dispatch()
        try:
            while not waiter.done():
                await asyncio.wait([waiter], timeout=timeout)
                if not waiter.done() and not self._busy:
                    raise DeadlineError(f"{self._where} gave no shell within {timeout:g} s; the command was not sent")
        except BaseException:
            if not waiter.cancel() and not waiter.exception():
                self.release(waiter.result(), reusable=True)
            raise
        return waiter.result()

    def release(self, shell: Channel, *, reusable: bool) -> None:
        if shell not in self._busy:
            return
        self._busy.remove(shell)
        if reusable:
            self._idle.append(shell)
            self._login_pauses.reset()
        else:
            self._closing.start(shell.aclose())
        self._dispatch()

    def _dispatch(self) -> None:
        while self._waiters:
            if self._waiters[0].done():
                self._waiters.popleft()
            elif not self._idle:
                break
            elif (shell := self._idle.pop()).closed:
                self._closing.start(shell.aclose())
            else:
                self._busy.add(shell)
                self._waiters.popleft().set_result(shell)
        limit = self._limit if time.monotonic() < self._limited_until else MAX_SHELLS
        for _ in range(min(len(self._waiters), limit - len(self._busy)) - self._opening):
            self._opening += 1
            self._tasks.start(self._add_shell())

    async def _add_shell(self) -> None:
        try:
            self._idle.append(await self._open_shell())
            self._refusal_pauses.reset()
        except Exception as error:
            others = sum(not shell.closed for shell in (*self._busy, *self._idle))
            refused = isinstance(error, SessionRefusedError)
            if others or refused:  # Make do with the shells that there are, and try for more later.
                self._limit, self._limited_until = max(others, 1), time.monotonic() + _RETRY_LIMIT_AFTER
            if refused and not others and self._opening == 1:
                await asyncio.sleep(self._refusal_pauses.next())  # A shell that was closed still holds the slot.
            elif not refused and not others:
                self._fail_waiters(error)
        finally:
            self._opening -= 1
        self._dispatch()

    async def _open_shell(self) -> Channel:
        link = self._link
        if link and not link.closed:
            try:
                return await self._open_shell_on(link)
            except ConnectionLostError:
                if not link.closed:  # Otherwise it died while idle, and a new login is in order.
                    raise
        if not self._login or self._login.done():
            if self._link and self._link is not link and not self._link.closed:
                return await self._open_shell_on(self._link)
            self._login = self._tasks.start(self._reconnect(), expected=Exception)
        return await self._open_shell_on(await asyncio.shield(self._login))

    async def _reconnect(self) -> Link:
        await self._drop_link()
        await asyncio.sleep(self._last_login + self._login_pauses.next() - time.monotonic())
        _log.debug("Connecting to %s", self._where)
        try:
            self._link = await self._log_in()
        finally:
            self._last_login = time.monotonic()
        self._limited_until = 0
        return self._link

    async def _open_shell_on(self, link: Link) -> Channel:
        channel = None
        try:
            async with asyncio.timeout(_SHELL_DEADLINE):
                channel = await link.open_channel()
                hello = greeting(channel, self._where)
                try:
                    await hello.read_all()
                except ConnectionLostError as error:
                    if isinstance(error, NeverStartedError) and not link.closed:
                        # Where it has started before, the host is going down or out of processes, which passes.
                        raise (ConnectionLostError if self._bash_works else SetupError)(
                            f"bash did not start on {self._where}; check that the account can run it, "
                            f"and that its profile does not exit. It said: {hello.last_words or 'nothing'}"
                        ) from None
                    lost = ConnectionLostError(f"the link to {self._where} was lost before the command was sent")
                    raise link.explain(hello.last_words) or lost from None
                self._bash_works = True
                return channel
        except BaseException as error:
            if channel:
                self._closing.start(channel.aclose())
            if isinstance(error, TimeoutError):
                raise DeadlineError(f"bash did not start on {self._where} within {_SHELL_DEADLINE} s") from None
            raise

    def _fail_waiters(self, error: Exception) -> None:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_exception(error)

    def _closed_error(self) -> ConnectionLostError:
        return ConnectionLostError(f"the terminal for {self._where} was closed")

    async def _drop_link(self) -> None:
        link, self._link = self._link, None
        if link:
            await link.aclose()

    async def aclose(self) -> None:
        self._closed = True
        self._fail_waiters(self._closed_error())
        await self._tasks.aclose()
        for shell in (*self._idle, *self._busy):
            self._closing.start(shell.aclose())
        self._idle.clear()
        self._busy.clear()
        await self._closing.finish()
        await self._drop_link()
