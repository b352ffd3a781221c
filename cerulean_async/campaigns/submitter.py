"""Turn waiting tasks into jobs on one cluster, each exactly once."""

import asyncio
import functools
import time
from collections import defaultdict
from collections.abc import Callable

from cerulean_async.campaigns import queries, store
from cerulean_async.campaigns.backlog import Wish
from cerulean_async.campaigns.descriptions import describe, log_folder, resources_for
from cerulean_async.campaigns.ledger import Ledger
from cerulean_async.campaigns.reports import Event, Task, task_event
from cerulean_async.campaigns.retries import Needs
from cerulean_async.campaigns.site import Site
from cerulean_async.campaigns.store import Attempt, Submission
from cerulean_async.campaigns.window import Window
from cerulean_async.campaigns.workspace import Workspace
from cerulean_async.errors import (
    InvalidInputError,
    KeyConflictError,
    PartialSubmitError,
    QueueFullError,
    SubmitRefusedError,
)
from cerulean_async.jobs.description import JobDescription
from cerulean_async.jobs.spec import ResourceSpec, snapshot

_NOT_TAKEN = (QueueFullError, SubmitRefusedError, InvalidInputError, KeyConflictError)


class Submitter:
    def __init__(
        self, ledger: Ledger, site: Site, window: Window, workspace: Workspace, follow: Callable[[Attempt], None]
    ) -> None:
        self.refusals: dict[ResourceSpec, str] = {}
        self._ledger = ledger
        self._site = site
        self._window = window
        self._workspace = workspace
        self._follow = follow
        self._told_full = False

    async def place(self, taken: dict[int, Wish]) -> None:
        """Submit these tasks, one array for each set of resources. Any that is not committed here goes back."""
        ledger = self._ledger
        try:
            tasks = await ledger.database.call(queries.tasks_by_number, list(taken))
            bounds = [case.files for case in ledger.plan.stage.special_cases if case.files]
            by_path = {path: await self._workspace.sizes(path, tasks) for path in {files.path for files in bounds}}
            sizes = [by_path[files.path] for files in bounds]
            groups, unfit = await asyncio.to_thread(self._describe, tasks, sizes, taken)
            for resources, jobs in groups.items():
                if problem := self.refusals.get(resources):
                    unfit.update((task.number, problem) for task, _, _ in jobs)
                elif not self._window.full and not ledger.stopped:
                    wishes = {task.number: taken.pop(task.number) for task, _, _ in jobs}
                    submission = await ledger.database.call(store.place, ledger.database.label, self._site.name, jobs)
                    await self.submit(submission, wishes)
            await asyncio.gather(*(ledger.refused(self._site.name, n, taken.pop(n), why) for n, why in unfit.items()))
        finally:
            for number, wish in taken.items():
                ledger.put(number, wish)

    def _describe(
        self, tasks: list[Task], sizes: list[list[int]], wishes: dict[int, Wish]
    ) -> tuple[dict[ResourceSpec, list[tuple[Task, Needs, JobDescription]]], dict[int, str]]:
        plan, site = self._ledger.plan, self._site
        groups = defaultdict(list)
        unfit = {}
        for task, *own_sizes in zip(tasks, *sizes, strict=True):
            needs = wishes[task.number].needs
            job = describe(plan, site.cluster, task.params, resources_for(plan.stage, own_sizes), needs)
            folder = log_folder(plan, site.cluster, task.params, site.state_directory, self._ledger.database.label)
            stem = f"{folder}/{task.number}.{task.attempts + 1}"
            job.stdout_file, job.stderr_file = f"{stem}.stdout", f"{stem}.stderr"
            if site.scheduler.supports("exclude_nodes"):
                job.exclude_nodes = [node for cluster, node in needs.failed_nodes if cluster == site.name]
            try:
                groups[snapshot(job).resources].append((task, needs, job))
            except InvalidInputError as error:
                unfit[task.number] = str(error)
        return groups, unfit

    async def submit(self, submission: Submission, wishes: dict[int, Wish]) -> None:
        """Settle a submission that is on disk, whether it is new or was cut short by a crash."""
        ledger, name = self._ledger, self._site.name
        for attempt in submission.attempts:
            self._window.add(attempt, time.monotonic())
        job_ids, obstacle = await self._site.persist(functools.partial(self._send, submission))
        for task in await ledger.database.call(store.settle, submission, job_ids):
            ledger.emit(task_event("submitted", task, f"submitted to {name} as job {task.job_id}"))
        left = []
        for attempt, job_id in zip(submission.attempts, job_ids, strict=True):
            attempt.job_id = job_id
            self._window.remove(attempt)
            if job_id:
                self._window.add(attempt, time.monotonic())
                self._follow(attempt)
            elif attempt.planned:
                left.append(attempt.task)
            else:
                ledger.drop(attempt.task)
        if obstacle is None:
            self._window.accepted()
        elif isinstance(obstacle, QueueFullError):
            self._window.was_full(len(job_ids))
            if not self._told_full:
                self._told_full = True
                ledger.emit(Event("queue_full", f"waiting for room on {name}: {obstacle}", ledger.plan.name, name))
            for number in left:
                ledger.put(number, wishes[number])
        elif isinstance(obstacle, KeyConflictError):
            # The database was restored from a backup, and the key was used after that. The next submit has another.
            for number in left:
                ledger.put(number, wishes[number])
        else:
            self.refusals[snapshot(submission.descriptions[0]).resources] = str(obstacle)
            ledger.emit(Event("warning", f"{name} refuses tasks: {obstacle}", ledger.plan.name, name))
            await asyncio.gather(*(ledger.refused(name, number, wishes[number], str(obstacle)) for number in left))
        ledger.wake()

    async def _send(self, submission: Submission) -> tuple[list[str | None], BaseException | None]:
        """Return each job's id, or `None` where it is certain that there is no job, and then why."""
        try:
            return list(await self._site.scheduler.submit_many(submission.descriptions, key=submission.key)), None
        except PartialSubmitError as error:
            if isinstance(error.__cause__, _NOT_TAKEN):
                return error.job_ids, error.__cause__
            raise error.__cause__ or error from None
        except _NOT_TAKEN as error:
            return [None] * len(submission.attempts), error
