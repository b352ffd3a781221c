"""Cancel a campaign's jobs, and a run of it in any process."""

import asyncio
from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import Any

from cerulean_async.campaigns.errors import CampaignBusyError, CampaignStateError
from cerulean_async.campaigns.policy import RETRIED, Attempt
from cerulean_async.campaigns.reports import Event, Status, TaskState, task_event
from cerulean_async.campaigns.run.session import CampaignSession, ClusterSession, open_session
from cerulean_async.campaigns.state import attempt_table, campaign_tables, database, paths, status, task_table
from cerulean_async.errors import CeruleanError, DeadlineError
from cerulean_async.jobs import Outcome
from cerulean_async.log import campaign_log

CANCELLED_REASON = "the campaign was cancelled."
_CANCEL_TIMEOUT = 180


async def cancel_campaign(state_file: Path, options: Mapping[str, Any]) -> Status:
    """End every job of the campaign, even on a full disk. A process that is running it is asked to do so first."""
    await asyncio.to_thread(status.read_status, state_file)  # This refuses a campaign that has never been run.
    try:
        await _ask_owner_to_cancel(state_file)
        return await _cancel_as_owner(state_file, options, in_memory=False)
    except CampaignStateError as error:
        if not database.is_disk_error(error):
            raise
        campaign_log.warning("The jobs are being cancelled, but only the next run can note it: %s", error)
    return await _cancel_as_owner(state_file, options, in_memory=True)


async def _ask_owner_to_cancel(state_file: Path) -> None:
    request = paths.cancel_request(state_file)
    try:
        async with asyncio.timeout(2 * _CANCEL_TIMEOUT):
            await asyncio.to_thread(request.touch)
            while await asyncio.to_thread(paths.is_owned, state_file):
                await asyncio.to_thread(request.touch)  # A run that has only just begun removes it.
                await asyncio.sleep(0.25)
    except TimeoutError:
        raise CampaignBusyError(
            "the process that runs the campaign does not answer; end it, and cancel again"
        ) from None
    except OSError as error:
        raise CampaignStateError(f"cannot create {request}: {error.strerror}") from error


async def _cancel_as_owner(state_file: Path, options: Mapping[str, Any], *, in_memory: bool) -> Status:
    async with open_session(state_file, options, lambda _: None, in_memory=in_memory) as session:
        await session.database.call(campaign_tables.set_stopped, CANCELLED_REASON)
        if errors := await cancel_jobs(session):
            raise errors[0]
        return await session.status()


async def cancel_jobs(session: CampaignSession, stage: str | None = None) -> list[CeruleanError]:
    """End the jobs of one stage or of all. Return an error for each cluster on which some may be left."""
    attempts = await session.database.call(attempt_table.open_attempts, stage)
    by_cluster: dict[str, list[Attempt]] = {}
    for attempt in attempts:
        attempt.cancelling = True
        by_cluster.setdefault(attempt.cluster, []).append(attempt)
    await session.database.call(attempt_table.note_intent, attempts)
    errors = await asyncio.gather(*(_cancel_on(session.connect(name), own) for name, own in by_cluster.items()))
    return [error for error in errors if error]


async def _cancel_on(session: ClusterSession, attempts: list[Attempt]) -> CeruleanError | None:
    """Cancel these attempts on their cluster, and return the first error."""
    errors: list[CeruleanError] = []

    async def collecting_errors(step: Awaitable[None]) -> None:
        """One job's failure must not keep the others from being cancelled."""
        try:
            await step
        except CeruleanError as error:
            errors.append(error)

    try:
        async with asyncio.timeout(_CANCEL_TIMEOUT):
            await session.reach()
            unsettled = await session.database.call(attempt_table.unsettled_submissions, attempts)
            steps = [_cancel_unsettled(session, submission) for submission in unsettled]
            steps += [_cancel_job(session, attempt) for attempt in attempts if attempt.job_id]
            async with asyncio.TaskGroup() as group:
                for step in steps:
                    group.create_task(collecting_errors(step))
    except CeruleanError as error:
        errors.append(error)
    except TimeoutError:
        problem = f"the jobs on {session.name} have not ended within {_CANCEL_TIMEOUT} s of being cancelled"
        errors.append(DeadlineError(problem))
    if not errors:
        return None
    session.emit(
        Event("warning", f"jobs may be left on {session.name}; cancel again later: {errors[0]}", cluster=session.name)
    )
    return errors[0]


async def _cancel_unsettled(session: ClusterSession, submission: attempt_table.TaskSubmission) -> None:
    """Cancel what a crash left in doubt, without submitting it. The next run settles it under the same key."""
    job_ids = [info.job_id for info in await session.scheduler.list_jobs() if info.key == submission.key]
    await asyncio.gather(*map(session.scheduler.cancel, job_ids))
    for attempt in submission.attempts:
        await session.database.call(task_table.set_state, attempt.task, TaskState.CANCELLED)


async def _cancel_job(session: ClusterSession, attempt: Attempt) -> None:
    """Cancel the job and record how it ended, which it may have done by itself."""
    if await session.has_job(attempt):
        await session.scheduler.cancel(attempt.job_id or "")
    info = await session.wait(attempt)
    if info.outcome is Outcome.SUCCEEDED:
        has_downloads = await session.database.call(task_table.has_downloads, attempt.task)
        state = TaskState.FETCHING if has_downloads else TaskState.SUCCEEDED
    elif info.outcome is Outcome.CANCELLED or info.outcome in RETRIED:
        state = TaskState.CANCELLED
    else:
        state = TaskState.FAILED
    task = await session.database.call(attempt_table.note_ending, attempt, info, state, info.reason)
    if state is not TaskState.FETCHING:
        session.emit(task_event(state.lower(), task, f"{state.lower()} on {session.name}"))
