"""One poll clock for all waiters. Between polls it reads the journal, which costs the scheduler nothing."""

import asyncio
import contextlib
import functools
import time

import attrs

from cerulean_async.concurrency.retry import Backoff
from cerulean_async.concurrency.tasks import resolve_future
from cerulean_async.errors import TRANSIENT_ERRORS, ClosedError
from cerulean_async.jobs.info import JobStatus
from cerulean_async.log import log
from cerulean_async.schedulers.engine.record.store import UNREADABLE_TIMEOUT, UnreadableRecordError
from cerulean_async.schedulers.engine.status.evidence import Depth
from cerulean_async.schedulers.engine.status.observation import JobRef, Observation
from cerulean_async.schedulers.engine.status.reader import StatusReader
from cerulean_async.schedulers.engine.status.rules import LOOKS_PER_GRACE_PERIOD
from cerulean_async.schedulers.shell import shell_code

_FIRST_PAUSE = 2.0  # Polls then come after 2, 6, 14 and 30 s.
_PAUSE_WHEN_ENDING = 0.2
_QUICKEST_TICK, _SLOWEST_TICK = 0.05, 0.5
_BURST = 4  # Queries that may come at once, before the dialect's pause holds.


@attrs.define(eq=False)
class Watch:
    """Its own context manager, as each further object that 20,000 waiters hold makes garbage collections longer."""

    watcher: "Waiter"
    target: JobRef
    future: asyncio.Future[Observation]
    since: float
    """When something last happened. Pauses grow with the time since then."""
    due: float = 0
    head_start: float = _FIRST_PAUSE
    missing: bool = False
    unreadable_since: float | None = None
    awaits_history: bool = False

    def __enter__(self) -> asyncio.Future[Observation]:
        return self.future

    def __exit__(self, *exception: object) -> None:
        self.watcher.drop(self)

    def look(self, now: float) -> JobRef:
        depth = Depth.FULL if self.missing else Depth.STATUS if self.due <= now else Depth.GLANCE
        if depth is not self.target.depth:
            self.target = self.target._replace(depth=depth)
        return self.target


