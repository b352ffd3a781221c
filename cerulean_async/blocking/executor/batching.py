"""When a batch of calls leaves, and how many it takes. There is no I/O here, and every time is an argument."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class _Gathering(NamedTuple):
    quiet: float
    """A batch leaves once no call has come for so many seconds."""
    longest: float
    """It leaves so long after its first call at the latest."""


_WHEN_IDLE = _Gathering(quiet=0.2, longest=5)
# Calls that closely follow a batch may be the rest of a burst, from a thread that was held up.
_WHEN_BUSY = _Gathering(quiet=1, longest=15)


def departure(first_call_at: float, last_call_at: float, *, busy: bool) -> float:
    """When the waiting calls leave, unless another comes. `busy` says that earlier calls are still under way."""
    gathering = _WHEN_BUSY if busy else _WHEN_IDLE
    return min(last_call_at + gathering.quiet, first_call_at + gathering.longest)


class Share(NamedTuple):
    """The size of a batch, and how many of its calls may run at once."""

    calls: int
    slots: int


def next_share(waiting: int, limit: int | None, under_way: Iterable[Share]) -> Share:
    """The next batch, which is empty if no slot is free. `under_way` has the unfinished calls of the earlier ones.

    An array keeps the throttle that it was submitted with. So a batch that gets only some of the slots takes only
    that part of the calls, and leaves the rest for the slots that become free later.
    """
    if limit is None:
        return Share(waiting, waiting)
    free = limit - sum(min(share) for share in under_way)
    calls = min(waiting, max(free, math.ceil(waiting * free / limit)))
    return Share(calls, min(free, calls))
