"""The ends of a copy that are behind a terminal: the client's half of shell/transfer.sh."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Self

from cerulean_async.concurrency import clock
from cerulean_async.files.entries import BATCH_SIZE, Piece, staging_name
from cerulean_async.files.scripts import script
from cerulean_async.files.streams import STALL_DEADLINE, Stream, Upload
from cerulean_async.files.transfer.archive import ArchiveDecoder, ArchiveEncoder, announced_size
from cerulean_async.terminals import Terminal

ReportProgress = Callable[[int, int], Awaitable[None]]

_LONGEST_BATCH_SECONDS = 0.2  # A batch ends early after this long, so that progress shows on a slow link.


class RemoteSource:
    """The `CopySource` for a path behind a terminal."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._decoder = ArchiveDecoder(stream.path)

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, terminal: Terminal, path: str, *, measure: bool) -> AsyncIterator[Self]:
        code = script("transfer.sh", "_send", path, rest="measure" if measure else "")
        async with Stream.open(terminal, code, b"", path) as stream:
            yield cls(stream)

    @property
    def total(self) -> int:
        return self._decoder.total

    async def read(self) -> list[Piece]:
        pieces: list[Piece] = []
        size = 0
        deadline = clock.now() + _LONGEST_BATCH_SECONDS
        while not pieces or (size < BATCH_SIZE and clock.now() < deadline):
            if not (data := await self._stream.read()):
                self._decoder.finish()
                break
            pieces += self._decoder.decode(data)
            size += len(data)
        return pieces


class RemoteSink:
    """The `CopySink` for a path behind a terminal."""

    def __init__(self, upload: Upload) -> None:
        self._upload = upload
        self._encoder = ArchiveEncoder()

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, terminal: Terminal, path: str, *, take_shell_now: bool) -> AsyncIterator[Self]:
        """Open the sink. Unless told otherwise, it takes a shell only when the data calls for one."""
        async with Upload(terminal, path) as upload:
            if take_shell_now:
                await upload.start_stream()
            yield cls(upload)

    async def write(self, pieces: list[Piece]) -> None:
        await self._upload.send(self._encoder.encode(pieces))

    async def commit(self) -> None:
        await self._upload.send(self._encoder.finish())
        await self._upload.finish()


async def copy_within(terminal: Terminal, source: str, target: str, report: ReportProgress, *, measure: bool) -> None:
    """Copy between two paths of one machine, so that the data never crosses the link."""
    total = 0
    if measure:  # This is a request of its own, so that nothing has begun if the first report raises.
        code = script("transfer.sh", "_announce", source, rest="measure")
        async with Stream.open(terminal, code, b"", source) as stream:
            total = announced_size(b"".join(await stream.read_all()))
        await report(0, total)
    code = script("transfer.sh", "_duplicate", source, target, rest=staging_name())
    async with Stream.open(terminal, code, b"", source) as stream, contextlib.aclosing(_lines(stream)) as lines:
        await anext(lines, None)  # The first line shows that the source is there, so later errors are the target's.
        stream.path = target
        staged = 0
        last_progress = clock.now()
        async for kilobytes in lines:
            if kilobytes and int(kilobytes) * 1024 != staged:
                staged = int(kilobytes) * 1024
                last_progress = clock.now()
                await report(min(staged, max(total - 1, 0)), total)  # The total would mean that the copy is in place.
            elif clock.now() - last_progress > STALL_DEADLINE:
                raise stream.stalled_error()
    await report(total, total)


async def _lines(stream: Stream) -> AsyncGenerator[bytes, None]:
    rest = b""
    while data := await stream.read():
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            yield line
