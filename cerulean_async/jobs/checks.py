"""Checks on single values from callers. Each returns the value in a plain form, or raises `InvalidInputError`.

The error names `field`. It never quotes a string, which may be a secret.
"""

import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any

from cerulean_async.errors import InvalidInputError, WrongTypeError


def text(value: object, field: str) -> str:
    """Accept a string that a shell can hold."""
    if not isinstance(value, str):
        raise WrongTypeError(field, "a string", value)
    if "\0" in value:
        raise InvalidInputError(field, "contains a NUL byte, which no command, variable or path can hold")
    try:
        value.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise InvalidInputError(field, "contains a lone surrogate, which is not text") from None
    return str.__str__(value)  # This is the text itself, whatever a subclass such as an enum would print.


def filled(value: object, field: str) -> str:
    """Accept text that is not blank."""
    checked = text(value, field)
    if not checked.strip():
        raise InvalidInputError(field, "is empty")
    return checked


def path(value: object, field: str) -> str:
    """Accept a string or a path object that is not blank."""
    if not isinstance(value, str | os.PathLike):
        raise WrongTypeError(field, "a string or a path", value)
    return filled(os.fspath(value), field)


def word(value: object, field: str) -> str:
    """Accept what can be an argument or a variable's value: a string, a path or a number."""
    if isinstance(value, os.PathLike):
        return path(value, field)
    if isinstance(value, str):
        return text(value, field)
    if isinstance(value, bool) or not isinstance(value, numbers.Number):
        raise WrongTypeError(field, "a string, a path or a number", value)
    return str(value)


def items(value: object, field: str) -> list[Any]:
    """Accept any iterable but a string, bytes or a mapping, which are seldom meant as lists."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise WrongTypeError(field, "a list", value)
    return list(value)


def words(value: object, field: str) -> tuple[str, ...]:
    """Accept a list of what `word` accepts."""
    return tuple(word(item, f"{field}[{position}]") for position, item in enumerate(items(value, field)))


def count(value: object, field: str, *, least: int = 1) -> int:
    """Accept a whole number that fits the 32 bits in which schedulers keep it."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise WrongTypeError(field, "a whole number", value)
    if not least <= int(value) < 2**31:
        raise InvalidInputError(field, f"must be from {least} to {2**31 - 1}, not {value}")
    return int(value)


def flag(value: object, field: str) -> bool:
    if not isinstance(value, bool):
        raise WrongTypeError(field, "True or False", value)
    return value
