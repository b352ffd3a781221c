"""Reading what workers have written so far."""

import asyncio
import collections
import io
import linecache
import os
import pickle
import re
import tempfile
import time
import zlib
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

from cerulean_async.errors import SetupError
from cerulean_async.functions import worker
from cerulean_async.functions.errors import RemoteError, RemoteTraceback
from cerulean_async.functions.folder import Folder
from cerulean_async.functions.packing import PYTHON
from cerulean_async.functions.tasks import Task
from cerulean_async.log import log

_PIECE = 2**20
_BATCH = 16 * 2**20  # How many bytes of results are fetched at once, unless a single one is larger.
_KINDS = (worker.HOST, worker.READY, worker.VALUE, worker.ERROR, worker.UNLOADABLE, worker.WRONG_PYTHON)
_FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.+)", line (\d+), in .+\n(?!    )', re.MULTILINE)


class Result(NamedTuple):
    position: int
    value: Any
    failed: bool = False


class UnfitPythonError(SetupError):
    """The nodes' Python cannot run this map, so no retry would help."""


class _Unpickler(pickle.Unpickler):
    classes: Mapping[str, type]

    def find_class(self, module: str, name: str) -> Any:
        if module != worker.NAME_ON_NODES:
            return super().find_class(module, name)
        return self.classes.__getitem__ if name == worker.callers_class.__name__ else getattr(worker, name)


class Reader:
    def __init__(self, folder: Folder, classes: Mapping[str, type]) -> None:
        self._folder, self._classes = folder, classes

    async def read(self, tasks: Sequence[Task]) -> AsyncGenerator[list[Result], None]:
        """What is new, in batches of a bounded size. It moves the tasks on, and notes which files it cannot read."""
        sizes = await self._folder.sizes([task.result_file for task in tasks])
        ends: dict[Task, int] = {}
        for task in tasks:
            size = sizes.get(task.result_file, 0)
            if task.result_file in sizes:
                task.absent_since = None
            elif task.absent_since is None:
                task.absent_since = time.monotonic()
            if size is not None and size >= task.needed:
                ends[task] = size
            else:
                self._note_readable(task, size is not None)
        queue = collections.deque(ends)
        while queue:
            parts = _next_batch(queue, ends)
            needed = {task: task.needed for task, _ in parts}
            yield await self._fetch(parts)
            queue.extend(task for task in needed if needed[task] < task.needed <= ends[task])

    async def _fetch(self, parts: Sequence[tuple[Task, int]]) -> list[Result]:
        # Pickle reads a large buffer from a file straight into its place, and lets the event loop run meanwhile.
        with tempfile.TemporaryFile() as file:
            await self._folder.download([(task.result_file, task.offset, size) for task, size in parts], file)
            if file.tell() == sum(size for _, size in parts):
                results = await asyncio.to_thread(lambda: list(self._decode(parts, file)))
                await asyncio.to_thread(file.truncate, 0)
                for task, _ in parts:
                    self._note_readable(task, True)
                return results
        # A file was shorter than its size. Find out which, so that it holds up no other.
        if middle := len(parts) // 2:
            return await self._fetch(parts[:middle]) + await self._fetch(parts[middle:])
        self._note_readable(parts[0][0], False)
        return []

    def _note_readable(self, task: Task, readable: bool) -> None:
        if readable:
            task.unreadable_since = None
        elif task.unreadable_since is None:
            task.unreadable_since = time.monotonic()
            log.warning("The results in %s cannot be read for now", self._folder.path / task.result_file)

    def _decode(self, grown: Sequence[tuple[Task, int]], file: IO[bytes]) -> Iterator[Result]:
        start = 0
        for task, size in grown:
            for kind, content in _frames(task, file, start, start + size):
                if result := self._take(task, kind, content):
                    yield result
            start += size

    def _take(self, task: Task, kind: bytes, content: IO[bytes]) -> Result | None:
        if kind == worker.HOST:
            task.host = os.fsdecode(content.read())
        elif kind == worker.READY:
            task.ready = True
        elif kind in (worker.VALUE, worker.ERROR):
            position = task.items[task.answered]
            task.answered += 1
            if kind == worker.ERROR:
                return Result(position, self._exception(task, position, content), failed=True)
            try:
                return Result(position, self._load(content))
            except Exception as error:
                error.add_note(f"Item {position} succeeded in job {task.job_id}, but its result cannot be loaded here.")
                return Result(position, error, failed=True)
        elif not task.inherited:
            raise self._unfit(task, kind, content)
        return None

    def _load(self, content: IO[bytes]) -> Any:
        unpickler = _Unpickler(content)
        unpickler.classes = self._classes
        return unpickler.load()

    def _exception(self, task: Task, position: int, content: IO[bytes]) -> Exception:
        type_name, message, text, pickled = self._load(content)
        error: object
        try:
            error = self._load(io.BytesIO(pickled or b""))
        except Exception:
            error = None
        # These would end the caller's program or loop, or be taken for the end of an iterator.
        if not isinstance(error, Exception) or isinstance(error, StopIteration | StopAsyncIteration):
            error = RemoteError(type_name, message)
        error.__cause__ = RemoteTraceback(
            _FRAME_WITHOUT_SOURCE.sub(_with_source, text),
            index=position,
            job_id=task.job_id or "",
            host=task.host,
            log_file=str(self._folder.path / task.log_file),
        )
        return error

    def _unfit(self, task: Task, kind: bytes, content: IO[bytes]) -> UnfitPythonError:
        if kind == worker.WRONG_PYTHON:
            return UnfitPythonError(
                f"job {task.job_id} found {content.read().decode()}, but this program runs on {PYTHON}, and pickled "
                f"functions load only on the same minor version. {HOW_TO_CHOOSE}, "
                "or run this program on the nodes' version."
            )
        cause = self._exception(task, task.items[0], content)
        problem = f"cannot load the function or its items ({type(cause).__name__}: {cause})"
        if isinstance(cause, ModuleNotFoundError) and cause.name:
            problem = f"lacks the package {cause.name.partition('.')[0]!r} ({cause})"
        error = UnfitPythonError(
            f"the Python of job {task.job_id} on {task.host} {problem}. "
            "Install the same packages there as here, or choose an environment that has them with python= or job.setup."
        )
        error.__cause__ = cause
        return error


