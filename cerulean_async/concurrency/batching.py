"""Many callers, one round trip."""

import asyncio
import collections
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Generic, TypeVar

from cerulean_async.concurrency.tasks import OwnedTasks, resolve_future
from cerulean_async.errors import CeruleanError, ClosedError, OutputLimitError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_SPLITS = 32  # Enough to find two faulty items in any batch, and little to waste if all are faulty.


class Batcher(Generic[Item, Result]):
    """Serves together all the items that gather while the previous trip is under way.

    The trip belongs to a task of its own, and each caller waits on its own future, so no caller's cancellation touches
    another. A trip always begins after its items were handed in.

    `serve` returns the error of an item in the place of its result. If it raises what a single item may have caused,
    the batch is served again in halves, so it must be safe to repeat.
    """

    def __init__(
        self,
        tasks: OwnedTasks,
        serve: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]],
        *,
        capacity: int = 5000,
        weight: Callable[[Item], int] = lambda _: 1,
    ) -> None:
        self._tasks, self._serve = tasks, serve
        self._capacity, self._weight = capacity, weight
        self._queue: collections.deque[tuple[Item, asyncio.Future[Result]]] = collections.deque()
        self._drain: asyncio.Task[None] | None = None
        self._trip_over = asyncio.Event()
        self._trip_over.set()

    async def call(self, item: Item) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.append((item, future))
        if not self._drain or self._drain.done():
            self._drain = self._tasks.start(self._serve_all())
            self._drain.add_done_callback(self._abandon_if_closed)
        return await future

    async def current_trip(self) -> None:
        """Wait until whatever has been sent so far is answered."""
        await self._trip_over.wait()

    async def _serve_all(self) -> None:
        while self._queue:
            await asyncio.sleep(0)  # Lets the callers that are ready in this turn of the loop join in.
            if not (batch := self._take()):
                continue
            results: Sequence[Result | Exception] = [ClosedError()] * len(batch)
            self._trip_over = asyncio.Event()
            try:
                results = await self._serve_apart([item for item, _ in batch], iter(range(_MAX_SPLITS)))
            finally:
                self._trip_over.set()
                for (_, future), result in zip(batch, results, strict=True):
                    resolve_future(future, result)

    async def _serve_apart(self, items: list[Item], splits: Iterator[int]) -> Sequence[Result | Exception]:
        """A result for each item. The halves of a batch draw on one supply of `splits`."""
        try:
            return await self._serve(items)
        except Exception as error:
            alike = all(item == items[0] for item in items)
            if alike or _concerns_all(error) or next(splits, None) is None:
                return [error] * len(items)
        middle = len(items) // 2
        return [*await self._serve_apart(items[:middle], splits), *await self._serve_apart(items[middle:], splits)]

    def _take(self) -> list[tuple[Item, asyncio.Future[Result]]]:
        batch, room = [], self._capacity
        while self._queue and room > 0:
            item, future = self._queue.popleft()
            if not future.done():
                batch.append((item, future))
                room -= self._weight(item)
        return batch

    def _abandon_if_closed(self, drain: asyncio.Task[None]) -> None:
        while drain.cancelled() and self._queue:
            resolve_future(self._queue.popleft()[1], ClosedError())


def _concerns_all(error: Exception) -> bool:
    """Our own errors are about the link, the scheduler or the state directory, but for an answer that is too long."""
    return isinstance(error, CeruleanError) and not isinstance(error, OutputLimitError)
