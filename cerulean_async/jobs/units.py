"""Sizes and durations as callers write them."""

import math
import numbers
import re
from datetime import timedelta

import humanfriendly

from cerulean_async.errors import InvalidInputError, WrongTypeError

_LARGEST = 2**31 - 1  # Schedulers keep both in 32 bits.
# humanfriendly looks only at a unit's first letter, and would take "4 monkeys".
_SIZE = re.compile(r"\s*[0-9]{1,20}(\.[0-9]+)?\s*([KMGTP](i?B)?|B)\s*", re.IGNORECASE)


def megabytes(value: object, field: str) -> int:
    """Read `"4G"`, `"1.5GB"` or a number of megabytes, rounding up. Units are binary, as schedulers mean them."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            if not _SIZE.fullmatch(str(value)):
                raise InvalidInputError(field, f'cannot read {value!r} as a size; write "4G" or "512M"') from None
            value = humanfriendly.parse_size(str(value), binary=True) / 2**20
    return math.ceil(_positive(value, field, 'a size such as "4G", or a number of megabytes'))


def seconds(value: object, field: str) -> float:
    """Read a `timedelta` or a number of seconds, which must be more than zero."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return _positive(value, field, "a number of seconds or a timedelta")


def _positive(value: object, field: str, expected: str) -> float:
    # NumPy's timedelta64 passes for a number, but has a unit of its own.
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or type(value).__name__ == "timedelta64":
        raise WrongTypeError(field, expected, value)
    number = int(value) if isinstance(value, numbers.Integral) else float(value)
    if not 0 < number <= _LARGEST:
        raise InvalidInputError(field, f"must be more than 0 and at most {_LARGEST}, not {value}")
    return number
