"""Choosing the jobs that `forget` and `prune` remove."""

import asyncio
import collections
import heapq
import itertools
from collections.abc import Sequence

import attrs

from cerulean_async.concurrency import Batcher, clock, cooperatively
from cerulean_async.errors import CeruleanError, RecordError, SchedulerUnavailableError
from cerulean_async.log import log
from cerulean_async.schedulers.backend import ReportProgress
from cerulean_async.schedulers.dialects import Answer, Phase
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.list_jobs import JobLister, age_order
from cerulean_async.schedulers.engine.prune.children import ChildFinder
from cerulean_async.schedulers.engine.prune.removal import ABANDONED_AFTER, Remover, Tasks
from cerulean_async.schedulers.engine.queue import Listing, SchedulerQueue
from cerulean_async.schedulers.engine.record import Ending, Record, RecordStore, TaskEntry, tasks_by_record
from cerulean_async.schedulers.engine.status import JobRef, StatusReader, refs_of
from cerulean_async.schedulers.engine.submit.recovery import Recovery

_SMALLEST_STEP = 25  # These three are numbers of records.
_FIRST_STEP = 100
_LARGEST_STEP = 2000
_STEP_GROWTH = 4
_STEP_SECONDS = 4
_TASKS_PER_CHECK = 2000
_TASKS_PER_REMOVAL = 20_000

_Removed = tuple[tuple[int, int, str], tuple[str, ...]]
"""A record's place in the order of age, and the ids of its jobs that were removed."""


@attrs.define
class _Pruning:
    """One call of `prune`. Of the records that it has gone through, it keeps little more than the ids."""

    age: float
    now: int
    listing: Listing
    """From when the call began."""
    children: ChildFinder
    removed: list[list[_Removed]] = attrs.Factory(list)
    """Each of the lists is in order."""
    errors: dict[str, RecordError] = attrs.Factory(dict)
    abandoned: list[Record] = attrs.Factory(list)
    """The records without a job that interrupted submits have left."""
    without_record: list[str] = attrs.Factory(list)

    def is_old(self, entry: TaskEntry, ending: Ending) -> bool:
        """A node's clock may be wrong, so the time of the ending stays between two that login nodes have noted."""
        ended_at = min(max(ending.ended_at or 0, entry.record.submitted_at or 0), entry.events.noted_at or self.now)
        return ended_at <= self.now - self.age

    def is_queued(self, tag: str) -> bool:
        return any(row.phase is not Phase.ENDED for row in self.listing.tagged(tag))

    def final_ending(self, entry: TaskEntry) -> Ending | None:
        """The ending of a single job, if a status check would neither change it nor have a job to remove."""
        record, events = entry.record, entry.events
        if record.is_array or events.forgotten or entry.may_run_again or self.listing.flaw:
            return None
        return None if self.is_queued(record.tag) else events.ending


