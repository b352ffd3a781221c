"""Making sure that a `LOST` job has ended before its items run again. It may only be missing from the listings."""

import asyncio
from collections.abc import Awaitable, Callable

from cerulean_async.concurrency.retry import Backoff
from cerulean_async.errors import TRANSIENT_ERRORS
from cerulean_async.functions.outages import despite_outages
from cerulean_async.jobs.info import JobInfo, Outcome
from cerulean_async.log import log
from cerulean_async.schedulers.scheduler import Scheduler, pool_support


async def end_lost_job(scheduler: Scheduler, ending: Callable[[], Awaitable[JobInfo]]) -> JobInfo:
    """How the job has ended, once it is certain not to run. `ending` waits for it as long as it is seen alive."""
    info = lost = await ending()
    if lost.outcome is not Outcome.LOST:
        return lost
    pauses, cancelled = Backoff(0.5, pool_support(scheduler).settings.poll_interval), False
    # Without its record, which has the key, the id may be another job's.
    while not cancelled and info.key and info.outcome in (Outcome.LOST, Outcome.CANCELLED):
        try:
            never_started = await despite_outages(scheduler, lambda: scheduler.withdraw(lost.job_id))
            await scheduler.cancel(lost.job_id)
        except TRANSIENT_ERRORS as error:
            log.warning("The items of the lost job %s wait until it can be cancelled: %s", lost.job_id, error)
            await asyncio.sleep(pauses.next())
        else:
            cancelled = True
            if not never_started:  # The signal takes time to end a job, and the listings may not show when it has.
                await asyncio.sleep(pool_support(scheduler).settings.grace_period)
        info = await ending()
    return lost if info.outcome is Outcome.CANCELLED else info
