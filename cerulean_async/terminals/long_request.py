"""A request that waits on the machine and reports as things happen, so that the client need not ask again and again."""

import asyncio
from collections.abc import Callable

from cerulean_async.concurrency import clock
from cerulean_async.errors import DeadlineError
from cerulean_async.terminals.pool import ShellPool
from cerulean_async.terminals.protocol import Exchange, Input


class LongRequest:
    """Runs a script of ours until it ends, is stopped, or another call needs its shell. Each is run only once.

    The script gets a line on its standard input when it is to stop, and must then end promptly.
    """

    def __init__(self, pool: ShellPool, where: str, script: str, *, duration: float, timeout: float) -> None:
        """The script ends by itself within `duration`. It may take `timeout` more, and as long to get a shell."""
        self._pool = pool
        self._where = where
        self._script = script
        self._duration = duration
        self._timeout = timeout
        self._stopped = False
        self._running: tuple[Exchange, asyncio.Timeout] | None = None

    def stop(self) -> None:
        """Ask the script to end. Unlike a cancellation, this keeps the shell for other calls."""
        if self._running and not self._stopped:
            exchange, deadline = self._running
            exchange.ask_to_stop()
            if not deadline.expired():
                deadline.reschedule(clock.now() + self._timeout)
        self._stopped = True

    async def run(self, on_output: Callable[[bytes], None]) -> tuple[int, bytes]:
        """The exit code and errors of the script. Its output goes to `on_output` as it arrives."""
        shell = await self._pool.acquire(self._timeout, reserved=True, long=True)
        if self._stopped:
            self._pool.release(shell, reusable=True)
            return 0, b""
        exchange = None
        try:
            exchange = Exchange(shell, self._where, self._script, Input.STOP_LINE, own_pipes=False)
            async with asyncio.timeout(self._duration + self._timeout) as deadline:
                self._running = exchange, deadline
                self._pool.take_back_when_needed(shell, self.stop)
                while output := await exchange.read():
                    on_output(output)
            return exchange.exit_code, exchange.stderr
        except TimeoutError:
            raise DeadlineError(f"a command on {self._where} did not end within {self._timeout:g} s") from None
        finally:
            self._running = None
            self._pool.release(shell, reusable=exchange is not None and exchange.reusable, long=True)
