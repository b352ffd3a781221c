"""What runs on a node, as `cerulean_worker` in worker.zip. It has the standard library and cloudpickle, and no more.

It appends frames to its task's result file: `HOST`, `READY`, and then a `VALUE` or an `ERROR` for each item in turn.
So whenever it dies, the file says which items are done and which one was under way.
"""

import contextlib
import faulthandler
import io
import os
import pickle
import struct
import sys
import time
import types
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import cloudpickle

NAME_ON_NODES = "cerulean_worker"
FINISHED = 87
"""The exit code of a worker that has done all its items. A function can exit with 0 too."""

HEADER = struct.Struct("<cQI")
"""A frame's kind, and the size and CRC of what follows."""
HOST, READY, VALUE, ERROR, UNLOADABLE, WRONG_PYTHON = b"H", b"R", b"=", b"!", b"U", b"V"

_SYNC_INTERVAL = 2
_callers_classes: dict[str, type] = {}
_names_of_classes: dict[int, str] = {}


def callers_class(name: str) -> type:
    """The client puts its own function in the place of this one, so results are of its classes and not of copies."""
    return _callers_classes[name]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if name := _names_of_classes.get(id(value)):
            return callers_class, (name,)
        return super().reducer_override(value)


def _pickled(value: object) -> list[bytes]:
    """In pieces, so that a large array is not copied."""
    pieces: list[bytes] = []
    _Pickler(types.SimpleNamespace(write=pieces.append), protocol=5).dump(value)
    return [piece.raw() if isinstance(piece, pickle.PickleBuffer) else piece for piece in pieces]


class _Frames:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._synced = file, time.monotonic()

    def write(self, kind: bytes, *pieces: bytes) -> None:
        checksum = 0
        for piece in pieces:
            checksum = zlib.crc32(piece, checksum)
        self._file.writelines([HEADER.pack(kind, sum(map(len, pieces)), checksum), *pieces])
        self._file.flush()
        if time.monotonic() - self._synced > _SYNC_INTERVAL:  # Or it would be lost with the node.
            os.fsync(self._file)
            self._synced = time.monotonic()


def rebuild(kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    """An exception, made without its constructor."""
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


class _Rebuilt:
    def __init__(self, error: BaseException, args: tuple[Any, ...]) -> None:
        attributes = {name: value for name, value in vars(error).items() if _can_travel(value)}
        self._parts = type(error), args, attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild, self._parts


def _can_travel(value: object) -> bool:
    try:
        pickle.loads(b"".join(_pickled(value)))
    except Exception:
        return False
    return True


def _likenesses(error: BaseException, message: str) -> Iterator[object]:
    """The best first. Pickle calls the constructor with `args`, which few constructors expect."""
    yield error
    yield _Rebuilt(error, error.args)
    yield _Rebuilt(error, (message,))


def _report(error: BaseException) -> list[bytes]:
    """Texts that any client can read, and the exception itself if it can travel."""
    import traceback

    message, chosen = "", None
    with contextlib.suppress(Exception):
        message = str(error)
    for likeness in _likenesses(error, message):
        with contextlib.suppress(Exception):
            data = b"".join(_pickled(likeness))
            copy = pickle.loads(data)
            if type(copy) is type(error):
                chosen = data
                if str(copy) == message:
                    break
    frames = error.__traceback__ and error.__traceback__.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    return _pickled((type(error).__qualname__, message, text, chosen))


def _load(folder: str, offset: int) -> tuple[Callable[[Any], Any], list[Any]]:
    with open(os.path.join(folder, "items"), "rb") as file:
        file.seek(offset)
        chunk = pickle.load(file)
    # Last, as each load gives classes new methods, and these ones share their globals with the function.
    with open(os.path.join(folder, "function"), "rb") as file:
        function, classes = pickle.load(file)
    _callers_classes.update(classes)
    _names_of_classes.update({id(kind): name for name, kind in classes.items()})
    return function, chunk


def _attempt(function: Callable[[Any], Any], item: object) -> tuple[bytes, list[bytes]]:
    pid = os.getpid()  # A child that the function forks must neither answer nor go on to the other items.
    try:
        result = function(item)
        if isinstance(result, types.CoroutineType):
            import asyncio

            result = asyncio.run(result)
    except BaseException as error:
        if os.getpid() != pid:
            raise
        return ERROR, _report(error)
    if os.getpid() != pid:
        sys.exit()
    try:
        return VALUE, _pickled(result)
    except Exception as error:
        error.add_note(f"The function returned a {type(result).__qualname__}, which cannot be pickled.")
        return ERROR, _report(error)


def main(folder: str, task: str, offset: int, start: int, stop: int) -> int:
    """Work on the items from `start` to `stop` of the chunk at `offset`."""
    import signal

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # It comes from the scheduler, and is no exception of the function.
    faulthandler.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    with open(os.path.join(folder, f"{task}.out"), "ab") as file:
        frames = _Frames(file)
        frames.write(HOST, os.fsencode(os.environ.get("SLURMD_NODENAME") or os.uname().nodename))
        try:
            function, chunk = _load(folder, offset)
        except Exception as error:
            frames.write(UNLOADABLE, *_report(error))
            raise
        frames.write(READY)
        for item in chunk[start:stop]:
            kind, pieces = _attempt(function, item)
            frames.write(kind, *pieces)
    return FINISHED
