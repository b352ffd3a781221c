"""Checks on single values. Each names the field at fault, and none repeats text, which may be a secret."""

import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any

from cerulean_async.errors import InvalidInputError, WrongTypeError


def text(value: object, field: str) -> str:
    """A string that a shell can hold."""
    if not isinstance(value, str):
        raise WrongTypeError(field, "a string", value)
    if "\0" in value:
        raise InvalidInputError(field, "contains a NUL byte, which no command, variable or path can hold")
    try:
        value.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise InvalidInputError(field, "contains a lone surrogate, which is not text") from None
    return str.__str__(value)  # The text itself, not what a subclass such as an enum prints.


def filled(value: object, field: str) -> str:
    """Text that is not blank."""
    checked = text(value, field)
    if not checked.strip():
        raise InvalidInputError(field, "is empty")
    return checked


def path(value: object, field: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise WrongTypeError(field, "a string or a path", value)
    return filled(os.fspath(value), field)


def word(value: object, field: str) -> str:
    """An argument or a variable's value."""
    if isinstance(value, os.PathLike):
        return path(value, field)
    if isinstance(value, str):
        return text(value, field)
    if isinstance(value, bool) or not isinstance(value, numbers.Number):
        raise WrongTypeError(field, "a string, a path or a number", value)
    return str(value)


def items(value: object, field: str) -> list[Any]:
    """A list, and not a string mistaken for one."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise WrongTypeError(field, "a list", value)
    return list(value)


def words(value: object, field: str) -> tuple[str, ...]:
    return tuple(word(item, f"{field}[{position}]") for position, item in enumerate(items(value, field)))


def count(value: object, field: str, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise WrongTypeError(field, "a whole number", value)
    if not least <= int(value) < 2**31:
        raise InvalidInputError(field, f"must be from {least} to {2**31 - 1}, not {value}")
    return int(value)
