"""Background tasks, and the futures through which they answer their callers."""

import asyncio
import contextlib
import contextvars
import functools
from collections.abc import Awaitable, Callable, Collection, Coroutine
from typing import Any, TypeVar

import anyio

from cerulean_async.log import log

T = TypeVar("T")
ErrorTypes = type[BaseException] | tuple[type[BaseException], ...]


class OwnedTasks:
    """Tasks that serve many callers, so that no caller's cancellation or context reaches them."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T], *, expected: ErrorTypes = ()) -> asyncio.Task[T]:
        """Run `work` in a task. What it raises is logged, but for the `expected` errors, which the owner passes on."""
        task = asyncio.create_task(work, name="cerulean:worker", context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(functools.partial(self._release, expected))
        return task

    def _release(self, expected: ErrorTypes, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, Exception) and not isinstance(error, expected):
            log.error("A background task failed: %r", error, exc_info=error)

    async def finish(self, timeout: float | None = None) -> None:
        """Let the tasks end by themselves."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    async def aclose(self) -> None:
        """Cancel the tasks and wait for them, even inside a cancelled anyio scope."""
        with anyio.CancelScope(shield=True):
            while self._tasks:
                for task in self._tasks:
                    task.cancel()
                await self.finish()


class SupervisedTasks(OwnedTasks):
    """Tasks that nobody awaits. Their owner is told whenever one ends, and then looks at `error`."""

    def __init__(self, on_end: Callable[[], object]) -> None:
        super().__init__()
        self._on_end = on_end
        self.error: BaseException | None = None
        """The first that any of them has raised."""

    def _release(self, expected: ErrorTypes, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        self.error = self.error or error
        self._on_end()


async def wait_shielded(task: asyncio.Task[Any], timeout: float | None = None) -> None:
    """Wait for a clean-up on behalf of a cancelled caller. Without the shield, an anyio scope would cancel the wait."""
    with anyio.CancelScope(shield=True):
        await asyncio.wait([task], timeout=timeout)


async def wait_for_event(event: asyncio.Event, timeout: float) -> None:
    """Wait until the event is set or the time has passed, and clear the event."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    event.clear()


async def in_parallel(work: Callable[[T], Awaitable[None]], items: Collection[T], limit: int) -> None:
    """Await `work` for each item, so many at a time. The first error ends the rest, and is raised as it is."""
    remaining = iter(items)

    async def work_through() -> None:
        for item in remaining:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(limit, len(items))):
                group.create_task(work_through())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


def resolve_future(future: asyncio.Future[T], result: T | Exception) -> None:
    """Give a future its result or its error, unless its caller has been cancelled."""
    if future.done():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
        future.exception()  # This marks the error as seen, as the caller may be cancelled before it looks.
    else:
        future.set_result(result)
