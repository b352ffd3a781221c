"""What becomes of a stage's tasks: retries, canaries, and the failure threshold."""

import asyncio
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable

import attrs

from cerulean_async.campaigns import queries, store
from cerulean_async.campaigns.backlog import Backlog, Wish
from cerulean_async.campaigns.database import Database
from cerulean_async.campaigns.planning import StagePlan
from cerulean_async.campaigns.reports import REFUSED, Event, Task, TaskState, ending, task_event
from cerulean_async.campaigns.retries import Needs, judge
from cerulean_async.campaigns.store import Attempt
from cerulean_async.campaigns.window import Window
from cerulean_async.errors import CeruleanError
from cerulean_async.jobs.info import JobInfo, Outcome

RETRY_HINT = "Mend the cause, and retry the campaign's failed tasks."


class Ledger:
    """The state of one stage that all its clusters share."""

    def __init__(self, plan: StagePlan, database: Database, emit: Callable[[Event], None]) -> None:
        self.plan = plan
        self.database = database
        self.emit = emit
        self.backlog = Backlog()
        self.unfinished: set[int] = set()
        self.holders: dict[int, str] = {}
        """The cluster that has each task which is out of the backlog."""
        self.stopped: str | None = None
        self.in_doubt: str | None = None
        """Why the stage cannot be called over, although nothing more can be done for it in this run."""
        self._listeners: list[asyncio.Event] = []
        self._counts: Counter[TaskState] = Counter()
        self._canaries: set[int] = set()
        self._unfollowed: set[int] = set()
        self._canary_deadline = float("inf")
        self._held_back: list[tuple[int, Needs]] = []

    async def load(self) -> None:
        self._counts = (await self.database.call(queries.stage_status, self.plan.name)).counts
        canaries = await self.database.call(store.canaries, self.plan.name)
        if self.plan.properties.canary_count:
            done = TaskState.SUCCEEDED, TaskState.SKIPPED
            self._canaries = {number for number, state in canaries.items() if state not in done}
            for number in self._canaries:
                if canaries[number] is TaskState.FAILED:
                    self._judge_canary(await self.database.call(queries.task, number))
        self._judge_threshold()

    def listener(self) -> asyncio.Event:
        """Return an event that is set whenever there may be something new to do."""
        self._listeners.append(event := asyncio.Event())
        return event

    def wake(self) -> None:
        for event in self._listeners:
            event.set()

    def stop(self, reason: str) -> None:
        self.stopped = self.stopped or reason
        self.wake()

    def take(self, window: Window) -> dict[int, Wish]:
        taken = self.backlog.take(window) if window.accepting else {}
        self.holders.update(dict.fromkeys(taken, window.name))
        return taken

    def drop(self, number: int) -> None:
        """Stop waiting for a task."""
        self.unfinished.discard(number)
        self.holders.pop(number, None)

    def put(self, number: int, wish: Wish) -> None:
        del self.holders[number]
        self.backlog.put(wish, [number])
        self.wake()

    async def admit(self, pending: list[tuple[int, Needs]]) -> None:
        """Let tasks be placed: the canaries at once, and the rest when those have had their turn."""
        properties = self.plan.properties
        untried = not any(self._counts[TaskState(state)] for state in ("SUCCEEDED", "FETCHING", "RUNNING", "QUEUED"))
        if properties.canary_count and untried and not self._canaries:
            count = min(properties.canary_count, len(pending))
            chosen = random.sample(pending, count) if properties.canary_selector == "random" else pending[:count]
            self._canaries = {number for number, _ in chosen}
            await self.database.call(store.set_canaries, self.plan.name, list(self._canaries))
        if self._canaries and properties.canary_wait_time:
            self._canary_deadline = time.monotonic() + properties.canary_wait_time
        self._held_back = [task for task in pending if task[0] not in self._canaries]
        self._release(task for task in pending if task[0] in self._canaries)

    async def pass_canaries(self) -> None:
        if self._held_back and not self.stopped and (not self._canaries or time.monotonic() >= self._canary_deadline):
            held_back, self._held_back, self._canaries = self._held_back, [], set()
            await self.database.call(store.set_canaries, self.plan.name, [])
            self._release(held_back)
        elif self._held_back and self._canaries & self._unfollowed and math.isinf(self._canary_deadline):
            self.unfinished -= {number for number, _ in self._held_back}  # They would wait for ever.
            self._held_back = []

    def _release(self, tasks: Iterable[tuple[int, Needs]]) -> None:
        groups: dict[Needs, list[int]] = {}
        for number, needs in tasks:
            groups.setdefault(needs, []).append(number)
        for needs, numbers in groups.items():
            self.backlog.put(Wish(needs), numbers)
        self.wake()

    def waits_for(self, numbers: set[int]) -> bool:
        """Whether any of these tasks is a canary that holds up the rest."""
        return not self._canaries.isdisjoint(numbers)

    async def ended(self, attempt: Attempt, info: JobInfo) -> Task:
        """Record the end of a job, and decide what follows."""
        needs, reason = None, info.reason
        if info.outcome is Outcome.SUCCEEDED:
            state = TaskState.FETCHING if self.plan.stage.download else TaskState.SUCCEEDED
        elif info.outcome is Outcome.CANCELLED and attempt.cancelling:
            state, needs = TaskState.PENDING, attempt.needs
        else:
            seconds, memory = attempt.time_reserved or 0, attempt.memory or 0
            granted = attrs.evolve(
                info, time_reserved=max(info.time_reserved or 0, seconds), memory=max(info.memory or 0, memory)
            )
            verdict = judge(granted, attempt.needs, attempt.cluster, self.plan.clusters, self.plan.properties)
            state = TaskState.PENDING if verdict.needs else TaskState.FAILED
            needs, reason = verdict.needs, verdict.reason
        task = await self.database.call(store.end, attempt, info, state, reason, needs)
        if not attempt.planned:
            self.drop(task.number)
        elif needs:
            self.emit(task_event("retrying", task, f"{_ending(task)} on {attempt.cluster}; trying again"))
            self.put(task.number, Wish(needs))
        elif state is not TaskState.FETCHING:
            self._finish(task)
        return task

    async def set_aside(self, attempt: Attempt, error: CeruleanError) -> None:
        """Go on without a job that cannot be followed. It may be running, so its attempt stays open for a later run."""
        task = await self.database.call(queries.task, attempt.task)
        problem = f"job {attempt.job_id} on {attempt.cluster} cannot be followed: {error}"
        self.emit(task_event("warning", task, problem))
        self.in_doubt = self.in_doubt or f"how #{task.number} of {self.plan.name} ends is not known, as {problem}"
        self.drop(task.number)
        self._unfollowed.add(task.number)
        self.wake()

    async def refused(self, cluster: str, number: int, wish: Wish, problem: str) -> None:
        """Offer the task to the other clusters, and fail it when none is left."""
        others = tuple(pair for pair in wish.needs.failed_nodes if pair[0] != cluster)
        if others != wish.needs.failed_nodes:  # No node may be left but those that it avoids.
            self.put(number, attrs.evolve(wish, needs=attrs.evolve(wish.needs, failed_nodes=others)))
        elif any(window.name not in {cluster, *wish.refused_by} for window in self.backlog.windows):
            self.put(number, attrs.evolve(wish, refused_by=wish.refused_by | {cluster}))
        else:
            raised = wish.needs.too_little_time or wish.needs.too_little_memory
            hint = "; a retry asked for more, which the cluster's max_time and max_mem can limit" if raised else ""
            await self.conclude(number, TaskState.FAILED, REFUSED, f"{cluster}: {problem}{hint}")

    async def conclude(
        self, number: int, state: TaskState, outcome: str | None = None, reason: str | None = None
    ) -> None:
        self._finish(await self.database.call(store.conclude, number, state, outcome, reason))

    def _finish(self, task: Task) -> None:
        self.drop(task.number)
        self._counts[task.state] += 1
        place = f" on {task.cluster}" if task.cluster else ""
        detail = f": {_ending(task)}" if task.state is not TaskState.SUCCEEDED else ""
        self.emit(task_event(task.state.lower(), task, f"{task.state.lower()}{place}{detail}"))
        if task.number in self._canaries:
            self._judge_canary(task)
        self._judge_threshold()
        self.wake()

    def _judge_canary(self, task: Task) -> None:
        if task.state is TaskState.FAILED:
            self.stop(f"canary #{task.number} of {self.plan.name} failed. {RETRY_HINT}")
        else:
            self._canaries.discard(task.number)

    def _judge_threshold(self) -> None:
        properties = self.plan.properties
        failed = self._counts[TaskState.FAILED]
        ended = failed + self._counts[TaskState.SUCCEEDED]
        if (
            failed
            and ended >= properties.failure_threshold_activation
            and failed / ended >= properties.failure_threshold
        ):
            self.stop(
                f"{failed:,} of {ended:,} ended tasks of {self.plan.name} failed, which reaches "
                f"the failure threshold of {properties.failure_threshold:g}. {RETRY_HINT}"
            )


def _ending(task: Task) -> str:
    return ending(task.outcome, task.exit_code, task.reason)
