"""How long a running map keeps trying when the cluster fails."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from cerulean_async.concurrency.retry import retry
from cerulean_async.errors import RecordError
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

T = TypeVar("T")


async def retry_through_outages(scheduler: Scheduler, step: Callable[[], Awaitable[T]]) -> T:
    """Repeat a step for ever while the link is down, and for `submit_timeout` while the state directory fails."""
    return await retry(lambda: retry(step, pool_support(scheduler).settings.submit_timeout, on=(RecordError,)))
