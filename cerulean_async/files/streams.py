"""Data to and from files behind a terminal, in streams where it is too much for one request."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable
from typing import Self, TypeVar

from cerulean_async.errors import ConnectionLostError, DeadlineError
from cerulean_async.files.entries import BATCH_SIZE
from cerulean_async.files.os_errors import remote_error
from cerulean_async.files.scripts import script
from cerulean_async.terminals import Exchange, Terminal, transport_of

T = TypeVar("T")

STALL_DEADLINE = 300  # A transfer that makes no progress for this many seconds fails.
TREE_TIMEOUT = 3600  # A large tree on a parallel file system takes its time.


class Stream:
    """A running script that works on one path. Each step has a deadline, and a failure raises an `OSError`."""

    def __init__(self, exchange: Exchange, where: str, path: str, source: str) -> None:
        self._exchange = exchange
        self._where = where
        self._source = source
        self.path = path
        """The path that errors name."""

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, terminal: Terminal, code: str, stdin: bytes | None, path: str) -> AsyncIterator[Self]:
        """Start a script that reads `path`, or with `stdin=None` one that writes it and gets its input by `write`."""
        transport = transport_of(terminal)
        async with transport.stream(code, stdin, timeout=STALL_DEADLINE) as exchange:
            yield cls(exchange, transport.where, path, source="" if stdin is None else path)

    async def read(self) -> bytes:
        """The next piece of output, or nothing once the script has succeeded."""
        data = await self._with_deadline(self._exchange.read())
        if not data and self._exchange.exit_code:
            raise remote_error(self._exchange.stderr, self._where, self.path, source=self._source)
        return data

    async def read_all(self) -> list[bytes]:
        chunks = []
        while data := await self.read():
            chunks.append(data)
        return chunks

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), 2 * BATCH_SIZE):
            try:
                await self._with_deadline(self._exchange.write(data[start : start + 2 * BATCH_SIZE]))
            except ConnectionLostError:
                await self.finish()  # If the shell ended because the script failed, this raises the script's error.
                raise

    async def finish(self) -> None:
        """End the input, and wait for the script to succeed."""
        self._exchange.close_input()
        await self.read_all()

    def stalled_error(self) -> DeadlineError:
        return DeadlineError(f"the transfer of {self.path} on {self._where} stood still for {STALL_DEADLINE} s")

    async def _with_deadline(self, step: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(STALL_DEADLINE):
                return await step
        except TimeoutError:
            raise self.stalled_error() from None


async def read_file(terminal: Terminal, path: str) -> bytes:
    async with Stream.open(terminal, script(None, "_open", path, rest="; cat"), b"", path) as stream:
        chunks = await stream.read_all()
    return await asyncio.to_thread(b"".join, chunks)
