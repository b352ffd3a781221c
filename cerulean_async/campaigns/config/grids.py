"""Read a grid: the values of each parameter, as a list or as a range."""

from collections.abc import Iterable, Mapping
from typing import Any

from cerulean_async.campaigns.config import converters, keys
from cerulean_async.errors import InvalidInputError

Grid = dict[str, tuple[Any, ...] | range]
"""The values of each parameter. Every combination of them is a task."""


def to_grid(value: object) -> Grid:
    return keys.each_value(_values, value)


def _values(given: object) -> tuple[Any, ...] | range:
    if isinstance(given, Mapping) and "range" in given:
        bounds = keys.check_keys(given, ["range"])["range"]
        with keys.errors_under("range"):
            return _range(bounds)
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise ValueError("must be a list of values, or {range: [start, stop]}; write [value] for just one")
    if not (values := given if isinstance(given, range) else tuple(given)):
        raise ValueError("has no values, so there would be no tasks")
    return values


def _range(given: object) -> range:
    """Read the arguments of Python's `range`."""
    bounds = keys.each_item(converters.whole_number, [] if given is None else given)
    if not 1 <= len(bounds) <= 3:
        raise ValueError("must be [start, stop] or [start, stop, step]")
    if bounds[2:] == (0,):
        raise InvalidInputError("[2]", "is the step, and cannot be 0")
    if not (values := range(*bounds)):
        raise ValueError(f"is empty: it counts from {values.start} by {values.step}, and ends before {values.stop}")
    return values
