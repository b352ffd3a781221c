"""Skip the tasks that are done already, by a stage's `skip_if_exists` or by the caller's `already_done`."""

import asyncio

from cerulean_async.campaigns.reports import AlreadyDone, Task, TaskState
from cerulean_async.campaigns.run.files import StageFiles
from cerulean_async.campaigns.run.session import CampaignSession
from cerulean_async.campaigns.run.stage_progress import StageProgress
from cerulean_async.campaigns.state import task_table

_TASKS_AT_ONCE = 2000
_PARALLEL_LOOKUPS = 16


async def skip_done_tasks(
    progress: StageProgress, session: CampaignSession, numbers: list[int], already_done: AlreadyDone | None
) -> None:
    template = progress.plan.stage.skip_if_exists
    if not template and not already_done:
        return
    for start in range(0, len(numbers), _TASKS_AT_ONCE):
        tasks = await progress.database.call(task_table.get_many, numbers[start : start + _TASKS_AT_ONCE])
        if template:
            await _skip_existing(progress, session, tasks, template)
        if already_done:
            await _ask_caller(progress, [task for task in tasks if task.number in progress.unfinished], already_done)


async def _skip_existing(progress: StageProgress, session: CampaignSession, tasks: list[Task], template: str) -> None:
    """Skip the tasks whose result is on any of the stage's clusters."""
    for name in progress.plan.clusters:
        # What an unsuccessful attempt left behind may be half a result.
        tasks = [task for task in tasks if not task.attempts and task.number in progress.unfinished]
        if tasks:
            cluster = session.connect(name)
            found = await cluster.through_outages(StageFiles(progress.plan, cluster).exist, template, tasks)
            done = [task.number for task, exists in zip(tasks, found, strict=True) if exists]
            reason = f"its result is on {name}"
            await asyncio.gather(*(progress.finish_task(number, TaskState.SKIPPED, reason=reason) for number in done))


async def _ask_caller(progress: StageProgress, tasks: list[Task], already_done: AlreadyDone) -> None:
    remaining = iter(tasks)

    async def look_up_remaining() -> None:
        for task in remaining:
            if await already_done(task):
                await progress.finish_task(task.number, TaskState.SKIPPED, reason="it is done already")

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(_PARALLEL_LOOKUPS):
                group.create_task(look_up_remaining())
    except ExceptionGroup as errors:  # The caller expects its own error, and no group.
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
