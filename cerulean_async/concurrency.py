"""Ownership of tasks, and of everything else that belongs to one event loop."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")


class OwnedTasks:
    """Tasks that serve many callers, so that no caller's cancellation or context reaches them."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work, name="cerulean:worker", context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._release)
        return task

    def _release(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Its callers may all have left, and then nobody needs to hear of it.

    async def finish(self, timeout: float | None = None) -> None:
        """Let the tasks end by themselves."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    async def aclose(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await self.finish()


class Closeable(Protocol):
    async def aclose(self) -> None: ...


R = TypeVar("R", bound=Closeable)

_keepers: set[asyncio.Task[None]] = set()  # A loop holds its tasks weakly, and an owner may be dropped unclosed.


class LoopLocal(Generic[R]):
    """One resource for each event loop, made on first use and closed by `aclose` or when its loop winds down."""

    def __init__(self, create: Callable[[], R]) -> None:
        self._create = create
        self._held: dict[asyncio.AbstractEventLoop, tuple[R, asyncio.Event, asyncio.Task[None]]] = {}

    def get(self) -> R:
        loop = asyncio.get_running_loop()
        if loop not in self._held:
            resource, released = self._create(), asyncio.Event()
            keeper = loop.create_task(self._keep(resource, released), name="cerulean:keeper")
            _keepers.add(keeper)
            keeper.add_done_callback(_keepers.discard)
            self._held[loop] = resource, released, keeper
        return self._held[loop][0]

    async def _keep(self, resource: R, released: asyncio.Event) -> None:
        try:
            await released.wait()
        finally:  # `asyncio.run` cancels what is left, which is the last chance to close anything.
            try:
                await resource.aclose()
            finally:
                del self._held[asyncio.get_running_loop()]

    async def aclose(self) -> None:
        if held := self._held.get(asyncio.get_running_loop()):
            _, released, keeper = held
            released.set()
            await asyncio.shield(keeper)


class Backoff:
    """Pauses that double up to a ceiling."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self._next = first

    def next(self) -> float:
        pause = min(self._next, self._longest)
        self._next = pause * 2
        return pause

    def reset(self) -> None:
        self._next = self._first
