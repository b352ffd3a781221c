"""The shells on one link, shared by every task of one event loop."""

import asyncio
import collections
from collections.abc import Awaitable, Callable

from cerulean_async.concurrency import Backoff, OwnedTasks, clock
from cerulean_async.errors import ConnectionLostError, DeadlineError, NoShellError
from cerulean_async.terminals.forwarding.check import Machine
from cerulean_async.terminals.forwarding.port import ForwardedPort
from cerulean_async.terminals.forwarding.route import FindHosts
from cerulean_async.terminals.links.base import Channel, Link, SessionRefusedError
from cerulean_async.terminals.links.reconnect import Reconnector
from cerulean_async.terminals.protocol import NeverStartedError, failed_tool, start_handshake

MAX_SHELLS = 8  # Reserved calls may hold this many, and so may the others.
MAX_SESSIONS = 10  # Both kinds together may hold this many, which is OpenSSH's default limit.
_MAX_STREAMS = 4  # It is below MAX_SHELLS, so that copies always leave room for short requests.
_SHELL_START_TIMEOUT = 60
_LOWERED_LIMIT_SECONDS = 30  # This long after a server has refused a session, the pool asks for more again.


class ShellPool:
    """Opens shells as they are needed, and lends them to two kinds of call.

    *Reserved* calls are the engine's short requests, and go first. All others may take any time, so they never hold
    the last shell, unless it is the only one. A reserved call that waits on the machine must give its shell back on
    request: see `take_back_when_needed`.
    """

    def __init__(self, where: str, log_in: Callable[[], Awaitable[Link]]) -> None:
        self._where = where
        self._opening_tasks = OwnedTasks()
        self._closing_tasks = OwnedTasks()
        self._reconnector = Reconnector(where, log_in, self._opening_tasks)
        self._idle: list[Channel] = []
        self._busy: dict[Channel, bool] = {}
        """For each shell that is lent, whether its call is a reserved one."""
        self._ways_to_take_back: dict[Channel, Callable[[], None]] = {}
        self._discarded: set[Channel] = set()
        self._opening = 0
        self._lowered_limit = MAX_SESSIONS
        self._lowered_until = 0.0
        self._refusal_pauses = Backoff(0.02, 2)
        self._reserved_waiters: collections.deque[asyncio.Future[Channel]] = collections.deque()
        self._other_waiters: collections.deque[asyncio.Future[Channel]] = collections.deque()
        self._long_waiters: set[asyncio.Future[Channel]] = set()
        """Those of the reserved waiters that are long requests."""
        self._forwards: set[ForwardedPort] = set()
        self._bash_has_worked = False
        self._closed = False
        self.stream_slots = asyncio.Semaphore(_MAX_STREAMS)

    async def acquire(self, timeout: float | None, *, reserved: bool, long: bool = False) -> Channel:
        """Borrow a shell.

        A reserved call waits for `timeout` at most. For the others, time spent behind other calls does not count.
        A `long` one is a reserved call that will wait on the machine.
        """
        if self._closed:
            raise self._closed_error()
        waiter: asyncio.Future[Channel] = asyncio.get_running_loop().create_future()
        (self._reserved_waiters if reserved else self._other_waiters).append(waiter)
        if long:
            self._long_waiters.add(waiter)
            waiter.add_done_callback(self._long_waiters.discard)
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
            if not waiter.cancel() and not waiter.exception():  # A shell was lent just as the caller gave up.
                self.release(waiter.result(), reusable=True)
            raise
        return waiter.result()

    def open_ahead(self) -> None:
        """Begin to log in and to open a shell, unless there is one. If that fails, the next call tries for itself."""
        if not (self._idle or self._busy or self._opening or self._closed):
            self._opening += 1
            self._opening_tasks.start(self._add_shell())

    async def acquire_surplus(self) -> list[Channel]:
        """Borrow shells that no call needs, until as many are lent as there may be streams. It may get none.

        Two are left idle, for a reserved call and for another, as a server tells its limit only by refusing.
        """
        room = _MAX_STREAMS - self._lent(reserved=False)
        limit = self._lowered_limit if clock.now() < self._lowered_until else MAX_SESSIONS
        missing = min(room + 2, limit - len(self._busy)) - len(self._idle) - self._opening
        if room > 0 and missing > 0 and not self._closed:
            self._opening += missing
            for _ in range(missing):
                self._opening_tasks.start(self._add_shell())
        await self._opening_tasks.finish()
        # A refusal comes before the other shells have started, and so sets the limit too low.
        self._lowered_limit = max(self._lowered_limit, len(self._busy) + len(self._idle))
        count = min(_MAX_STREAMS - self._lent(reserved=False), len(self._idle) - 2)
        shells = [self._idle.pop() for _ in range(count)]
        self._busy |= dict.fromkeys(shells, False)
        return shells

    def release(self, shell: Channel, *, reusable: bool, long: bool = False) -> None:
        """Give a shell back. One that is not `reusable` is closed, which ends whatever it runs."""
        if shell not in self._busy:  # The pool has been closed meanwhile.
            return
        del self._busy[shell]
        self._ways_to_take_back.pop(shell, None)
        if reusable:
            self._idle.append(shell)
            self._reconnector.pauses.reset()
        else:
            self._discard(shell)
        # Long requests that passed a shell from one to the next would keep it from the other calls for ever.
        self._dispatch(others_first=long and self._long_waiters.issuperset(self._reserved_waiters))

    def take_back_when_needed(self, shell: Channel, stop: Callable[[], None]) -> None:
        """Call `stop` when another call finds no shell. The borrower must then release this one promptly."""
        self._ways_to_take_back[shell] = stop
        self._dispatch()

    def new_forward(self, machine: Machine, find_hosts: FindHosts, port: int) -> ForwardedPort:
        """A forward, not yet open, that shares the link of the shells and closes with them."""
        if self._closed:
            raise self._closed_error()
        forward = ForwardedPort(machine, self._reconnector, find_hosts, port, self._forwards.discard)
        self._forwards.add(forward)
        return forward

    async def aclose(self) -> None:
        self._closed = True
        self._fail_waiters(self._closed_error())
        for forward in self._forwards:
            forward.close()
        for forward in list(self._forwards):
            await forward.aclose()
        await self._opening_tasks.aclose()
        for shell in (*self._idle, *self._busy):
            self._discard(shell)
        self._idle.clear()
        self._busy.clear()
        self._ways_to_take_back.clear()
        await self._closing_tasks.finish()
        for shell in list(self._discarded):  # A loop that winds down cancels the tasks that were closing these.
            await self._close_shell(shell)
        await self._reconnector.disconnect()

    # Lending shells.

    def _dispatch(self, *, others_first: bool = False) -> None:
        """Lend idle shells to the calls that wait, and begin to open as many more as those need."""
        for shell in [shell for shell in self._idle if shell.closed]:
            self._idle.remove(shell)
            self._discard(shell)
        if others_first:
            self._lend(self._other_waiters, reserved=False)
        self._lend(self._reserved_waiters, reserved=True)
        self._lend(self._other_waiters, reserved=False)
        # This does not wait for a new shell, as the server may refuse that.
        if self._ways_to_take_back and self._could_lend_one_more():
            self._ways_to_take_back.pop(next(iter(self._ways_to_take_back)))()
        for _ in range(self._shells_wanted() - len(self._busy) - len(self._idle) - self._opening):
            self._opening += 1
            self._opening_tasks.start(self._add_shell())

    def _lend(self, waiters: collections.deque[asyncio.Future[Channel]], *, reserved: bool) -> None:
        while waiters and (waiters[0].done() or self._may_lend(reserved=reserved)):
            waiter = waiters.popleft()
            if not waiter.done():  # Otherwise its caller has given up.
                shell = self._idle.pop()
                self._busy[shell] = reserved
                waiter.set_result(shell)

    def _lent(self, *, reserved: bool) -> int:
        return list(self._busy.values()).count(reserved)

    def _may_lend(self, *, reserved: bool) -> bool:
        lent = self._lent(reserved=reserved)
        if not self._idle or lent >= MAX_SHELLS:
            return False
        # A server tells its limit only by refusing, so the spare shell must be open before the others are lent.
        leaves_a_spare = len(self._idle) > 1 or self._lent(reserved=True) > 0
        return reserved or lent == 0 or leaves_a_spare

    def _could_lend_one_more(self) -> bool:
        """Whether a call waits that would get the shell of a reserved call, if that were released."""
        others = self._lent(reserved=False)
        leaves_a_spare = len(self._idle) + self._lent(reserved=True) > 1
        suits_others = others == 0 or (leaves_a_spare and others < MAX_SHELLS)
        return bool(self._reserved_waiters) or (bool(self._other_waiters) and suits_others)

    def _shells_wanted(self) -> int:
        """How many shells would serve all calls, within the limits. It is 0 if no call waits."""
        if not self._reserved_waiters and not self._other_waiters:
            return 0
        reserved = min(self._lent(reserved=True) + len(self._reserved_waiters), MAX_SHELLS)
        others = min(self._lent(reserved=False) + len(self._other_waiters), MAX_SHELLS)
        if others > 1:
            reserved = max(reserved, 1)  # This is the spare.
        limit = self._lowered_limit if clock.now() < self._lowered_until else MAX_SESSIONS
        if self._reserved_waiters:  # One refusal must not leave a reserved call waiting behind long ones.
            limit = max(limit, self._lent(reserved=False) + 1)
        return min(reserved + others, limit)

    def _fail_waiters(self, error: Exception) -> None:
        for waiters in (self._reserved_waiters, self._other_waiters):
            while waiters:
                if not (waiter := waiters.popleft()).done():
                    waiter.set_exception(error)

    def _closed_error(self) -> ConnectionLostError:
        return ConnectionLostError(f"the terminal for {self._where} was closed")

    # Opening and closing shells.

    async def _add_shell(self) -> None:
        try:
            self._idle.append(await self._open_shell())
            self._refusal_pauses.reset()
        except Exception as error:
            live = sum(not shell.closed for shell in (*self._busy, *self._idle))
            if live or isinstance(error, SessionRefusedError):
                await self._lower_limit(live)
            else:
                self._fail_waiters(error)
        finally:
            self._opening -= 1
        self._dispatch()

    async def _lower_limit(self, live: int) -> None:
        """Keep to the `live` shells for a while. If none of them will be free soon, ask again after a pause."""
        self._lowered_limit = max(live, 1)
        self._lowered_until = clock.now() + _LOWERED_LIMIT_SECONDS
        none_free_soon = live == 0 or (bool(self._reserved_waiters) and live <= self._lent(reserved=False))
        if none_free_soon and self._opening == 1:
            await asyncio.sleep(self._refusal_pauses.next())  # A shell that was closed may still hold its session.

    async def _open_shell(self) -> Channel:
        if link := self._reconnector.open_link:
            try:
                return await self._open_shell_on(link)
            except ConnectionLostError:
                if not link.closed:  # Otherwise the link died while idle, and a new login follows.
                    raise
        link = await self._reconnector.connect()
        self._lowered_until = 0.0  # A new link may allow more sessions.
        return await self._open_shell_on(link)

    async def _open_shell_on(self, link: Link) -> Channel:
        channel = None
        try:
            async with asyncio.timeout(_SHELL_START_TIMEOUT):
                channel = await link.open_channel()
                await self._handshake(link, channel)
        except BaseException as error:
            if channel:
                self._discard(channel)
            if isinstance(error, TimeoutError):
                raise DeadlineError(f"bash did not start on {self._where} within {_SHELL_START_TIMEOUT} s") from None
            raise
        self._bash_has_worked = True
        return channel

    async def _handshake(self, link: Link, channel: Channel) -> None:
        """Make a new bash serve requests, or raise an error that says why it does not."""
        handshake = start_handshake(channel, self._where)
        try:
            await handshake.read_all()
        except ConnectionLostError as error:
            if isinstance(error, NeverStartedError) and not link.closed:
                raise self._no_shell_error(
                    f"bash did not start on {self._where}; check that the account can run it, "
                    f"and that its profile does not exit. It said: {handshake.early_output or 'nothing'}"
                ) from None
            lost = ConnectionLostError(f"the link to {self._where} was lost before the command was sent")
            raise link.diagnose(handshake.early_output) or lost from None
        if tool := failed_tool(handshake):
            raise self._no_shell_error(
                f"`{tool}` does not work on {self._where}; put GNU's coreutils on the account's PATH"
            )

    def _no_shell_error(self, message: str) -> Exception:
        """The error is transient if a shell has worked before, as the host is then going down or out of processes."""
        return ConnectionLostError(message) if self._bash_has_worked else NoShellError(message)

    def _discard(self, shell: Channel) -> None:
        self._discarded.add(shell)
        self._closing_tasks.start(self._close_shell(shell))

    async def _close_shell(self, shell: Channel) -> None:
        await shell.aclose()
        self._discarded.discard(shell)
