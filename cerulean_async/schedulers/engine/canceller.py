"""Ending jobs on request."""

import collections
from collections.abc import Sequence

from cerulean_async.errors import CeruleanError, SetupError
from cerulean_async.jobs.info import JobStatus
from cerulean_async.schedulers.dialects.base import WHOLE, JobId
from cerulean_async.schedulers.engine.batcher import Batcher
from cerulean_async.schedulers.engine.cluster import library
from cerulean_async.schedulers.engine.sighting import Sighting, Target
from cerulean_async.schedulers.engine.store import Entry, announce_command
from cerulean_async.schedulers.engine.survey import Surveyor
from cerulean_async.terminals.quoting import quote


class Canceller:
    def __init__(self, surveyor: Surveyor) -> None:
        self._surveyor, self._cluster = surveyor, surveyor.cluster
        self._cancels: Batcher[Target, None] = Batcher(self._cluster.tasks, self._cancel, capacity=20_000)
        self._withdrawals: Batcher[Target, bool] = Batcher(self._cluster.tasks, self._withdraw)

    async def cancel(self, target: Target) -> None:
        await self._cancels.call(target)

    async def withdraw(self, target: Target) -> bool:
        return await self._withdrawals.call(target)

    async def _cancel(self, targets: list[Target]) -> Sequence[Exception | None]:
        # The look comes first, as the id may have passed to another job.
        found = await self._surveyor.survey(targets)
        unfinished = (sighting for sighting in found if isinstance(sighting, Sighting) and not _finished(sighting))
        doomed = [sighting for sighting in unfinished if not _out_of_reach(sighting)]
        entries = [sighting.entry for sighting in doomed if sighting.entry]
        # Marked before the signal, so that the record knows why the job died.
        marks = f"cr_root={quote((await self._cluster.facts()).root)}\n{library('record.sh', 'cancel.sh')}"
        marks += "".join(f"cr_cancel {_name(entry)} cancel\n{announce_command(entry)}\n" for entry in entries)
        failure = None
        if doomed:
            try:
                await self._surveyor.queue.remove(_native_ids(doomed), first=marks)
            except CeruleanError as error:
                failure = error
        return [
            result if isinstance(result, Exception) else None if _finished(result) else _out_of_reach(result) or failure
            for result in found
        ]

    async def _withdraw(self, targets: list[Target]) -> Sequence[bool | Exception]:
        found = await self._surveyor.survey(targets)
        ours = [sighting for sighting in found if isinstance(sighting, Sighting) and sighting.entry]
        claims = (f"cr_cancel {_name(sighting.entry)} withdraw" for sighting in ours if sighting.entry)
        won = set((await self._surveyor.store.write(claims, "cancel.sh")).stdout.splitlines())
        results = [
            result if isinstance(result, Exception) else result.entry is not None and _name(result.entry) in won
            for result in found
        ]
        # A look ends them and takes them out of the queue.
        await self._surveyor.survey([target for target, result in zip(targets, results, strict=True) if result is True])
        return results


def _name(entry: Entry) -> str:
    return f"{entry.record.tag} {entry.task}"


def _finished(sighting: Sighting) -> bool:
    receipt = sighting.entry and sighting.entry.events.receipt
    return sighting.status is JobStatus.DONE or sighting.superseded or bool(receipt and receipt.clean)


def _out_of_reach(sighting: Sighting) -> SetupError | None:
    if sighting.elsewhere and sighting.status is JobStatus.RUNNING:
        return SetupError(f"the job cannot be cancelled from here: {sighting.note}. Connect to that host.")
    return None


def _native_ids(sightings: Sequence[Sighting]) -> list[JobId]:
    """One id for an array whose tasks are all meant, which takes the scheduler a thousandth of the time."""
    reachable = {sighting.job: sighting.entry for sighting in sightings if sighting.row or not sighting.elsewhere}
    named = collections.Counter(job.number for job in reachable)
    jobs = (
        JobId(job.number, WHOLE, job.server) if entry and named[job.number] == entry.record.header.count > 1 else job
        for job, entry in reachable.items()
    )
    return list(dict.fromkeys(jobs))
