"""Ending jobs on request."""

import collections
import contextlib
from collections.abc import Iterable, Sequence

from cerulean_async.concurrency.batching import Batcher
from cerulean_async.errors import TRANSIENT_ERRORS, CeruleanError, RecordError, SetupError
from cerulean_async.jobs.info import JobStatus
from cerulean_async.schedulers.dialects.base import WHOLE, JobId, Phase
from cerulean_async.schedulers.engine.record.changes import Changes
from cerulean_async.schedulers.engine.record.format import Record, TaskRecord
from cerulean_async.schedulers.engine.status.observation import JobRef, Observation
from cerulean_async.schedulers.engine.status.reader import StatusReader
from cerulean_async.terminals.quoting import quote


class Canceller:
    """Each caller looks first, as the id may have passed to another job. The changes are then made together."""

    def __init__(self, surveyor: StatusReader) -> None:
        self._surveyor, self._cluster = surveyor, surveyor.cluster
        self._cancels: Batcher[Observation, None] = Batcher(self._cluster.tasks, self._cancel, capacity=20_000)
        self._withdrawals: Batcher[TaskRecord, bool] = Batcher(self._cluster.tasks, self._withdraw)

    async def cancel(self, target: JobRef) -> None:
        try:
            sighting = await self._surveyor.look(target, certain=False)
        except RecordError:  # A record that cannot be read must not keep a job running.
            row = (await self._surveyor.queue.fresh_listing()).row(target.job, target.tag)
            if not row or row.phase is Phase.ENDED:
                raise
            sighting = Observation(target.job, row.status, row, in_queue=True)
        if not _may_be_alive(sighting):
            return
        if sighting.elsewhere and sighting.status is JobStatus.RUNNING:
            raise SetupError(f"the job cannot be cancelled from here: {sighting.note}. Connect to that host.")
        await self._cancels.call(sighting)

    async def cancel_without_record(self, job_ids: Sequence[str]) -> None:
        """Cancel those of the jobs that the queue shows with a tag of ours."""
        listing = await self._surveyor.queue.fresh_listing()
        if listing.flaw:
            raise listing.flaw
        jobs = map(self._cluster.dialect.parse_id, job_ids)
        await self._surveyor.queue.remove([job for job in jobs if (row := listing.row(job)) and row.tag])

    async def withdraw(self, target: JobRef) -> bool:
        entry = (await self._surveyor.look(target, certain=False)).entry
        if not entry or not await self._withdrawals.call(entry):
            return False
        with contextlib.suppress(*TRANSIENT_ERRORS):  # A look takes it out of the queue. If not, it exits by itself.
            await self._surveyor.look(target, certain=False)
        return True

    async def _cancel(self, sightings: list[Observation]) -> Sequence[None]:
        # Marked before the signal, so that the record knows why the job died. A mark that fails stops nothing.
        marked = [each for each in sightings if each.status is not JobStatus.DONE or each.presumed]
        marks = Changes("login/cancel.sh")
        for in_queue, how in (True, ""), (False, "unseen"):
            for record, tasks in _by_record(each.entry for each in marked if each.entry and each.in_queue is in_queue):
                marks.call_for_tasks("cr_cancel", record, how, tasks=tasks)
        root = quote((await self._cluster.facts()).root)
        await self._surveyor.queue.remove(_native_ids(sightings), first=f"cr_root={root}\n{marks.script()}")
        await self._note_removed(sightings)
        return [None] * len(sightings)

    async def _note_removed(self, sightings: Sequence[Observation]) -> None:
        """From then on their absence needs no grace period. Direct jobs do without, as they leave a receipt."""
        changes = Changes()
        for each in sightings:
            if each.in_queue and each.entry and _has_started(each, each.entry):
                changes.note(each.entry, "removed")
                changes.announce(each.entry)
        if changes.tags and self._cluster.dialect.is_batch_system:
            with contextlib.suppress(RecordError, *TRANSIENT_ERRORS):
                await self._surveyor.store.write(changes)

    async def _withdraw(self, entries: list[TaskRecord]) -> Sequence[bool | CeruleanError]:
        changes = Changes("login/cancel.sh")
        for record, tasks in _by_record(entries):
            changes.call_for_tasks("cr_withdraw", record, tasks=tasks)
        lines, errors = await self._surveyor.store.write(changes)
        won = set(lines)
        return [f"{each.record.tag} {each.task}" in won or errors.get(each.record.tag, False) for each in entries]


def _by_record(entries: Iterable[TaskRecord]) -> Iterable[tuple[Record, list[int]]]:
    """Each record once, with its tasks."""
    groups: dict[str, tuple[Record, list[int]]] = {}
    for entry in {entry.name: entry for entry in entries}.values():
        groups.setdefault(entry.record.tag, (entry.record, []))[1].append(entry.task)
    return groups.values()


def _has_started(sighting: Observation, entry: TaskRecord) -> bool:
    return sighting.status is JobStatus.RUNNING or entry.events.started_at is not None


def _may_be_alive(sighting: Observation) -> bool:
    """A job that is missing may only be missing from the listing, even if it has been presumed to have ended."""
    if sighting.in_queue:
        return True
    if sighting.superseded:
        return False
    return sighting.status is not JobStatus.DONE or (sighting.presumed and sighting.entry is not None)


def _native_ids(sightings: Sequence[Observation]) -> list[JobId]:
    """One id for an array whose tasks are all meant, which takes the scheduler a thousandth of the time."""
    reachable = {sighting.job: sighting.entry for sighting in sightings if not sighting.elsewhere}
    named = collections.Counter(job.number for job in reachable)
    jobs = (
        JobId(job.number, WHOLE, job.server) if entry and named[job.number] == entry.record.header.count > 1 else job
        for job, entry in reachable.items()
    )
    return list(dict.fromkeys(jobs))
