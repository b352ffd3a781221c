"""Trying again, with growing pauses. `Attempts` is the loop, and `retry` is its most common use."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable
from typing import Self, TypeVar

from cerulean_async.concurrency import clock
from cerulean_async.errors import TRANSIENT_ERRORS
from cerulean_async.log import log

T = TypeVar("T")

_random = random.SystemRandom()  # It neither uses nor disturbs the seed of the caller's own simulation.


class Backoff:
    """Pauses that double up to a ceiling.

    Each is shortened at random by up to the fraction `jitter`, so that the clients of a server that was down do not all
    come back at the same moment.
    """

    def __init__(self, first: float, longest: float, *, jitter: float = 0.25) -> None:
        self._first = first
        self._longest = longest
        self._jitter = jitter
        self._next = first

    def next(self) -> float:
        pause = min(self._next, self._longest)
        self._next = pause * 2
        return pause * _random.uniform(1 - self._jitter, 1)

    def reset(self) -> None:
        self._next = self._first


class Attempts:
    """The retry loop: `async for _ in Attempts(...)` runs its body at once, and again after each pause.

    The last attempt begins when `timeout` seconds have passed, and then the loop ends.
    """

    def __init__(self, pauses: Backoff, timeout: float = math.inf) -> None:
        self._pauses = pauses
        self._deadline = clock.now() + timeout
        self._next_is_due = True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> None:
        if self._next_is_due:
            self._next_is_due = False
            return
        time_left = self._deadline - clock.now()
        if time_left <= 0:
            raise StopAsyncIteration
        await asyncio.sleep(min(self._pauses.next(), time_left))

    def skip_pause(self) -> None:
        """Let the next attempt begin at once, even after the deadline."""
        self._next_is_due = True


def _log_outage(error: Exception) -> None:
    log.warning("Going on when the cluster answers again: %s", error)


async def retry(
    step: Callable[[], Awaitable[T]],
    timeout: float = math.inf,
    *,
    on: tuple[type[Exception], ...] = TRANSIENT_ERRORS,
    pauses: Backoff | None = None,
    report: Callable[[Exception], object] = _log_outage,
) -> T:
    """Repeat a step while it raises one of the errors `on`. After `timeout` seconds, raise the last of them.

    The step must be safe to repeat. `report` gets each error that is not raised.
    """
    deadline = clock.now() + timeout
    async for _ in Attempts(pauses or Backoff(0.25, 8), timeout):
        try:
            return await step()
        except on as error:
            last_error = error
            if clock.now() < deadline:
                report(error)
    raise last_error
