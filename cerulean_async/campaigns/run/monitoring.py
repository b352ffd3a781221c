"""Follow a stage's jobs on one cluster: see them start and end, withdraw those that move, and fetch the results."""

import asyncio
from collections.abc import Coroutine
from typing import Any

import attrs

from cerulean_async.campaigns.policy import Attempt, Preferences, Window
from cerulean_async.campaigns.reports import (
    DOWNLOAD_FAILED,
    OUTPUT_MISSING,
    Event,
    Task,
    TaskState,
    kind_of_reason,
    task_event,
)
from cerulean_async.campaigns.run import files, lost_jobs
from cerulean_async.campaigns.run.session import CLUSTER_WIDE_ERRORS, OUTAGE_ERRORS, SHORTEST_PAUSE, ClusterSession
from cerulean_async.campaigns.run.stage_progress import StageProgress
from cerulean_async.campaigns.state import attempt_table
from cerulean_async.concurrency import Backoff, SupervisedTasks, wait_for_event
from cerulean_async.errors import CeruleanError
from cerulean_async.jobs import JobInfo, JobStatus, Outcome


@attrs.define
class AttemptMonitor:
    """Follows each attempt to its end in an asyncio task of its own. One more polls for the jobs that have started."""

    _progress: StageProgress
    _session: ClusterSession
    _window: Window
    _files: files.StageFiles
    _poll_pauses: Backoff
    _background: SupervisedTasks
    _followers: dict[Attempt, asyncio.Task[None]] = attrs.field(init=False, factory=dict)
    _unfinished: set[asyncio.Task[None]] = attrs.field(init=False, factory=set)
    _poll_soon: asyncio.Event = attrs.field(init=False, factory=asyncio.Event)
    _reported_reasons: set[str] = attrs.field(init=False, factory=set)

    @property
    def is_busy(self) -> bool:
        """Whether a job is still being followed, its files fetched, or its record removed."""
        return bool(self._unfinished)

    def start(self, attempts: list[Attempt], fetching: list[Task]) -> None:
        for attempt in attempts:
            self.follow(attempt)
        for task in fetching:
            self._start_work(self._download(task))
        self._background.start(self._keep_polling())

    def follow(self, attempt: Attempt) -> None:
        self._followers[attempt] = self._start_work(self._follow_to_end(attempt))
        self._poll_pauses.reset()
        self._poll_soon.set()

    def is_following(self, attempt: Attempt) -> bool:
        return attempt in self._followers

    def move(self, attempt: Attempt, to: str) -> None:
        """Have the attempt withdrawn in favour of another cluster, unless its job has started by then."""
        attempt.moving_to = to
        self._followers[attempt].cancel()
        self.follow(attempt)

    def _start_work(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._unfinished.add(task := self._background.start(work))
        task.add_done_callback(self._unfinished.discard)
        return task

    def _stop_following(self, attempt: Attempt) -> None:
        del self._followers[attempt]
        self._window.remove(attempt)

    async def _follow_to_end(self, attempt: Attempt) -> None:
        try:
            if attempt.moving_to and await self._try_to_move(attempt):
                return
            info = await self._session.through_outages(lost_jobs.wait_for_final_ending, self._session, attempt)
        except CLUSTER_WIDE_ERRORS:
            raise
        except CeruleanError as error:
            self._stop_following(attempt)
            await self._progress.job_cannot_be_followed(attempt, error)
            return
        if info.outcome is not Outcome.CANCELLED:  # A short job may have started and ended between two polls.
            self._window.note_start(attempt)
        self._stop_following(attempt)
        task = await self._progress.job_ended(attempt, info)
        self._progress.notify()
        if task.state is TaskState.FETCHING and attempt.planned:
            await self._download(task)
        elif task.state is not TaskState.FETCHING and info.outcome is Outcome.SUCCEEDED:
            await self._remove_record(task.job_id)

    async def _try_to_move(self, attempt: Attempt) -> bool:
        """Withdraw the job, and put its task back in the backlog. Return False if the job has started."""
        session = self._session

        async def withdraw() -> bool:
            return await session.has_job(attempt) and await session.scheduler.withdraw(attempt.job_id or "")

        await session.database.call(attempt_table.note_intent, [attempt])
        if not await session.through_outages(withdraw):
            attempt.moving_to = None
            self._window.note_start(attempt)
            await session.database.call(attempt_table.note_intent, [attempt])
            return False
        task = await session.database.call(attempt_table.delete, attempt)
        self._stop_following(attempt)
        if attempt.moving_to == session.name:
            session.emit(task_event("stale", task, f"withdrawn from {session.name}, as its result would be stale"))
        else:
            session.emit(task_event("moved", task, f"moved from {session.name}, where it had not started"))
        if attempt.planned:
            self._progress.put_back(attempt.task, Preferences(attempt.history, moving_to=attempt.moving_to))
        else:
            self._progress.stop_waiting_for(attempt.task)
        await self._remove_record(attempt.job_id)
        return True

    async def _download(self, task: Task) -> None:
        """Make the downloads of a task whose job has succeeded, and finish the task."""
        # A file that an earlier run has already waited for is not waited for again.
        timeout = 0 if task.outcome == OUTPUT_MISSING else self._progress.plan.properties.download_wait_time
        try:
            missing = await self._session.through_outages(
                self._progress.downloader.download, self._files, task, timeout
            )
        except CLUSTER_WIDE_ERRORS:
            raise
        except (OSError, CeruleanError) as error:
            await self._progress.finish_task(task.number, TaskState.FAILED, DOWNLOAD_FAILED, str(error))
            return
        if missing:
            reason = f"the job succeeded, but there is no {missing}"
            await self._progress.finish_task(task.number, TaskState.FAILED, OUTPUT_MISSING, reason)
        else:
            await self._progress.finish_task(task.number, TaskState.SUCCEEDED, Outcome.SUCCEEDED)
            await self._remove_record(task.job_id)

    async def _remove_record(self, job_id: str | None) -> None:
        if job_id and not self._progress.plan.properties.keep_work_dir:
            await self._session.forget(job_id)

    async def _keep_polling(self) -> None:
        """Poll ever less often while nothing changes. A new job cuts a pause short, but not below the shortest."""
        while True:
            pause = self._poll_pauses.next()
            await wait_for_event(self._poll_soon, pause - SHORTEST_PAUSE)
            await asyncio.sleep(min(pause, SHORTEST_PAUSE))
            await self._session.through_outages(self._poll)
            self._progress.notify()

    async def _poll(self) -> None:
        """Notice which queued jobs have started, why the others wait, and whether the cluster still answers."""
        attempts = [attempt for attempt in self._window.queued if attempt.job_id and not attempt.moving_to]
        if not attempts:
            await self._session.ping()
        questions = (self._session.scheduler.get_info(attempt.job_id or "") for attempt in attempts)
        answers = await asyncio.gather(*questions, return_exceptions=True)
        _raise_cluster_wide_error(answers)
        started, waiting = {}, []
        for attempt, info in zip(attempts, answers, strict=True):
            is_still_queued = attempt in self._window.queued and not attempt.moving_to
            if not is_still_queued or not isinstance(info, JobInfo) or info.key != attempt.key:
                continue
            if info.status is JobStatus.RUNNING:
                self._window.note_start(attempt)
                started[attempt] = info
            elif info.status is JobStatus.WAITING and info.reason != attempt.waiting:
                attempt.waiting = info.reason
                waiting.append(attempt)
        if started:
            self._poll_pauses.reset()
            for task in await self._session.database.call(attempt_table.note_starts, started):
                self._session.emit(task_event("started", task, f"started on {self._session.name}"))
        if waiting:
            await self._note_reasons(waiting)

    async def _note_reasons(self, attempts: list[Attempt]) -> None:
        """Note why these jobs wait. Each kind of reason is reported once."""
        session = self._session
        await session.database.call(attempt_table.note_waiting, attempts)
        for reason in filter(None, (attempt.waiting for attempt in attempts)):
            if (kind := kind_of_reason(reason)) not in self._reported_reasons:
                self._reported_reasons.add(kind)
                message = f"queued on {session.name}: {reason}"
                session.emit(Event("waiting", message, self._progress.plan.name, session.name))


def _raise_cluster_wide_error(answers: list[JobInfo | BaseException]) -> None:
    """An error about one job is left to that job's follower. The cluster is down only if no job has an answer."""
    errors = [answer for answer in answers if isinstance(answer, BaseException)]
    for error in errors:
        is_outage = isinstance(error, OUTAGE_ERRORS) and len(errors) == len(answers)
        if is_outage or isinstance(error, CLUSTER_WIDE_ERRORS) or not isinstance(error, CeruleanError):
            raise error
