"""One link and the warm shells on it, shared by every task of one event loop."""

import asyncio
import collections
import logging
import time
from collections.abc import Awaitable, Callable

from cerulean_async.concurrency.retry import Backoff
from cerulean_async.concurrency.tasks import OwnedTasks
from cerulean_async.errors import ConnectionLostError, DeadlineError, NoShellError
from cerulean_async.terminals.channel import Channel, Link, SessionRefusedError
from cerulean_async.terminals.shell import NeverStartedError, failed_tool, greeting

_log = logging.getLogger("cerulean_async")

MAX_SHELLS = 8  # For each kind of call.
MAX_SESSIONS = 10  # For both together. It is OpenSSH's default limit.
_MAX_STREAMS = 4  # So that copies always leave room for short requests.
_SHELL_DEADLINE = 60
_RETRY_LIMIT_AFTER = 30


class ShellPool:
    """Lends shells to two kinds of call.

    *Reserved* calls are the engine's short requests, and go first. All others may take any time, so they never hold
    the last shell, unless it is the only one.
    """

    def __init__(self, where: str, log_in: Callable[[], Awaitable[Link]]) -> None:
        self._where, self._log_in = where, log_in
        self._tasks, self._closing = OwnedTasks(), OwnedTasks()
        self._link: Link | None = None
        self._login: asyncio.Task[Link] | None = None
        self._login_pauses = Backoff(0.25, 8)
        self._last_login = -float("inf")
        self._idle: list[Channel] = []
        self._busy: dict[Channel, bool] = {}
        """Whether each is lent to a reserved call."""
        self._discarded: set[Channel] = set()
        self._opening = 0
        self._limit, self._limited_until = MAX_SESSIONS, 0.0
        self._refusal_pauses = Backoff(0.02, 2)
        self._reserved_waiters: collections.deque[asyncio.Future[Channel]] = collections.deque()
        self._other_waiters: collections.deque[asyncio.Future[Channel]] = collections.deque()
        self._bash_works = False
        self._closed = False
        self.streams = asyncio.Semaphore(_MAX_STREAMS)

    async def acquire(self, timeout: float | None, *, reserved: bool) -> Channel:
        """A reserved call waits for `timeout` at most. For the others, time spent behind other calls does not count."""
        if self._closed:
            raise self._closed_error()
        waiter: asyncio.Future[Channel] = asyncio.get_running_loop().create_future()
        (self._reserved_waiters if reserved else self._other_waiters).append(waiter)
        self._dispatch()
        try:
            while not waiter.done():
                await asyncio.wait([waiter], timeout=timeout)
                if not waiter.done() and (reserved or not self._busy):
                    cause = ", as other calls hold all the sessions that it allows" if self._busy else ""
                    raise DeadlineError(
                        f"{self._where} gave no shell within {timeout:g} s{cause}; the command was not sent"
                    )
        except BaseException:
            if not waiter.cancel() and not waiter.exception():
                self.release(waiter.result(), reusable=True)
            raise
        return waiter.result()

    def release(self, shell: Channel, *, reusable: bool) -> None:
        if shell not in self._busy:
            return
        del self._busy[shell]
        if reusable:
            self._idle.append(shell)
            self._login_pauses.reset()
        else:
            self._discard(shell)
        self._dispatch()

    def _discard(self, shell: Channel) -> None:
        self._discarded.add(shell)
        self._closing.start(self._close(shell))

    async def _close(self, shell: Channel) -> None:
        await shell.aclose()
        self._discarded.discard(shell)

    def _lent(self, *, reserved: bool) -> int:
        return list(self._busy.values()).count(reserved)

    def _dispatch(self) -> None:
        for shell in [shell for shell in self._idle if shell.closed]:
            self._idle.remove(shell)
            self._discard(shell)
        for reserved, waiters in ((True, self._reserved_waiters), (False, self._other_waiters)):
            while waiters and (waiters[0].done() or self._may_lend(reserved=reserved)):
                if not (waiter := waiters.popleft()).done():
                    shell = self._idle.pop()
                    self._busy[shell] = reserved
                    waiter.set_result(shell)
        for _ in range(self._shells_wanted() - len(self._busy) - len(self._idle) - self._opening):
            self._opening += 1
            self._tasks.start(self._add_shell())

    def _may_lend(self, *, reserved: bool) -> bool:
        lent = self._lent(reserved=reserved)
        if not self._idle or lent >= MAX_SHELLS:
            return False
        # A server tells its limit only by refusing, so the spare shell must be open before the others are lent.
        leaves_a_spare = len(self._idle) > 1 or self._lent(reserved=True) > 0
        return reserved or lent == 0 or leaves_a_spare

    def _shells_wanted(self) -> int:
        if not self._reserved_waiters and not self._other_waiters:
            return 0
        reserved = min(self._lent(reserved=True) + len(self._reserved_waiters), MAX_SHELLS)
        others = min(self._lent(reserved=False) + len(self._other_waiters), MAX_SHELLS)
        if others > 1:
            reserved = max(reserved, 1)
        limit = self._limit if time.monotonic() < self._limited_until else MAX_SESSIONS
        if self._reserved_waiters:  # It must not wait behind long calls because of one refusal.
            limit = max(limit, self._lent(reserved=False) + 1)
        return min(reserved + others, limit)

    async def _add_shell(self) -> None:
        try:
            self._idle.append(await self._open_shell())
            self._refusal_pauses.reset()
        except Exception as error:
            live = sum(not shell.closed for shell in (*self._busy, *self._idle))
            if live or isinstance(error, SessionRefusedError):
                await self._make_do(live)
            else:
                self._fail_waiters(error)
        finally:
            self._opening -= 1
        self._dispatch()

    async def _make_do(self, live: int) -> None:
        """Use the `live` shells, and try for more later. If none of them will be free soon, try after a pause."""
        self._limit, self._limited_until = max(live, 1), time.monotonic() + _RETRY_LIMIT_AFTER
        starved = live == 0 or (bool(self._reserved_waiters) and live <= self._lent(reserved=False))
        if starved and self._opening == 1:
            await asyncio.sleep(self._refusal_pauses.next())  # A shell that was closed may still hold the slot.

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
            self._login.add_done_callback(self._forget_login)
        return await self._open_shell_on(await asyncio.shield(self._login))

    def _forget_login(self, login: asyncio.Task[Link]) -> None:
        """Its traceback would keep a dropped terminal alive."""
        if self._login is login:
            self._login = None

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
                        raise self._no_shell_error(
                            f"bash did not start on {self._where}; check that the account can run it, "
                            f"and that its profile does not exit. It said: {hello.last_words or 'nothing'}"
                        ) from None
                    lost = ConnectionLostError(f"the link to {self._where} was lost before the command was sent")
                    raise link.explain(hello.last_words) or lost from None
                if tool := failed_tool(hello):
                    raise self._no_shell_error(
                        f"`{tool}` does not work on {self._where}; put GNU's coreutils on the account's PATH"
                    )
                self._bash_works = True
                return channel
        except BaseException as error:
            if channel:
                self._discard(channel)
            if isinstance(error, TimeoutError):
                raise DeadlineError(f"bash did not start on {self._where} within {_SHELL_DEADLINE} s") from None
            raise

    def _no_shell_error(self, message: str) -> Exception:
        """Where a shell has worked before, the host is going down or out of processes, which passes."""
        return ConnectionLostError(message) if self._bash_works else NoShellError(message)

    def _fail_waiters(self, error: Exception) -> None:
        for waiters in (self._reserved_waiters, self._other_waiters):
            while waiters:
                if not (waiter := waiters.popleft()).done():
                    waiter.set_exception(error)

    def _closed_error(self) -> ConnectionLostError:
        return ConnectionLostError(f"the terminal for {self._where} was closed")

    async def _drop_link(self) -> None:
        if self._link:
            await self._link.aclose()
            self._link = None

    async def aclose(self) -> None:
        self._closed = True
        self._fail_waiters(self._closed_error())
        await self._tasks.aclose()
        for shell in (*self._idle, *self._busy):
            self._discard(shell)
        self._idle.clear()
        self._busy.clear()
        await self._closing.finish()
        for shell in list(self._discarded):  # A loop that winds down cancels the tasks that were closing these.
            await self._close(shell)
        await self._drop_link()
