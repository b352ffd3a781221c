"""What `ClusterExecutor` needs of a `FunctionPool`. It loads cloudpickle, so import it only on first use."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Sequence

from cerulean_async.concurrency import retry
from cerulean_async.functions.packing.captured import CapturedCall, capture, capture_chunk
from cerulean_async.functions.plan.chunks import MAX_JOBS, ItemResult
from cerulean_async.functions.pool import FunctionPool
from cerulean_async.functions.run.calls import MapOptions, run_calls
from cerulean_async.schedulers.scheduler import pool_support

__all__ = ["MAX_JOBS", "CallPool", "CapturedCall", "ItemResult", "capture", "capture_chunk"]


class CallPool(FunctionPool):
    """Also runs calls that have been captured one by one. None is ever tried again."""

    async def prepare(self) -> int | None:
        """Do what must come before any submit and may take long. Return how many jobs may run at once."""
        await retry(self._scheduler.describe, pool_support(self._scheduler).settings.submit_timeout)
        await self._interpreter()
        return await self._running_limit()

    async def run_calls(
        self, calls: Sequence[CapturedCall], max_running: int | None, on_job: Callable[[int, str], object]
    ) -> AsyncGenerator[list[ItemResult], None]:
        """Run the calls as one array. `on_job` is told the position of each, and its job's id."""
        options = MapOptions(
            job=self._job,
            python=await self._interpreter(),
            max_running=max_running,
            retries=0,
            return_exceptions=True,
            on_job=lambda items, job_id: on_job(items.start, job_id),
        )
        async with contextlib.aclosing(run_calls(self._scheduler, calls, options)) as batches:
            async for batch in batches:
                yield batch
