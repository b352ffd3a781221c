"""Pickling for a Python that has none of the caller's own modules.

Fingerprints are computed from what `ByValuePickler` reduces a value to, so a change here can invalidate stored keys.
"""

import collections
import functools
import marshal
import sys
import threading
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any, BinaryIO

import cloudpickle

from cerulean_async.functions.packing.own_code import goes_by_value, imported_by, instructions, is_own_module

CACHED_FUNCTION = type(functools.cache(len))
# These objects go by name, so that each job uses its own. After `from random import gauss`, a copy would give all jobs
# equal numbers. After `from os import environ`, it would take the caller's secrets along and hide the job's variables.
_PER_PROCESS = (("random", "_inst"), ("numpy.random.mtrand", "_rand"), ("os", "environ"), ("os", "environb"))
_registry_lock = threading.Lock()


class PickleDependencies:
    """The classes and modules that the pickles of one map rely on. `ByValuePickler` collects them."""

    def __init__(self) -> None:
        self.classes: dict[type, None] = {}
        """The classes that go by value, in the order in which they were met."""
        self.imports: set[str] = set()
        """The top-level modules that functions import when they run."""

    def named_classes(self) -> dict[str, type]:
        """The classes, under names that a restarted program arrives at again. Stored results hold these names."""
        named = {}
        counts = collections.Counter[str]()
        for kind in self.classes:
            name = f"{kind.__module__}:{kind.__qualname__}"
            counts[name] += 1
            named[f"{name}#{counts[name]}"] = kind
        return named


class ByValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the caller's own functions, classes and modules whole, and some things that cloudpickle cannot."""

    def __init__(self, file: BinaryIO, dependencies: PickleDependencies) -> None:
        super().__init__(file, protocol=5)
        self._dependencies = dependencies
        self._per_process = {
            id(getattr(sys.modules[module], name)): (sys.modules[module], name)
            for module, name in _PER_PROCESS
            if hasattr(sys.modules.get(module), name)
        }

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType | type):
            reduced = self._by_value_if_own(value, super().reducer_override)
            if reduced is not NotImplemented:
                self._note_dependencies(value)
            return reduced
        if isinstance(value, types.CodeType):  # cloudpickle would drop the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, types.ModuleType) and is_own_module(value.__name__):
            # The content comes as state, as modules may refer to each other.
            return types.ModuleType, (value.__name__,), module_variables(value)
        if isinstance(value, CACHED_FUNCTION) and goes_by_value(value.__module__):
            return functools.lru_cache(**value.cache_parameters()), (value.__wrapped__,)
        if isinstance(value, typing.TypeVar):
            return self._by_value_if_own(value, self.dispatch_table[typing.TypeVar])
        if isinstance(value, typing.ParamSpec | typing.TypeVarTuple):
            return type(value), (value.__name__,)
        if type(value) is typing.NewType:
            return typing.NewType, (value.__name__, value.__supertype__)
        if type(value) is functools.cached_property:  # Before Python 3.12 it holds a lock.
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if type(value) is weakref.WeakKeyDictionary:  # `functools.singledispatch` has one.
            return weakref.WeakKeyDictionary, (), None, None, iter(list(value.items()))
        if place := self._per_process.get(id(value)):
            return getattr, place
        return NotImplemented

    def _by_value_if_own(self, value: Any, reduce: Callable[[Any], Any]) -> Any:
        # cloudpickle's registry is global, so it is left as it was found.
        with _registry_lock:
            if not is_own_module(value.__module__) or value.__module__ in cloudpickle.list_registry_pickle_by_value():
                return reduce(value)
            module = sys.modules[value.__module__]
            cloudpickle.register_pickle_by_value(module)
            try:
                return reduce(value)
            finally:
                cloudpickle.unregister_pickle_by_value(module)

    def _note_dependencies(self, value: types.FunctionType | type) -> None:
        if isinstance(value, types.FunctionType):
            package = (value.__globals__.get("__package__") or "").partition(".")[0]
            self._dependencies.imports |= {name or package for name in imported_by(value.__code__)}
        elif value.__module__ != "builtins":
            self._dependencies.classes[value] = None


def module_variables(module: types.ModuleType) -> dict[str, Any]:
    """The module's variables, without those that the import system and pytest put there."""
    internal = {"__builtins__", "__cached__", "__loader__", "__spec__", "__path__", "__warningregistry__"}
    return {name: value for name, value in vars(module).items() if name.isidentifier() and name not in internal}


def used_globals(function: types.FunctionType) -> dict[str, Any]:
    """The global variables that the function reads."""
    return {
        name: function.__globals__[name] for name in _global_names(function.__code__) if name in function.__globals__
    }


@functools.lru_cache(maxsize=1024)
def _global_names(code: types.CodeType) -> list[str]:
    return sorted({step.argval for step in instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def closed_over(function: types.FunctionType) -> dict[str, Any]:
    """The variables that the function takes from the functions around it."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # The variable has not been assigned yet.
            continue
    return variables
