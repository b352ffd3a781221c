"""Calls the function on each item of a chunk. It may use only the standard library and cloudpickle.

It appends *frames*, each a header and some content, to the chunk's result file: `HOST`, `READY`, and then a `VALUE` or
an `ERROR` for each item in turn. So whenever it dies, the file says which items are done and which one was under way.

A keyed map keeps the worker.zip and the results of the release that made it. So the frames and the arguments of boot.py
must stay as they are, and so must the names that pickled results hold: `cerulean_worker`, `callers_class`, `rebuild`.
"""

import contextlib
import faulthandler
import functools
import io
import os
import pickle
import signal
import struct
import sys
import time
import types
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import cloudpickle

NAME_ON_NODES = "cerulean_worker"
"""The name of this module in worker.zip."""
FINISHED = 87
"""The exit code of a worker that has done all its items. It is not 0, as a function can exit with that too."""

HEADER = struct.Struct("<cQI")
"""A frame's kind, and the size and CRC of its content."""
FRAME_KINDS = HOST, READY, VALUE, ERROR, UNLOADABLE, WRONG_PYTHON = b"H", b"R", b"=", b"!", b"U", b"V"
"""`UNLOADABLE` takes the place of `READY` if unpickling fails. boot.py writes `WRONG_PYTHON`, as the only frame."""

_SYNC_INTERVAL = 2
_callers_classes: dict[str, type] = {}
_names_of_classes: dict[int, str] = {}


def callers_class(name: str) -> type:
    """A class that came by value. The client puts its own lookup in this place, so results are of its own classes."""
    return _callers_classes[name]


class _ResultPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Refers to the caller's classes by name, where cloudpickle would send copies of them back."""

    def reducer_override(self, value: object) -> Any:
        if name := _names_of_classes.get(id(value)):
            return callers_class, (name,)
        return super().reducer_override(value)


def _pickled(value: object) -> list[bytes]:
    """The value's pickle. It comes in pieces, so that a large array is not copied."""
    pieces: list[bytes] = []
    _ResultPickler(types.SimpleNamespace(write=pieces.append), protocol=5).dump(value)
    return [piece.raw() if isinstance(piece, pickle.PickleBuffer) else piece for piece in pieces]


class _FrameWriter:
    """Appends frames to a result file. It syncs the file now and then, or results would be lost with the node."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._synced_at = time.monotonic()

    def write(self, kind: bytes, *pieces: bytes) -> None:
        checksum = 0
        for piece in pieces:
            checksum = zlib.crc32(piece, checksum)
        self._file.writelines([HEADER.pack(kind, sum(map(len, pieces)), checksum), *pieces])
        self._file.flush()
        if time.monotonic() - self._synced_at > _SYNC_INTERVAL and self._file.seekable():  # A pipe cannot be synced.
            os.fsync(self._file)
            self._synced_at = time.monotonic()


def rebuild(kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    """Make an exception without calling its constructor."""
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


class _ExceptionParts:
    """Unpickles as a copy of the exception, made by `rebuild`, without the attributes that cannot be pickled."""

    def __init__(self, error: BaseException, args: tuple[Any, ...]) -> None:
        attributes = {name: value for name, value in vars(error).items() if _survives_pickling(value)}
        self._parts = type(error), args, attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild, self._parts


def _survives_pickling(value: object) -> bool:
    try:
        pickle.loads(b"".join(_pickled(value)))
    except Exception:
        return False
    return True


def _ways_to_pickle(error: BaseException, message: str) -> Iterator[object]:
    """The most faithful comes first. It often fails, as pickle calls the constructor with `args`, which few expect."""
    yield error
    yield _ExceptionParts(error, error.args)
    yield _ExceptionParts(error, (message,))


def _error_report(error: BaseException) -> list[bytes]:
    """The content of an error's frame: texts that any client can read, and the exception if it can be pickled."""
    import traceback  # It is slow to import, and most jobs never need it.

    message = ""
    with contextlib.suppress(Exception):
        message = str(error)
    best_pickle = None
    for candidate in _ways_to_pickle(error, message):
        with contextlib.suppress(Exception):
            data = b"".join(_pickled(candidate))
            copy = pickle.loads(data)
            if type(copy) is type(error):
                best_pickle = data
                if str(copy) == message:
                    break
    below_worker = error.__traceback__.tb_next if error.__traceback__ else None
    text = "".join(traceback.format_exception(type(error), error, below_worker))
    return _pickled((type(error).__qualname__, message, text, best_pickle))


