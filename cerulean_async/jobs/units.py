"""Reading sizes and durations as callers write them. What could be read in two ways is refused."""

import math
import numbers
import re
from datetime import timedelta
from typing import Literal

import humanfriendly

from cerulean_async.errors import InvalidInputError, WrongTypeError

NUMBER = r"(?:\d{1,30}(?:\.\d+)?|\.\d+)"
"""The pattern of a number without a unit. Its digits are limited so that it fits a float."""

_LARGEST = 2**31 - 1  # Schedulers keep megabytes and seconds in 32 bits.
# A size must match this first, as humanfriendly looks only at a unit's first letter and would take "4 monkeys".
_SIZE = re.compile(r"\s*[0-9]{1,20}(\.[0-9]+)?\s*([KMGTP](i?B)?|B)\s*", re.IGNORECASE)
_NUMBER_WITH_UNIT = re.compile(
    rf"({NUMBER}) ?(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?)(?![a-z]) ?", re.IGNORECASE
)
# This is [days-]hours:minutes:seconds.
_CLOCK = re.compile(r"(?:(\d{1,30})-)?(\d{1,30}):([0-5]\d):([0-5]\d)")
# Slurm also takes minutes, minutes:seconds, days-hours and days-hours:minutes.
_SLURM_TIME = re.compile(r"(?:([0-9]{1,5})-)?([0-9]{1,8})(?::([0-9]{1,8}))?(?::([0-9]{1,8}))?")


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


def read_duration(text: str, field: str, *, bare: Literal["refused", "seconds", "slurm"] = "refused") -> float:
    """Return the seconds in `90s`, `1h30m`, `1:30:00` or `2-12:00:00`.

    `bare` says what a number without a unit is. With `"slurm"` it is minutes, and Slurm's other short forms are read.
    """
    text = text.strip()
    if clock := (_SLURM_TIME if bare == "slurm" else _CLOCK).fullmatch(text):
        days, *rest = clock.groups()
        counts = [int(count) for count in rest if count]
        starts_with_hours = days is not None or len(counts) == 3
        lengths = (3600, 60, 1) if starts_with_hours else (60, 1)
        return int(days or 0) * 86_400 + sum(count * length for count, length in zip(counts, lengths, strict=False))
    if re.fullmatch(NUMBER, text):
        if bare == "seconds" or text == "0":
            return float(text)
        raise InvalidInputError(field, f"{text} needs a unit, as in {text}s, {text}m, {text}h or {text}d")
    if re.fullmatch(r"\d+:[0-5]\d", text):
        raise InvalidInputError(field, f"{text} could be hours or minutes; write {text}:00 or 0:{text.zfill(5)}")
    parts = _NUMBER_WITH_UNIT.findall(text)
    if not parts or _NUMBER_WITH_UNIT.sub("", text):
        raise InvalidInputError(field, f"cannot read {text!r}; write 90s, 10m, 1h30m, 7d, 1:30:00 or 2-12:00:00")
    if any(unit == "M" for _, unit in parts):
        raise InvalidInputError(field, "M could be minutes or months; write m for minutes, or count in days")
    return sum(humanfriendly.parse_timespan(f"{float(number):f}{unit}") for number, unit in parts)


def _positive(value: object, field: str, expected: str) -> float:
    # NumPy's timedelta64 passes for a number, but has a unit of its own, which would be dropped.
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or type(value).__name__ == "timedelta64":
        raise WrongTypeError(field, expected, value)
    number = int(value) if isinstance(value, numbers.Integral) else float(value)
    if not 0 < number <= _LARGEST:
        raise InvalidInputError(field, f"must be more than 0 and at most {_LARGEST}, not {value}")
    return number
