"""Reading the values that several schedulers print alike: numbers, times and limits, indices, and our tags."""

import contextlib
import functools
import re
from datetime import datetime
from typing import Literal

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs.units import read_duration

_MAX_INDICES = 5_000_000
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")
_TAG_IN_PATH = re.compile(r"/jobs/([0-9a-f]{20})(?:/(?:cerulean-)?job\.sh)?$")


@functools.lru_cache
def tag_in(path: str) -> str:
    """Return the tag in the path of a submission's folder or of its job.sh. It is empty for any other path."""
    match = _TAG_IN_PATH.search(path)
    return match[1] if match else ""


def parse_utc_time(text: str) -> int | None:
    """Read a time such as `Dec 25 11:02:58 2026`. `%b` would follow this program's locale, and not the scheduler's."""
    with contextlib.suppress(ValueError):
        month, rest = text.split(maxsplit=1)
        return int(datetime.strptime(f"{_MONTHS.index(month) + 1} {rest} +0000", "%m %d %H:%M:%S %Y %z").timestamp())
    return None


@functools.lru_cache
def whole_number(text: str | None) -> int | None:
    """Return the number, or `None` for text that is missing or is anything else."""
    return int(text) if text and _WHOLE_NUMBER.fullmatch(text) else None


@functools.lru_cache
def parse_clock_time(text: str | None, *, bare: Literal["seconds", "slurm"] = "seconds") -> int | None:
    """Return the seconds in a time such as `2:00`, `1-02:00:00` or `1:02:00:00`, or `None` for one such as `UNLIMITED`.

    `bare` says what a time without a colon means, as for `read_duration`.
    """
    if not text or not re.fullmatch("[0-9:-]+", text):  # No scheduler reads or writes units, as in `1h`.
        return None
    with_days = text.replace(":", "-", 1) if text.count(":") == 3 else text
    try:
        return int(read_duration(with_days, "", bare="slurm" if ":" in text else bare))
    except InvalidInputError:
        return None


def parse_indices(text: str) -> tuple[int, ...]:
    """Return the indices in a list such as `1,3,6-10:2%4`. Raise `ValueError` for anything else."""
    indices: list[int] = []
    for part in text.partition("%")[0].split(","):
        span, _, step = part.partition(":")
        first, dash, last = span.partition("-")
        run = range(int(first), int(last if dash else first) + 1, int(step or 1))
        if run.stop > 2**32 or len(indices) + len(run) > _MAX_INDICES:
            raise ValueError(text)
        indices += run
    return tuple(indices)
