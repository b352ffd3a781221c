"""Keep a task from running beside an earlier job of its own, which was `LOST` or which the database does not know."""

import asyncio
import contextlib

from cerulean_async.campaigns.policy import Attempt
from cerulean_async.campaigns.reports import Event
from cerulean_async.campaigns.run.session import ClusterSession
from cerulean_async.campaigns.state import attempt_table
from cerulean_async.errors import UnknownJobError
from cerulean_async.jobs import JobInfo, Outcome
from cerulean_async.schedulers.scheduler import backend_of
from cerulean_async.text import first_few

_IDS_SHOWN = 10


async def wait_for_final_ending(session: ClusterSession, attempt: Attempt) -> JobInfo:
    """Wait until the attempt's job has ended. A lost job may be alive, so it is ended before its task is retried."""
    info = await session.wait(attempt)
    if info.outcome is not Outcome.LOST:
        return info
    attempt.cancelling = True
    await session.database.call(attempt_table.note_intent, [attempt])
    if await session.through_outages(_end_lost_job, session, attempt):
        # The signal takes time to end a job, and the listings may not show when it has.
        await asyncio.sleep(backend_of(session.scheduler).settings.grace_period)
    last = await session.wait(attempt)
    return info if last.outcome is Outcome.CANCELLED else last


async def _end_lost_job(session: ClusterSession, attempt: Attempt) -> bool:
    """Withdraw and cancel the job. Return whether it may have been running."""
    if not attempt.job_id or not await session.has_job(attempt):
        return False
    never_started = await session.scheduler.withdraw(attempt.job_id)
    await session.scheduler.cancel(attempt.job_id)
    return not never_started


async def wait_for_untracked_jobs(session: ClusterSession) -> None:
    """Wait for this campaign's jobs that the database does not follow, as after it was restored from a backup.

    Which tasks they run is not known, so any task that was started here meanwhile might run twice at once.
    """
    if not session.may_have_untracked_jobs:
        return
    prefix = attempt_table.key_prefix(session.database.label)
    jobs = [job for job in await session.scheduler.list_jobs() if (job.key or "").startswith(prefix)]
    if untracked := await session.database.call(attempt_table.untracked_jobs, [job for job in jobs if not job.outcome]):
        ids = first_few([job.job_id for job in untracked], _IDS_SHOWN)
        message = f"waiting for {len(untracked):,} jobs on {session.name} that the database has lost track of: {ids}"
        session.emit(Event("warning", message, cluster=session.name))
    for job in untracked:
        with contextlib.suppress(UnknownJobError):
            await session.scheduler.wait(job.job_id)
    session.may_have_untracked_jobs = False
