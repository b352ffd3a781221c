"""Listing the jobs that are on record, and those of the user's jobs in the queue that are not."""

import contextlib
import re
from collections.abc import Iterable, Sequence

from cerulean_async.concurrency import cooperatively
from cerulean_async.errors import RecordError, UnknownJobError
from cerulean_async.jobs import JobStatus
from cerulean_async.log import log
from cerulean_async.schedulers.dialects import JobId, Phase
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.queue import Listing, SchedulerQueue
from cerulean_async.schedulers.engine.record import FailedReadError, Record, RecordStore, TaskAddress, TaskEntry
from cerulean_async.schedulers.engine.status import JobRef, Observation, StatusReader, refs_of
from cerulean_async.schedulers.engine.submit.recovery import Recovery

_RECORDS_PER_READ = 5000
_TAG = re.compile("[0-9a-f]{20}")


class JobLister:
    """Reads many records, and finds where their jobs stand. One that is damaged does not hide the others."""

    def __init__(
        self,
        connection: Connection,
        queue: SchedulerQueue,
        store: RecordStore,
        status: StatusReader,
        recovery: Recovery,
    ) -> None:
        self._connection = connection
        self._queue = queue
        self._store = store
        self._status = status
        self._recovery = recovery

    async def list_jobs(self, active: bool = False, foreign: bool = False) -> list[Observation]:
        """The jobs, oldest first. `active` leaves out those that have ended, and `foreign` adds those of no record."""
        if not active and not foreign:
            return await self.jobs_of(await self.read_records((await self._store.tags())[0]))
        # The listing comes first. A record is older than its job, so no job of ours can then seem to have none.
        listing = await self._queue.fresh_listing()
        if listing.flaw and (foreign or listing.doubted is None):
            raise listing.flaw
        tags = await self._tags_that_may_be_active(listing) if active else (await self._store.tags())[0]
        records = await self.read_records(tags)
        observations = await self.jobs_of(records)
        if foreign:
            observations += await self._foreign_jobs(listing, {record.tag for record in records}, ended=not active)
            observations.sort(key=_submitted_at)
        return [each for each in observations if not (active and each.status is JobStatus.DONE)]

    async def _tags_that_may_be_active(self, listing: Listing) -> list[str]:
        """The submissions that are in the queue, that a check has missed, or whose row cannot be read."""
        tags = {row.tag for row in listing.rows if row.tag and row.phase is not Phase.ENDED}
        tags.update(filter(_TAG.fullmatch, listing.missed))
        if listing.doubted:
            found, _ = await self._store.read([TaskAddress(f"ids/{number}") for number in listing.doubted])
            for entry in found:
                if isinstance(entry, RecordError):
                    _skip(entry)
                elif entry:
                    tags.add(entry.record.tag)
        return sorted(tags)

    async def _foreign_jobs(self, listing: Listing, on_record: set[str], *, ended: bool) -> list[Observation]:
        """The listed jobs that have no record here. Those of another state directory count until they have ended.

        Unfinished ones are taken from the listing as they are, as a status check would remove some that are stuck.
        """
        if not self._connection.dialect.is_batch_system:
            return []
        rows = (row for row in listing.rows if row.tag is not None and row.tag not in on_record)
        tasks = ((JobId(row.number, index, row.server), row) for row in rows for index in row.indices)
        observations = []
        endings = []
        async for job, row in cooperatively(tasks):
            if row.phase is not Phase.ENDED:
                observations.append(Observation(job, row.status, row, in_queue=True))
            elif ended and not row.tag:  # One with a tag may be a job that has been forgotten.
                endings.append(JobRef(job))
        for result in await self._status.observe_many(endings) if endings else ():
            if isinstance(result, Observation):
                if not result.entry:  # Otherwise it has just left the queue, and an old job of ours had its id.
                    observations.append(result)
            elif not isinstance(result, UnknownJobError):
                raise result
        return sorted(observations, key=lambda each: (len(each.job.number), each.job.number, each.job.index or 0))

    async def first_job_of(self, record: Record) -> Observation | None:
        """The record's first task that has not been forgotten."""
        with contextlib.suppress(UnknownJobError):
            first = await self._status.observe(JobRef(record.first_job_id(self._connection.dialect), record.tag))
            if first.entry:
                return first
        return next(iter(await self.jobs_of([record])), None)

    async def read_records(self, tags: Sequence[str]) -> list[Record]:
        """The records, oldest first."""
        records = []
        for start in range(0, len(tags), _RECORDS_PER_READ):
            records += [entry.record for entry in await self.read_entries(tags[start : start + _RECORDS_PER_READ])]
        return sorted(records, key=age_order)

    async def read_entries(self, tags: Sequence[str]) -> list[TaskEntry]:
        """Task 0 of each record. One whose submit was interrupted gets its job from the queue, if it has one."""
        entries = []
        found, _ = await self._store.read([TaskAddress(f"jobs/{tag}") for tag in tags])
        for entry in found:
            if isinstance(entry, RecordError):
                _skip(entry)
            elif entry:
                entries.append(entry)
        if without_owner := [entry.record for entry in entries if not entry.record.owner]:
            listing = await self._queue.fresh_listing()
            if listing.flaw and listing.doubted is None:
                raise listing.flaw
            for record in without_owner:
                if listing.tagged(record.tag):
                    await self._recovery.adopt_from_queue(record)
        return entries

    async def jobs_of(self, records: Iterable[Record]) -> list[Observation]:
        """Where each task of the records stands, leaving out those that have been forgotten."""
        return await self.jobs_at(ref for record in records for ref in refs_of(record, self._connection.dialect))

    async def jobs_at(self, refs: Iterable[JobRef]) -> list[Observation]:
        """Like `jobs_of`, for some tasks."""
        observations = []
        for result in await self._status.observe_many([ref async for ref in cooperatively(refs)], certain=False):
            if isinstance(result, RecordError):
                _skip(result)
            elif isinstance(result, Observation):
                if result.entry:
                    observations.append(result)
            elif not isinstance(result, UnknownJobError):
                raise result
        return observations


def age_order(record: Record) -> tuple[int, int, str]:
    """By time, and within one second by id, where a shorter number is a smaller one."""
    owner = record.owner or ""
    return record.submitted_at or 0, len(owner), owner


def _submitted_at(observation: Observation) -> int:
    """Grid Engine lists only the start of a job that runs."""
    if observation.entry:
        return observation.entry.record.submitted_at or 0
    return (observation.row.submitted_at or observation.row.started_at or 0) if observation.row else 0


def _skip(error: RecordError) -> None:
    """Warn of one record that cannot be read. But if the whole read failed, a list without it would be wrong."""
    if isinstance(error, FailedReadError):
        raise error
    log.warning("Passing over a job: %s", error)