class Waiter:
    def __init__(self, surveyor: StatusReader) -> None:
        self._surveyor, self._cluster = surveyor, surveyor.cluster
        self._watches: set[Watch] = set()
        self._by_task: dict[str, list[Watch]] = {}
        self._clock: asyncio.Task[None] | None = None
        self._woken = asyncio.Event()
        self._next_due = self._last_news = self._credit_until = 0.0
        self._journal_offset: int | None = None
        self._warned = False

    def watch(self, target: JobRef) -> Watch:
        """A future of the job's last sighting."""
        watch = Watch(self, target, asyncio.get_running_loop().create_future(), time.monotonic())
        self._watches.add(watch)
        self._index(watch)
        self._next_due, self._last_news = 0, watch.since
        self._woken.set()
        if not self._clock or self._clock.done():
            self._clock = self._cluster.tasks.start(self._keep_time(), expected=Exception)
            self._clock.add_done_callback(self._stopped)
        return watch

    def _task_name(self, watch: Watch) -> str:
        """As the journal writes it."""
        index = watch.target.job.index
        return f"{watch.target.tag} {0 if index is None else index - self._cluster.dialect.first_index}"

    def _index(self, watch: Watch) -> None:
        if watch.target.tag:
            self._by_task.setdefault(self._task_name(watch), []).append(watch)

    def drop(self, watch: Watch) -> None:
        if watch not in self._watches:
            return
        self._watches.remove(watch)
        if watch.target.tag:
            name = self._task_name(watch)
            self._by_task[name].remove(watch)
            if not self._by_task[name]:
                del self._by_task[name]
        if not self._watches:
            self._woken.set()

    def _finish(self, watch: Watch, result: Observation | Exception) -> None:
        resolve_future(watch.future, result)
        self.drop(watch)

    def _stopped(self, clock: asyncio.Task[None]) -> None:
        error = ClosedError() if clock.cancelled() else clock.exception()
        if isinstance(error, Exception):  # Time cannot mend it.
            for watch in list(self._watches):
                self._finish(watch, error)

    async def _keep_time(self) -> None:
        self._journal_offset = None
        outage = Backoff(0.5, min(self._cluster.settings.poll_interval, 10))
        while self._watches:
            try:
                # The journal is read first, so whatever it misses is in the listing.
                await self._read_journal()
                if self._next_due <= time.monotonic() and self._may_query():
                    await self._poll()
                    outage.reset()
            except TRANSIENT_ERRORS as error:
                log.warning("Still waiting for %d jobs: %s", len(self._watches), error)
                await asyncio.sleep(outage.next())
            await self._tick()

    async def _tick(self) -> None:
        self._woken.clear()
        pause = min(max((time.monotonic() - self._last_news) / 8, _QUICKEST_TICK), _SLOWEST_TICK)
        if self._watches:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._woken.wait()

    def _may_query(self) -> bool:
        now, pause = time.monotonic(), self._cluster.dialect.query_pause
        if self._credit_until > now + pause * (_BURST - 1):
            return False
        self._credit_until = max(self._credit_until, now) + pause
        return True

    async def _read_journal(self) -> None:
        offset = self._journal_offset
        command = "cr_read_journal" if offset is None else f"cr_read_journal {offset}"
        trip = await self._cluster.ask_files(command, functions=shell_code("login/journal.sh"))
        size, *lines = trip.replies[0].stdout.split("\n")
        self._journal_offset = int(size) if size.isdecimal() else offset
        now = time.monotonic()
        for line in lines:
            for watch in self._by_task.get(line, ()):
                watch.since, watch.head_start, watch.due = now, _PAUSE_WHEN_ENDING, 0
                self._next_due, self._last_news = 0, now

    async def _poll(self) -> None:
        now = time.monotonic()
        self._next_due, self._warned, outage = float("inf"), False, None
        targets = ((watch, watch.look(now)) for watch in list(self._watches) if not watch.awaits_history)
        try:
            # Always fresh: a listing from before the journal was read could miss an ending that it missed too.
            async for watch, result in self._surveyor.survey_afresh(targets):
                if isinstance(result, asyncio.Future):
                    watch.awaits_history = True
                    result.add_done_callback(functools.partial(self._take_later, watch))
                elif isinstance(result, TRANSIENT_ERRORS):
                    outage, self._next_due = result, 0
                else:
                    self._take(watch, result)
        except TRANSIENT_ERRORS:
            self._next_due = 0
            raise
        if outage:
            raise outage

    def _take_later(self, watch: Watch, future: asyncio.Future[Observation]) -> None:
        watch.awaits_history = False
        error = future.exception()
        self._take(watch, error if isinstance(error, Exception) else future.result())

    def _take(self, watch: Watch, result: Observation | Exception) -> None:
        if watch not in self._watches:
            return
        if isinstance(result, Exception):
            self._take_error(watch, result)
        elif result.trouble:
            self._take_error(watch, result.trouble)
        elif result.status is JobStatus.DONE:
            self._finish(watch, result)
        else:
            self._take_unfinished(watch, result)

    def _take_unfinished(self, watch: Watch, sighting: Observation) -> None:
        target = watch.target
        if target.misses is None:  # This is the first sighting. With the tag, a reused id cannot mislead from now on.
            watch.target = JobRef(sighting.job, target.tag or sighting.tag, target.depth, ())
            if not target.tag:
                self._index(watch)
        elif target.misses and sighting.row:
            watch.target = target._replace(misses=())
        elif sighting.miss and not sighting.entry:
            watch.target = target._replace(misses=(*target.misses, sighting.miss))
        watch.unreadable_since = None
        self._reschedule(watch, missing=sighting.row is None and not sighting.elsewhere)

    def _take_error(self, watch: Watch, error: Exception) -> None:
        """It concerns this job alone, so the others keep their pace."""
        if isinstance(error, UnreadableRecordError):
            watch.unreadable_since = watch.unreadable_since or time.monotonic()
            passing = time.monotonic() - watch.unreadable_since < UNREADABLE_TIMEOUT
        else:
            passing = isinstance(error, TRANSIENT_ERRORS)
        if not passing:
            self._finish(watch, error)
            return
        if not self._warned:  # Once for each poll, as thousands of jobs may share the cause.
            self._warned = True
            log.warning("Still waiting for job %s: %s", self._cluster.dialect.format_id(watch.target.job), error)
        self._reschedule(watch, missing=True)

    def _reschedule(self, watch: Watch, *, missing: bool) -> None:
        now, settings = time.monotonic(), self._cluster.settings
        if missing and not watch.missing:
            watch.since, watch.head_start = now, _PAUSE_WHEN_ENDING
        watch.missing = missing
        longest = settings.poll_interval
        if missing:
            longest = min(longest, settings.grace_period / LOOKS_PER_GRACE_PERIOD)
        watch.due = now + min(now - watch.since + watch.head_start, longest)
        self._next_due = min(self._next_due, watch.due)
