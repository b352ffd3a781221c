"""Turn waiting tasks into jobs on one cluster, each exactly once."""

import asyncio
from collections.abc import Callable
from pathlib import PurePosixPath

import attrs

from cerulean_async.campaigns.policy import Attempt, Preferences, Window
from cerulean_async.campaigns.reports import REFUSED, Event, Task, TaskState, task_event
from cerulean_async.campaigns.run.files import StageFiles
from cerulean_async.campaigns.run.job_batch import JobBatch
from cerulean_async.campaigns.run.session import ClusterSession
from cerulean_async.campaigns.run.stage_progress import StageProgress
from cerulean_async.campaigns.run.uploading import Uploader
from cerulean_async.campaigns.state import attempt_table, task_table
from cerulean_async.concurrency import clock
from cerulean_async.errors import (
    InvalidInputError,
    KeyConflictError,
    PartialSubmitError,
    QueueFullError,
    SubmitRefusedError,
)
from cerulean_async.jobs import ResourceSpec, snapshot

# After these errors it is certain that the jobs without an id do not exist.
_NO_JOB_ERRORS = (QueueFullError, SubmitRefusedError, InvalidInputError, KeyConflictError)


@attrs.define
class TaskSubmitter:
    """Submits a stage's tasks to one cluster. Each submission is in the database before it is sent."""

    _progress: StageProgress
    _session: ClusterSession
    _window: Window
    _files: StageFiles
    _uploader: Uploader
    _follow: Callable[[Attempt], None]
    python: PurePosixPath | None = attrs.field(init=False, default=None)
    """The interpreter on this cluster that has the stage's `requirements`. It is set before the first `submit`."""
    refusals: dict[ResourceSpec, str] = attrs.field(init=False, factory=dict)
    """The resources that this cluster has refused, and why. It is not asked for them again in this stage."""
    _has_reported_full_queue: bool = attrs.field(init=False, default=False)

    async def submit(self, taken: dict[int, Preferences]) -> None:
        """Submit these tasks, one array for each set of resources. Those that it does not get to go back to wait."""
        progress = self._progress
        name = self._session.name
        try:
            tasks = await progress.database.call(task_table.get_many, list(taken))
            bases = await self._provide_files(tasks, taken)
            jobs = await self._describe([task for task in tasks if task.number in bases], taken, bases)
            for resources, group in jobs.groups.items():
                if problem := self.refusals.get(resources):
                    jobs.refused.update((job.task.number, (problem, REFUSED)) for job in group)
                elif not self._window.queue_is_full and not progress.stop_reason:
                    preferences = {job.task.number: taken.pop(job.task.number) for job in group}
                    submission = await progress.database.call(
                        attempt_table.begin_submission, progress.database.label, name, group
                    )
                    self._window.reserved = len(taken)
                    await self.settle(submission, preferences)
            await asyncio.gather(
                *(progress.task_refused(name, n, taken.pop(n), *why) for n, why in jobs.refused.items())
            )
        finally:
            self._window.reserved = 0
            for number in taken:
                progress.put_back(number, taken[number])

    async def _provide_files(self, tasks: list[Task], taken: dict[int, Preferences]) -> dict[int, str | None]:
        """Send the tasks' uploads, and return their bases. A task that lacks a local file fails, and leaves `taken`.

        The inputs are read before the upload, so a task that gets a still newer file is found stale, never the reverse.
        """
        progress = self._progress
        bases, digests = await progress.current_bases(tasks)
        problems = await self._uploader.send_for(tasks, digests)
        for task in tasks:
            for name, path in progress.stored.inputs.paths(task.params):
                if not digests[name, path]:
                    problems[task.number] = f"its input {path} is missing or cannot be read"
        for number in problems:
            del taken[number]
        await asyncio.gather(
            *(progress.finish_without_job(number, TaskState.FAILED, REFUSED, why) for number, why in problems.items())
        )
        return {task.number: basis for task, basis in zip(tasks, bases, strict=True) if task.number not in problems}

    async def _describe(
        self, tasks: list[Task], taken: dict[int, Preferences], bases: dict[int, str | None]
    ) -> JobBatch:
        session = self._session
        histories = [taken[task.number].history for task in tasks]
        asks_for_more = any(history.too_little_time or history.too_little_memory for history in histories)
        queues = await session.queues() if asks_for_more else []
        sizes = await self._files.input_sizes(tasks)
        batch = JobBatch(self._progress.plan, session, queues)
        missing = await self._files.missing_inputs(tasks)
        batch.refused.update((number, (problem, REFUSED)) for number, problem in missing.items())

        def add_all() -> None:
            for task, history, own_sizes in zip(tasks, histories, sizes, strict=True):
                if task.number not in missing:
                    batch.add(task, history, own_sizes, bases[task.number], self.python)

        await asyncio.to_thread(add_all)
        return batch

    async def settle(self, submission: attempt_table.TaskSubmission, preferences: dict[int, Preferences]) -> None:
        """Send a submission that is in the database, whether it is new or was cut short by a crash."""
        progress = self._progress
        for attempt in submission.attempts:
            self._window.add(attempt, clock.now())
        job_ids, error = await self._session.through_outages(self._send, submission)
        for task in await progress.database.call(attempt_table.settle_submission, submission, job_ids):
            progress.emit(task_event("submitted", task, f"submitted to {self._session.name} as job {task.job_id}"))
        without_job = {}
        for attempt, job_id in zip(submission.attempts, job_ids, strict=True):
            attempt.job_id = job_id
            self._window.remove(attempt)
            if job_id:
                self._window.add(attempt, clock.now())  # Its time in the queue counts from now.
                self._follow(attempt)
            elif attempt.planned:
                without_job[attempt.task] = preferences[attempt.task]
            else:
                progress.stop_waiting_for(attempt.task)
        if error:
            await self._handle_rejection(submission, without_job, error)
        else:
            self._window.note_accepted_batch()
        progress.notify()

    async def _handle_rejection(
        self, submission: attempt_table.TaskSubmission, tasks: dict[int, Preferences], error: BaseException
    ) -> None:
        """Deal with the tasks that got no job. Only a refusal counts against the cluster, and nothing uses a retry."""
        progress = self._progress
        name = self._session.name
        if isinstance(error, QueueFullError):
            self._window.note_full_queue(offered=len(submission.attempts))
            if not self._has_reported_full_queue:
                self._has_reported_full_queue = True
                progress.emit(Event("queue_full", f"waiting for room on {name}: {error}", progress.plan.name, name))
        # A key conflicts if the database is a backup from before the key was used. The next submit has another.
        if isinstance(error, QueueFullError | KeyConflictError):
            for number in tasks:
                progress.put_back(number, tasks[number])
        else:
            self.refusals[snapshot(submission.descriptions[0]).resources] = str(error)
            progress.emit(Event("warning", f"{name} refuses tasks: {error}", progress.plan.name, name))
            await asyncio.gather(*(progress.task_refused(name, number, tasks[number], str(error)) for number in tasks))

    async def _send(self, submission: attempt_table.TaskSubmission) -> tuple[list[str | None], BaseException | None]:
        """Return each job's id, or `None` where it is certain that there is no job, and the error that says why."""
        try:
            return list(await self._session.scheduler.submit_many(submission.descriptions, key=submission.key)), None
        except PartialSubmitError as error:
            if isinstance(error.__cause__, _NO_JOB_ERRORS):
                return error.job_ids, error.__cause__
            raise error.__cause__ or error from None
        except _NO_JOB_ERRORS as error:
            return [None] * len(submission.attempts), error
