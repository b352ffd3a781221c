"""Making sure that a `LOST` job has ended before its items run again.

Such a job may still be running, and be missing only from the scheduler's listings.
"""

import asyncio
from collections.abc import Awaitable, Callable

from cerulean_async.concurrency import Attempts, Backoff
from cerulean_async.errors import TRANSIENT_ERRORS
from cerulean_async.functions.storage.folder import retry_through_outages
from cerulean_async.jobs import JobInfo, Outcome
from cerulean_async.log import log
from cerulean_async.schedulers.scheduler import Scheduler, pool_support


async def end_lost_job(scheduler: Scheduler, wait_for_job: Callable[[], Awaitable[JobInfo]]) -> JobInfo:
    """Cancel a job for as long as it is `LOST`, and return how it has ended once it is certain not to run."""
    lost: JobInfo | None = None
    async for _ in Attempts(Backoff(0.5, pool_support(scheduler).settings.poll_interval)):
        info = await wait_for_job()
        if info.outcome is Outcome.LOST and not lost:
            lost = info
        # A job without a key has lost its record, and its id may be another job's by now.
        if not lost or not info.key or info.outcome not in (Outcome.LOST, Outcome.CANCELLED):
            break
        try:
            await _stop_job(scheduler, info.job_id)
        except TRANSIENT_ERRORS as error:
            log.warning("The items of the lost job %s wait until it can be cancelled: %s", info.job_id, error)
        else:
            info = await wait_for_job()
            break
    # Our own cancel must not count as the user's, after which the items would not run again.
    return lost if lost and info.outcome is Outcome.CANCELLED else info


async def _stop_job(scheduler: Scheduler, job_id: str) -> None:
    never_started = await retry_through_outages(scheduler, lambda: scheduler.withdraw(job_id))
    await scheduler.cancel(job_id)
    if not never_started:  # The signal takes time to end a job, and the listings may not show when it has.
        await asyncio.sleep(pool_support(scheduler).settings.grace_period)
