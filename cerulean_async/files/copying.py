"""Copying files and trees between any two places."""

import asyncio
import contextlib
import inspect
import os
import weakref
from collections.abc import Awaitable, Callable

from cerulean_async.errors import WrongTypeError
from cerulean_async.files.disk import DiskSink, DiskSource
from cerulean_async.files.ends import Sink, Source
from cerulean_async.files.path import RemotePath
from cerulean_async.files.streams import StreamSink, StreamSource, duplicate, on_a_live_shell
from cerulean_async.jobs import checks
from cerulean_async.jobs.description import StrPath

_Report = Callable[[int, int], Awaitable[None]]

# Each holds an open file and a batch or two, so the rest of a large `gather` waits before it reads anything.
_MAX_READERS = 16
_readers: weakref.WeakValueDictionary[tuple[int, int], asyncio.Semaphore] = weakref.WeakValueDictionary()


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
    origin, destination = _checked(source, "source"), _checked(target, "target")
    if progress is not None and not callable(progress):
        raise WrongTypeError("progress", "a function", progress)

    async def report(done: int, total: int) -> None:
        if progress and inspect.isawaitable(result := progress(done, total)):
            await result

    await on_a_live_shell(lambda: _copy(origin, destination, report, measure=progress is not None))


def _checked(path: StrPath | RemotePath, field: str) -> str | RemotePath:
    return path if isinstance(path, RemotePath) else os.path.expanduser(checks.path(path, field))


async def _copy(source: str | RemotePath, target: str | RemotePath, report: _Report, *, measure: bool) -> None:
    near, far = (path.terminal if isinstance(path, RemotePath) else None for path in (source, target))
    if near and near is far:
        await duplicate(near, str(source), str(target), report, measure=measure)
        return
    reading: contextlib.AbstractAsyncContextManager[Source] = (
        StreamSource.open(near, str(source), measure=measure) if near else DiskSource.open(str(source), measure=measure)
    )
    writing: contextlib.AbstractAsyncContextManager[Sink] = (
        StreamSink.open(far, str(target), at_once=near is not None) if far else DiskSink.open(str(target))
    )
    if not near:
        turn = _readers.setdefault((id(asyncio.get_running_loop()), id(far)), asyncio.Semaphore(_MAX_READERS))
        async with turn, reading as reader, writing as writer:
            await _pump(reader, writer, report)
    elif id(near) < id(far):  # Terminals are taken in one order, or opposite copies would wait for each other.
        async with reading as reader, writing as writer:
            await _pump(reader, writer, report)
    else:
        async with writing as writer, reading as reader:
            await _pump(reader, writer, report)


async def _pump(source: Source, sink: Sink, report: _Report) -> None:
    done, pieces = 0, await source.read()
    await report(0, source.total)
    while pieces:
        await sink.write(pieces)
        done += sum(len(piece) for piece in pieces if isinstance(piece, bytes))
        if done < source.total:
            await report(done, source.total)
        pieces = await source.read()
    await sink.commit()
    await report(done, done)
