"""A digest of a function or of items that a restarted program arrives at again.

Pickles will not do: they differ with the order of sets, with which equal objects are shared, and with file names and
line numbers. Keyed maps store these digests, so the method is part of their format.
"""

import collections
import functools
import hashlib
import io
import pickle
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from cerulean_async.functions.own_code import travels
from cerulean_async.functions.pickling import Needs, Pickler, closed_over, public_part, used_globals

_METHODS = (
    *(types.FunctionType, staticmethod, classmethod, property),
    *(type(functools.cache(len)), functools.partialmethod, functools.singledispatchmethod),
)
_FIELD_TABLES = ("__dataclass_fields__", "__pydantic_fields__")
_INCIDENTAL = (
    *("__file__", "__firstlineno__", "__module__", "__doc__", "_abc_impl"),
    "__hash__",  # A generated one has a salt.
    *("__annotate__", "__annotate_func__"),  # Since Python 3.14 a function, which holds the whole class body.
)


def fingerprint(value: object) -> str:
    return _Walk().total(value).hex()[:32]


def _hash(*parts: bytes | bytearray | memoryview) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.digest()


class _Walk:
    def __init__(self) -> None:
        self._pickler = Pickler(io.BytesIO(), Needs())
        self._known: dict[int, tuple[object, bytes]] = {}  # It holds the objects, so that no id is used again.
        # Definitions refer to each other freely. They count by name where they are met, and by content afterwards.
        self._definitions: list[tuple[str, object]] = []
        self._namesakes = collections.Counter[str]()

    def total(self, value: object) -> bytes:
        root, definitions = self._digest(value), set()
        while self._definitions:
            definitions.add(self._digest(self._definitions.pop()))
        return _hash(root, *sorted(definitions))

    def _digest(self, value: Any) -> bytes:
        kind = type(value)
        if kind is int:
            return b"i%x" % value
        if kind is str:
            return b"s" + str.encode(value, errors="surrogatepass")
        if value is None or kind in (bool, float, complex, types.EllipsisType, types.NotImplementedType):
            return b"r" + repr(value).encode()
        if id(value) not in self._known:
            self._known[id(value)] = value, b"cycle"
            self._known[id(value)] = value, b"h" + _hash(kind.__qualname__.encode(), *self._parts(value))
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Iterable[bytes | bytearray | memoryview]:
        kind = type(value)
        if kind in (bytes, bytearray, pickle.PickleBuffer):
            return [pickle.PickleBuffer(value).raw()]
        if kind in (list, tuple):
            return map(self._digest, value)
        if kind is dict:
            return sorted(_hash(self._digest(key), self._digest(entry)) for key, entry in value.items())
        if isinstance(value, set | frozenset):
            return [*sorted(map(self._digest, value)), self._digest(getattr(value, "__dict__", None))]
        return map(self._digest, self._essence(value))

    def _essence(self, value: Any) -> Iterable[object]:
        if isinstance(value, types.CodeType):
            signature = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, signature
        if isinstance(value, types.ModuleType):
            if travels(value.__name__):
                self._define(value.__name__, _without_bookkeeping(public_part(value)))
            return [value.__name__]
        if isinstance(value, TypeVar):
            return [value.__name__]
        reduced = self._pickler.reducer_override(value)
        if isinstance(value, types.FunctionType | type):
            return [value.__module__, value.__qualname__] if reduced is NotImplemented else self._definition(value)
        if reduced is NotImplemented:
            reducer = self._pickler.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(5)
        if isinstance(reduced, str):
            return [getattr(value, "__module__", None), reduced]
        if isinstance(value, dict) and type(value).__eq__ is dict.__eq__:
            return [*reduced[:3], dict(value)]  # As in a plain dict, the order is no part of its value.
        return [list(part) if isinstance(part, Iterator) else part for part in reduced[:5]]

    def _definition(self, value: types.FunctionType | type) -> Iterable[object]:
        if isinstance(value, types.FunctionType):
            if travels(home := value.__globals__.get("__name__")) or value.__module__ is None:
                self._define(str(home), used_globals(value))
            if home == "functools" and hasattr(value, "registry"):  # The rest of a `singledispatch` is its cache.
                return [dict(value.registry)]
            return value.__code__, value.__defaults__, value.__kwdefaults__, closed_over(value), vars(value)
        label = f"{value.__module__}:{value.__qualname__}"
        self._namesakes[label] += 1  # A factory gives all its classes one name.
        owner = f"{label}#{self._namesakes[label]}"
        self._define(owner, _without_bookkeeping(vars(value)))
        return owner, value.__bases__, type(value)

    def _define(self, owner: str, members: Mapping[str, object]) -> None:
        self._definitions += [(f"{owner}.{name}", member) for name, member in members.items()]


def _without_bookkeeping(members: Mapping[str, object]) -> dict[str, object]:
    """Under a special name only methods, constants and fields count. The rest are caches, and often hold addresses."""
    return {
        name: member
        for name, member in members.items()
        if name not in _INCIDENTAL
        and (
            not name[0] == name[-1] == "_" or name in _FIELD_TABLES or isinstance(member, (*_METHODS, str, int, float))
        )
    }
