"""Pickling single calls at the time that they are made, and packing them later as the items of one map.

A call is a row of pickles with one memo: the function, the number of arguments with the keywords' names, each argument,
and the caller's classes. Pickle writes these in pieces. A piece that several calls have in common, such as a large
function or array, is kept and uploaded once. The file `items` has the pieces, and then for each call where its own are.
"""

import hashlib
import pickle
import pkgutil
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import attrs

from cerulean_async.functions.node import worker
from cerulean_async.functions.packing.pack import PackedMap, finish_call_map, name_of
from cerulean_async.functions.packing.pickling import ByValuePickler, PickleDependencies

SMALLEST_SHARED_PIECE = 256


@attrs.frozen(eq=False)
class _Piece:
    data: bytes


_pieces_in_use: weakref.WeakValueDictionary[bytes, _Piece] = weakref.WeakValueDictionary()
"""By the hash of their content."""


@attrs.frozen
class CapturedCall:
    """A call as it was when it was made. It holds on to neither the function nor the arguments."""

    name: str
    pieces: Sequence[_Piece]
    classes: Mapping[str, type]
    """The caller's classes that go by value, by the names under which the result will refer to them."""
    imports: frozenset[str]


class _PieceWriter:
    """A file for a pickler, which keeps what is written as pieces. Small writes are joined."""

    def __init__(self) -> None:
        self._pieces: list[_Piece] = []
        self._small = bytearray()

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        view = pickle.PickleBuffer(data).raw()
        if len(view) < SMALLEST_SHARED_PIECE:
            self._small += view
            return
        digest = hashlib.sha256(view).digest()
        piece = _pieces_in_use.get(digest) or _pieces_in_use.setdefault(digest, _Piece(bytes(view)))
        self.pieces().append(piece)

    def pieces(self) -> list[_Piece]:
        if self._small:
            self._pieces.append(_Piece(bytes(self._small)))
            self._small.clear()
        return self._pieces


@attrs.frozen
class OnNode:
    """Unpickles as a function of the worker, whose module has another name there."""

    function: Callable[..., Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{worker.NAME_ON_NODES}:{self.function.__name__}",)


class CallDependencies(NamedTuple):
    """What one call needs besides its pickles. `CapturedCall` explains the fields."""

    classes: Mapping[str, type]
    imports: frozenset[str]


def name_arguments(args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
    """The arguments of a call, by the names that errors use."""
    arguments = {f"args[{position}]": value for position, value in enumerate(args)}
    return arguments | {f"kwargs[{name!r}]": value for name, value in kwargs.items()}


def capture(function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> CapturedCall:
    """Pickle `function(*args, **kwargs)`. What pickle raises gets a note that names the part at fault."""
    return _capture(function, function, (len(args), list(kwargs)), name_arguments(args, kwargs))


def capture_chunk(function: object, argument_lists: Sequence[tuple[object, ...]]) -> CapturedCall:
    """Pickle `[function(*arguments) for arguments in argument_lists]` as one call."""
    arguments = {"function": function}
    arguments |= {f"item {position} of its chunk": value for position, value in enumerate(argument_lists)}
    return _capture(function, OnNode(worker.call_with_each), (len(arguments), []), arguments)


def _capture(
    named_after: object, function: object, shape: tuple[int, list[str]], arguments: Mapping[str, object]
) -> CapturedCall:
    file = _PieceWriter()
    classes, imports = pickle_call(cast(BinaryIO, file), function, shape, arguments)
    return CapturedCall(name_of(named_after, "call"), file.pieces(), classes, imports)


def pickle_call(
    file: BinaryIO, function: object, shape: tuple[int, list[str]], arguments: Mapping[str, object]
) -> CallDependencies:
    """Write a call's row of pickles. `shape` has the number of positional arguments, and the names of the others."""
    dependencies = PickleDependencies()
    pickler = ByValuePickler(file, dependencies)
    for part, value in [("function", function), ("keywords", shape), *arguments.items()]:
        try:
            pickler.dump(value)
        except Exception as error:
            error.add_note(f"The call was not sent, as its {part} cannot be pickled.")
            raise
    classes = {f"{kind.__qualname__}#{id(kind)}": kind for kind in dependencies.classes}
    pickler.dump(classes)
    return CallDependencies(classes, frozenset(dependencies.imports))


def pack_calls(calls: Sequence[CapturedCall], path: Path) -> PackedMap:
    """Write the files of a map with one call in each chunk into the folder `path`."""
    spans: dict[_Piece, tuple[int, int]] = {}
    offsets = []
    with (path / "items").open("wb") as items:
        for call in calls:
            for piece in call.pieces:
                if piece not in spans:
                    spans[piece] = items.tell(), len(piece.data)
                    items.write(piece.data)
        for call in calls:
            offsets.append(items.tell())
            pickle.dump([[spans[piece] for piece in call.pieces]], items)
    classes = {name: kind for call in calls for name, kind in call.classes.items()}
    imports = {name for call in calls for name in call.imports}
    return finish_call_map(path, OnNode(worker.call_captured), offsets, classes, imports)