HOW_TO_CHOOSE = f"Give FunctionPool the path of a {PYTHON} on the nodes as python=, or load one in job.setup"


def _next_batch(queue: collections.deque[Task], ends: Mapping[Task, int]) -> list[tuple[Task, int]]:
    """Take tasks from the queue, each with the number of bytes to fetch from its file."""
    parts: list[tuple[Task, int]] = []
    room = _BATCH
    while queue:
        task = queue[0]
        # With the header after a large frame, which says how much to fetch next.
        size = min(ends[task] - task.offset, max(_BATCH, task.needed - task.offset + worker.HEADER.size))
        if parts and size > room:
            break
        parts.append((queue.popleft(), size))
        room -= size
    return parts


def _frames(task: Task, file: IO[bytes], start: int, stop: int) -> Iterator[tuple[bytes, IO[bytes]]]:
    """Only those that are whole. Over NFS, a part that is still being written can read as zeros."""
    while start + worker.HEADER.size <= stop:
        file.seek(start)
        kind, size, checksum = worker.HEADER.unpack(file.read(worker.HEADER.size))
        content = start + worker.HEADER.size
        if kind not in _KINDS:
            return
        if content + size > stop:
            task.needed = task.offset + worker.HEADER.size + size
            return
        found, piece = 0, b""
        for at in range(0, size, _PIECE):
            found = zlib.crc32(piece := file.read(min(_PIECE, size - at)), found)
        if found != checksum:
            return
        task.offset += worker.HEADER.size + size
        task.needed = task.offset + 1
        if size > _PIECE:
            file.seek(content)
        yield kind, file if size > _PIECE else io.BytesIO(piece)
        start = content + size


def _with_source(frame: re.Match[str]) -> str:
    """The nodes cannot read the caller's files."""
    source = linecache.getline(frame[1], int(frame[2])).strip()
    return f"{frame[0]}    {source}\n" if source else frame[0]
