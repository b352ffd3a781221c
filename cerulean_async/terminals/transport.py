"""What files, the engine and functions need of a terminal: requests, streams and forwards."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from cerulean_async.concurrency import LoopLocal
from cerulean_async.errors import DeadlineError
from cerulean_async.terminals.forwarding.port import ForwardedPort
from cerulean_async.terminals.forwarding.route import FindHosts
from cerulean_async.terminals.links.base import Link
from cerulean_async.terminals.long_request import LongRequest
from cerulean_async.terminals.pool import MAX_SESSIONS, ShellPool
from cerulean_async.terminals.protocol import Exchange, Input, NeverStartedError

__all__ = ["Exchange", "Transport", "skipping_dead_shells"]

T = TypeVar("T")


class Transport:
    """Runs scripts in a pool of shells on one machine. `transport_of` gives the one of a terminal."""

    def __init__(self, where: str, log_in: Callable[[], Awaitable[Link]], owner: str) -> None:
        self.where = where
        """The machine, as messages name it."""
        self._pools = LoopLocal(lambda: ShellPool(where, log_in), owner)

    async def aclose(self) -> None:
        """End this event loop's connection, and every request under way. The next request connects again."""
        await self._pools.aclose()

    def open_ahead(self) -> None:
        """Begin to connect, for a request that will follow."""
        self._pools.get().open_ahead()

    async def request(
        self, script: str, stdin: bytes = b"", *, timeout: float | None, reserved: bool = True, own_pipes: bool = True
    ) -> tuple[int, bytes, bytes]:
        """The exit code, output and errors of a script, in one round trip. Bash reads it slowly: put bulk in `stdin`.

        A `reserved` request may use the shell that is kept free for the engine, and waits for a shell for `timeout`
        at most. Pass `False` for work that can be slow or plentiful, such as on the user's files.

        With `own_pipes`, what the script leaves running cannot write into a later reply. That doubles the cost of a
        request, so pass `False` for our own scripts, if they run no code of the user's or the site's.
        """
        pool = self._pools.get()

        async def attempt() -> tuple[int, bytes, bytes]:
            async with self._exchange(pool, script, stdin, timeout, reserved, own_pipes) as exchange:
                try:
                    async with asyncio.timeout(timeout):
                        stdout = await exchange.read_all()
                except TimeoutError:
                    raise DeadlineError(f"a command on {self.where} did not end within {timeout:g} s") from None
                return exchange.exit_code, stdout, exchange.stderr

        return await skipping_dead_shells(attempt)

    @contextlib.asynccontextmanager
    async def stream(self, script: str, stdin: bytes | None, *, timeout: float) -> AsyncIterator[Exchange]:
        """A request whose output, and with `stdin=None` whose input, is too large to hold.

        `timeout` covers only the wait for a shell: the caller puts a deadline on each read and write, and
        runs the whole transfer in `skipping_dead_shells`.
        """
        pool = self._pools.get()
        async with (
            pool.stream_slots,
            self._exchange(pool, script, stdin, timeout, reserved=False, own_pipes=True) as exchange,
        ):
            yield exchange

    @contextlib.asynccontextmanager
    async def surplus_streams(self, script: str) -> AsyncIterator[list[Exchange]]:
        """Run one of our scripts, with streamed input, in each shell that can be spared. There may be none."""
        pool = self._pools.get()
        shells = await pool.acquire_surplus()
        try:
            yield [Exchange(shell, self.where, script, Input.STREAM, own_pipes=False) for shell in shells]
        finally:
            for shell in shells:
                pool.release(shell, reusable=False)

    def long_request(self, script: str, *, duration: float, timeout: float) -> LongRequest:
        """A request that waits on the machine, and gives way to other calls. Run it in `skipping_dead_shells`."""
        return LongRequest(self._pools.get(), self.where, script, duration=duration, timeout=timeout)

    async def open_forward(self, find_hosts: FindHosts, port: int) -> ForwardedPort:
        """A local port, for the caller to close, that leads to `port` on one of the hosts found for each link."""
        forward = self._pools.get().new_forward(self, find_hosts, port)
        try:
            await forward.open()
        except BaseException:
            await forward.aclose()
            raise
        return forward

    @contextlib.asynccontextmanager
    async def _exchange(
        self, pool: ShellPool, script: str, stdin: bytes | None, timeout: float | None, reserved: bool, own_pipes: bool
    ) -> AsyncIterator[Exchange]:
        shell = await pool.acquire(timeout, reserved=reserved)
        exchange = None
        try:
            exchange = Exchange(
                shell, self.where, script, Input.STREAM if stdin is None else stdin, own_pipes=own_pipes
            )
            yield exchange
        finally:
            pool.release(shell, reusable=exchange is not None and exchange.reusable)


async def skipping_dead_shells(work: Callable[[], Awaitable[T]]) -> T:
    """Run `work` again, at once, if its shell turns out to have died while idle, as happens under TMOUT.

    Such a shell has run nothing. Every shell of the pool may be dead, so there is one attempt more than it can hold.
    """
    for _ in range(MAX_SESSIONS):
        with contextlib.suppress(NeverStartedError):
            return await work()
    return await work()
