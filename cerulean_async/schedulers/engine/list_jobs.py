"""Listing the jobs that are on record."""

import contextlib
from collections.abc import Iterable, Sequence

from cerulean_async.concurrency import cooperatively
from cerulean_async.errors import RecordError, UnknownJobError
from cerulean_async.log import log
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.queue import SchedulerQueue
from cerulean_async.schedulers.engine.record import FailedReadError, Record, RecordStore, TaskAddress
from cerulean_async.schedulers.engine.status import JobRef, Observation, StatusReader, refs_of
from cerulean_async.schedulers.engine.submit.recovery import Recovery

_RECORDS_PER_READ = 5000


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
        tags, _ = await self._store.tags()
        return await self.jobs_of(await self.read_records(tags))

    async def first_job_of(self, record: Record) -> Observation | None:
        """The record's first task that has not been forgotten."""
        with contextlib.suppress(UnknownJobError):
            first = await self._status.observe(JobRef(record.job_id(0, self._connection.dialect), record.tag))
            if first.entry:
                return first
        return next(iter(await self.jobs_of([record])), None)

    async def read_records(self, tags: Sequence[str]) -> list[Record]:
        """The records, oldest first. One whose submit was interrupted gets its job from the queue, if it has one."""
        records = []
        for start in range(0, len(tags), _RECORDS_PER_READ):
            addresses = [TaskAddress(f"jobs/{tag}") for tag in tags[start : start + _RECORDS_PER_READ]]
            found, _ = await self._store.read(addresses)
            for entry in found:
                if isinstance(entry, RecordError):
                    _skip(entry)
                elif entry:
                    records.append(entry.record)
        if without_owner := [record for record in records if not record.owner]:
            listing = await self._queue.fresh_listing()
            for record in without_owner:
                if listing.tagged(record.tag):
                    await self._recovery.adopt_from_queue(record)
        return sorted(records, key=_age_order)

    async def jobs_of(self, records: Iterable[Record]) -> list[Observation]:
        """Where each task of the records stands, leaving out those that have been forgotten."""
        refs = (ref for record in records for ref in refs_of(record, self._connection.dialect))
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


def _age_order(record: Record) -> tuple[int, int, str]:
    """By time, and within one second by id, where a shorter number is a smaller one."""
    owner = record.owner or ""
    return record.submitted_at or 0, len(owner), owner


def _skip(error: RecordError) -> None:
    """Warn of one record that cannot be read. But if the whole read failed, a list without it would be wrong."""
    if isinstance(error, FailedReadError):
        raise error
    log.warning("Passing over a job: %s", error)
