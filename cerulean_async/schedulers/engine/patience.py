"""Riding out lost links and scheduler outages."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from cerulean_async.concurrency import Backoff
from cerulean_async.errors import TRANSIENT_ERRORS
from cerulean_async.schedulers.engine.cluster import log

T = TypeVar("T")

RECORD_PATIENCE = 30
"""For how many seconds a call that waits goes on when the files that it needs cannot be read."""


async def patiently(
    step: Callable[[], Awaitable[T]],
    limit: float = math.inf,
    *,
    despite: tuple[type[Exception], ...] = TRANSIENT_ERRORS,
) -> T:
    """Repeat a step, which must be safe to repeat, until it works or `limit` seconds have passed."""
    pauses, deadline = Backoff(0.25, 8), time.monotonic() + limit
    while True:
        try:
            return await step()
        except despite as error:
            if time.monotonic() > deadline:
                raise
            log.warning("Going on when the cluster answers again: %s", error)
        await asyncio.sleep(pauses.next())
