"""The two ways in which a host program cancels a call."""

import asyncio

import anyio
import pytest

WAYS = ["scope", "task"]
both_ways = pytest.mark.parametrize("way", WAYS)


class Call:
    """Runs `work` in a task, to be cancelled by `Task.cancel()` or by an anyio scope.

    A task is cancelled once. A scope cancels again at every `await` inside it, as Starlette's do.
    """

    def __init__(self, way, work):
        self._scope = anyio.CancelScope() if way == "scope" else None
        self.task = asyncio.ensure_future(self._in_scope(work) if self._scope else work)

    async def _in_scope(self, work):
        with self._scope:
            return await work
        raise asyncio.CancelledError

    def cancel(self):
        (self._scope or self.task).cancel()

    async def cancelled(self):
        """Cancel the call, and wait until it has ended because of that."""
        self.cancel()
        with pytest.raises(asyncio.CancelledError):
            await self.task
