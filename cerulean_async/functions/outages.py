"""How long a map that is under way puts up with trouble on the cluster."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from cerulean_async.concurrency.retry import retry
from cerulean_async.errors import RecordError
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

T = TypeVar("T")


async def despite_outages(scheduler: Scheduler, step: Callable[[], Awaitable[T]]) -> T:
    """Repeat a step through a lost link however long that takes, and through a failing state directory for a while."""
    return await retry(lambda: retry(step, pool_support(scheduler).settings.submit_timeout, on=(RecordError,)))
