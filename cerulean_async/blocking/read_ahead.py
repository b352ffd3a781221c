"""Taking an async generator's items in batches, as a trip between two threads costs far more than most items."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Generic, TypeVar

from cerulean_async.concurrency import wait_shielded

T = TypeVar("T")


class ReadAhead(Generic[T]):
    """Gives the items that come without a pause together. Beyond those it asks for one more, so it holds little."""

    def __init__(self, items: AsyncGenerator[T, None]) -> None:
        self._items = items
        self._ready: list[T] = []
        self._ending: BaseException | None = None
        self._wanted = False
        self._changed = asyncio.Event()
        self._reader: asyncio.Task[None] | None = None

    async def take(self) -> list[T]:
        """At least one item, or none at the end. An error is raised after the items that came before it."""
        if not self._ready and self._ending is None:
            self._wanted = True
            self._changed.clear()
            if not self._reader or self._reader.done():
                self._reader = asyncio.create_task(self._read(), name="cerulean:blocking")
            try:
                await self._changed.wait()
            finally:
                self._wanted = False
        batch, self._ready = self._ready, []
        if batch or self._ending is None or isinstance(self._ending, StopAsyncIteration):
            return batch
        raise self._ending

    async def aclose(self) -> None:
        if self._reader and self._reader.cancel():
            await wait_shielded(self._reader)
        await self._items.aclose()

    async def _read(self) -> None:
        try:
            while self._wanted:
                item = await anext(self._items)  # Meanwhile `take` may replace the list.
                self._ready.append(item)
                self._changed.set()
        except BaseException as error:
            self._ending = error
            self._changed.set()
