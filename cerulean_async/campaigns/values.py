"""Parameter values: JSON data whose numbers keep the spelling that they were given."""

import json
import math
import numbers
import operator
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Self, cast

from cerulean_async.jobs import checks
from cerulean_async.text import printable

Params = Mapping[str, Any]
GroupKey = tuple[str | None, ...]

NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class Number(float):
    """A number that remembers its text, so that version 3.10 does not become 3.1."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


_DECODER = json.JSONDecoder(parse_float=Number)
_TEXT_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)
_encode_text = json.encoder.encode_basestring_ascii


def encode(value: object, *, sort: bool = False) -> str:
    """Return `value` as compact ASCII JSON, or raise `ValueError` if no job could receive it."""
    if isinstance(value, str):
        return _encode_text(checks.text(value, ""))
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, Number):
        return value.text
    if isinstance(value, int | numbers.Integral):
        return str(int(value))
    if isinstance(value, float | numbers.Real):
        if not math.isfinite(value):
            raise ValueError(f"holds {value}, which JSON cannot express; give it as text")
        return repr(float(value))
    if isinstance(value, Mapping):
        members = [f"{encode(as_text(key))}:{encode(item, sort=sort)}" for key, item in value.items()]
        return "{" + ",".join(sorted(members) if sort else members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(encode(item, sort=sort) for item in value) + "]"
    if isinstance(value, os.PathLike):
        return encode(os.fspath(value))
    if getattr(value, "shape", None) == () and getattr(value, "dtype", None) == "bool":  # NumPy's own bool.
        return json.dumps(bool(value))
    raise ValueError(f"holds a {type(value).__name__}; use text, numbers, lists and mappings")


_SCALAR_ENCODERS: dict[type, Callable[[Any], str]] = {
    str: _encode_text,
    int: str,
    Number: operator.attrgetter("text"),
    **dict.fromkeys([float, bool, type(None)], encode),
}


def encode_plain_and_sorted(params: Params) -> tuple[str, str]:
    """Return `encode(params)` and `encode(params, sort=True)`.

    Planning calls this for every task, so flat parameters take a quicker way.
    """
    try:
        members = [f"{_encode_text(name)}:{_SCALAR_ENCODERS[type(value)](value)}" for name, value in params.items()]
    except KeyError:
        return encode(params), encode(params, sort=True)
    text = "{" + ",".join(members) + "}"
    if "\\u0000" in text or "\\ud" in text:  # This may be a NUL or a lone surrogate, which `encode` refuses.
        encode(params)
    return text, "{" + ",".join(sorted(members)) + "}"


def decode(text: str) -> dict[str, Any]:
    return cast(dict[str, Any], _DECODER.decode(text))


def decode_for_grouping(text: str) -> dict[str, Any]:
    """Like `decode`, but numbers stay text. That is far quicker, and is all that `group_key` needs."""
    params: dict[str, Any] = _TEXT_DECODER.raw_decode(text)[0]
    return params


def as_text(value: object) -> str:
    """Return a value as a command, a path or a table shows it."""
    if isinstance(value, str):
        return value
    if encoder := _SCALAR_ENCODERS.get(type(value)):
        return encoder(value)
    return str(os.fspath(value)) if isinstance(value, os.PathLike) else encode(value)


def group_key(params: Params, names: tuple[str, ...]) -> GroupKey:
    """Return the values of these parameters, with `None` for one that is not there."""
    key = tuple(map(params.get, names))
    for value in key:
        if type(value) is not str:
            return tuple([comparable_text(params[name]) if name in params else None for name in names])
    return key


def comparable_text(value: object) -> str:
    """Return a value as text, so that a number equals the same one from a CSV file or a command line."""
    return value if isinstance(value, str) else _SCALAR_ENCODERS.get(type(value), _encode_sorted)(value)


def _encode_sorted(value: object) -> str:
    return encode(value, sort=True)


def summary(params: Params, width: int = 60) -> str:
    """Return `rate=0.1 seed=2`, cut to `width`."""
    text = " ".join(f"{name}={as_text(value)}" for name, value in params.items())
    return printable(text if len(text) <= width else text[: width - 3] + "...")