class Pruner:
    """Removes records, but never that of a job that is unfinished, or that an unfinished job depends on."""

    def __init__(
        self,
        connection: Connection,
        queue: SchedulerQueue,
        store: RecordStore,
        status: StatusReader,
        recovery: Recovery,
        lister: JobLister,
    ) -> None:
        self._connection = connection
        self._queue = queue
        self._store = store
        self._status = status
        self._recovery = recovery
        self._lister = lister
        self._remover = Remover(connection, store)
        self._removals: Batcher[TaskEntry, bool] = Batcher(connection.tasks, self._forget_batch)

    async def forget(self, ref: JobRef) -> bool:
        job = await self._status.observe(ref)
        return job.ending is not None and job.entry is not None and await self._removals.call(job.entry)

    async def _forget_batch(self, entries: list[TaskEntry]) -> Sequence[bool | CeruleanError]:
        finished = list(itertools.starmap(Tasks, tasks_by_record(entries)))
        removed, errors = await self._remover.remove(finished, ChildFinder(self._store, self._lister))
        gone = {(record.tag, task) for record, tasks in removed for task in tasks}
        return [errors.get(entry.record.tag, entry.name in gone) for entry in entries]

    async def prune(self, age: float, report: ReportProgress) -> list[str]:
        """Forget the jobs that ended at least `age` seconds ago, and return their ids, oldest first.

        It goes through the records in steps of a few seconds, so no request nears its deadline or holds up others long.
        """
        tags, now = await self._store.tags()
        await report(0, len(tags))
        pruning = _Pruning(age, now, await self._listing(), ChildFinder(self._store, self._lister))
        seconds = min(_STEP_SECONDS, self._connection.settings.command_timeout / 4)
        done, size = 0, _FIRST_STEP
        while step := tags[done : done + size]:
            began = clock.now()
            await self._prune_step(pruning, step)
            size = _next_step(size, (clock.now() - began) / seconds)
            done += len(step)
            await report(done, len(tags))

        if pruning.errors and not pruning.removed:
            raise next(iter(pruning.errors.values()))
        async for tag, error in cooperatively(pruning.errors.items()):
            log.warning("Could not remove the record %s: %s", tag, error)
        await asyncio.gather(*map(self._recovery.give_up, pruning.abandoned))
        await self._remover.remove_leftovers(pruning.without_record, keys=len(tags))
        return [job_id async for _, job_ids in cooperatively(heapq.merge(*pruning.removed)) for job_id in job_ids]

    async def _listing(self) -> Listing:
        try:
            return await self._queue.fresh_listing()
        except SchedulerUnavailableError as error:  # Jobs whose endings are on record can still be removed.
            return Listing(Answer([], error))

    async def _prune_step(self, pruning: _Pruning, tags: Sequence[str]) -> None:
        entries = await self._lister.read_entries(tags)
        if not pruning.listing.flaw:
            unread = set(tags).difference(entry.record.tag for entry in entries)
            pruning.without_record += [tag for tag in unread if not pruning.is_queued(tag)]
        old = []
        unclear = []
        tasks = 0
        async for entry in cooperatively(entries):
            record = entry.record
            if not record.has_job:
                if (record.submitted_at or 0) < pruning.now - max(pruning.age, ABANDONED_AFTER):
                    pruning.abandoned.append(record)
            elif not (ending := pruning.final_ending(entry)):
                unclear.append(record)
                tasks += record.header.count
            elif pruning.is_old(entry, ending):
                old.append(Tasks(record, [entry.task]))
            if tasks >= _TASKS_PER_REMOVAL:  # A step that has many large arrays takes them a few at a time.
                await self._remove(pruning, await self._old_tasks(pruning, unclear))
                unclear, tasks = [], 0
        await self._remove(pruning, old + await self._old_tasks(pruning, unclear))

    async def _old_tasks(self, pruning: _Pruning, records: Sequence[Record]) -> list[Tasks]:
        """Check the status of the records' tasks, and return those that ended long enough ago."""
        refs = (ref for record in records for ref in refs_of(record, self._connection.dialect))
        old = collections.defaultdict(list)
        while some := list(itertools.islice(refs, _TASKS_PER_CHECK)):
            for job in await self._lister.jobs_at(some):
                if job.entry and job.ending and pruning.is_old(job.entry, job.ending):
                    old[job.entry.record.tag].append(job.entry.task)
        return [Tasks(record, old[record.tag]) for record in records if record.tag in old]

    async def _remove(self, pruning: _Pruning, old: Sequence[Tasks]) -> None:
        removed, errors = await self._remover.remove(old, pruning.children)
        pruning.errors |= errors
        dialect = self._connection.dialect
        results = []
        async for record, tasks in cooperatively(removed):
            job_ids = [dialect.format_id(record.job_id(task, dialect)) async for task in cooperatively(tasks)]
            results.append((age_order(record), tuple(job_ids)))
        if results:
            pruning.removed.append(sorted(results))


def _next_step(size: int, overrun: float) -> int:
    """How many records to take next, after `size` of them took `overrun` times as long as a step should."""
    return max(_SMALLEST_STEP, min(int(size / max(overrun, 1 / _STEP_GROWTH)), _LARGEST_STEP))
