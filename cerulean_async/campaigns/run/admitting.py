"""Let a stage's tasks be placed as what they need comes in, but for those that are blocked or need not run."""

from cerulean_async.campaigns.run import skipping
from cerulean_async.campaigns.run.stage_progress import StageProgress
from cerulean_async.campaigns.state import task_table


class Admitter:
    """Takes the tasks that the stage holds, and blocks, skips or admits each."""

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
        self.ready += decisions.ready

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
