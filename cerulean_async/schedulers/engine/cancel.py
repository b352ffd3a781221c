"""Cancelling jobs, and withdrawing those that have not started."""

import asyncio
import collections
import contextlib
from collections.abc import Sequence

from cerulean_async.concurrency import Batcher
from cerulean_async.errors import TRANSIENT_ERRORS, CeruleanError, RecordError, SetupError, UnknownJobError
from cerulean_async.jobs import JobStatus
from cerulean_async.schedulers.dialects import WHOLE, HistoryQuery, JobId, Phase
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.queue import SchedulerQueue
from cerulean_async.schedulers.engine.record import Changes, RecordStore, TaskEntry, tasks_by_record
from cerulean_async.schedulers.engine.status import JobRef, Observation, StatusReader, refs_of
from cerulean_async.terminals import quote


class Canceller:
    """Serves `cancel` and `withdraw`.

    Each checks the job's status first, as its id may have passed to another job. The changes of all callers are then
    made together.
    """

    def __init__(self, connection: Connection, queue: SchedulerQueue, store: RecordStore, status: StatusReader) -> None:
        self._connection = connection
        self._queue = queue
        self._store = store
        self._status = status
        self._cancels: Batcher[Observation, None] = Batcher(self._connection.tasks, self._cancel, capacity=20_000)
        self._withdrawals: Batcher[TaskEntry, bool] = Batcher(self._connection.tasks, self._withdraw)
        self._removals: Batcher[tuple[HistoryQuery, TaskEntry], bool] = Batcher(
            connection.tasks, self._remove_unstarted
        )

    async def cancel(self, ref: JobRef) -> None:
        try:
            observation = await self._status.observe(ref, certain=False)
        except RecordError:  # A record that cannot be read must not keep a job running.
            row = (await self._queue.fresh_listing()).row(ref.job, ref.tag)
            if not row or row.phase is Phase.ENDED:
                raise
            observation = Observation(ref.job, row.status, row, in_queue=True)
        if observation.array:  # Each task's record must show the cancel.
            await asyncio.gather(*map(self._cancel_task, refs_of(observation.array, self._connection.dialect)))
            return
        if not _may_be_alive(observation):
            return
        if observation.elsewhere and observation.status is JobStatus.RUNNING:
            raise SetupError(f"the job cannot be cancelled from here: {observation.note}. Connect to that host.")
        await self._cancels.call(observation)

    async def _cancel_task(self, ref: JobRef) -> None:
        with contextlib.suppress(UnknownJobError):  # It has been forgotten.
            await self.cancel(ref)

    async def cancel_without_record(self, job_ids: Sequence[str]) -> None:
        """Cancel those of the jobs that the queue shows with a tag of ours."""
        listing = await self._queue.fresh_listing()
        if listing.flaw:
            raise listing.flaw
        jobs = map(self._connection.dialect.parse_id, job_ids)
        await self._queue.remove([job for job in jobs if (row := listing.row(job)) and row.tag])

    async def withdraw(self, ref: JobRef) -> bool:
        observation = await self._status.observe(ref, certain=False)
        entry = observation.entry
        if entry and _transfers_files(observation):
            return bool(entry.events.withdrawn_at) or await self._withdraw_by_scheduler(observation, entry)
        if not entry or not await self._withdrawals.call(entry):
            return False
        # A status check takes a withdrawn job out of the queue. If that fails, the job exits by itself when it starts.
        with contextlib.suppress(*TRANSIENT_ERRORS):
            await self._status.observe(ref, certain=False)
        return True

    async def _withdraw_by_scheduler(self, observation: Observation, entry: TaskEntry) -> bool:
        """Withdraw a job that cannot see its record. Only the scheduler can keep that from starting."""
        if observation.elsewhere and observation.status is not JobStatus.DONE:
            raise SetupError(f"the job cannot be withdrawn from here: {observation.note}. Connect to that host.")
        if observation.elsewhere or observation.superseded:  # The id is another job's here.
            return False
        return await self._removals.call((HistoryQuery(observation.job, entry.folder), entry))

    async def _remove_unstarted(self, jobs: list[tuple[HistoryQuery, TaskEntry]]) -> Sequence[bool]:
        dialect, queries = self._connection.dialect, [query for query, _ in jobs]
        try:
            trip = await self._connection.ask_scheduler([dialect.withdraw_command(queries)])
        finally:
            self._queue.mark_changed()
        withdrawn = dialect.parse_withdrawn(trip.replies[0], queries)
        changes = Changes()
        for query, entry in jobs:
            if query.job in withdrawn:
                changes.note(entry, "withdrawn")
        if changes.records:
            with contextlib.suppress(RecordError, *TRANSIENT_ERRORS):  # The scheduler's log says the same.
                await self._store.write(changes)
        return [query.job in withdrawn for query in queries]

    async def _cancel(self, observations: list[Observation]) -> Sequence[None]:
        # The record is marked before the signal is sent, so that it shows why the job died. That may fail harmlessly.
        unfinished = [each for each in observations if each.status is not JobStatus.DONE or each.presumed]
        marks = Changes("login/cancel.sh")
        for each in unfinished:
            if each.entry and _transfers_files(each):  # Its events do not show whether it has started.
                marks.note(each.entry, "cancel", "" if each.in_queue else "unseen")
        unfinished = [each for each in unfinished if not _transfers_files(each)]
        for record, tasks in tasks_by_record(each.entry for each in unfinished if each.entry and each.in_queue):
            marks.call_for_tasks("cr_cancel", record, "", tasks=tasks)
        for record, tasks in tasks_by_record(each.entry for each in unfinished if each.entry and not each.in_queue):
            marks.call_for_tasks("cr_cancel", record, "unseen", tasks=tasks)
        root = quote((await self._connection.facts()).root)
        await self._queue.remove(_native_ids(observations), first=f"cr_root={root}\n{marks.script()}")
        await self._note_removed(observations)
        return [None] * len(observations)

    async def _note_removed(self, observations: Sequence[Observation]) -> None:
        """Note that the scheduler took the cancel, so that these jobs' absence needs no grace period.

        Direct jobs need no such note, as they leave a receipt.
        """
        changes = Changes()
        for each in observations:
            if each.in_queue and each.entry and _has_started(each, each.entry):
                changes.note(each.entry, "removed")
                changes.announce(each.entry)
        if changes.records and self._connection.dialect.is_batch_system:
            with contextlib.suppress(RecordError, *TRANSIENT_ERRORS):
                await self._store.write(changes)

    async def _withdraw(self, entries: list[TaskEntry]) -> Sequence[bool | CeruleanError]:
        changes = Changes("login/cancel.sh")
        for record, tasks in tasks_by_record(entries):
            changes.call_for_tasks("cr_withdraw", record, tasks=tasks)
        lines, errors = await self._store.write(changes)
        withdrawn = set(lines)
        return [f"{each.record.tag} {each.task}" in withdrawn or errors.get(each.record.tag, False) for each in entries]


def _transfers_files(observation: Observation) -> bool:
    return observation.entry is not None and observation.entry.record.header.transfers_files


def _has_started(observation: Observation, entry: TaskEntry) -> bool:
    return observation.status is JobStatus.RUNNING or entry.events.started_at is not None


def _may_be_alive(observation: Observation) -> bool:
    """Whether a cancel could do anything. A job with a presumed ending may be alive, and only absent from listings."""
    if observation.in_queue:
        return True
    if observation.superseded:
        return False
    return observation.status is not JobStatus.DONE or (observation.presumed and observation.entry is not None)


def _native_ids(observations: Sequence[Observation]) -> list[JobId]:
    """The ids to cancel. If all tasks of an array are meant, its one id takes the scheduler far less time."""
    reachable = {observation.job: observation.entry for observation in observations if not observation.elsewhere}
    named = collections.Counter(job.number for job in reachable)
    jobs = (
        JobId(job.number, WHOLE, job.server) if entry and named[job.number] == entry.record.header.count > 1 else job
        for job, entry in reachable.items()
    )
    return list(dict.fromkeys(jobs))
