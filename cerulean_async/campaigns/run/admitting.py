"""Let a stage's tasks be placed as what they need comes in, but for those that are blocked or need not run."""

import itertools
from collections import Counter

from cerulean_async.campaigns.policy import Preferences, RetryHistory
from cerulean_async.campaigns.reports import Event
from cerulean_async.campaigns.run import skipping
from cerulean_async.campaigns.run.stage_progress import StageProgress
from cerulean_async.campaigns.state import task_table
from cerulean_async.concurrency import clock


class Admitter:
    """Takes the tasks that the stage holds, and blocks, skips or admits each. Canaries go first."""

    def __init__(self, progress: StageProgress) -> None:
        self._progress = progress
        self.ready: list[int] = []
        """The tasks that have all they need, and are not in the backlog yet."""
        self._behind_canaries: dict[int, RetryHistory] = {}
        self._has_admitted = False
        self._has_released = False

    async def sort_held_tasks(self) -> None:
        """Deal with the held tasks that need wait no longer."""
        progress = self._progress
        decisions = progress.needs.decide()
        for number in decisions.abandoned:
            progress.abandon(number)
        if decisions.blocked:
            await self._block(decisions.blocked)
        if decisions.ready and progress.plan.stage.needs:
            await progress.database.call(task_table.clear_waiting, decisions.ready)
        self.ready += decisions.ready

    async def keep_admitting(self) -> None:
        changed = self._progress.context.subscribe()
        while True:
            await self.sort_held_tasks()
            if self.ready:
                await skipping.skip_done_tasks(self._progress, self.ready)
                await self._admit(self.ready)
                self.ready = []
            await changed.wait()
            changed.clear()

    async def release_after_canaries(self) -> None:
        """Put the tasks that wait behind the canaries in the backlog, if their time has come."""
        progress = self._progress
        if not (waiting := self._behind_canaries):
            return
        if not progress.stop_reason and progress.canaries.let_others_start(clock.now()):
            self._behind_canaries = {}
            progress.canaries.numbers.clear()
            if not self._has_released:  # This reads all of the stage's rows, and so must not happen for each group.
                self._has_released = True
                await progress.database.call(task_table.set_canaries, progress.plan.name, [])
            self._add_to_backlog(waiting)
        elif progress.canaries.would_wait_for_ever(progress.never_ending):
            self._behind_canaries = {}
            progress.unfinished.difference_update(waiting)

    async def _block(self, failures: dict[int, str]) -> None:
        progress = self._progress
        await progress.database.call(task_table.set_blocked, failures)
        for number, failure in failures.items():
            progress.stop_waiting_for(number)
            progress.canaries.numbers.discard(number)
            progress.needs.finish(number, failure=failure)
        for failure, count in Counter(failures.values()).items():
            progress.emit(Event("blocked", f"{count:,} blocked: {failure}", progress.plan.name))
        progress.notify()

    async def _admit(self, numbers: list[int]) -> None:
        """Put the unfinished ones of these tasks in the backlog: the canaries now, and the others after them."""
        progress, canaries = self._progress, self._progress.canaries
        if not (tasks := {number: progress.held.pop(number) for number in numbers if number in progress.unfinished}):
            return
        progress.has_ready_tasks.set()
        if not self._has_admitted:
            self._has_admitted = True
            if canaries.choose(list(tasks), progress.counts):
                await progress.database.call(task_table.set_canaries, progress.plan.name, list(canaries.numbers))
            canaries.start_waiting(clock.now())
        self._add_to_backlog({number: tasks.pop(number) for number in list(tasks) if number in canaries.numbers})
        self._behind_canaries |= tasks

    def _add_to_backlog(self, tasks: dict[int, RetryHistory]) -> None:
        for history, numbers in itertools.groupby(tasks, key=lambda number: tasks[number]):
            self._progress.backlog.put(Preferences(history), list(numbers))
        self._progress.notify()
