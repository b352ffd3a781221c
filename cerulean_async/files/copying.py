"""`copy`, which chooses a source and a sink for two paths, and moves the data from one to the other."""

import asyncio
import contextlib
import inspect
import os
import weakref
from collections.abc import Callable
from typing import Protocol

from cerulean_async.errors import WrongTypeError
from cerulean_async.files.entries import Piece
from cerulean_async.files.path import RemotePath
from cerulean_async.files.transfer.disk_sink import DiskSink
from cerulean_async.files.transfer.disk_source import DiskSource
from cerulean_async.files.transfer.remote import RemoteSink, RemoteSource, ReportProgress, copy_within
from cerulean_async.jobs import StrPath, checks
from cerulean_async.terminals import skipping_dead_shells

# Each copy from this machine's disk holds an open file and a batch or two. So only this many run at once for one event
# loop and one target terminal, and the rest of a large `gather` waits before it reads anything.
_MAX_DISK_READERS = 16
_disk_readers: weakref.WeakValueDictionary[tuple[int, int], asyncio.Semaphore] = weakref.WeakValueDictionary()


class CopySource(Protocol):
    """The end of a copy that reads."""

    @property
    def total(self) -> int:
        """The bytes in all files. It is known after the first `read`, and for a tree only if `measure` was set."""

    async def read(self) -> list[Piece]:
        """About a megabyte of pieces, or none once all have been read without fault."""


class CopySink(Protocol):
    """The end of a copy that writes. It leaves nothing behind unless it is committed."""

    async def write(self, pieces: list[Piece]) -> None:
        """Add the pieces to the staged copy."""

    async def commit(self) -> None:
        """Put the staged copy in its place."""


async def copy(
    source: StrPath | RemotePath, target: StrPath | RemotePath, *, progress: Callable[[int, int], object] | None = None
) -> None:
    """Copy a file or a tree, with its modes, modification times, symbolic links and empty folders.

    Nothing appears at the target until all has arrived. A file replaces a file, and a tree is merged into a folder.

    Args:
        source: A path on this machine, or a `RemotePath`.
        target: Likewise. It names the copy itself, not a folder to put it in, and its parent must exist.
        progress: Called, or awaited, with the bytes copied so far and their total. The first call has 0, and the last
            comes when the copy is in place. If any other raises, the target stays as it was.

    Raises:
        OSError: As pathlib would, such as `FileNotFoundError`; or a file shrank or was rewritten meanwhile.
        ConnectionLostError: The link was cut. It is safe to copy again.
    """
    origin = _checked(source, "source")
    destination = _checked(target, "target")
    if progress is not None and not callable(progress):
        raise WrongTypeError("progress", "a function", progress)

    async def report(done: int, total: int) -> None:
        if progress and inspect.isawaitable(result := progress(done, total)):
            await result

    await skipping_dead_shells(lambda: _copy(origin, destination, report, measure=progress is not None))


def _checked(path: StrPath | RemotePath, field: str) -> str | RemotePath:
    return path if isinstance(path, RemotePath) else os.path.expanduser(checks.path(path, field))


async def _copy(source: str | RemotePath, target: str | RemotePath, report: ReportProgress, *, measure: bool) -> None:
    sender = source.terminal if isinstance(source, RemotePath) else None
    receiver = target.terminal if isinstance(target, RemotePath) else None
    if sender and sender is receiver:
        await copy_within(sender, str(source), str(target), report, measure=measure)
        return
    reading: contextlib.AbstractAsyncContextManager[CopySource] = (
        RemoteSource.open(sender, str(source), measure=measure)
        if sender
        else contextlib.aclosing(DiskSource(str(source), measure=measure))
    )
    writing: contextlib.AbstractAsyncContextManager[CopySink] = (
        RemoteSink.open(receiver, str(target), take_shell_now=sender is not None)
        if receiver
        else contextlib.aclosing(DiskSink(str(target)))
    )
    if not sender:
        key = (id(asyncio.get_running_loop()), id(receiver))
        turn = _disk_readers.setdefault(key, asyncio.Semaphore(_MAX_DISK_READERS))
        async with turn, reading as reader, writing as writer:
            await _transfer(reader, writer, report)
    elif id(sender) < id(receiver):  # Shells are taken in one order, or opposite copies would wait for each other.
        async with reading as reader, writing as writer:
            await _transfer(reader, writer, report)
    else:
        async with writing as writer, reading as reader:
            await _transfer(reader, writer, report)


async def _transfer(source: CopySource, sink: CopySink, report: ReportProgress) -> None:
    pieces = await source.read()
    await report(0, source.total)
    done = 0
    while pieces:
        await sink.write(pieces)
        done += sum(len(piece) for piece in pieces if isinstance(piece, bytes))
        if done < source.total:  # The total would mean that the copy is in place.
            await report(done, source.total)
        pieces = await source.read()
    await sink.commit()
    await report(done, done)