def _load(folder: str, offset: int) -> tuple[Callable[[Any], Any], list[Any]]:
    """The function, and the list of items that is pickled at `offset`."""
    with open(os.path.join(folder, "items"), "rb") as file:
        file.seek(offset)
        items = pickle.load(file)
    # Each load gives classes new methods. The function is loaded last, so that the methods share its globals.
    with open(os.path.join(folder, "function"), "rb") as file:
        function, classes = pickle.load(file)
    _note_classes(classes)
    return function, items


def _note_classes(classes: dict[str, type]) -> None:
    _callers_classes.update(classes)
    _names_of_classes.update({id(kind): name for name, kind in classes.items()})


class _Pieces(io.RawIOBase):
    """Reads spans of a file, each an offset and a size, as if they were one file."""

    def __init__(self, file: io.FileIO, spans: list[tuple[int, int]]) -> None:
        self._file = file
        self._spans = [span for span in reversed(spans) if span[1]]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._spans:
            return 0
        offset, size = self._spans.pop()
        self._file.seek(offset)
        count = self._file.readinto(memoryview(buffer)[:size])
        if count < size:
            self._spans.append((offset + count, size - count))
        return count


def load_call(spans: list[tuple[int, int]]) -> Callable[[], Any]:
    """The call whose pickles lie at these spans of the file of items. `packing/captured.py` has the format."""
    with io.FileIO(os.path.join(sys.argv[1], "items")) as file, io.BufferedReader(_Pieces(file, spans)) as pickles:
        unpickler = pickle.Unpickler(pickles)
        function = unpickler.load()
        count, names = unpickler.load()
        args = [unpickler.load() for _ in range(count)]
        kwargs = {name: unpickler.load() for name in names}
        _note_classes(unpickler.load())
    return functools.partial(function, *args, **kwargs)


def call_captured(spans: list[tuple[int, int]]) -> Any:
    """The function of an executor's map. A call is loaded only now, so a failure to load it is its own exception."""
    return load_call(spans)()


def call_with_each(function: Callable[..., Any], *argument_lists: tuple[Any, ...]) -> list[Any]:
    """Make several calls as one."""
    return [_awaited(function(*arguments)) for arguments in argument_lists]


def _awaited(result: object) -> object:
    if isinstance(result, types.CoroutineType):
        import asyncio  # It is slow to import, and most jobs never need it.

        return asyncio.run(result)
    return result


def _call(function: Callable[[Any], Any], item: object) -> tuple[bytes, list[bytes]]:
    """Call the function on one item, and return the kind and content of the frame that tells the result."""
    pid = os.getpid()  # A child that the function forks must neither answer nor go on to the other items.
    try:
        result = _awaited(function(item))
    except BaseException as error:
        if os.getpid() != pid:
            raise
        return ERROR, _error_report(error)
    if os.getpid() != pid:
        sys.exit()
    try:
        return VALUE, _pickled(result)
    except Exception as error:
        error.add_note(f"The function returned a {type(result).__qualname__}, which cannot be pickled.")
        return ERROR, _error_report(error)


def main(folder: str, output: BinaryIO, offset: int, start: int, stop: int) -> int:
    """Work on the items from `start` to `stop` of the list that is pickled at `offset` in the file of items."""
    # A SIGINT comes from the scheduler, so it must end the job, and not count as an exception of the function.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.version_info >= (3, 14):
        faulthandler.enable(c_stack=False)  # That stack would push the function's own out of the end of the log.
    else:
        faulthandler.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    os.set_inheritable(output.fileno(), False)
    with output:
        frames = _FrameWriter(output)
        frames.write(HOST, os.fsencode(os.environ.get("SLURMD_NODENAME") or os.uname().nodename))
        try:
            function, items = _load(folder, offset)
        except Exception as error:
            frames.write(UNLOADABLE, *_error_report(error))
            raise
        frames.write(READY)
        for item in items[start:stop]:
            kind, pieces = _call(function, item)
            frames.write(kind, *pieces)
    return FINISHED
