"""Where each task of a running stage is, and what follows when one ends: a retry, a finished task, or a stop."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence

from cerulean_async.campaigns.plan.inputs import InputDigests
from cerulean_async.campaigns.plan.stages import StagePlan
from cerulean_async.campaigns.policy import Attempt, RetryHistory, Window, placement, retries, stopping
from cerulean_async.campaigns.policy.needs import describe_failure
from cerulean_async.campaigns.reports import (
    REFUSED,
    Event,
    Task,
    TaskState,
    describe_counts,
    describe_ending,
    task_event,
)
from cerulean_async.campaigns.run.context import RunContext
from cerulean_async.campaigns.run.downloading import Downloader
from cerulean_async.campaigns.state import assessing, attempt_table, status, task_table
from cerulean_async.errors import CeruleanError
from cerulean_async.jobs import JobInfo, Outcome

RETRY_HINT = "Mend the cause, and retry the campaign's failed tasks."


class StageProgress:
    """The state of one stage that all its clusters share. It writes each change to the database, then reports it."""

    def __init__(self, plan: StagePlan, context: RunContext) -> None:
        self.plan = plan
        self.context = context
        self.database = context.session.database
        self.emit = context.session.emit
        self.notify = context.notify
        self.stored = context.stages[plan.name]
        self.needs = context.needs[plan.name]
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
        self.has_ready_tasks = asyncio.Event()
        """It is set when the first tasks have all that they need."""
        self.held: dict[int, RetryHistory] = {}
        """The tasks that are not in the backlog yet."""
        self.never_ending: set[int] = set()
        self.counts: Counter[TaskState] = Counter()
        """The counts at the start, plus the tasks that have finished since."""
        self.successors: dict[int, tuple[int, RetryHistory]] = {}
        """For a job of an earlier command, the task with the same parameters. That waits, as they may share files."""
        self.downloader = Downloader(plan, context.session, keep_newer=self.stored.is_tracked)
        self.has_started = False
        self._has_reported_end = False
        self._reporting_end = asyncio.Lock()

    @property
    def is_complete(self) -> bool:
        """Whether the stage had work and has seen all of it end. It may still be closing its clusters."""
        return self.has_started and not (self.unfinished or self.never_ending or self.stop_reason)

    async def describe_counts(self) -> str:
        return describe_counts((await self.database.call(status.stage_status, self.plan.name)).counts)

    async def report_end(self) -> None:
        """Emit `stage_ended`, unless that has been done."""
        async with self._reporting_end:
            if not self._has_reported_end:
                self.emit(Event("stage_ended", await self.describe_counts(), self.plan.name))
                self._has_reported_end = True

    async def load(self) -> None:
        """Read what earlier runs did. If a failed canary or the threshold stopped them, this one stops too."""
        self.counts = (await self.database.call(status.stage_status, self.plan.name)).counts
        if self.plan.properties.canary_count:
            for task in await self.database.call(task_table.open_canaries, self.plan.name):
                self.canaries.numbers.add(task.number)
                self._stop_if_canary_failed(task)
        self._stop_at_failure_threshold()

    def stop(self, reason: str, *, was_cancelled: bool = False) -> None:
        """Stop the stage. Only the first reason counts."""
        if not self.stop_reason:
            self.stop_reason = reason
            self.was_cancelled = was_cancelled
        self.notify()

    def hold(self, tasks: Mapping[int, RetryHistory]) -> None:
        """Keep these tasks out of the backlog until they have what they need."""
        self.held.update(tasks)
        self.needs.hold(tasks)
        self.notify()

    async def current_bases(self, tasks: Sequence[Task]) -> tuple[list[str | None], InputDigests]:
        """Return the basis that each task would have if it were submitted now, and the digests of their inputs."""
        paths = [self.stored.inputs.paths(task.params) for task in tasks]
        digests = await self.context.recent_inputs(self.plan, {path for own in paths for path in own})
        cohorts = (self.needs.cohort_of(task.number) for task in tasks)
        pairs = zip(cohorts, paths, strict=True)
        return [assessing.current_basis(self.stored, self.needs, *pair, digests) for pair in pairs], digests

    def take(self, window: Window) -> dict[int, placement.Preferences]:
        """Give the window's cluster its share of the backlog."""
        taken = self.backlog.take(window)
        self.cluster_of.update(dict.fromkeys(taken, window.name))
        window.reserved = len(taken)
        return taken

    def put_back(self, number: int, preferences: placement.Preferences) -> None:
        """Return a task from its cluster to the backlog. One from an earlier run may have to wait for its needs."""
        del self.cluster_of[number]
        if self.needs.cohort_of(number).is_ready:
            self.backlog.put(preferences, [number])
            self.has_ready_tasks.set()
            self.notify()
        else:
            self.hold({number: preferences.history})

    def stop_waiting_for(self, number: int) -> None:
        self.unfinished.discard(number)
        self.cluster_of.pop(number, None)
        self.held.pop(number, None)
        if successor := self.successors.pop(number, None):
            self.hold(dict([successor]))

    def abandon(self, number: int) -> None:
        """Leave a task whose ending this run will not see."""
        if successor := self.successors.pop(number, None):
            self.abandon(successor[0])
        self.stop_waiting_for(number)
        self.never_ending.add(number)
        self.notify()

    async def job_ended(self, attempt: Attempt, info: JobInfo) -> Task:
        """Record the end of a job, and retry or finish its task. One with downloads is left `FETCHING`."""
        if info.outcome is Outcome.SUCCEEDED:
            retry = retries.RetryDecision(None, info.reason)
            state = TaskState.FETCHING if self.plan.stage.download else TaskState.SUCCEEDED
        else:
            codes = self.plan.stage.retry_on_exit_codes
            retry = retries.decide_retry(attempt, info, self.plan.clusters.values(), self.plan.properties, codes)
            state = TaskState.PENDING if retry.history else TaskState.FAILED
        task = await self.database.call(attempt_table.note_ending, attempt, info, state, retry.reason, retry.history)
        if not attempt.planned:
            self.stop_waiting_for(task.number)
        elif retry.history:
            self.emit(task_event("retrying", task, f"{_ending(task)} on {attempt.cluster}; trying again"))
            self.put_back(task.number, placement.Preferences(retry.history))
        elif state is not TaskState.FETCHING:
            self._report_finished(task)
        return task

    async def job_cannot_be_followed(self, attempt: Attempt, error: CeruleanError) -> None:
        """Go on without the job. It may be running, so its attempt stays open for a later run."""
        task = await self.database.call(task_table.get, attempt.task)
        problem = f"job {attempt.job_id} on {attempt.cluster} cannot be followed: {error}"
        self.emit(task_event("warning", task, problem))
        if not self.unknown_ending:
            self.unknown_ending = f"how #{task.number} of {self.plan.name} ends is not known, as {problem}"
        self.abandon(task.number)

    async def task_refused(
        self, cluster: str, number: int, preferences: placement.Preferences, problem: str, outcome: str = REFUSED
    ) -> None:
        """Offer the task again, or fail it with that outcome if every cluster has refused it."""
        if next_offer := self.backlog.after_refusal(preferences, cluster):
            self.put_back(number, next_offer)
            return
        if outcome == REFUSED and (preferences.history.too_little_time or preferences.history.too_little_memory):
            problem += "; a retry asked for more, which the cluster's max_time and max_mem can limit"
        await self.finish_without_job(number, TaskState.FAILED, outcome, f"{cluster}: {problem}")

    async def finish_task(self, number: int, state: TaskState, outcome: str, reason: str | None = None) -> None:
        """Give a task whose job has ended its final state."""
        self._report_finished(await self.database.call(task_table.set_state, number, state, outcome, reason))

    async def finish_without_job(
        self, number: int, state: TaskState, outcome: str | None, reason: str, basis: str | None = None
    ) -> None:
        task = await self.database.call(task_table.finish_without_job, number, state, outcome, reason, basis)
        self._report_finished(task)

    def _report_finished(self, task: Task) -> None:
        if task.state is TaskState.STALE:
            self.emit(task_event("stale", task, f"ended on {task.cluster}, but is stale: {task.reason}"))
            del self.cluster_of[task.number]
            self.hold({task.number: RetryHistory()})
            return
        place = f" on {task.cluster}" if task.cluster else ""
        detail = f": {_ending(task)}" if task.state is not TaskState.SUCCEEDED else ""
        self.emit(task_event(task.state.lower(), task, f"{task.state.lower()}{place}{detail}"))
        self._count_finished(task)

    def _count_finished(self, task: Task) -> None:
        """Take in that a task is done or has failed, and pass that on to the tasks that need it."""
        self.stop_waiting_for(task.number)
        self.counts[task.state] += 1
        if task.state is TaskState.FAILED:
            self.needs.finish(task.number, failure=describe_failure(self.plan.name, task.number))
        else:
            self.needs.finish(task.number, attempts=task.attempts)
            self.canaries.numbers.discard(task.number)
        self._stop_if_canary_failed(task)
        self._stop_at_failure_threshold()
        self.notify()

    def _stop_if_canary_failed(self, task: Task) -> None:
        if task.state is TaskState.FAILED and task.number in self.canaries.numbers:
            self.stop(f"canary #{task.number} of {self.plan.name} failed. {RETRY_HINT}")

    def _stop_at_failure_threshold(self) -> None:
        if reason := stopping.reason_to_stop(self.plan.name, self.counts, self.plan.properties):
            self.stop(f"{reason} {RETRY_HINT}")


def _ending(task: Task) -> str:
    return describe_ending(task.outcome, task.exit_code, task.reason)
