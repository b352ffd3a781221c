"""The ends of a copy that are behind a terminal: the client's half of transfer.sh."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from cerulean_async.errors import ConnectionLostError, DeadlineError
from cerulean_async.files.entries import BATCH_SIZE, Decoder, Encoder, Piece, announced_size, staging_name
from cerulean_async.files.scripts import remote_error, script
from cerulean_async.terminals.pool import MAX_SHELLS
from cerulean_async.terminals.shell import Exchange, NeverStartedError
from cerulean_async.terminals.terminal import Terminal, transport_of

T = TypeVar("T")

STALL_DEADLINE = 300
_LONGEST_BATCH = 0.2  # Seconds, so that progress shows on a slow link.


async def on_a_live_shell(transfer: Callable[[], Awaitable[T]]) -> T:
    """Start again if a shell turns out to have been reaped while it was idle."""
    for _ in range(MAX_SHELLS):
        with contextlib.suppress(NeverStartedError):
            return await transfer()
    return await transfer()


class Stream:
    """An exchange about one path, with a deadline on every step."""

    def __init__(self, exchange: Exchange, where: str, path: str, source: str) -> None:
        self._exchange, self._where, self._source = exchange, where, source
        self.path = path
        """What a failure is blamed on."""

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, terminal: Terminal, request: str, stdin: bytes | None, path: str) -> AsyncIterator["Stream"]:
        async with transport_of(terminal).stream(request, stdin, timeout=STALL_DEADLINE) as exchange:
            yield cls(exchange, transport_of(terminal).where, path, source="" if stdin is None else path)

    async def _promptly(self, step: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(STALL_DEADLINE):
                return await step
        except TimeoutError:
            raise self.stalled() from None

    def stalled(self) -> DeadlineError:
        return DeadlineError(f"the transfer of {self.path} on {self._where} stood still for {STALL_DEADLINE} s")

    async def read(self) -> bytes:
        """Empty once the command has succeeded."""
        data = await self._promptly(self._exchange.read())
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
                await self._promptly(self._exchange.write(data[start : start + 2 * BATCH_SIZE]))
            except ConnectionLostError:
                await self.finish()  # The shell ends with a receiver that gives up, and that has said why.
                raise

    async def finish(self) -> None:
        self._exchange.close_input()
        while await self.read():
            pass


class StreamSource:
    def __init__(self, stream: Stream, path: str) -> None:
        self._stream, self._decoder = stream, Decoder(path)

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, terminal: Terminal, path: str, *, measure: bool) -> AsyncIterator["StreamSource"]:
        request = script("transfer.sh", "_send", path, rest="measure" * measure)
        async with Stream.open(terminal, request, b"", path) as stream:
            yield cls(stream, path)

    @property
    def total(self) -> int:
        return self._decoder.total

    async def read(self) -> list[Piece]:
        pieces: list[Piece] = []
        size, due = 0, time.monotonic() + _LONGEST_BATCH
        while not pieces or (size < BATCH_SIZE and time.monotonic() < due):
            if not (data := await self._stream.read()):
                self._decoder.finish()
                break
            pieces += self._decoder.decode(data)
            size += len(data)
        return pieces


class Upload:
    """Input for `_receive`. A little goes as one request, which takes no stream and leaves the shell warm."""

    def __init__(self, terminal: Terminal, path: str, exits: contextlib.AsyncExitStack) -> None:
        self._terminal, self._path, self._exits = terminal, path, exits
        self._request = script("transfer.sh", "_receive", path, rest=staging_name())
        self._held = b""
        self._stream: Stream | None = None

    async def start_stream(self) -> Stream:
        if not self._stream:
            opening = Stream.open(self._terminal, self._request, None, self._path)
            self._stream = await self._exits.enter_async_context(opening)
            await self._stream.write(self._held)
        return self._stream

    async def send(self, data: bytes) -> None:
        if self._stream or len(self._held) + len(data) > BATCH_SIZE:
            await (await self.start_stream()).write(data)
        else:
            self._held += data

    async def finish(self) -> None:
        if self._stream:
            await self._stream.finish()
            return
        exit_code, _, stderr = await transport_of(self._terminal).request(
            self._request, self._held, timeout=STALL_DEADLINE, reserved=False
        )
        if exit_code:
            raise remote_error(stderr, transport_of(self._terminal).where, self._path)


class StreamSink:
    def __init__(self, upload: Upload) -> None:
        self._upload, self._encoder = upload, Encoder()

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, terminal: Terminal, path: str, *, at_once: bool) -> AsyncIterator["StreamSink"]:
        """With `at_once` it takes its shell now, and not when the data calls for one."""
        async with contextlib.AsyncExitStack() as exits:
            upload = Upload(terminal, path, exits)
            if at_once:
                await upload.start_stream()
            yield cls(upload)

    async def write(self, pieces: list[Piece]) -> None:
        await self._upload.send(self._encoder.encode(pieces))

    async def commit(self) -> None:
        await self._upload.send(self._encoder.finish())
        await self._upload.finish()


async def write_file(terminal: Terminal, path: str, data: bytes) -> None:
    async with contextlib.AsyncExitStack() as exits:
        upload = Upload(terminal, path, exits)
        await upload.send(b"file %d\n" % len(data))
        await upload.send(data)
        await upload.finish()


async def read_file(terminal: Terminal, path: str) -> bytes:
    async with Stream.open(terminal, script(None, "_open", path, rest="; cat"), b"", path) as stream:
        chunks = await stream.read_all()
    return await asyncio.to_thread(b"".join, chunks)


async def duplicate(
    terminal: Terminal, source: str, target: str, report: Callable[[int, int], Awaitable[None]], *, measure: bool
) -> None:
    """Copy within one machine, so that the data never crosses the link."""
    total = 0
    if measure:  # A request of its own, so that nothing has begun if the first report raises.
        request = script("transfer.sh", "_announce", source, rest="measure")
        async with Stream.open(terminal, request, b"", source) as stream:
            total = announced_size(b"".join(await stream.read_all()))
        await report(0, total)
    request = script("transfer.sh", "_duplicate", source, target, rest=staging_name())
    async with Stream.open(terminal, request, b"", source) as stream:
        output, announced, staged, moved = b"", False, 0, time.monotonic()
        while data := await stream.read():
            *lines, output = (output + data).split(b"\n")
            for line in lines:
                if not announced:
                    announced, stream.path = True, target
                elif line and int(line) * 1024 != staged:
                    staged, moved = int(line) * 1024, time.monotonic()
                    await report(min(staged, max(total - 1, 0)), total)  # The total means that it is in place.
                elif time.monotonic() - moved > STALL_DEADLINE:
                    raise stream.stalled()
    await report(total, total)
