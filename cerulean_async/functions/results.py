"""Turning the frames that `node/worker.py` writes into results and exceptions. It blocks, so it runs in a thread."""

import io
import linecache
import os
import pickle
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import attrs

from cerulean_async.errors import SetupError
from cerulean_async.functions.errors import RemoteError, RemoteTraceback
from cerulean_async.functions.node import worker
from cerulean_async.functions.packing.pack import PYTHON
from cerulean_async.functions.plan.chunks import Chunk, ItemResult, WorkerOutput

HOW_TO_CHOOSE_PYTHON = f"Give the path of a {PYTHON} on the nodes as python=, or load one in job.setup"
_HOW_TO_GET_PACKAGES = "Name the packages in requirements=, or choose a Python that has them with python= or job.setup."

_READ_SIZE = 2**20
_TRACEBACK_ENTRY_WITHOUT_SOURCE = re.compile(r'^  File "(.+)", line (\d+), in .+\n(?!    )', re.MULTILINE)


class UnfitPythonError(SetupError):
    """The nodes' Python cannot run this map, so no retry would help."""


class _ResultUnpickler(pickle.Unpickler):
    """Resolves the names that the worker puts in its pickles, as the module `cerulean_worker` exists only on nodes."""

    classes: Mapping[str, type]

    def find_class(self, module: str, name: str) -> Any:
        if module != worker.NAME_ON_NODES:
            return super().find_class(module, name)
        return self.classes.__getitem__ if name == worker.callers_class.__name__ else getattr(worker, name)


@attrs.frozen
class ResultDecoder:
    """Decodes downloaded parts of result files. In each chunk's `output` it notes how far the worker has come."""

    _folder: str
    _classes: Mapping[str, type]
    """The caller's classes that went to the nodes by value, by the names under which results refer to them."""
    _separate_calls: bool = False
    """As in `MapOptions`."""

    def decode(self, parts: Sequence[tuple[Chunk, int]], file: IO[bytes]) -> Iterator[ItemResult]:
        """Yield the results in `file`, which holds the next so many bytes of each chunk's result file in turn."""
        start = 0
        for chunk, size in parts:
            for kind, content in _whole_frames(chunk.output, file, start, start + size):
                if kind == worker.HOST:
                    chunk.output.host = os.fsdecode(content.read())
                elif kind == worker.READY:
                    chunk.output.ready = True
                elif kind in (worker.VALUE, worker.ERROR):
                    yield self._load_result(chunk, kind, content)
                elif self._separate_calls:
                    yield ItemResult(chunk.items[0], self._unfit_python_error(chunk, kind, content), failed=True)
                elif not chunk.from_earlier_call:  # An earlier call's `python` may have been corrected since.
                    raise self._unfit_python_error(chunk, kind, content)
            start += size

    def _load_result(self, chunk: Chunk, kind: bytes, content: IO[bytes]) -> ItemResult:
        position = chunk.items[chunk.output.items_done]
        chunk.output.items_done += 1
        if kind == worker.ERROR:
            error = self._load_exception(chunk, position, content)
            if isinstance(error, ModuleNotFoundError):
                error.add_note(f"It is missing on the cluster. {_HOW_TO_GET_PACKAGES}")
            return ItemResult(position, error, failed=True)
        try:
            return ItemResult(position, self._unpickle(content))
        except BaseException as raised:  # No Ctrl-C reaches this thread, so it came from the result's own code.
            error = raised if isinstance(raised, Exception) else RemoteError(type(raised).__name__, str(raised))
            index = self._index(position)
            error.add_note(f"Item {index} succeeded in job {chunk.job_id}, but its result cannot be loaded here.")
            return ItemResult(position, error, failed=True)

    def _load_exception(self, chunk: Chunk, position: int, content: IO[bytes]) -> Exception:
        """The exception that was raised on the node, or a `RemoteError` in its place, with the traceback as cause."""
        type_name, message, traceback, pickled = self._unpickle(content)
        try:
            error: object = self._unpickle(io.BytesIO(pickled or b""))
        except Exception:
            error = None
        # `SystemExit` and the like would end the caller's program, and `StopIteration` would end its loop.
        if not isinstance(error, Exception) or isinstance(error, StopIteration | StopAsyncIteration):
            error = RemoteError(type_name, message)
        error.__cause__ = RemoteTraceback(
            _TRACEBACK_ENTRY_WITHOUT_SOURCE.sub(_add_source_line, traceback),
            index=self._index(position),
            job_id=chunk.job_id or "",
            host=chunk.output.host,
            log_file=f"{self._folder}/{chunk.log_file}",
        )
        return error

    def _index(self, position: int) -> int:
        return 0 if self._separate_calls else position

    def _unfit_python_error(self, chunk: Chunk, kind: bytes, content: IO[bytes]) -> UnfitPythonError:
        if kind == worker.WRONG_PYTHON:
            return UnfitPythonError(
                f"job {chunk.job_id} found {content.read().decode()}, but this program runs on {PYTHON}, and pickled "
                f"functions load only on the same minor version. {HOW_TO_CHOOSE_PYTHON}, "
                "or run this program on the nodes' version."
            )
        cause = self._load_exception(chunk, chunk.items[0], content)
        problem = f"cannot load the function or its items ({type(cause).__name__}: {cause})"
        if isinstance(cause, ModuleNotFoundError) and cause.name:
            problem = f"lacks the package {cause.name.partition('.')[0]!r} ({cause})"
        error = UnfitPythonError(
            f"the Python of job {chunk.job_id} on {chunk.output.host} {problem}. {_HOW_TO_GET_PACKAGES}"
        )
        error.__cause__ = cause
        return error

    def _unpickle(self, content: IO[bytes]) -> Any:
        unpickler = _ResultUnpickler(content)
        unpickler.classes = self._classes
        return unpickler.load()


def _whole_frames(output: WorkerOutput, file: IO[bytes], start: int, stop: int) -> Iterator[tuple[bytes, IO[bytes]]]:
    """Yield the kind and content of each frame between `start` and `stop`, and move `output` past it.

    It stops at a frame that is cut off or fails its checksum. Over NFS, a part that is being written can read as zeros.
    """
    while start + worker.HEADER.size <= stop:
        file.seek(start)
        kind, size, expected_checksum = worker.HEADER.unpack(file.read(worker.HEADER.size))
        frame_size = worker.HEADER.size + size
        # A header that ends in zeros looks like that of an empty frame with a good checksum, but no pickle is empty.
        if kind not in worker.FRAME_KINDS or (size == 0 and kind in (worker.VALUE, worker.ERROR)):
            return
        if start + frame_size > stop:
            output.needed_size = output.offset + frame_size
            return
        checksum = 0
        piece = b""
        for done in range(0, size, _READ_SIZE):
            piece = file.read(min(_READ_SIZE, size - done))
            checksum = zlib.crc32(piece, checksum)
        if checksum != expected_checksum:
            return
        output.offset += frame_size
        output.needed_size = output.offset + 1
        file.seek(start + worker.HEADER.size)
        # A large value is unpickled straight from the file, so that it is not in memory twice.
        yield kind, file if size > _READ_SIZE else io.BytesIO(piece)
        start += frame_size


def _add_source_line(entry: re.Match[str]) -> str:
    """Complete an entry of a traceback from the caller's own files, which the nodes cannot read."""
    source = linecache.getline(entry[1], int(entry[2])).strip()
    return f"{entry[0]}    {source}\n" if source else entry[0]
