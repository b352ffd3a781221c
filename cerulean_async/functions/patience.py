"""Riding out lost links and scheduler outages."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from cerulean_async.concurrency import Backoff
from cerulean_async.errors import TRANSIENT_ERRORS

T = TypeVar("T")

log = logging.getLogger("cerulean_async")


async def patiently(step: Callable[[], Awaitable[T]], limit: float = math.inf) -> T:
    """`step` must be safe to repeat."""
    pauses, deadline = Backoff(0.25, 10), time.monotonic() + limit
    while True:
        try:
            return await step()
        except TRANSIENT_ERRORS as error:
            if time.monotonic() > deadline:
                raise
            log.warning("The map goes on when the cluster answers again: %s", error)
        await asyncio.sleep(pauses.next())
