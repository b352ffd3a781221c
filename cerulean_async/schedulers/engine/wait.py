"""Waiting for jobs to end. One task polls for all of them, at the times that `poll_clock` gives.

Between polls it has the journal watched: a file in which each job notes that it has ended.
"""

import asyncio
import functools
import math

import attrs

from cerulean_async.concurrency import Backoff, clock, resolve_future, wait_for_event
from cerulean_async.errors import TRANSIENT_ERRORS, ClosedError
from cerulean_async.jobs import JobStatus
from cerulean_async.log import log
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.file_watcher import FileWatcher
from cerulean_async.schedulers.engine.poll_clock import PollSchedule, QueryLimit
from cerulean_async.schedulers.engine.record import UNREADABLE_TIMEOUT, UnreadableRecordError
from cerulean_async.schedulers.engine.status import Depth, JobRef, Observation, StatusReader


@attrs.define(eq=False, kw_only=True)
class Watch(PollSchedule):
    """One caller's wait for one job. As a context manager it gives the future, and ends the wait on exit.

    It is all one object, as each further one that 20,000 waiters hold makes garbage collections longer.
    """

    waiter: "Waiter"
    ref: JobRef
    future: asyncio.Future[Observation]
    """Gets the observation in which the job is `DONE`."""
    unreadable_since: float | None = None
    awaits_history: bool = False

    def __enter__(self) -> asyncio.Future[Observation]:
        return self.future

    def __exit__(self, *exception: object) -> None:
        self.waiter.drop(self)

    def ref_for_poll(self, now: float) -> JobRef:
        depth = self.depth_for_poll(now)
        if depth is not self.ref.depth:
            self.ref = self.ref._replace(depth=depth)
        return self.ref

    def depth_for_poll(self, now: float) -> Depth:
        """A job that is not due is in the poll too, as the listing has it anyway. But its record is not read."""
        if self.missing:
            return Depth.FULL
        return Depth.STATUS if self.due <= now else Depth.MINIMAL

    def accept(self, observation: Observation) -> bool:
        """Take what a poll found of the unfinished job. Return whether that poll counts as this job's own."""
        return True


