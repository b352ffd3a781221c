"""Serving many callers with one request."""

import asyncio
import collections
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Generic, TypeVar

from cerulean_async.concurrency.tasks import OwnedTasks, resolve_future
from cerulean_async.errors import CeruleanError, ClosedError, OutputLimitError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_SPLITS = 32  # This finds two faulty items in any batch, and wastes little if all are faulty.


class Batcher(Generic[Item, Result]):
    """Serves, as one batch, all the items that arrive while the previous batch is under way.

    Batches run in a task of their own, and each caller waits on its own future, so no caller's cancellation touches
    another. A batch always begins after its items were handed in. It is full when its `weight`s reach `capacity`.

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
        self._tasks = tasks
        self._serve = serve
        self._capacity = capacity
        self._weight = weight
        self._queue: collections.deque[tuple[Item, asyncio.Future[Result]]] = collections.deque()
        self._worker: asyncio.Task[None] | None = None
        self._batch_over = asyncio.Event()
        self._batch_over.set()

    async def call(self, item: Item) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.append((item, future))
        if not self._worker or self._worker.done():
            self._worker = self._tasks.start(self._serve_all())
            self._worker.add_done_callback(self._fail_queue_if_cancelled)
        return await future

    async def wait_for_current_batch(self) -> None:
        """Wait until the batch that is under way, if any, has been served."""
        await self._batch_over.wait()

    async def _serve_all(self) -> None:
        while self._queue:
            await asyncio.sleep(0)  # This lets the callers that are ready in this turn of the loop join the batch.
            batch = self._take_batch()
            if not batch:
                continue
            results: Sequence[Result | Exception] = [ClosedError()] * len(batch)
            self._batch_over = asyncio.Event()
            try:
                results = await self._serve_or_split([item for item, _ in batch], iter(range(_MAX_SPLITS)))
            finally:
                self._batch_over.set()
                for (_, future), result in zip(batch, results, strict=True):
                    resolve_future(future, result)

    async def _serve_or_split(self, items: list[Item], splits: Iterator[int]) -> Sequence[Result | Exception]:
        """A result for each item. Each split uses up one of `splits`, which both halves share."""
        try:
            return await self._serve(items)
        except Exception as error:
            all_equal = all(item == items[0] for item in items)
            if all_equal or _concerns_all(error) or next(splits, None) is None:
                return [error] * len(items)
        middle = len(items) // 2
        first = await self._serve_or_split(items[:middle], splits)
        second = await self._serve_or_split(items[middle:], splits)
        return [*first, *second]

    def _take_batch(self) -> list[tuple[Item, asyncio.Future[Result]]]:
        batch = []
        room = self._capacity
        while self._queue and room > 0:
            item, future = self._queue.popleft()
            if not future.done():  # Otherwise its caller was cancelled.
                batch.append((item, future))
                room -= self._weight(item)
        return batch

    def _fail_queue_if_cancelled(self, worker: asyncio.Task[None]) -> None:
        while worker.cancelled() and self._queue:
            _, future = self._queue.popleft()
            resolve_future(future, ClosedError())


class SharedCall(Generic[Result]):
    """A `Batcher` for a call without arguments: the callers of one batch all get the same result."""

    def __init__(self, tasks: OwnedTasks, work: Callable[[], Awaitable[Result]]) -> None:
        self._work = work
        self._batcher: Batcher[None, Result] = Batcher(tasks, self._serve, capacity=sys.maxsize)

    async def call(self) -> Result:
        """The result of a run of the work that begins after this call."""
        return await self._batcher.call(None)

    async def _serve(self, callers: list[None]) -> list[Result]:
        return [await self._work()] * len(callers)


def _concerns_all(error: Exception) -> bool:
    """Our own errors are about the link, the scheduler or the state directory, but for an answer that is too long."""
    return isinstance(error, CeruleanError) and not isinstance(error, OutputLimitError)
