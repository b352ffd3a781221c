"""The ends of a copy that are behind a terminal: the client's half of shell/transfer.sh."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Set
from typing import Self

from cerulean_async.concurrency import clock
from cerulean_async.files.entries import BATCH_SIZE, Choice, FileEntry, Moved, Parts, Piece, staging_name
from cerulean_async.files.scripts import decode_name, name_list, script
from cerulean_async.files.streams import STALL_DEADLINE, Stream
from cerulean_async.files.transfer.archive import ArchiveDecoder, ArchiveEncoder, announced_size
from cerulean_async.files.upload import Upload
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
    async def open(cls, terminal: Terminal, path: str, *, measure: bool, choice: Choice | None) -> AsyncIterator[Self]:
        code = script("transfer.sh", _for_choice("_send", choice), path, rest="measure" if measure else "")
        async with Stream.open(terminal, code, name_list(choice or ()), path) as stream:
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

    def __init__(self, upload: Upload, omitted: Set[Parts]) -> None:
        self._upload = upload
        self._encoder = ArchiveEncoder(omitted)

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, terminal: Terminal, path: str, omitted: Set[Parts], *, take_shell_now: bool
    ) -> AsyncIterator[Self]:
        """Open the sink. Unless told otherwise, it takes a shell only when the data calls for one."""
        async with Upload(terminal, path) as upload:
            if take_shell_now:
                await upload.start_stream()
            yield cls(upload, omitted)

    async def write(self, pieces: list[Piece]) -> None:
        self._upload.expected += sum(piece.size for piece in pieces if isinstance(piece, FileEntry))
        await self._upload.send(self._encoder.encode(pieces))

    async def commit(self) -> None:
        await self._upload.send(self._encoder.finish())
        await self._upload.finish()


async def copy_within(
    terminal: Terminal, source: str, target: str, report: ReportProgress, *, measure: bool, choice: Choice | None
) -> Moved:
    """Copy between two paths of one machine, so that the data never crosses the link."""
    total = 0
    if measure:  # This is a request of its own, so that nothing has begun if the first report raises.
        code = script("transfer.sh", "_announce", source, rest="measure")
        async with Stream.open(terminal, code, b"", source) as stream:
            total = announced_size(b"".join(await stream.read_all()))
        await report(0, total)
    code = script("transfer.sh", _for_choice("_duplicate", choice), source, target, rest=staging_name())
    async with Stream.open(terminal, code, name_list(choice or ()), source) as stream:
        first, rest = await _line(stream, b"")
        stream.path = target  # The first line shows that the source is there, so later errors are the target's.
        staged = 0
        last_progress = clock.now()
        line, rest = await _line(stream, rest)
        while line is not None and not line.startswith(b"tree"):
            if line and int(line) * 1024 != staged:
                staged = int(line) * 1024
                last_progress = clock.now()
                # The total would mean that the copy is in place.
                await report(min(staged, max(total - 1, 0)) if measure else staged, total)
            elif clock.now() - last_progress > STALL_DEADLINE:
                raise stream.stalled_error()
            line, rest = await _line(stream, rest)
        listed = decode_name(b"".join([rest, *await stream.read_all()]))
    await report(total, total)
    names = [name.removeprefix("./") for name in listed.split("\0")[:-1]] if line else [""]
    return Moved(names, announced_size(line or first or b""))


def _for_choice(function: str, choice: Choice | None) -> str:
    return function if choice is None else f"chosen=yes; {function}"


async def _line(stream: Stream, begun: bytes) -> tuple[bytes | None, bytes]:
    """The next line, or `None` once the script has succeeded, and what has been read beyond it."""
    while b"\n" not in begun:
        if not (data := await stream.read()):
            return None, b""
        begun += data
    line, _, rest = begun.partition(b"\n")
    return line, rest