class Waiter:
    """Serves every `wait`, `as_completed`, `watch` and `follow` of one engine, through outages."""

    def __init__(self, connection: Connection, status: StatusReader, files: FileWatcher) -> None:
        self._connection = connection
        self._status = status
        self._files = files
        self._watches: set[Watch] = set()
        self._poller: asyncio.Task[None] | None = None
        self._wake = asyncio.Event()
        self._query_limit = QueryLimit()
        self._next_due = -math.inf
        self._has_warned = False

    def watch(self, ref: JobRef) -> Watch:
        """Start to wait for a job. Use the result in a `with`, or `drop` it."""
        future: asyncio.Future[Observation] = asyncio.get_running_loop().create_future()
        watch = Watch(quiet_since=clock.now(), waiter=self, ref=ref, future=future)
        self.add(watch)
        return watch

    def add(self, watch: Watch) -> None:
        """Like `watch`, for one that the caller has made."""
        self._watches.add(watch)
        self._poll_by(-math.inf)
        if not self._poller or self._poller.done():
            self._poller = self._connection.tasks.start(self._poll_while_needed(), expected=Exception)
            self._poller.add_done_callback(self._fail_all_on_error)

    def drop(self, watch: Watch) -> None:
        """Stop waiting for a job. It is harmless if that wait is over."""
        self._watches.discard(watch)
        if not self._watches:
            self._wake.set()

    def _journal_line(self, ref: JobRef) -> str:
        task = 0 if ref.job.index is None else ref.job.index - self._connection.dialect.first_index
        return f"{ref.tag} {task}"

    def _poll_by(self, due: float) -> None:
        if due < self._next_due:
            self._next_due = due
            self._wake.set()

    def _finish(self, watch: Watch, result: Observation | Exception) -> None:
        resolve_future(watch.future, result)
        self.drop(watch)

    def _fail_all_on_error(self, poller: asyncio.Task[None]) -> None:
        """The poller ends early only if the scheduler is closed, or on an error that is not transient."""
        error = ClosedError() if poller.cancelled() else poller.exception()
        if isinstance(error, Exception):
            for watch in list(self._watches):
                self._finish(watch, error)

    async def _poll_while_needed(self) -> None:
        outage_pauses = Backoff(0.5, min(self._connection.settings.poll_interval, 10))
        try:
            while self._watches:
                try:
                    if not self._files.started:  # This comes first, so an ending before that point is in the listing.
                        await self._files.start(self._wake.set)
                    if await self._poll_if_due():
                        outage_pauses.reset()
                    else:
                        self._files.keep_watching()
                        await wait_for_event(self._wake, self._next_poll() - clock.now())
                except TRANSIENT_ERRORS as error:
                    jobs = {watch.ref.job for watch in self._watches}
                    log.warning("Still waiting for %d jobs: %s", len(jobs), error)
                    self._files.keep_watching()
                    await asyncio.sleep(outage_pauses.next())
        finally:
            self._files.stop()

    def _next_poll(self) -> float:
        return max(self._next_due, self._query_limit.next_allowed(self._connection.dialect.query_pause))

    async def _poll_if_due(self) -> bool:
        now = clock.now()
        if self._next_due <= now < self._next_poll():  # The lines can wait, as noting them goes through all watches.
            return False
        if lines := self._files.take_journal_lines():
            self._note_endings(set(lines), now)
        if now < self._next_poll():
            return False
        self._query_limit.count(now, self._connection.dialect.query_pause)
        await self._poll(now)
        return True

    def _note_endings(self, lines: set[str], now: float) -> None:
        """Make the jobs due that these lines of the journal name.

        This is done between polls only, as the poll under way may be the one that finds a new job's tag.
        """
        tags = {line.partition(" ")[0] for line in lines}
        logged = set(filter(None, map(self._connection.dialect.job_in_journal, lines)))
        for watch in self._watches:
            ref = watch.ref
            if (ref.tag in tags and self._journal_line(ref) in lines) or (logged and ref.job in logged):
                watch.job_is_ending(now)
                self._poll_by(-math.inf)

    async def _poll(self, now: float) -> None:
        self._next_due = math.inf
        self._has_warned = False
        outage = None
        refs = ((watch, watch.ref_for_poll(now)) for watch in list(self._watches) if not watch.awaits_history)
        try:
            # The listing must be fresh: one from before the journal was read could lack an ending that it lacks too.
            async for watch, result in self._status.observe_fresh(refs):
                if isinstance(result, asyncio.Future):
                    watch.awaits_history = True
                    result.add_done_callback(functools.partial(self._handle_history, watch))
                elif isinstance(result, TRANSIENT_ERRORS):
                    outage = result
                else:
                    self._handle(watch, result)
            if outage:
                raise outage
        except TRANSIENT_ERRORS:
            self._next_due = -math.inf
            raise

    def _handle_history(self, watch: Watch, future: asyncio.Future[Observation]) -> None:
        watch.awaits_history = False
        error = future.exception()
        self._handle(watch, error if isinstance(error, Exception) else future.result())

    def _handle(self, watch: Watch, result: Observation | Exception) -> None:
        if watch not in self._watches:
            return
        if isinstance(result, Exception):
            self._handle_error(watch, result)
        elif result.error:
            self._handle_error(watch, result.error)
        elif result.status is JobStatus.DONE:
            self._finish(watch, result)
        else:
            self._handle_unfinished(watch, result)

    def _handle_unfinished(self, watch: Watch, observation: Observation) -> None:
        ref = watch.ref
        if ref.misses is None:  # It is seen for the first time. From now on, the tag tells it from a job with its id.
            watch.ref = JobRef(observation.job, ref.tag or observation.tag, ref.depth, misses=())
        elif ref.misses and observation.row:
            watch.ref = ref._replace(misses=())
        elif observation.miss and not observation.entry:
            watch.ref = ref._replace(misses=(*ref.misses, observation.miss))
        watch.unreadable_since = None
        if watch.accept(observation):
            self._reschedule(watch, missing=observation.row is None and not observation.elsewhere)
        else:
            self._poll_by(watch.due)

    def _handle_error(self, watch: Watch, error: Exception) -> None:
        """The error concerns this job alone, so the polls for the others go on as they were."""
        if isinstance(error, UnreadableRecordError):
            if watch.unreadable_since is None:
                watch.unreadable_since = clock.now()
            may_pass = clock.now() - watch.unreadable_since < UNREADABLE_TIMEOUT
        else:
            may_pass = isinstance(error, TRANSIENT_ERRORS)
        if not may_pass:
            self._finish(watch, error)
            return
        if not self._has_warned:  # It warns once for each poll, as thousands of jobs may share the cause.
            self._has_warned = True
            log.warning("Still waiting for job %s: %s", self._connection.dialect.format_id(watch.ref.job), error)
        self._reschedule(watch, missing=True)

    def _reschedule(self, watch: Watch, *, missing: bool) -> None:
        watch.polled(clock.now(), self._connection.settings, missing=missing)
        self._poll_by(watch.due)
