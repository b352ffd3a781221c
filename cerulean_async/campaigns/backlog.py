"""The tasks that wait for a cluster, and which cluster may have which. No I/O."""

import math
from collections import deque
from collections.abc import Iterable

import attrs

from cerulean_async.campaigns.retries import Needs
from cerulean_async.campaigns.window import Window


@attrs.frozen(cache_hash=True)
class Wish:
    """All that bears on where a waiting task may go."""

    needs: Needs
    refused_by: frozenset[str] = frozenset()
    bound_for: str | None = None


class Backlog:
    """Task numbers, grouped by wish, so that finding work for a cluster does not depend on how many wait."""

    def __init__(self) -> None:
        self.windows: list[Window] = []
        """Those of the clusters that may run the stage, and have not been given up."""
        self._groups: dict[Wish, deque[int]] = {}

    def put(self, wish: Wish, numbers: Iterable[int]) -> None:
        if waiting := deque(numbers):
            self._groups.setdefault(wish, deque()).extend(waiting)

    def wishes_for(self, window: Window) -> list[Wish]:
        """Retried and moved tasks come first: they have waited once already."""
        wishes = [wish for wish in self._groups if window in self._takers(wish)]
        return sorted(wishes, key=lambda wish: not (wish.needs.retries or wish.bound_for))

    def take(self, window: Window) -> dict[int, Wish]:
        """Fill the window, but leave a share for each other cluster that has room or is still connecting."""
        taken: dict[int, Wish] = {}
        for wish in self.wishes_for(window):
            numbers = self._groups[wish]
            rivals = sum(other.accepting or other.connecting for other in self._takers(wish))
            for _ in range(min(window.room - len(taken), math.ceil(len(numbers) / max(1, rivals)))):
                taken[numbers.popleft()] = wish
            if not numbers:
                del self._groups[wish]
        return taken

    def _takers(self, wish: Wish) -> list[Window]:
        """Each preference gives way if no cluster meets it, so that no task waits for the impossible."""
        takers = self.windows
        takers = [window for window in takers if window.name not in wish.refused_by] or takers
        takers = [window for window in takers if wish.needs.fit(window.cluster)] or takers
        return [window for window in takers if window.name == wish.bound_for and window.accepting] or takers
