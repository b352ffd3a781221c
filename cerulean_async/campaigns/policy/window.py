"""How many of a stage's tasks one cluster has, and how many more it may take: `max_active` and `max_queued`."""

import math
from collections.abc import Callable, Sequence

from cerulean_async.campaigns.model import Cluster
from cerulean_async.campaigns.policy.attempt import Attempt

_DEFAULT_MAX_ACTIVE = 1000
_DEFAULT_MAX_QUEUED_AMONG_SEVERAL = 100
_LARGEST_BATCH = 500


class Window:
    """The attempts that one cluster has queued or running, and its limits. It has no room until it is opened.

    Stages that run at the same time share the limits. `shared_with` holds all their windows on this cluster.
    """

    def __init__(
        self, name: str, cluster: Cluster, is_down: Callable[[], bool], shared_with: Sequence["Window"] = ()
    ) -> None:
        self.name = name
        self.cluster = cluster
        self.is_down = is_down
        self.queued: dict[Attempt, float] = {}
        """Since when each has been waiting, oldest first."""
        self.queue_is_full = False
        """Whether the site's own limit on queued jobs has just been met."""
        self.has_started_jobs = False
        """Whether a job has started here since tasks were last moved away."""
        self.stalled_for = 0.0
        """How long the tasks that were last moved away had waited, if no job has started since."""
        self.reserved = 0
        """How many tasks it has taken that are not attempts yet."""
        self.has_work: Callable[[], bool] = lambda: False
        """Whether tasks are waiting that it may take."""
        self._shared_with = shared_with
        self._active: set[Attempt] = set()
        self._max_active = 0
        self._max_queued = 0
        self._batch_size = _LARGEST_BATCH

    def open(self, *, alone: bool, slots: int | None) -> None:
        """Set the limits. `alone` is for a stage's only cluster, and `slots` is how many tasks fit on a plain host."""
        self._max_active = self.cluster.max_active or slots or _DEFAULT_MAX_ACTIVE
        self._max_queued = self.cluster.max_queued or (self._max_active if alone else _DEFAULT_MAX_QUEUED_AMONG_SEVERAL)

    @property
    def room(self) -> int:
        """How many tasks the next submission may hold."""
        active, queued = len(self._active), len(self.queued)
        for other in self._others:
            active += other.load(out_of=self._max_active)
            if self.cluster.max_queued:  # The default only keeps one stage's tasks free to go elsewhere.
                queued += len(other.queued) + other.reserved
        return max(0, min(self._max_active - active, self._max_queued - queued, self._batch_size))

    @property
    def fair_room(self) -> int:
        """Its room, less a place for each other stage with waiting tasks. The last goes to the one that holds least."""
        loads = [other.load(self._max_active) for other in self._others if other.is_accepting and other.has_work()]
        holds_least = all(load >= len(self._active) for load in loads)
        return min(self.room, max(self.room - len(loads), int(holds_least)))

    def load(self, out_of: int) -> int:
        """Return how many of so many places it fills. On a plain host, stages differ in how many of their tasks fit."""
        return math.ceil((len(self._active) + self.reserved) * out_of / (self._max_active or out_of or 1))

    @property
    def _others(self) -> list["Window"]:
        return [other for other in self._shared_with if other is not self]

    @property
    def is_accepting(self) -> bool:
        return self.room > 0 and not self.queue_is_full and not self.is_down()

    @property
    def is_connecting(self) -> bool:
        return not self._max_active and not self.is_down()

    def add(self, attempt: Attempt, now: float) -> None:
        self._active.add(attempt)
        if not attempt.started:
            self.queued[attempt] = now

    def remove(self, attempt: Attempt) -> None:
        self._active.discard(attempt)
        self.queued.pop(attempt, None)

    def note_start(self, attempt: Attempt) -> None:
        if self.queued.pop(attempt, None) is not None:
            self.has_started_jobs = True
            self.stalled_for = 0

    def note_stall(self, seconds: float) -> None:
        self.has_started_jobs = False
        self.stalled_for = seconds

    def note_accepted_batch(self) -> None:
        self._batch_size = min(self._batch_size * 2, _LARGEST_BATCH)

    def note_full_queue(self, offered: int) -> None:
        """Offer fewer tasks next time, as a submit to a full queue tries ever smaller parts of what it is offered."""
        self.queue_is_full = True
        self._batch_size = max(1, offered // 2)
