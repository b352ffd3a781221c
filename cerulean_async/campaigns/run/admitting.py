"""Let a stage's tasks be placed as what they need comes in, but for those that are blocked or need not run."""

import asyncio

from cerulean_async.campaigns.policy import staleness
from cerulean_async.campaigns.reports import TaskState
from cerulean_async.campaigns.run import skipping
from cerulean_async.campaigns.run.stage_progress import StageProgress
from cerulean_async.campaigns.state import task_table

_TASKS_AT_ONCE = 2000


class Admitter:
    def __init__(self, progress: StageProgress) -> None:
        self._progress = progress
        self.ready: list[int] = []
        """The tasks that have all they need, and are not in the backlog yet."""

    async def sort_held_tasks(self) -> None:
        """Deal with the held tasks that need wait no longer."""
        progress = self._progress
        decisions = progress.needs.decide()
        for number in decisions.abandoned:
            progress.abandon(number)
        if decisions.blocked:
            await progress.block(decisions.blocked)
        if decisions.ready and progress.plan.stage.needs:
            await progress.database.call(task_table.clear_waiting, decisions.ready)
        doubtful = [number for number in decisions.ready if number in progress.needs.stale_by_needs]
        for start in range(0, len(doubtful), _TASKS_AT_ONCE):
            await self._keep_unchanged_results(doubtful[start : start + _TASKS_AT_ONCE])
        self.ready += [number for number in decisions.ready if number in progress.unfinished]

    async def keep_admitting(self) -> None:
        progress = self._progress
        changed = progress.context.subscribe()
        while True:
            await self.sort_held_tasks()
            if self.ready:
                await skipping.skip_done_tasks(progress, self.ready)
                await progress.admit(self.ready)
                self.ready = []
            await changed.wait()
            changed.clear()

    async def _keep_unchanged_results(self, numbers: list[int]) -> None:
        """Compare each result's basis with today's once more. What it waited for may not have had to run after all."""
        progress, database = self._progress, self._progress.database
        tasks = [task for task in await database.call(task_table.get_many, numbers) if task.state is TaskState.STALE]
        numbers = [task.number for task in tasks]
        stored, (current, _) = await asyncio.gather(
            database.call(task_table.stored_bases, numbers), progress.current_bases(tasks)
        )
        reasons = dict(zip(numbers, map(staleness.why_stale, stored, current), strict=True))
        await database.call(task_table.set_stale, reasons)
        for task in await database.call(task_table.get_many, [number for number in numbers if not reasons[number]]):
            progress.count_finished(task)
