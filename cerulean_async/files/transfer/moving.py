"""One transfer: it chooses a source and a sink for two paths, and moves the data from one to the other."""

import asyncio
import contextlib
import weakref
from collections.abc import Set
from typing import Protocol

from cerulean_async.files.entries import BATCH_SIZE, Choice, FileEntry, FileKind, Moved, Parts, Piece
from cerulean_async.files.path import RemotePath
from cerulean_async.files.transfer.disk_sink import DiskSink
from cerulean_async.files.transfer.disk_source import DiskSource
from cerulean_async.files.transfer.remote import RemoteSink, RemoteSource, ReportProgress, copy_within
from cerulean_async.terminals import skipping_dead_shells

# Each copy from this machine's disk holds an open file and a batch or two. So only this many run at once for one event
# loop and one target terminal, and the rest of a large `gather` waits before it reads anything.
_MAX_DISK_READERS = 16
_disk_readers: weakref.WeakValueDictionary[tuple[int, int], asyncio.Semaphore] = weakref.WeakValueDictionary()
_LONG_LIST = BATCH_SIZE // 1024  # In an archive, a file that is not empty takes at least a kilobyte.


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


async def transfer(
    source: str | RemotePath,
    target: str | RemotePath,
    report: ReportProgress,
    *,
    measure: bool = False,
    choice: Choice | None = None,
    omitted: Set[Parts] = frozenset(),
) -> Moved:
    """Copy all of `source`, or only `choice`. Nothing appears at the target until all has arrived.

    The total that `report` gets means nothing without `measure`. A remote target is known to have the folders in
    `omitted`, so only their files are sent.
    """
    return await skipping_dead_shells(lambda: _transfer(source, target, report, measure, choice, omitted))


async def _transfer(
    source: str | RemotePath,
    target: str | RemotePath,
    report: ReportProgress,
    measure: bool,
    choice: Choice | None,
    omitted: Set[Parts],
) -> Moved:
    sender = source.terminal if isinstance(source, RemotePath) else None
    receiver = target.terminal if isinstance(target, RemotePath) else None
    if sender and sender is receiver:
        return await copy_within(sender, str(source), str(target), report, measure=measure, choice=choice)
    reading: contextlib.AbstractAsyncContextManager[CopySource] = (
        RemoteSource.open(sender, str(source), measure=measure, choice=choice)
        if sender
        else contextlib.aclosing(DiskSource(str(source), measure=measure, choice=choice))
    )
    # A long list needs a stream anyway, whose script can start while the first files are read.
    take_shell_now = sender is not None or len(choice or ()) - len(omitted) > _LONG_LIST
    writing: contextlib.AbstractAsyncContextManager[CopySink] = (
        RemoteSink.open(receiver, str(target), omitted, take_shell_now=take_shell_now)
        if receiver
        else contextlib.aclosing(DiskSink(str(target)))
    )
    if not sender:
        key = (id(asyncio.get_running_loop()), id(receiver))
        turn = _disk_readers.setdefault(key, asyncio.Semaphore(_MAX_DISK_READERS))
        async with turn, reading as reader, writing as writer:
            return await _move(reader, writer, report, measure, choice)
    elif id(sender) < id(receiver):  # Shells are taken in one order, or opposite copies would wait for each other.
        async with reading as reader, writing as writer:
            return await _move(reader, writer, report, measure, choice)
    else:
        async with writing as writer, reading as reader:
            return await _move(reader, writer, report, measure, choice)


async def _move(
    source: CopySource, sink: CopySink, report: ReportProgress, measure: bool, choice: Choice | None
) -> Moved:
    pieces = await source.read()
    await report(0, source.total)
    names = []
    done = 0
    while pieces:
        for position, piece in enumerate(pieces):
            if not isinstance(piece, FileEntry):
                done += len(piece)
            elif piece.kind is not FileKind.FOLDER:
                names.append("/".join(piece.parts))
                if choice:
                    pieces[position] = piece._replace(mtime=choice.get(piece.parts, piece.mtime))
        await sink.write(pieces)
        if not measure or done < source.total:  # The total would mean that the copy is in place.
            await report(done, source.total)
        pieces = await source.read()
    await sink.commit()
    await report(done, done)
    return Moved(names, done)
