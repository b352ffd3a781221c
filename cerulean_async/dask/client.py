"""A client that gets the result of a short call in one round trip.

Dask's own takes two: it is told that the task has finished, and then asks for the result. This one asks as soon as the
caller begins to wait, and `node/early_results.py` answers when the task finishes. Whenever that gives no result, for
whatever reason, Dask's own way follows. So errors, cancellations and lost workers are all handled by Dask.
"""

import asyncio
import contextlib
from typing import Any

from distributed import Client, Future

from cerulean_async.concurrency import OwnedTasks

_MAX_EARLY_REQUESTS = 8  # Each takes a connection of its own while it waits.


class EarlyResultClient(Client):
    """What `DaskCluster.get_client` returns."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._early_requests = OwnedTasks()
        self._early_request_count = 0
        super().__init__(*args, **kwargs)

    def submit(self, func: Any, *args: Any, **kwargs: Any) -> Future:
        """As in `distributed.Client`."""
        future = super().submit(func, *args, **kwargs)
        return _EarlyResultFuture(future.key, self)

    def request_early(self, key: object) -> asyncio.Task[list[Any]] | None:
        """Start to fetch the result of an unfinished task, if there is room. The answer is a list of it, or empty."""
        if self._early_request_count >= _MAX_EARLY_REQUESTS or self.direct_to_workers:
            return None
        self._early_request_count += 1
        return self._early_requests.start(self._fetch_early(key))

    async def _fetch_early(self, key: object) -> list[Any]:
        try:
            with contextlib.suppress(Exception):  # If it matters, Dask's own request meets the same error.
                return [(await self.scheduler.cerulean_early_result(key=key))[key]]
            return []
        finally:
            self._early_request_count -= 1

    async def _close(self, *args: Any, **kwargs: Any) -> None:
        try:
            await super()._close(*args, **kwargs)
        finally:
            await self._early_requests.aclose()


class _EarlyResultFuture(Future):
    """It is pickled as a plain `Future`, so the nodes need not know this class."""

    async def _result(self, *args: Any, **kwargs: Any) -> Any:
        if self.status == "pending" and (request := self.client.request_early(self.key)):
            await self._state.wait()
            if self.status == "finished":
                await asyncio.wait([request])
                if not request.cancelled() and request.result():
                    return request.result()[0]
        return await super()._result(*args, **kwargs)
