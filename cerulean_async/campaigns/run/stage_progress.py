"""Where each task of a running stage is, and what follows when one ends: a retry, a finished task, or a stop."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable

from cerulean_async.campaigns.plan.stages import StagePlan
from cerulean_async.campaigns.policy import Attempt, RetryHistory, Window, placement, retries, stopping
from cerulean_async.campaigns.reports import REFUSED, Event, Task, TaskState, describe_ending, task_event
from cerulean_async.campaigns.state import attempt_table, status, task_table
from cerulean_async.campaigns.state.database import Database
from cerulean_async.concurrency import clock
from cerulean_async.errors import CeruleanError
from cerulean_async.jobs import JobInfo, Outcome

RETRY_HINT = "Mend the cause, and retry the campaign's failed tasks."


class StageProgress:
    """The state of one stage that all its clusters share. It writes each change to the database, then reports it."""

    def __init__(self, plan: StagePlan, database: Database, emit: Callable[[Event], None]) -> None:
        self.plan = plan
        self.database = database
        self.emit = emit
        self.backlog = placement.Backlog()
        self.canaries = stopping.Canaries(plan.properties)
        self.unfinished: set[int] = set()
        """The tasks that the stage still waits for."""
        self.cluster_of: dict[int, str] = {}
        """The cluster that has each task which is out of the backlog."""
        self.stop_reason: str | None = None
        self.was_cancelled = False
        """Whether the stage stopped because the whole campaign was cancelled."""
        self.unknown_ending: str | None = None
        """Says which job could not be followed. It may be running, so the next stage must not start."""
        self._subscribers: list[asyncio.Event] = []
        self._counts: Counter[TaskState] = Counter()
        self._unfollowed: set[int] = set()
        self._behind_canaries: dict[int, RetryHistory] = {}

    async def load(self) -> None:
        """Read what earlier runs did. If a failed canary or the threshold stopped them, this one stops too."""
        self._counts = (await self.database.call(status.stage_status, self.plan.name)).counts
        if self.plan.properties.canary_count:
            for task in await self.database.call(task_table.open_canaries, self.plan.name):
                self.canaries.numbers.add(task.number)
                self._stop_if_canary_failed(task)
        self._stop_at_failure_threshold()

    def subscribe(self) -> asyncio.Event:
        """Return an event that is set whenever there may be something new to do."""
        self._subscribers.append(event := asyncio.Event())
        return event

    def notify(self) -> None:
        for event in self._subscribers:
            event.set()

    def stop(self, reason: str, *, was_cancelled: bool = False) -> None:
        """Stop the stage. Only the first reason counts."""
        if not self.stop_reason:
            self.stop_reason = reason
            self.was_cancelled = was_cancelled
        self.notify()

    async def admit(self, pending: dict[int, RetryHistory]) -> None:
        """Put the unfinished ones of these tasks in the backlog: the canaries now, and the others after them."""
        numbers = [number for number in pending if number in self.unfinished]
        if self.canaries.choose(numbers, self._counts):
            await self.database.call(task_table.set_canaries, self.plan.name, list(self.canaries.numbers))
        self.canaries.start_waiting(clock.now())
        self._behind_canaries = {number: pending[number] for number in numbers if number not in self.canaries.numbers}
        self._add_to_backlog({number: pending[number] for number in numbers if number in self.canaries.numbers})

    async def release_after_canaries(self) -> None:
        """Put the tasks that wait behind the canaries in the backlog, if their time has come."""
        if not (waiting := self._behind_canaries):
            return
        if not self.stop_reason and self.canaries.let_others_start(clock.now()):
            self._behind_canaries = {}
            self.canaries.numbers.clear()
            await self.database.call(task_table.set_canaries, self.plan.name, [])
            self._add_to_backlog(waiting)
        elif self.canaries.would_wait_for_ever(self._unfollowed):
            self._behind_canaries = {}
            self.unfinished.difference_update(waiting)

    def _add_to_backlog(self, tasks: dict[int, RetryHistory]) -> None:
        for history, numbers in itertools.groupby(tasks, key=lambda number: tasks[number]):
            self.backlog.put(placement.Preferences(history), list(numbers))
        self.notify()

    def take(self, window: Window) -> dict[int, placement.Preferences]:
        """Give the window's cluster its share of the backlog."""
        taken = self.backlog.take(window)
        self.cluster_of.update(dict.fromkeys(taken, window.name))
        return taken

    def put_back(self, number: int, preferences: placement.Preferences) -> None:
        """Return a task from its cluster to the backlog."""
        del self.cluster_of[number]
        self.backlog.put(preferences, [number])
        self.notify()

    def stop_waiting_for(self, number: int) -> None:
        self.unfinished.discard(number)
        self.cluster_of.pop(number, None)

    async def job_ended(self, attempt: Attempt, info: JobInfo) -> Task:
        """Record the end of a job, and retry or finish its task. One with downloads is left `FETCHING`."""
        if info.outcome is Outcome.SUCCEEDED:
            retry = retries.RetryDecision(None, info.reason)
            state = TaskState.FETCHING if self.plan.stage.download else TaskState.SUCCEEDED
        else:
            retry = retries.decide_retry(attempt, info, self.plan.clusters.values(), self.plan.properties)
            state = TaskState.PENDING if retry.history else TaskState.FAILED
        task = await self.database.call(attempt_table.note_ending, attempt, info, state, retry.reason, retry.history)
        if not attempt.planned:
            self.stop_waiting_for(task.number)
        elif retry.history:
            self.emit(task_event("retrying", task, f"{_ending(task)} on {attempt.cluster}; trying again"))
            self.put_back(task.number, placement.Preferences(retry.history))
        elif state is not TaskState.FETCHING:
            self._count_finished(task)
        return task

    async def job_cannot_be_followed(self, attempt: Attempt, error: CeruleanError) -> None:
        """Go on without the job. It may be running, so its attempt stays open for a later run."""
        task = await self.database.call(task_table.get, attempt.task)
        problem = f"job {attempt.job_id} on {attempt.cluster} cannot be followed: {error}"
        self.emit(task_event("warning", task, problem))
        if not self.unknown_ending:
            self.unknown_ending = f"how #{task.number} of {self.plan.name} ends is not known, as {problem}"
        self.stop_waiting_for(task.number)
        self._unfollowed.add(task.number)
        self.notify()

    async def task_refused(self, cluster: str, number: int, preferences: placement.Preferences, problem: str) -> None:
        """Offer the task again, or fail it if every cluster has refused it."""
        if next_offer := self.backlog.after_refusal(preferences, cluster):
            self.put_back(number, next_offer)
            return
        if preferences.history.too_little_time or preferences.history.too_little_memory:
            problem += "; a retry asked for more, which the cluster's max_time and max_mem can limit"
        await self.finish_task(number, TaskState.FAILED, REFUSED, f"{cluster}: {problem}")

    async def finish_task(
        self, number: int, state: TaskState, outcome: str | None = None, reason: str | None = None
    ) -> None:
        """Give a task that has no open attempt its final state."""
        self._count_finished(await self.database.call(task_table.set_state, number, state, outcome, reason))

    def _count_finished(self, task: Task) -> None:
        self.stop_waiting_for(task.number)
        self._counts[task.state] += 1
        place = f" on {task.cluster}" if task.cluster else ""
        detail = f": {_ending(task)}" if task.state is not TaskState.SUCCEEDED else ""
        self.emit(task_event(task.state.lower(), task, f"{task.state.lower()}{place}{detail}"))
        if task.state is not TaskState.FAILED:
            self.canaries.numbers.discard(task.number)
        self._stop_if_canary_failed(task)
        self._stop_at_failure_threshold()
        self.notify()

    def _stop_if_canary_failed(self, task: Task) -> None:
        if task.state is TaskState.FAILED and task.number in self.canaries.numbers:
            self.stop(f"canary #{task.number} of {self.plan.name} failed. {RETRY_HINT}")

    def _stop_at_failure_threshold(self) -> None:
        if reason := stopping.reason_to_stop(self.plan.name, self._counts, self.plan.properties):
            self.stop(f"{reason} {RETRY_HINT}")


def _ending(task: Task) -> str:
    return describe_ending(task.outcome, task.exit_code, task.reason)
