"""When waiters ask the scheduler about their jobs. There is no I/O here, and every time is an argument."""

import math

import attrs

from cerulean_async.schedulers.backend import Settings
from cerulean_async.schedulers.engine.status import CHECKS_PER_GRACE_PERIOD

_FIRST_PAUSE = 2.0  # Polls then come after 2, 6, 14 and 30 s.
_FIRST_PAUSE_WHEN_ENDING = 0.2
_BURST = 4  # So many queries may come at once, before the dialect's pause applies.


@attrs.define(eq=False)
class PollSchedule:
    """When one job is next due for a poll. The pause grows with the time for which nothing has happened to it."""

    quiet_since: float
    due: float = -math.inf
    first_pause: float = _FIRST_PAUSE
    missing: bool = False
    """Whether the last poll did not find the job in the queue."""

    def job_is_ending(self, now: float) -> None:
        """The journal names the job, so poll at once, and again soon."""
        self.quiet_since = now
        self.first_pause = _FIRST_PAUSE_WHEN_ENDING
        self.due = -math.inf

    def polled(self, now: float, settings: Settings, *, missing: bool) -> None:
        """Set the time of the next poll, after one that found the job unfinished."""
        if missing and not self.missing:
            self.quiet_since = now
            self.first_pause = _FIRST_PAUSE_WHEN_ENDING
        self.missing = missing
        longest = settings.poll_interval
        if missing:  # An absence counts towards `LOST` only while it is checked often enough.
            longest = min(longest, settings.grace_period / CHECKS_PER_GRACE_PERIOD)
        self.due = now + min(now - self.quiet_since + self.first_pause, longest)


class QueryLimit:
    """Keeps the waiters of one engine to one query for each `pause` in the long run, however many jobs end."""

    def __init__(self) -> None:
        self._used_until = -math.inf

    def next_allowed(self, pause: float) -> float:
        """The time from which a query may be made."""
        return self._used_until - pause * (_BURST - 1)

    def count(self, now: float, pause: float) -> None:
        self._used_until = max(self._used_until, now) + pause
