"""Converters for single values, such as counts, sizes and times. Each raises `ValueError` with the cause."""

import math
import numbers
import os
from collections.abc import Iterable
from datetime import timedelta

from cerulean_async.campaigns.config.keys import each_item, kind_of
from cerulean_async.campaigns.values import as_text
from cerulean_async.jobs import checks, units
from cerulean_async.jobs.spelling import suggestion

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def text(value: str | os.PathLike[str]) -> str:
    if not isinstance(value, str | os.PathLike | numbers.Real):
        raise ValueError(f"must be text, not {kind_of(value)}; put it in quotes")
    return checks.text(as_text(value), "")


def nonblank_text(value: str | os.PathLike[str]) -> str:
    if not (result := text(value)).strip():
        raise ValueError("must not be empty")
    return result


def nonblank_texts(values: str | Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    return each_item(nonblank_text, values)


def optional_text(value: str | os.PathLike[str] | None) -> str | None:
    return None if value is None else text(value) or None


def lines(value: str | list[str] | tuple[str, ...] | None) -> str | None:
    """Read text that may be given as a list of its lines."""
    return optional_text("\n".join(each_item(text, value)) if isinstance(value, list | tuple) else value)


def _number(value: object, low: float, high: float = 1e18) -> float:
    try:
        number = float(text(value))  # type: ignore[arg-type]
    except ValueError:
        shown = repr(value) if isinstance(value, str | bool) else kind_of(value)
        raise ValueError(f"must be a number, not {shown}") from None
    if not low <= number <= high:
        bounds = f"at least {low:g}" if number < low else f"from {low:g} to {high:g}"
        raise ValueError(f"must be {bounds}, not {value}")
    return number


def count(value: int, low: int = 0) -> int:
    if not (number := _number(value, low)).is_integer():
        raise ValueError(f"must be a whole number, not {value}")
    return int(number)


def whole_number(value: int) -> int:
    if isinstance(value, int) and not isinstance(value, bool):  # A large seed would lose digits as a float.
        return value
    return count(value, low=-(2**53))


def positive(value: int) -> int:
    return count(value, low=1)


def fraction(value: float) -> float:
    return _number(value, 0, 1)


def factor(value: float) -> float:
    return _number(value, 1, 1000)


def seconds(value: float | str | timedelta, low: float = 0, high: float = 1e18) -> float:
    """Read a number of seconds, or a duration such as `5m`."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, str):
        try:
            float(value)
        except ValueError:
            value = units.read_duration(value, "")
    return _number(value, low, high)


def poll_interval(value: float | str | timedelta) -> float:
    return seconds(value, 0.1, 86_400)


def boolean(value: bool) -> bool:
    if (result := _BOOLEANS.get(str(value).lower())) is None:
        raise ValueError(f"must be true or false, not {value!r}")
    return result


def choice(value: str, *choices: str) -> str:
    for known in choices:
        if text(value).lower() == known.lower():
            return known
    raise ValueError(f"cannot be {value!r}; {suggestion(text(value), choices)}")


def megabytes(value: int | str | None) -> int | None:
    """Read a size. As in slurm-pipeline, 0 asks for nothing in particular."""
    return None if value is None or str(value) == "0" else units.megabytes(value, "")


def time_limit(value: timedelta | str | int | None) -> timedelta | None:
    """Read a time limit. As in Slurm, a bare number is minutes."""
    if value is not None and not isinstance(value, timedelta):
        length = units.read_duration(text(value), "", bare="slurm")  # type: ignore[arg-type]
        if length >= timedelta.max.total_seconds():
            raise ValueError(f"cannot be as long as {value}")
        value = timedelta(seconds=math.ceil(round(length, 3)))
    if value is not None and value < timedelta(seconds=1):
        raise ValueError("must be at least a second; leave it out for the cluster's default")
    return value
