"""Gathering the evidence on jobs that a listing does not settle: their records, their parents', then history."""

from collections.abc import Sequence

import attrs

from cerulean_async.errors import (
    CeruleanError,
    RecordError,
)
from cerulean_async.jobs.info import JobStatus, Outcome
from cerulean_async.schedulers.dialects.base import Dialect, Inquiry, Phase, Row
from cerulean_async.schedulers.engine.pacing import politely
from cerulean_async.schedulers.engine.queue import Listing, Queue
from cerulean_async.schedulers.engine.sighting import Sighting, Target
from cerulean_async.schedulers.engine.store import Address, Entry, Store


@attrs.define
class Case:
    target: Target
    row: Row | None
    """Its own row. One for a WHOLE array counts only while the task has not started."""
    entry: Entry | None = None
    history: list[Row] = attrs.Factory(list)
    result: Sighting | CeruleanError | None = None

    @property
    def alive(self) -> bool:
        return self.row is not None and self.row.alive


class Docket:
    def __init__(self, queue: Queue, store: Store, dialect: Dialect, listing: Listing, *, fresh: bool) -> None:
        self._queue, self._store, self._dialect, self._listing = queue, store, dialect, listing
        self.absence_counts = fresh and not listing.flaw
        self.on_record: dict[tuple[str, int], Case] = {}
        """By tag and task."""
        self.history_flaw: CeruleanError | None = None
        self.now = 0

    async def gather(self, targets: Sequence[Target]) -> tuple[list[Case], list[Case]]:
        """The case of each target; and all cases once each, with parents before their children."""
        asked = await self._open_cases(targets)
        cases = [*{id(case): case for case in asked}.values()]
        cases += await self._open_parents(cases)
        await self._consult_history([case for case in cases if not case.result and self._needs_history(case)])
        return asked, sorted(cases, key=lambda case: case.entry.record.header.depth if case.entry else 0)

    async def _open_cases(self, targets: Sequence[Target]) -> list[Case]:
        cases = [Case(target, self._listing.row(target.job, target.tag)) for target in targets]
        found, trip = await self._store.read([self._address(case) for case in cases])
        self.now = trip.now
        async for position, (case, entry) in politely(enumerate(zip(cases, found, strict=True))):
            if case.row and case.row.tag == "":  # A newer job has the id.
                continue
            if isinstance(entry, RecordError):
                case.result = entry
            elif entry and self._is_about(entry, case):
                self._attach(case, entry)
                cases[position] = self.on_record.setdefault((entry.record.tag, entry.task), case)
        return cases

    def _address(self, case: Case) -> Address:
        job, tag = case.target.job, case.target.tag or (case.row and case.row.tag)
        task = 0 if job.index is None else job.index - self._dialect.first_index
        return Address(f"jobs/{tag}" if tag else f"ids/{job.number}", task)

    def _is_about(self, entry: Entry, case: Case) -> bool:
        record = entry.record
        if not record.owner and case.row:  # Its id could not be noted; the job does that when it starts.
            record.owner = case.row.number + case.row.server
        in_range = record.has_job and entry.task < record.header.count and not entry.events.forgotten
        return in_range and self._store.job_of(record, entry.task) == case.target.job

    def _attach(self, case: Case, entry: Entry) -> None:
        case.entry = entry
        case.target = Target(self._store.job_of(entry.record, entry.task), entry.record.tag)
        if case.row and case.row.for_whole_array and entry.events.started_at:
            case.row = None
        ending = entry.events.ending
        if ending and not (ending.outcome is Outcome.LOST and entry.events.receipt):  # The truth may come late.
            case.result = Sighting(case.target.job, JobStatus.DONE, None, entry, ending)

    async def _open_parents(self, children: Sequence[Case]) -> list[Case]:
        """The parents, as far up as it takes, of the jobs that have not begun."""
        opened: list[Case] = []
        seen: set[str] = set()
        while children:
            targets = {}
            for case in children:
                if not case.entry or case.result or case.entry.events.launched or case.entry.record.tag in seen:
                    continue
                seen.add(case.entry.record.tag)
                for parent in case.entry.record.parents:
                    if parent.tag != "-" and (parent.tag, parent.task) not in self.on_record:
                        target = Target(self._dialect.parse_id(parent.job_id), parent.tag)
                        row = self._listing.row(target.job, target.tag)
                        if not row or not row.alive or row.for_whole_array:
                            targets[parent.tag, parent.task] = target
            children = [case for case in await self._open_cases([*targets.values()]) if case.entry] if targets else []
            opened += children
        return opened

    def _needs_history(self, case: Case) -> bool:
        if case.alive or (not case.row and not self.absence_counts):
            return False
        if not case.entry:
            return not case.row
        events = case.entry.events
        if events.withdrawn_at or events.failed_parent or events.failure:
            return False
        if events.receipt and events.receipt.clean:
            return not case.row and not self._dialect.trusts_receipts
        return not case.row or case.row.phase is Phase.STUCK or case.row.outcome in (Outcome.FAILED, Outcome.LOST)

    async def _consult_history(self, cases: Sequence[Case]) -> None:
        answer = await self._queue.history([_inquiry(case) for case in cases])
        self.history_flaw = answer.flaw
        waiting: dict[tuple[str, int | None], list[Case]] = {}
        for case in cases:
            waiting.setdefault((case.target.job.number, case.target.job.index), []).append(case)
        async for row in politely(answer.rows):
            for case in (case for index in row.indices for case in waiting.get((row.number, index), ())):
                if row.tag is not None and case.target.tag not in (None, row.tag):
                    continue
                if row.alive and not case.history:
                    case.row = case.row or row
                elif row.outcome:
                    case.history.append(row)


def _inquiry(case: Case) -> Inquiry:
    if not (entry := case.entry):
        return Inquiry(case.target.job)
    return Inquiry(
        case.target.job,
        folder=entry.folder,
        log=entry.record.header.log or f"{entry.folder}/log",
        alias=entry.events.alias,
        has_receipt=bool(entry.events.receipt and entry.events.receipt.clean),
        stuck=bool(case.row and case.row.phase is Phase.STUCK),
    )
