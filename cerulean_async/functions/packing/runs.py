"""Packing calls of `FunctionPool.run` as the items of one map, in the format that `captured.py` explains.

These calls are pickled straight into the file, so a large argument is never in memory twice.
"""

import hashlib
import operator
import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from cerulean_async.functions.node import worker
from cerulean_async.functions.packing.captured import SMALLEST_SHARED_PIECE, OnNode, name_arguments, pickle_call
from cerulean_async.functions.packing.pack import PackedMap, find_unpicklable, finish_call_map

Span = tuple[int, int]
"""An offset and a size."""


class Call(NamedTuple):
    """What was passed to `run`."""

    function: Callable[..., Any]
    args: Sequence[object]
    kwargs: Mapping[str, object]


class PackedCalls(NamedTuple):
    """A map with an item for each call that has been taken."""

    map: PackedMap
    errors: Mapping[int, Exception]
    """By position, why a call cannot be pickled. Its item must not be run."""


class _PieceFile:
    """A file for a pickler. It writes a piece only if it is new, and notes where the pieces of the present call are."""

    def __init__(self, file: BinaryIO, *, shared: bool) -> None:
        self._file = file
        self._shared = shared
        self._known: dict[bytes, Span] = {}
        self._call_start = 0
        self._spans: list[Span] = []

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        view = pickle.PickleBuffer(data).raw()
        span = new_span = self._file.tell(), len(view)
        if self._shared and len(view) >= SMALLEST_SHARED_PIECE:
            span = self._known.setdefault(hashlib.sha256(view).digest(), new_span)
        if span == new_span:
            self._file.write(view)
        self._spans.append(span)

    def end_call(self) -> list[Span]:
        spans, self._spans = self._spans, []
        self._call_start = self._file.tell()
        return spans

    def undo_call(self) -> None:
        self._known = {digest: span for digest, span in self._known.items() if span[0] < self._call_start}
        self._spans = []
        self._file.seek(self._call_start)
        self._file.truncate()


def pack_runs(calls: Sequence[Call], path: Path, room: int) -> PackedCalls:
    """Write a map into the folder `path`. It takes the first call, and others until they have added `room` bytes."""
    spans: list[list[Span]] = []
    errors = {}
    classes: dict[str, type] = {}
    imports: set[str] = set()
    offsets = []
    with (path / "items").open("wb") as items:
        pieces = _PieceFile(items, shared=len(calls) > 1)
        for position, (function, args, kwargs) in enumerate(calls):
            arguments = name_arguments(args, kwargs)
            try:
                own = pickle_call(cast(BinaryIO, pieces), function, (len(args), list(kwargs)), arguments)
            except Exception as error:
                pieces.undo_call()
                errors[position] = find_unpicklable({"function": function, **arguments}) or error
            else:
                classes |= own.classes
                imports |= own.imports
            spans.append(pieces.end_call())
            if position == 0:
                room += items.tell()
            if items.tell() >= room:
                break
        # Unpickling an item loads its call. So a package that the nodes lack is reported as it is for a map.
        for call_spans in spans:
            offsets.append(items.tell())
            pickle.dump([_Loaded(call_spans)], items)
    return PackedCalls(finish_call_map(path, operator.call, offsets, classes, imports), errors)


class _Loaded:
    """Unpickles as the call whose pieces lie at these spans."""

    def __init__(self, spans: list[Span]) -> None:
        self._spans = spans

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.call, (OnNode(worker.load_call), self._spans)
