"""The jobs of one map: submitting them in rounds, watching them, and calling them off."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any

import attrs

from cerulean_async.concurrency.pacing import cooperatively
from cerulean_async.concurrency.retry import Backoff, retry
from cerulean_async.concurrency.tasks import OwnedTasks
from cerulean_async.errors import (
    TRANSIENT_ERRORS,
    DeadlineError,
    KeyConflictError,
    PartialSubmitError,
    QueueFullError,
    RecordError,
    SetupError,
    SubmitRefusedError,
    SubmitUnsettledError,
    UnknownJobError,
)
from cerulean_async.functions import worker
from cerulean_async.functions.folder import Folder
from cerulean_async.functions.lost import end_lost_job
from cerulean_async.functions.outages import despite_outages
from cerulean_async.functions.packing import Manifest
from cerulean_async.functions.tasks import Nodes, Task
from cerulean_async.jobs.description import JobDescription
from cerulean_async.jobs.info import JobInfo, JobStatus, Outcome
from cerulean_async.jobs.spec import snapshot
from cerulean_async.log import log
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

QUIT_EARLY = 88
"""The exit code of a job whose worker exited with 0 before it had finished."""
_WAIT_FOR_ANY_NODE, _WAIT_FOR_A_KNOWN_NODE = 10, 600


def command(python: str) -> str:
    """The result file is made first, so that one which is missing afterwards is known to be late.

    If it has content, the task has run before, in a job whose id was never stored and whose record has been pruned.
    """
    return (
        '_work() { local code=0; [[ -s $1/$2.out ]] && return 1; true >>"$1/$2.out"\n'
        f'{python} "$1/worker.zip" "$@" || code=$?\n'
        f"return $((code == {worker.FINISHED} ? 0 : code ? code : {QUIT_EARLY})); }}; _work"
    )


@attrs.define(eq=False)
class Round:
    """One `submit_many`. With a key it is stored first, so that a later process can repeat it word for word."""

    number: int
    key: str
    job: Mapping[str, Any]
    max_running: int | None
    tasks: Sequence[Task]
    submitted: bool = False

    def __attrs_post_init__(self) -> None:
        for position, task in enumerate(self.tasks):
            task.name, task.key = f"{self.number}-{position}", self.key

    @property
    def unfinished(self) -> list[Task]:
        """The tasks whose jobs may still run, or may yet come of the submit."""
        return [task for task in self.tasks if task.may_run or not (task.job_id or self.submitted)]

    def stored(self) -> dict[str, Any]:
        return {
            "job": self.job,
            "max_running": self.max_running,
            "avoided": sorted(self.tasks[0].avoided),
            "tasks": [[task.items.start, task.items.stop] for task in self.tasks],
        }


class Crew:
    def __init__(self, scheduler: Scheduler, folder: Folder, manifest: Manifest, job: JobDescription) -> None:
        self._scheduler, self._folder, self._manifest = scheduler, folder, manifest
        self._background = OwnedTasks()
        self.clean_ups = pool_support(scheduler).clean_ups()
        self._room = asyncio.Event()
        self.nodes = Nodes(job, can_exclude=scheduler.supports("exclude_nodes"))
        self.rounds: list[Round] = []
        self.news = asyncio.Event()
        self.error: Exception | None = None
        """The first error that is not transient and that concerns the whole map."""

    @property
    def tasks(self) -> list[Task]:
        return [task for round_ in self.rounds for task in round_.tasks]

    def recall(self, history: Mapping[str, Any]) -> None:
        """Learn of the rounds of earlier processes."""
        for number in itertools.takewhile(lambda number: f"{number}.round" in history, itertools.count()):
            stored, job_ids = history[f"{number}.round"], history.get(f"{number}.jobs")
            avoided = frozenset(stored["avoided"])
            tasks = [
                Task(range(*span), failed_on=tuple(avoided), avoided=avoided, inherited=True)
                for span in stored["tasks"]
            ]
            round_ = self._add_round(stored["job"], stored["max_running"], tasks)
            if job_ids is not None:
                round_.submitted = True
                for task, job_id in zip(tasks, job_ids, strict=True):
                    task.job_id, task.unplaceable = job_id, job_id is None

    async def start(self) -> None:
        """Go on with the rounds of earlier processes, if there are any."""
        self.clean_ups = pool_support(self._scheduler).clean_ups()
        if self._folder.key is None:
            self._start(self._folder.keep_in_use())
        for round_ in self.rounds:
            if not round_.submitted:
                self._start(self._submit(round_))
                continue
            async for task in cooperatively(round_.tasks):
                if task.job_id:
                    self._start(self._watch(task))

    async def launch(self, tasks: Sequence[Task], max_running: int | None) -> None:
        groups: dict[frozenset[str], list[Task]] = {}
        for task in tasks:
            task.avoided = self.nodes.to_avoid(task)
            groups.setdefault(task.avoided, []).append(task)
        for avoided, group in groups.items():
            round_ = self._add_round(snapshot(self.nodes.job_without(avoided)).set_fields, max_running, group)
            key = self._folder.key
            if key is not None and not await self._folder.put(f"{round_.number}.round", round_.stored()):
                raise KeyConflictError(f"another process is running the map with the key {key!r}; let it finish", key)
            if key is None:
                self.clean_ups = pool_support(self._scheduler).clean_ups()
                self.clean_ups.cancel_on_close(round_.key, range(len(group)))
            self._start(self._submit(round_))

    def _add_round(self, job: Mapping[str, Any], max_running: int | None, tasks: Sequence[Task]) -> Round:
        number = len(self.rounds)
        self.rounds.append(Round(number, f"map-{self._manifest.identity}-{number}", job, max_running, tasks))
        return self.rounds[-1]

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._background.start(work, expected=Exception).add_done_callback(self._hear)

    def _hear(self, done: asyncio.Task[None]) -> None:
        if not done.cancelled() and isinstance(error := done.exception(), Exception):
            self.error = self.error or error
        self.news.set()

    def _describe(self, round_: Round, task: Task) -> JobDescription:
        chunk, start = divmod(task.items.start, self._manifest.chunk_size)
        place = self._manifest.offsets[chunk], start, start + len(task.items)
        log_file = str(self._folder.path / task.log_file)
        arguments = [str(self._folder.path), task.name, self._manifest.python, *place]
        return JobDescription(**round_.job, arguments=arguments, stdout_file=log_file, stderr_file=log_file)

    async def _submit(self, round_: Round) -> None:
        pauses, refusal = Backoff(0.5, pool_support(self._scheduler).settings.poll_interval), None
        while trouble := await self._try_submit(round_):
            if isinstance(trouble, SubmitRefusedError):
                refusal = trouble
                break
            if not isinstance(trouble, (QueueFullError, SubmitUnsettledError, *TRANSIENT_ERRORS)):
                raise trouble
            log.warning("The map will submit its other jobs later: %s", trouble)
            self._room.clear()
            await asyncio.sleep(0.5)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pauses.next()):
                    await self._room.wait()
        if self._folder.key is not None:
            await self._folder.put(f"{round_.number}.jobs", [task.job_id for task in round_.tasks])
        round_.submitted = True
        if refusal and not (round_.tasks[0].avoided or round_.tasks[0].inherited):
            raise refusal
        for task in round_.tasks:
            task.unplaceable |= task.job_id is None

    async def _try_submit(self, round_: Round) -> BaseException | None:
        """Why some of its jobs are not submitted yet. Only a map with no job so far gives up at once on its record."""

        async def attempt() -> BaseException | None:
            trouble = await self._submit_once(round_)
            if isinstance(trouble, RecordError) and any(task.job_id for task in self.tasks):
                raise trouble
            return trouble

        return await despite_outages(self._scheduler, attempt)

    async def _submit_once(self, round_: Round) -> BaseException | None:
        descriptions = (self._describe(round_, task) for task in round_.tasks)
        limit = round_.max_running if (round_.max_running or 0) < len(round_.tasks) else None
        job_ids: Sequence[str | None]
        try:
            job_ids, trouble = await self._scheduler.submit_many(descriptions, key=round_.key, max_running=limit), None
        except PartialSubmitError as error:
            job_ids, trouble = error.job_ids, error.__cause__ or error
        except Exception as error:
            return error
        async for task, job_id in cooperatively(zip(round_.tasks, job_ids, strict=True)):
            if job_id and not task.job_id:
                task.job_id = job_id
                self._start(self._watch(task))
        return trouble

    async def _watch(self, task: Task) -> None:
        assert task.job_id
        try:
            if task.avoided:
                with contextlib.suppress(UnknownJobError):
                    await self._withdraw_if_stranded(task, task.job_id)
            info = await self._ending(task)
        except RecordError as error:
            task.error = error
            return
        task.unplaceable &= info.outcome is Outcome.CANCELLED
        self._note_ending(task, info)

    async def _ending(self, task: Task) -> JobInfo:
        assert task.job_id
        with contextlib.suppress(UnknownJobError):
            if (info := await self._scheduler.wait(task.job_id)).key == task.key:
                return info
        reason = "its record has been removed"
        return JobInfo(job_id=task.job_id, status=JobStatus.DONE, outcome=Outcome.LOST, reason=reason)

    def _note_ending(self, task: Task, info: JobInfo) -> None:
        task.info, task.ended_at = info, time.monotonic()
        self.nodes.note(info.nodes)
        self._room.set()

    def confirm_ending(self, task: Task) -> None:
        """For a task whose job is `LOST`. It counts as running again until that job is certain to have ended."""
        task.info = None
        self._start(self._confirm_ending(task))

    async def _confirm_ending(self, task: Task) -> None:
        try:
            info = await end_lost_job(self._scheduler, lambda: self._ending(task))
        except (RecordError, SetupError) as error:
            error.add_note(f"Job {task.job_id} was lost and may still run, so its items are not tried again.")
            task.error = error
        else:
            task.confirmed = True
            self._note_ending(task, info)

    async def _withdraw_if_stranded(self, task: Task, job_id: str) -> None:
        """Some schedulers keep a job for ever that no node can take, and the avoided ones may be all there are."""
        for least in (_WAIT_FOR_ANY_NODE, _WAIT_FOR_A_KNOWN_NODE):
            with contextlib.suppress(DeadlineError):
                await self._scheduler.wait(job_id, timeout=least + 2 * task.queued_for)
                return
            if not self.nodes.any_besides(task.avoided):
                break
        task.unplaceable = True  # Beforehand, as the answer may be lost with the link.
        await despite_outages(self._scheduler, lambda: self._scheduler.withdraw(job_id))

    async def aclose(self) -> None:
        """Stop submitting and watching. The jobs go on."""
        await self._background.aclose()
        for round_ in self.rounds:
            if not round_.unfinished:
                self.clean_ups.keep_on_close(round_.key)

    async def cancel(self) -> list[str]:
        """Cancel the jobs that may still run, also those whose submit was under way. The ids of their rounds' jobs."""
        retractions = []
        for round_ in self.rounds:
            # An id that an earlier process has stored may be another job's by now.
            if unfinished := [None if task.inherited else task.job_id for task in round_.unfinished]:
                retractions.append(self.clean_ups.cancel_jobs(round_.key, range(len(round_.tasks)), unfinished))
        if retractions:
            await asyncio.wait(retractions)
        return [job_id for task in retractions if not task.cancelled() for job_id in task.result()]

    async def await_endings(self) -> None:
        await asyncio.gather(*(self._watch(task) for task in self.tasks if task.job_id))
        if error := next((task.error for task in self.tasks if task.error), None):
            raise error

    async def forget(self) -> None:
        """Remove the records of the jobs that were seen to end."""

        async def forget(job_id: str) -> None:
            with contextlib.suppress(UnknownJobError):
                await retry(lambda: self._scheduler.forget(job_id))

        await asyncio.gather(*(forget(task.info.job_id) for task in self.tasks if task.info and task.info.key))
