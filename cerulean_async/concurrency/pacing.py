"""Keeping long pieces of work from blocking the event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

_ITEMS_PER_TURN = 50  # It is small, as a task that wakes may have to wait for three such turns of the loop.
_SMALL_TEXT = 200_000


async def cooperatively(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with a turn for other tasks every so often."""
    for position, item in enumerate(items, 1):
        yield item
        if position % _ITEMS_PER_TURN == 0:
            await asyncio.sleep(0)


async def in_thread_if_large(size: int, work: Callable[[], T]) -> T:
    """Do the work in a thread if it would block the loop. `size` is about how many characters it goes through."""
    return work() if size < _SMALL_TEXT else await asyncio.to_thread(work)
