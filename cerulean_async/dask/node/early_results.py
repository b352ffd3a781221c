"""The scheduler's side of `client.py`: it holds a request for a result until the task has finished."""

import asyncio
import contextlib
from typing import Any

from distributed import Scheduler, SchedulerPlugin

# Beside a longer task or a larger result, one more round trip does not matter.
_LONGEST_WAIT = 2
_LARGEST_RESULT = 2**20


class EarlyResults(SchedulerPlugin):
    """Adds one request to a scheduler."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._waiters: dict[object, set[asyncio.Event]] = {}
        scheduler.handlers.update(cerulean_early_result=self.early_result)

    def transition(self, key: object, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if finish in ("memory", "erred"):
            for waiter in self._waiters.get(key, ()):
                waiter.set()

    async def early_result(self, key: object, serializers: list[str] | None = None) -> dict[object, Any]:
        """The result by its key, if the task finishes soon. Otherwise the answer is empty."""
        # The request can overtake the client's other messages. So the task may be unknown yet, and a result that is
        # there already may be that of an earlier task with this key, which the client has released.
        if self._has_result(key) or not await self._finishes_soon(key):
            return {}
        if not self._has_result(key) or self._scheduler.tasks[key].get_nbytes() > _LARGEST_RESULT:
            return {}
        return dict((await self._scheduler.gather(keys=[key], serializers=serializers)).get("data", {}))

    def _has_result(self, key: object) -> bool:
        return key in self._scheduler.tasks and self._scheduler.tasks[key].state == "memory"

    async def _finishes_soon(self, key: object) -> bool:
        finished = asyncio.Event()
        self._waiters.setdefault(key, set()).add(finished)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT):
                    await finished.wait()
            return finished.is_set()
        finally:
            self._waiters[key].remove(finished)
            if not self._waiters[key]:
                del self._waiters[key]
