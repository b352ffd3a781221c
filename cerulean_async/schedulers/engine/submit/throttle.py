"""Keeping to `max_running` when the jobs need several submissions.

The limit is shared out among lanes. The submissions of a lane run one after the other, each with the lane's share as
its own throttle. So each waits for a few others, however many there are in all.
"""

import heapq
import math

import attrs

from cerulean_async.schedulers.engine.record.format import Record

_TURNS_PER_ARRAY = 10  # Some of a lane's places are idle at the end of each array. This many turns make that rare.
_AWAITED = 2  # With one, cancelling a queued submission would let the next start beside the one that is running.


@attrs.frozen
class Turn:
    """The terms of the next submission."""

    most_jobs: int
    max_running: int | None = None
    earlier: tuple[Record, ...] = ()
    """These must have ended before it starts."""


@attrs.define(order=True)
class _Lane:
    turns: float
    """How long its jobs take, if all take equally long."""
    number: int
    width: int = attrs.field(order=False)
    room: int = attrs.field(order=False)
    """How many more jobs are its share."""
    latest: tuple[Record, ...] = attrs.field(default=(), order=False)


class Throttle:
    """Its plan depends only on its arguments and on the records, so a repeated call goes on with the same one."""

    def __init__(self, jobs: int, max_running: int | None, max_array_size: int) -> None:
        self._max_array_size = max_array_size
        self._lanes: list[_Lane] = []
        if max_running and max_running < jobs:
            wanted = 1 if jobs <= max_array_size else math.ceil(max_running * _TURNS_PER_ARRAY / max_array_size)
            count = min(wanted, max_running)
            for number in range(count):
                width = max_running // count + (number < max_running % count)
                self._lanes.append(_Lane(0, number, width, room=math.ceil(jobs * width / max_running)))

    def next_turn(self) -> Turn:
        if not self._lanes:
            return Turn(self._max_array_size)
        lane = self._lanes[0]
        return Turn(min(self._max_array_size, max(lane.room, 1)), lane.width, lane.latest)

    def note(self, record: Record) -> None:
        """The submission that took the turn."""
        if self._lanes:
            lane = self._lanes[0]
            lane.turns += record.header.count / lane.width
            lane.room -= record.header.count
            lane.latest = (*lane.latest, record)[-_AWAITED:]
            heapq.heapreplace(self._lanes, lane)
