"""Skip the tasks that are done already, by a stage's `skip_if_exists` or by the caller's `already_done`."""

import asyncio

from cerulean_async.campaigns.reports import REFUSED, AlreadyDone, Task, TaskState
from cerulean_async.campaigns.run.files import StageFiles
from cerulean_async.campaigns.run.session import CLUSTER_WIDE_ERRORS, ClusterSession
from cerulean_async.campaigns.run.stage_progress import StageProgress
from cerulean_async.campaigns.state import task_table
from cerulean_async.concurrency import in_parallel
from cerulean_async.errors import CeruleanError

_TASKS_AT_ONCE = 2000
_PARALLEL_LOOKUPS = 16


async def skip_done_tasks(progress: StageProgress, numbers: list[int]) -> None:
    template, already_done = progress.plan.stage.skip_if_exists, progress.context.already_done
    if not template and not already_done:
        return
    for start in range(0, len(numbers), _TASKS_AT_ONCE):
        await progress.context.wait_for_reader()
        tasks = await progress.database.call(task_table.skippable, numbers[start : start + _TASKS_AT_ONCE])
        bases = dict(zip((task.number for task in tasks), (await progress.current_bases(tasks))[0], strict=True))
        if template:
            await _skip_existing(progress, tasks, bases, template)
        if already_done:
            tasks = [task for task in tasks if task.number in progress.unfinished]
            await _ask_caller(progress, tasks, bases, already_done)


async def _skip_existing(
    progress: StageProgress, tasks: list[Task], bases: dict[int, str | None], template: str
) -> None:
    """Skip the tasks whose result is on any of the stage's clusters."""
    for name in progress.plan.clusters:
        # What an unsuccessful attempt left behind may be half a result.
        tasks = [task for task in tasks if not task.attempts and task.number in progress.unfinished]
        if tasks:
            cluster = progress.context.session.connect(name)
            found = await cluster.through_outages(StageFiles(progress.plan, cluster).exist, template, tasks)
            done = [task for task, exists in zip(tasks, found, strict=True) if exists]
            if progress.stored.grouped_by:
                await _download_results(progress, cluster, done)
                done = [task for task in done if task.number in progress.unfinished]
            reason = f"its result is on {name}"
            await asyncio.gather(*(_skip(progress, task.number, reason, bases[task.number]) for task in done))


async def _download_results(progress: StageProgress, cluster: ClusterSession, tasks: list[Task]) -> None:
    """Fetch what there is of the tasks' downloads, as the tasks that need them may run elsewhere."""
    files = StageFiles(progress.plan, cluster)

    async def download(task: Task) -> None:
        try:
            await cluster.through_outages(progress.downloader.download, files, task, 0)
        except CLUSTER_WIDE_ERRORS:
            raise
        except (OSError, CeruleanError) as error:
            problem = f"its result is on {cluster.name}, but cannot be downloaded: {error}"
            await progress.finish_without_job(task.number, TaskState.FAILED, REFUSED, problem)

    await in_parallel(download, tasks, _PARALLEL_LOOKUPS)


async def _ask_caller(
    progress: StageProgress, tasks: list[Task], bases: dict[int, str | None], already_done: AlreadyDone
) -> None:
    async def look_up(task: Task) -> None:
        if await already_done(task):
            await _skip(progress, task.number, "it is done already", bases[task.number])

    await in_parallel(look_up, tasks, _PARALLEL_LOOKUPS)


async def _skip(progress: StageProgress, number: int, reason: str, basis: str | None) -> None:
    await progress.finish_without_job(number, TaskState.SKIPPED, None, reason, basis)
