"""The jobs of one map: submitting, watching and cancelling them."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from cerulean_async.concurrency import (
    Attempts,
    Backoff,
    Batcher,
    SupervisedTasks,
    clock,
    cooperatively,
    retry,
    wait_for_event,
)
from cerulean_async.errors import (
    TRANSIENT_ERRORS,
    CeruleanError,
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
from cerulean_async.functions.node.command import WORKER_FILES, is_streaming
from cerulean_async.functions.packing.pack import Manifest
from cerulean_async.functions.plan.chunks import Chunk
from cerulean_async.functions.plan.node_avoidance import NodeAvoidance
from cerulean_async.functions.run.lost_jobs import end_lost_job
from cerulean_async.functions.storage.folder import MapFolder, retry_through_outages
from cerulean_async.jobs import JobDescription, JobInfo, JobStatus, Outcome, snapshot
from cerulean_async.log import log
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

TIME_FOR_JOBS_TO_END = 10
_SUBMIT_PAUSE = 0.5
# How many seconds a retry that avoids nodes may be queued, beyond twice as long as the job before it.
_WAIT_FOR_ANY_NODE = 10
_WAIT_FOR_A_KNOWN_NODE = 600


@attrs.define(eq=False)
class MapSubmission:
    """The chunks that go out in one `submit_many`. A map has one to start with, and more for its retries.

    A keyed map stores it as `NUMBER.round` before it submits, so that a later call can repeat the submit exactly.
    """

    number: int
    key: str
    """The key of its jobs, which is not that of the map."""
    job_fields: Mapping[str, Any]
    max_running: int | None
    chunks: Sequence[Chunk]
    submitted: bool = False
    sending: asyncio.Lock = attrs.Factory(asyncio.Lock)
    """It is held during each attempt to submit."""

    @property
    def active_chunks(self) -> list[Chunk]:
        """The chunks whose jobs may still run, or may yet come of the submit."""
        return [chunk for chunk in self.chunks if chunk.may_be_running or not (chunk.job_id or self.submitted)]

    def to_stored(self) -> dict[str, Any]:
        """The content of its file, which `MapJobs.restore` reads. These names are part of the stored format."""
        return {
            "job": self.job_fields,
            "max_running": self.max_running,
            "avoided": sorted(self.chunks[0].avoided_nodes),
            "tasks": [[chunk.items.start, chunk.items.stop] for chunk in self.chunks],
        }


class MapJobs:
    """Submits a job for each chunk and watches it, in the background. It notes what it learns on the `Chunk`."""

    def __init__(
        self,
        scheduler: Scheduler,
        folder: MapFolder,
        manifest: Manifest,
        job: JobDescription,
        on_job: Callable[[range, str], object] | None = None,
        *,
        separate_calls: bool = False,
    ) -> None:
        self._on_job = on_job
        self._separate_calls = separate_calls
        self._scheduler = scheduler
        self._folder = folder
        self._manifest = manifest
        self._submissions: list[MapSubmission] = []
        self._job_ended = asyncio.Event()
        self.clean_ups = pool_support(scheduler).clean_ups()
        """The scheduler's clean-ups. They are fetched again before jobs start, as a reopened scheduler has new ones."""
        self.node_avoidance = NodeAvoidance(job, can_exclude=scheduler.supports("exclude_nodes"))
        self.changed = asyncio.Event()
        """Set whenever a submit is done or a job has ended."""
        self.background = SupervisedTasks(self.changed.set)
        """Its `error` is the first that is not transient and that concerns the whole map."""
        self._blocks: Batcher[str, None] = Batcher(self.background, folder.block_chunks)

    @property
    def chunks(self) -> list[Chunk]:
        return [chunk for submission in self._submissions for chunk in submission.chunks]

    # Submitting

    def restore(self, manifest: Manifest, history: Mapping[str, Any]) -> None:
        """Take over the manifest and the submissions that earlier calls with the map's key have stored."""
        self._manifest = manifest
        while (stored := history.get(f"{len(self._submissions)}.round")) is not None:
            avoided = frozenset(stored["avoided"])
            chunks = [
                Chunk(range(start, stop), failed_nodes=tuple(avoided), avoided_nodes=avoided, from_earlier_call=True)
                for start, stop in stored["tasks"]
            ]
            submission = self._add_submission(stored["job"], stored["max_running"], chunks)
            if job_ids := history.get(f"{submission.number}.jobs"):
                submission.submitted = True
                for chunk, job_id in zip(chunks, job_ids, strict=True):
                    chunk.job_id = job_id
                    chunk.unplaceable = job_id is None

    async def start(self) -> None:
        """Start the background work: keep the folder in use, and go on with the submissions that were restored."""
        self.clean_ups = pool_support(self._scheduler).clean_ups()
        if self._folder.key is None:
            self.background.start(self._folder.keep_in_use())
        for submission in self._submissions:
            if not submission.submitted:
                self.background.start(self._submit(submission))
                continue
            async for chunk in cooperatively(submission.chunks):
                if chunk.job_id:
                    self.background.start(self._watch(chunk, chunk.job_id))

    async def submit(self, chunks: Sequence[Chunk], max_running: int | None) -> None:
        """Start to submit a job for each chunk. Chunks that avoid the same nodes share one array."""
        groups: dict[frozenset[str], list[Chunk]] = {}
        for chunk in chunks:
            chunk.avoided_nodes = self.node_avoidance.nodes_to_avoid(chunk.failed_nodes)
            groups.setdefault(chunk.avoided_nodes, []).append(chunk)
        key = self._folder.key
        for avoided, group in groups.items():
            job_fields = snapshot(self.node_avoidance.job_without(avoided)).fields_to_repeat
            submission = self._add_submission(job_fields, max_running, group)
            if key is None:
                self.clean_ups = pool_support(self._scheduler).clean_ups()
                self.clean_ups.cancel_on_close(submission.key, range(len(group)))
            elif not await self._folder.add_to_history(f"{submission.number}.round", submission.to_stored()):
                raise KeyConflictError(f"another process is running the map with the key {key!r}; let it finish", key)
            self.background.start(self._submit(submission))

    def _add_submission(
        self, job_fields: Mapping[str, Any], max_running: int | None, chunks: Sequence[Chunk]
    ) -> MapSubmission:
        number = len(self._submissions)
        key = f"map-{self._manifest.identity}-{number}"
        for position, chunk in enumerate(chunks):
            chunk.name = f"{number}-{position}"
            chunk.job_key = key
        self._submissions.append(MapSubmission(number, key, job_fields, max_running, chunks))
        return self._submissions[-1]

    async def _submit(self, submission: MapSubmission) -> None:
        """Submit until each chunk has a job or the scheduler refuses. A full queue or an outage is waited out."""
        waits = Backoff(_SUBMIT_PAUSE, pool_support(self._scheduler).settings.poll_interval)
        async for _ in Attempts(Backoff(_SUBMIT_PAUSE, _SUBMIT_PAUSE, jitter=0)):
            try:
                async with submission.sending:
                    error = await retry_through_outages(self._scheduler, lambda: self._try_submit(submission))
            except RecordError as unwritable:
                if not self._separate_calls:
                    raise
                # The calls that have jobs go on. It stays unsubmitted, so the clean-up looks for jobs that it has made.
                for chunk in submission.chunks:
                    if chunk.job_id is None:
                        chunk.error = unwritable
                return
            if error is None or isinstance(error, SubmitRefusedError):
                break
            if not isinstance(error, (QueueFullError, SubmitUnsettledError, *TRANSIENT_ERRORS)):
                raise error
            log.warning("The map will submit its other jobs later: %s", error)
            self._job_ended.clear()
            await wait_for_event(self._job_ended, waits.next())  # A job that ends makes room in the queue.
        chunks = submission.chunks
        if self._folder.key is not None:
            await self._folder.add_to_history(f"{submission.number}.jobs", [chunk.job_id for chunk in chunks])
        submission.submitted = True
        # A refusal may be due to the avoided nodes or to an earlier call's settings. Then a retry without them follows.
        is_final = error and not (chunks[0].avoided_nodes or chunks[0].from_earlier_call)
        if error and is_final and not self._separate_calls:
            raise error
        for chunk in chunks:
            if chunk.job_id is None:
                chunk.unplaceable = True
                chunk.error = error if is_final else None

    async def _try_submit(self, submission: MapSubmission) -> Exception | None:
        """Call `submit_many` once, and watch the new jobs. Return the error that kept some from being submitted.

        If the map has jobs, a `RecordError` is raised instead, so that it is retried and their work is not lost.
        """
        chunks = submission.chunks
        descriptions = (self._describe(submission, chunk) for chunk in chunks)
        limit = submission.max_running if (submission.max_running or 0) < len(chunks) else None
        job_ids: Sequence[str | None] = [None] * len(chunks)
        failure: Exception | None = None
        try:
            job_ids = await self._scheduler.submit_many(descriptions, key=submission.key, max_running=limit)
        except PartialSubmitError as error:
            job_ids = error.job_ids
            failure = error.__cause__ if isinstance(error.__cause__, Exception) else error
        except Exception as error:
            failure = error
        async for chunk, job_id in cooperatively(zip(chunks, job_ids, strict=True)):
            if job_id and not chunk.job_id:
                chunk.job_id = job_id
                self.background.start(self._watch(chunk, job_id))
                if chunk.dropped:
                    self.background.start(self._cancel_dropped(job_id))
                if self._on_job:
                    self._on_job(chunk.items, job_id)
        if isinstance(failure, RecordError) and any(chunk.job_id for chunk in self.chunks):
            raise failure
        return failure

    def _describe(self, submission: MapSubmission, chunk: Chunk) -> JobDescription:
        """The chunk's job. Its arguments are those that `node/boot.py` takes."""
        list_number, start = divmod(chunk.items.start, self._manifest.chunk_size)
        item_range = [self._manifest.offsets[list_number], start, start + len(chunk.items)]
        arguments = [str(self._folder.path), chunk.name, self._manifest.python, *item_range]
        log_file = str(self._folder.path / chunk.log_file)
        job = JobDescription(**submission.job_fields, arguments=arguments, stdout_file=log_file, stderr_file=log_file)
        if is_streaming(submission.job_fields["command"]):
            job.stdout_file = str(self._folder.path / chunk.result_file)
            job.input_files = [*job.input_files, *(str(self._folder.path / name) for name in WORKER_FILES)]
        return job

    # Watching

    async def _watch(self, chunk: Chunk, job_id: str) -> None:
        """Wait until the chunk's job has ended, and note how."""
        try:
            if chunk.avoided_nodes:
                with contextlib.suppress(UnknownJobError):
                    await self._withdraw_if_no_node_takes(chunk, job_id)
            info = await self._wait_for_job(chunk)
        except RecordError as error:
            chunk.error = error
        else:
            chunk.unplaceable &= info.outcome is Outcome.CANCELLED  # With another outcome, it started in time.
            self._note_ending(chunk, info)

    async def _wait_for_job(self, chunk: Chunk) -> JobInfo:
        """A job whose record has been removed counts as `LOST`, also if another job has its id by now."""
        assert chunk.job_id
        with contextlib.suppress(UnknownJobError):
            info = await self._scheduler.wait(chunk.job_id)
            if info.key == chunk.job_key:
                return info
        return JobInfo(
            job_id=chunk.job_id, status=JobStatus.DONE, outcome=Outcome.LOST, reason="its record has been removed"
        )

    def _note_ending(self, chunk: Chunk, info: JobInfo) -> None:
        chunk.info = info
        chunk.ended_at = clock.now()
        self.node_avoidance.known_nodes.update(info.nodes)
        self._job_ended.set()

    async def _withdraw_if_no_node_takes(self, chunk: Chunk, job_id: str) -> None:
        """Withdraw a job that avoids nodes and stays queued. They may be all there are, and it would wait for ever."""
        for extra_wait in (_WAIT_FOR_ANY_NODE, _WAIT_FOR_A_KNOWN_NODE):
            with contextlib.suppress(DeadlineError):
                await self._scheduler.wait(job_id, timeout=extra_wait + 2 * chunk.last_queue_time)
                return
            if self.node_avoidance.known_nodes <= chunk.avoided_nodes:
                break
        chunk.unplaceable = True  # This comes first, as the answer to the withdrawal may be lost with the link.
        await retry_through_outages(self._scheduler, lambda: self._scheduler.withdraw(job_id))

    def confirm_ending(self, chunk: Chunk) -> None:
        """Start to end the chunk's `LOST` job. The chunk counts as running again until that has been done."""
        chunk.info = None
        self.background.start(self._confirm_ending(chunk))

    async def _confirm_ending(self, chunk: Chunk) -> None:
        try:
            info = await end_lost_job(self._scheduler, lambda: self._wait_for_job(chunk))
        except (RecordError, SetupError) as error:
            error.add_note(f"Job {chunk.job_id} was lost and may still run, so its items are not tried again.")
            chunk.error = error
        else:
            chunk.ending_confirmed = True
            self._note_ending(chunk, info)

    # Dropping single chunks

    def drop(self, chunk: Chunk) -> asyncio.Task[None]:
        """Start to end the chunk's job, also one that has yet to come of its submit. The other jobs go on."""
        chunk.dropped = True
        return self.background.start(self._drop(chunk))

    async def _drop(self, chunk: Chunk) -> None:
        if not chunk.job_id:
            # A submit must be repeated as it was, so it cannot leave the chunk out. Its job must then do nothing.
            with contextlib.suppress(CeruleanError):
                await self._blocks.call(chunk.result_file)
            async with next(each.sending for each in self._submissions if each.key == chunk.job_key):
                pass
        if chunk.job_id and chunk.may_be_running:
            await self._cancel_dropped(chunk.job_id)

    async def _cancel_dropped(self, job_id: str) -> None:
        try:
            await retry_through_outages(self._scheduler, lambda: self._scheduler.cancel(job_id))
            await self._scheduler.wait(job_id, timeout=TIME_FOR_JOBS_TO_END)
        except (DeadlineError, UnknownJobError):
            pass
        except CeruleanError as error:
            log.warning("Could not cancel job %s of a cancelled call: %s", job_id, error)

    # Ending

    async def aclose(self) -> None:
        """Stop submitting and watching. The jobs go on."""
        await self.background.aclose()
        for submission in self._submissions:
            if not submission.active_chunks:
                self.clean_ups.keep_on_close(submission.key)

    async def cancel(self) -> list[str]:
        """Cancel the jobs that may still run, even if their submit is under way. Return all ids of those submits."""
        tasks = []
        for submission in self._submissions:
            # An id that an earlier call has stored may be another job's by now.
            if job_ids := [None if chunk.from_earlier_call else chunk.job_id for chunk in submission.active_chunks]:
                tasks.append(self.clean_ups.cancel_jobs(submission.key, range(len(submission.chunks)), job_ids))
        if tasks:
            await asyncio.wait(tasks)
        return [job_id for task in tasks if not task.cancelled() for job_id in task.result()]

    async def wait_for_all(self) -> None:
        """Wait until every job has ended. Raise the first error that hides the end of one."""
        await asyncio.gather(*(self._watch(chunk, chunk.job_id) for chunk in self.chunks if chunk.job_id))
        if errors := [chunk.error for chunk in self.chunks if chunk.error]:
            raise errors[0]

    async def forget(self, chunks: Sequence[Chunk]) -> None:
        """Remove the records of these chunks' jobs, if they were seen to end."""

        async def forget(job_id: str) -> None:
            with contextlib.suppress(UnknownJobError):
                await retry(lambda: self._scheduler.forget(job_id))

        await asyncio.gather(*(forget(chunk.info.job_id) for chunk in chunks if chunk.info and chunk.info.key))
