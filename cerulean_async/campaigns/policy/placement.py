"""Which cluster gets which waiting task.

No task is given to a cluster in advance. Each cluster takes tasks from the backlog whenever its window has room, so one
that starts jobs sooner gets more of them. `moves.py` takes back the tasks that then stay queued.
"""

import math
from collections import deque

import attrs

from cerulean_async.campaigns.policy.attempt import RetryHistory
from cerulean_async.campaigns.policy.window import Window


@attrs.frozen(cache_hash=True)
class Preferences:
    """All that bears on where a waiting task may go."""

    history: RetryHistory
    refused_by: frozenset[str] = frozenset()
    moving_to: str | None = None


class Backlog:
    """The numbers of the tasks that wait for a cluster.

    They are grouped by their preferences, so that finding work for a cluster does not depend on how many wait.
    """

    def __init__(self) -> None:
        self.windows: list[Window] = []
        """The windows of the clusters that may run the stage, and have not been given up."""
        self._groups: dict[Preferences, deque[int]] = {}

    def put(self, preferences: Preferences, numbers: list[int]) -> None:
        self._groups.setdefault(preferences, deque()).extend(numbers)

    def take(self, window: Window) -> dict[int, Preferences]:
        """Fill the window, but leave a share for each other cluster that has room or is still connecting."""
        taken: dict[int, Preferences] = {}
        if not window.is_accepting:
            return taken
        room = window.fair_room
        for preferences in self.groups_for(window):
            numbers = self._groups[preferences]
            sharing = sum(other.is_accepting or other.is_connecting for other in self._candidates(preferences))
            for _ in range(min(room - len(taken), math.ceil(len(numbers) / sharing))):
                taken[numbers.popleft()] = preferences
            if not numbers:
                del self._groups[preferences]
        return taken

    def groups_for(self, window: Window) -> list[Preferences]:
        """Return the groups that the cluster may take from. Retried and moved tasks, having waited once, come first."""
        groups = [preferences for preferences in self._groups if window in self._candidates(preferences)]
        return sorted(groups, key=lambda preferences: not (preferences.history.retries or preferences.moving_to))

    def after_refusal(self, preferences: Preferences, cluster: str) -> Preferences | None:
        """Return how to offer a task again that `cluster` has refused, or `None` if no cluster is left to ask."""
        history = preferences.history
        elsewhere = tuple((name, node) for name, node in history.failed_nodes if name != cluster)
        if elsewhere != history.failed_nodes:  # The cluster may have no nodes but those that the task avoided.
            return attrs.evolve(preferences, history=attrs.evolve(history, failed_nodes=elsewhere))
        refused_by = preferences.refused_by | {cluster}
        if all(window.name in refused_by for window in self.windows):
            return None
        return attrs.evolve(preferences, refused_by=refused_by)

    def _candidates(self, preferences: Preferences) -> list[Window]:
        """Return where such tasks may go. A preference that no cluster meets is dropped, so none waits for ever."""
        windows = self.windows
        windows = [window for window in windows if window.name not in preferences.refused_by] or windows
        windows = [window for window in windows if preferences.history.fits(window.cluster)] or windows
        return [window for window in windows if window.name == preferences.moving_to and window.is_accepting] or windows
