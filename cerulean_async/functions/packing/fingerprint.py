"""A digest of a function or of items that a restarted program arrives at again.

Pickles will not do: they differ with the order of sets, with which equal objects are shared, and with file names and
line numbers. Keyed maps store these digests, so every byte that is hashed here is part of their format. That includes
the module and the name of each installed class or function that a value refers to, those of this package among them.
"""

import collections
import functools
import hashlib
import io
import pickle
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from cerulean_async.functions.packing.own_code import goes_by_value
from cerulean_async.functions.packing.pickling import (
    CACHED_FUNCTION,
    ByValuePickler,
    PickleDependencies,
    closed_over,
    module_variables,
    used_globals,
)

_METHODS = (
    types.FunctionType,
    staticmethod,
    classmethod,
    property,
    CACHED_FUNCTION,
    functools.partialmethod,
    functools.singledispatchmethod,
)
_FIELD_TABLES = ("__dataclass_fields__", "__pydantic_fields__")
_IGNORED_MEMBERS = (
    "__file__",
    "__firstlineno__",
    "__module__",
    "__doc__",
    "_abc_impl",
    "__hash__",  # A generated `__hash__` has a salt, which differs in each process.
    "__annotate__",  # Since Python 3.14 this and the next are functions that hold the whole class body.
    "__annotate_func__",
)


def fingerprint(value: object) -> str:
    """A digest of the value, and of all the caller's own code and variables that it refers to."""
    return _Fingerprinter().digest_with_definitions(value).hex()[:32]


def _hash(*parts: bytes | bytearray | memoryview) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.digest()


class _Fingerprinter:
    """Walks through one value and all that it refers to."""

    def __init__(self) -> None:
        self._pickler = ByValuePickler(io.BytesIO(), PickleDependencies())
        # The digests so far, by the id of the object. Each object is held too, so that its id is not used again.
        self._known: dict[int, tuple[object, bytes]] = {}
        # Globals and class members refer to each other in circles. So they count by name where they are met, and wait
        # here to be counted by content afterwards.
        self._definitions: list[tuple[str, object]] = []
        self._classes_per_name = collections.Counter[str]()

    def digest_with_definitions(self, value: object) -> bytes:
        root = self._digest(value)
        definitions = set()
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
        """The bytes to hash for a value. Those of dicts and sets are sorted, so that the order does not count."""
        kind = type(value)
        if kind in (bytes, bytearray, pickle.PickleBuffer):
            return [pickle.PickleBuffer(value).raw()]
        if kind in (list, tuple):
            return map(self._digest, value)
        if kind is dict:
            return sorted(_hash(self._digest(key), self._digest(entry)) for key, entry in value.items())
        if isinstance(value, set | frozenset):
            return [*sorted(map(self._digest, value)), self._digest(getattr(value, "__dict__", None))]
        return map(self._digest, self._components(value))

    def _components(self, value: Any) -> Iterable[object]:
        """The values that make up an object. For most objects, that is what pickle would reduce them to."""
        if isinstance(value, types.CodeType):
            signature = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, signature
        if isinstance(value, types.ModuleType):
            if goes_by_value(value.__name__):
                self._add_definitions(value.__name__, _without_bookkeeping(module_variables(value)))
            return [value.__name__]
        if isinstance(value, TypeVar):
            return [value.__name__]
        reduced = self._pickler.reducer_override(value)
        if isinstance(value, types.FunctionType | type):
            # What is installed counts by its name only.
            return (
                [value.__module__, value.__qualname__] if reduced is NotImplemented else self._components_of_own(value)
            )
        if reduced is NotImplemented:
            reducer = self._pickler.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(5)
        if isinstance(reduced, str):
            return [getattr(value, "__module__", None), reduced]
        if isinstance(value, dict) and type(value).__eq__ is dict.__eq__:
            return [*reduced[:3], dict(value)]  # As in a plain dict, the order is no part of its value.
        return [list(part) if isinstance(part, Iterator) else part for part in reduced[:5]]

    def _components_of_own(self, value: types.FunctionType | type) -> Iterable[object]:
        """The values that make up a function or a class that goes by value."""
        if isinstance(value, types.FunctionType):
            home = value.__globals__.get("__name__")
            if goes_by_value(home) or value.__module__ is None:
                self._add_definitions(str(home), used_globals(value))
            if home == "functools" and hasattr(value, "registry"):  # The rest of a `singledispatch` is its cache.
                return [dict(value.registry)]
            return value.__code__, value.__defaults__, value.__kwdefaults__, closed_over(value), vars(value)
        label = f"{value.__module__}:{value.__qualname__}"
        self._classes_per_name[label] += 1  # A factory gives all its classes one name.
        owner = f"{label}#{self._classes_per_name[label]}"
        self._add_definitions(owner, _without_bookkeeping(vars(value)))
        return owner, value.__bases__, type(value)

    def _add_definitions(self, owner: str, members: Mapping[str, object]) -> None:
        self._definitions += [(f"{owner}.{name}", member) for name, member in members.items()]


def _without_bookkeeping(members: Mapping[str, object]) -> dict[str, object]:
    """The members of a class or module that count.

    Of those with a name like `_this_`, only methods, constants and tables of fields do. The rest are caches, and often
    hold addresses.
    """
    return {
        name: member
        for name, member in members.items()
        if name not in _IGNORED_MEMBERS
        and (
            not name[0] == name[-1] == "_" or name in _FIELD_TABLES or isinstance(member, (*_METHODS, str, int, float))
        )
    }
