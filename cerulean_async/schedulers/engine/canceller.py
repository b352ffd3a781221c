"""Ending jobs on request."""

import collections
import contextlib
from collections.abc import Sequence

from cerulean_async.errors import TRANSIENT_ERRORS, CeruleanError, RecordError, SetupError
from cerulean_async.jobs.info import JobStatus
from cerulean_async.schedulers.dialects.base import WHOLE, JobId, Phase
from cerulean_async.schedulers.engine.batcher import Batcher
from cerulean_async.schedulers.engine.cluster import library
from cerulean_async.schedulers.engine.record import Entry
from cerulean_async.schedulers.engine.sighting import Sighting, Target
from cerulean_async.schedulers.engine.store import announce_command, event_command, uninterrupted
from cerulean_async.schedulers.engine.survey import Surveyor
from cerulean_async.terminals.quoting import quote


class Canceller:
    """Each caller looks first, as the id may have passed to another job. The changes are then made together."""

    def __init__(self, surveyor: Surveyor) -> None:
        self._surveyor, self._cluster = surveyor, surveyor.cluster
        self._cancels: Batcher[Sighting, None] = Batcher(self._cluster.tasks, self._cancel, capacity=20_000)
        self._withdrawals: Batcher[Entry, bool] = Batcher(self._cluster.tasks, self._withdraw)

    async def cancel(self, target: Target) -> None:
        try:
            sighting = await self._surveyor.look(target, certain=False)
        except RecordError:  # A record that cannot be read must not keep a job running.
            row = (await self._surveyor.queue.fresh_listing()).row(target.job, target.tag)
            if not row or row.phase is Phase.ENDED:
                raise
            sighting = Sighting(target.job, row.status, row, in_queue=True)
        if not _may_be_alive(sighting):
            return
        if sighting.elsewhere and sighting.status is JobStatus.RUNNING:
            raise SetupError(f"the job cannot be cancelled from here: {sighting.note}. Connect to that host.")
        await self._cancels.call(sighting)

    async def withdraw(self, target: Target) -> bool:
        entry = (await self._surveyor.look(target, certain=False)).entry
        if not entry or not await self._withdrawals.call(entry):
            return False
        with contextlib.suppress(*TRANSIENT_ERRORS):  # A look takes it out of the queue. If not, it exits by itself.
            await self._surveyor.look(target, certain=False)
        return True

    async def _cancel(self, sightings: list[Sighting]) -> Sequence[None]:
        # Marked before the signal, so that the record knows why the job died. A mark that fails stops nothing.
        marks = "".join(
            f"cr_cancel {_name(sighting.entry)} {'' if sighting.in_queue else 'unseen'}\n"
            for sighting in sightings
            if sighting.entry and (sighting.status is not JobStatus.DONE or sighting.presumed)
        )
        root = quote((await self._cluster.facts()).root)
        first = f"cr_root={root}\n{library('record.sh', 'cancel.sh')}{uninterrupted(marks)}"
        await self._surveyor.queue.remove(_native_ids(sightings), first=first)
        await self._note_removed(sightings)
        return [None] * len(sightings)

    async def _note_removed(self, sightings: Sequence[Sighting]) -> None:
        """From then on their absence needs no grace period. Direct jobs do without, as they leave a receipt."""
        started = (each.entry for each in sightings if each.in_queue and each.entry and _has_started(each, each.entry))
        commands = [f"{event_command(entry, 'removed')} && {announce_command(entry)}" for entry in started]
        if commands and self._cluster.dialect.is_batch_system:
            with contextlib.suppress(RecordError, *TRANSIENT_ERRORS):
                await self._surveyor.store.write(commands)

    async def _withdraw(self, entries: list[Entry]) -> Sequence[bool | CeruleanError]:
        claims = collections.defaultdict(list)
        for entry in entries:
            claims[entry.record.tag].append(f"cr_withdraw {_name(entry)}")
        lines, errors = await self._surveyor.store.write_each(claims, "cancel.sh")
        won = set(lines)
        return [_name(entry) in won or errors.get(entry.record.tag, False) for entry in entries]


def _name(entry: Entry) -> str:
    return f"{entry.record.tag} {entry.task}"


def _has_started(sighting: Sighting, entry: Entry) -> bool:
    return sighting.status is JobStatus.RUNNING or entry.events.started_at is not None


def _may_be_alive(sighting: Sighting) -> bool:
    """A job that is missing may only be missing from the listing, even if it has been presumed to have ended."""
    if sighting.in_queue:
        return True
    if sighting.superseded:
        return False
    return sighting.status is not JobStatus.DONE or (sighting.presumed and sighting.entry is not None)


def _native_ids(sightings: Sequence[Sighting]) -> list[JobId]:
    """One id for an array whose tasks are all meant, which takes the scheduler a thousandth of the time."""
    reachable = {sighting.job: sighting.entry for sighting in sightings if not sighting.elsewhere}
    named = collections.Counter(job.number for job in reachable)
    jobs = (
        JobId(job.number, WHOLE, job.server) if entry and named[job.number] == entry.record.header.count > 1 else job
        for job, entry in reachable.items()
    )
    return list(dict.fromkeys(jobs))
