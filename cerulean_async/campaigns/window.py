"""How much of a stage one cluster has and may have, and which of it would be better off elsewhere."""

import math

from cerulean_async.campaigns.site import Site
from cerulean_async.campaigns.store import Attempt

_MAX_ACTIVE = 1000
_MAX_QUEUED_AMONG_SEVERAL = 100
_LARGEST_BATCH = 500
_CAUTION = 4


class Window:
    def __init__(self, site: Site) -> None:
        self.name = site.name
        self.cluster = site.cluster
        self.active: set[Attempt] = set()
        self.queued: dict[Attempt, float] = {}
        """Since when each has been waiting, oldest first."""
        self.full = False
        """Whether the site's own limit on queued jobs has just been met."""
        self._site = site
        self._max_active = self._max_queued = 0
        self._batch = _LARGEST_BATCH
        self._stalled_for = 0.0
        """How long jobs waited here in vain, if none has started since."""
        self._has_started = False

    def open(self, *, alone: bool, slots: int | None) -> None:
        """`slots` is how many tasks fit on a machine that has no queue."""
        self._max_active = self.cluster.max_active or slots or _MAX_ACTIVE
        self._max_queued = self.cluster.max_queued or (self._max_active if alone else _MAX_QUEUED_AMONG_SEVERAL)

    @property
    def room(self) -> int:
        """How many tasks the next submission may hold."""
        return max(0, min(self._max_active - len(self.active), self._max_queued - len(self.queued), self._batch))

    @property
    def accepting(self) -> bool:
        return self.room > 0 and not self.full and not self._site.problem

    @property
    def connecting(self) -> bool:
        return not self._max_active and not self._site.problem

    def add(self, attempt: Attempt, now: float) -> None:
        self.active.add(attempt)
        if not attempt.started:
            self.queued[attempt] = now

    def start(self, attempt: Attempt) -> None:
        if self.queued.pop(attempt, None) is not None:
            self._stalled_for, self._has_started = 0, True

    def remove(self, attempt: Attempt) -> None:
        self.active.discard(attempt)
        self.queued.pop(attempt, None)

    def accepted(self) -> None:
        self._batch = min(self._batch * 2, _LARGEST_BATCH)

    def was_full(self, offered: int) -> None:
        """Offer less next time, since the scheduler tries ever smaller parts of what it is offered."""
        self.full = True
        self._batch = max(1, offered // 2)

    def give_up(self, candidates: list[Attempt], to: "Window", now: float, patience: float) -> list[Attempt]:
        """Choose which of these queued attempts move to an idle cluster.

        A move costs a task its place in the queue. So a cluster that has started nothing gets only half, and one that
        has itself stalled gets only what has waited far longer than that, lest two slow ones pass work to and fro.
        """
        limit = max(patience, _CAUTION * to._stalled_for)
        overdue = [a for a in candidates if now - self.queued[a] >= limit and a.needs.fit(to.cluster)]
        most = min(to.room, len(overdue) if to._has_started else math.ceil(len(overdue) / 2))
        if not most:
            return []
        self._stalled_for, self._has_started = now - self.queued[overdue[0]], False
        return overdue[-most:]
