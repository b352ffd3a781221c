"""Keeping to `max_running` when the jobs need several submissions. There is no I/O here.

The limit is shared out among chains. The submissions of a chain run one after the other, each with the chain's share as
its own limit. So each waits for a few others, however many there are in all.
"""

import heapq
import math

import attrs

from cerulean_async.schedulers.engine.record import Record

# Some of a chain's places are idle at the end of each array. That is rare if an array fills them this many times over.
_ROUNDS_PER_ARRAY = 10
# Each submission waits for the last two of its chain. With one, cancelling a queued submission would let the next start
# beside the one that is running.
_AWAITED = 2


@attrs.frozen
class ArrayLimits:
    """What the next submission must keep to."""

    max_jobs: int
    max_running: int | None = None
    earlier: tuple[Record, ...] = ()
    """These must have ended before it starts."""


@attrs.define(order=True)
class _Chain:
    """Submissions that run one after the other. The chain that would finish first sorts first."""

    duration: float
    """How long its jobs take, if each takes one unit of time."""
    number: int
    max_running: int = attrs.field(order=False)
    jobs_left: int = attrs.field(order=False)
    """How many more jobs are its share."""
    latest: tuple[Record, ...] = attrs.field(default=(), order=False)


class Throttle:
    """Gives each submission its limits. They follow from the arguments and the records, so a repeat gets the same."""

    def __init__(self, jobs: int, max_running: int | None, max_array_size: int) -> None:
        self._max_array_size = max_array_size
        self._chains: list[_Chain] = []
        if not max_running or max_running >= jobs:
            return
        wanted = 1 if jobs <= max_array_size else math.ceil(max_running * _ROUNDS_PER_ARRAY / max_array_size)
        count = min(wanted, max_running)
        share, remainder = divmod(max_running, count)
        for number in range(count):
            limit = share + 1 if number < remainder else share
            self._chains.append(_Chain(0, number, limit, jobs_left=math.ceil(jobs * limit / max_running)))

    def next_limits(self) -> ArrayLimits:
        if not self._chains:
            return ArrayLimits(self._max_array_size)
        chain = self._chains[0]
        return ArrayLimits(min(self._max_array_size, max(chain.jobs_left, 1)), chain.max_running, chain.latest)

    def add(self, record: Record) -> None:
        """Count the submission that was made with the last limits."""
        if self._chains:
            chain = self._chains[0]
            chain.duration += record.header.count / chain.max_running
            chain.jobs_left -= record.header.count
            chain.latest = (*chain.latest, record)[-_AWAITED:]
            heapq.heapreplace(self._chains, chain)
