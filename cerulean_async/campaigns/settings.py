"""Check and convert settings, so that every error names the key's path and the cause."""

import contextlib
import difflib
import math
import numbers
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any, TypeVar

import attrs

from cerulean_async.campaigns.values import as_text
from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import checks, units

T = TypeVar("T")

_SWITCH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@contextlib.contextmanager
def under(key: str, separator: str = ".") -> Iterator[None]:
    """Put `key` before the path of any complaint raised within."""
    try:
        yield
    except InvalidInputError as error:
        joint = "" if error.field.startswith("[") or not error.field else separator
        raise InvalidInputError(key + joint + error.field, error.problem) from None
    except ValueError as error:
        raise InvalidInputError(key, str(error)) from None


def named(_: type, fields: list[Any]) -> list[Any]:
    """An attrs field transformer that makes each converter's errors name its field."""

    def naming(field: Any) -> Callable[[object], object]:
        def convert(value: object) -> object:
            with under(field.name):
                return field.converter(value)

        return convert

    return [field.evolve(converter=naming(field)) if field.converter else field for field in fields]


def suggestion(word: str, choices: Collection[str]) -> str:
    lowered = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), lowered, n=1):
        return f"did you mean {lowered[close[0]]!r}?"
    return "the choices are " + ", ".join(choices) if choices else "there are none"


def check_keys(given: object, known: Collection[str]) -> dict[str, Any]:
    for key in (keys := mapping(given)):
        if key not in known:
            raise InvalidInputError(key, f"is not a known key; {suggestion(key, known)}")
    return keys


def build(cls: type[T], given: object) -> T:
    """Return `given` if it is a `cls`, or else the `cls` that this mapping describes."""
    if isinstance(given, cls):
        return given
    fields = {field.name: field for field in attrs.fields(cls) if field.name[0] != "_"}  # type: ignore[arg-type]
    keys = check_keys(given, fields)
    for name, field in fields.items():
        if field.default is attrs.NOTHING and keys.get(name) is None:
            raise InvalidInputError(name, "is required")
    return cls(**{k: v for k, v in keys.items() if v is not None or fields[k].default is None})


def _kind(value: object) -> str:
    """Describe a value without showing it: it may be a secret."""
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    return "nothing" if value is None else "a single value"


def mapping(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        hint = "; put an ordinary space after each colon" if isinstance(value, str) and ":" in value else ""
        raise ValueError(f"must be a mapping of keys to values, not {_kind(value)}{hint}")
    return {str(key): item for key, item in value.items()}


def each(convert: Callable[[Any], T], values: object) -> tuple[T, ...]:
    """Convert every item of a list. One item may stand alone."""
    listed = values if isinstance(values, Iterable) and not isinstance(values, str | Mapping) else [values]
    items = []
    for index, value in enumerate(listed):
        with under(f"[{index}]"):
            items.append(convert(value))
    return tuple(items)


def text(value: str | os.PathLike[str]) -> str:
    if not isinstance(value, str | os.PathLike | numbers.Real):
        raise ValueError(f"must be text, not {_kind(value)}; put it in quotes")
    return checks.text(as_text(value), "")


def word(value: str | os.PathLike[str]) -> str:
    if not (result := text(value)).strip():
        raise ValueError("must not be empty")
    return result


def words(values: str | Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    return each(word, values)


def optional_text(value: str | os.PathLike[str] | None) -> str | None:
    return None if value is None else text(value) or None


def lines(value: str | list[str] | tuple[str, ...] | None) -> str | None:
    """Text, or a list of its lines."""
    return optional_text("\n".join(each(text, value)) if isinstance(value, list | tuple) else value)


def _number(value: object, low: float, high: float = 1e18) -> float:
    try:
        number = float(text(value))  # type: ignore[arg-type]
    except ValueError:
        shown = repr(value) if isinstance(value, str | bool) else _kind(value)
        raise ValueError(f"must be a number, not {shown}") from None
    if not low <= number <= high:
        bounds = f"at least {low:g}" if number < low else f"from {low:g} to {high:g}"
        raise ValueError(f"must be {bounds}, not {value}")
    return number


def count(value: int, low: int = 0) -> int:
    if not (number := _number(value, low)).is_integer():
        raise ValueError(f"must be a whole number, not {value}")
    return int(number)


def positive(value: int) -> int:
    return count(value, low=1)


def share(value: float) -> float:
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


def pause(value: float | str | timedelta) -> float:
    return seconds(value, 0.1, 86_400)


def switch(value: bool) -> bool:
    if (result := _SWITCH.get(str(value).lower())) is None:
        raise ValueError(f"must be true or false, not {value!r}")
    return result


def choice(value: str, *choices: str) -> str:
    for known in choices:
        if text(value).lower() == known.lower():
            return known
    raise ValueError(f"cannot be {value!r}; {suggestion(text(value), choices)}")


def memory(value: int | str | None) -> int | None:
    """Return megabytes. As in slurm-pipeline, 0 asks for nothing in particular."""
    return None if value is None or str(value) == "0" else units.megabytes(value, "")


def duration(value: timedelta | str | int | None) -> timedelta | None:
    """Read a time limit. As in Slurm, a bare number is minutes."""
    if value is not None and not isinstance(value, timedelta):
        length = units.read_duration(text(value), "", bare="slurm")  # type: ignore[arg-type]
        if length >= timedelta.max.total_seconds():
            raise ValueError(f"cannot be as long as {value}")
        value = timedelta(seconds=math.ceil(round(length, 3)))
    if value is not None and value < timedelta(seconds=1):
        raise ValueError("must be at least a second; leave it out for the cluster's default")
    return value
