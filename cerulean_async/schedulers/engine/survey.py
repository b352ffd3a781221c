"""Finding out where many jobs stand: the queue first, the record second, history third."""

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TypeVar

import attrs

from cerulean_async.errors import (
    TRANSIENT_ERRORS,
    CeruleanError,
    RecordError,
    SchedulerUnavailableError,
    UnknownJobError,
)
from cerulean_async.jobs.info import JobStatus, Outcome
from cerulean_async.schedulers.dialects.base import WHOLE, Answer, Inquiry, Phase, Row
from cerulean_async.schedulers.engine.batcher import Batcher
from cerulean_async.schedulers.engine.cluster import Cluster, log
from cerulean_async.schedulers.engine.judge import Evidence, judge, judge_stranger
from cerulean_async.schedulers.engine.pacing import politely
from cerulean_async.schedulers.engine.queue import Listing, Queue
from cerulean_async.schedulers.engine.record import Ending, Record
from cerulean_async.schedulers.engine.sighting import Depth, Sighting, Target
from cerulean_async.schedulers.engine.store import Address, Entry, Store, announce_command, event_command

Asker = TypeVar("Asker")

_WAITING = (Phase.QUEUED, Phase.HELD)
_ALIVE = (*_WAITING, Phase.RUNNING)
_CHUNK = 2000  # Keeps each answer well within what a terminal holds, and quick to go through.


class Surveyor:
    def __init__(self, cluster: Cluster, queue: Queue, store: Store) -> None:
        self.cluster, self.queue, self.store = cluster, queue, store
        self._looks: Batcher[Target, Sighting] = Batcher(cluster.tasks, self.survey, capacity=50_000)
        self.unnoted: dict[tuple[str, int], int] = {}
        """Since when tasks have been missing, where the state directory is too full or protected to say so."""

    async def look(self, target: Target) -> Sighting:
        """It shares its round trips with whoever else asks."""
        return await self._looks.call(target)

    async def survey(self, targets: Sequence[Target]) -> list[Sighting | CeruleanError]:
        await self.cluster.facts()
        results: dict[int, Sighting | CeruleanError] = {}
        if recent := self.queue.recent_listing():
            results = {at: result async for at, result in self._sift(enumerate(targets), recent, fresh=False)}
        if len(results) < len(targets):
            rest = ((at, target) for at, target in enumerate(targets) if at not in results)
            async for at, result in self.survey_afresh(rest):
                results[at] = result
        return [results[at] for at in range(len(targets))]

    async def survey_afresh(
        self, targets: Iterable[tuple[Asker, Target]]
    ) -> AsyncIterator[tuple[Asker, Sighting | CeruleanError]]:
        """From a new listing. Results come as they are known, so that those of a large survey are never all held."""
        await self.cluster.facts()
        try:
            listing = await self.queue.fresh_listing()
        except SchedulerUnavailableError as error:  # Endings on record can still be given.
            listing = Listing(Answer([], error))
        async for answer in self._sift(targets, listing, fresh=True):
            yield answer

    async def _sift(
        self, targets: Iterable[tuple[Asker, Target]], listing: Listing, *, fresh: bool
    ) -> AsyncIterator[tuple[Asker, Sighting | CeruleanError]]:
        askers: list[Asker] = []
        unclear: list[Target] = []
        async for asker, target in politely(targets):
            if sighting := _plainly_alive(target, listing):
                yield asker, sighting
            else:
                askers.append(asker)
                unclear.append(target)
        while unclear:
            found = await _Inquest(self, listing, fresh).hold(unclear[:_CHUNK])
            async for asker, result in politely(zip(askers, found, strict=False)):
                if result:
                    yield asker, result
            del askers[:_CHUNK], unclear[:_CHUNK], found


def _status(row: Row) -> JobStatus:
    return JobStatus.RUNNING if row.phase is Phase.RUNNING else JobStatus.WAITING


def _row_for(target: Target, listing: Listing) -> Row | None:
    row = listing.row(target.job)
    return row if row and target.tag in (None, row.tag) else None


def _plainly_alive(target: Target, listing: Listing) -> Sighting | None:
    row = _row_for(target, listing)
    if not row or row.phase not in _ALIVE or target.depth is Depth.FULL:
        return None
    if row.phase is Phase.HELD and target.depth is Depth.STATUS:
        return None
    return Sighting(target.job, _status(row), row)


@attrs.define
class _Case:
    target: Target
    row: Row | None
    """Its own row. One for a WHOLE array counts only while the task has not started."""
    entry: Entry | None = None
    history: list[Row] = attrs.Factory(list)
    result: Sighting | CeruleanError | None = None

    @property
    def alive(self) -> bool:
        return self.row is not None and self.row.phase in _ALIVE


class _Inquest:
    """One pass over jobs that a listing does not settle. It ends by writing down what it has learnt."""

    def __init__(self, surveyor: Surveyor, listing: Listing, fresh: bool) -> None:
        self._queue, self._store = surveyor.queue, surveyor.store
        self._dialect, self._grace = surveyor.cluster.dialect, surveyor.cluster.settings.grace_period
        self._listing, self._fresh = listing, fresh
        self._on_record: dict[tuple[str, int], _Case] = {}
        self._failed_parents: dict[str, str | None] = {}
        self._history_flaw: CeruleanError | None = None
        self._writes: list[str] = []
        self._doomed: list[_Case] = []
        self._now = 0
        self._unnoted = surveyor.unnoted
        self._newly_missing: list[tuple[str, int]] = []

    async def hold(self, targets: Sequence[Target]) -> list[Sighting | CeruleanError | None]:
        """`None` where it takes a fresh listing to tell."""
        asked = await self._open_cases(targets)
        cases = [*{id(case): case for case in asked}.values()]
        cases += await self._open_parents(cases)
        await self._consult_history([case for case in cases if not case.result and self._needs_history(case)])
        cases.sort(key=lambda case: case.entry.record.header.depth if case.entry else 0)  # Parents first.
        async for case in politely(cases):
            case.result = case.result or (self._decide(case, case.entry) if case.entry else self._decide_stranger(case))
        await self._write_down()
        return [case.result for case in asked]

    async def _open_cases(self, targets: Sequence[Target]) -> list[_Case]:
        cases = [_Case(target, _row_for(target, self._listing)) for target in targets]
        found, trip = await self._store.read([self._address(case) for case in cases])
        self._now = trip.now
        async for position, (case, entry) in politely(enumerate(zip(cases, found, strict=True))):
            if case.row and case.row.tag == "":  # A newer job has the id.
                continue
            if isinstance(entry, RecordError):
                case.result = entry
            elif entry and self._is_about(entry, case):
                self._attach(case, entry)
                cases[position] = self._on_record.setdefault((entry.record.tag, entry.task), case)
        return cases

    def _address(self, case: _Case) -> Address:
        job, tag = case.target.job, case.target.tag or (case.row and case.row.tag)
        task = 0 if job.index is None else job.index - self._dialect.first_index
        return Address(f"jobs/{tag}" if tag else f"ids/{job.number}", task)

    def _is_about(self, entry: Entry, case: _Case) -> bool:
        record = entry.record
        if not record.owner and case.row:  # Its id could not be noted; the job does that when it starts.
            record.owner = case.row.number + case.row.server
        in_range = record.has_job and entry.task < record.header.count and not entry.events.forgotten
        return in_range and self._store.job_of(record, entry.task) == case.target.job

    def _attach(self, case: _Case, entry: Entry) -> None:
        case.entry = entry
        case.target = Target(self._store.job_of(entry.record, entry.task), entry.record.tag)
        if case.row and WHOLE in case.row.indices[:1] and entry.events.started_at:
            case.row = None
        ending = entry.events.ending
        if ending and not (ending.outcome is Outcome.LOST and entry.events.receipt):  # The truth may come late.
            case.result = Sighting(case.target.job, JobStatus.DONE, None, entry, ending)
            if case.row and case.row.phase in (*_WAITING, Phase.STUCK) and WHOLE not in case.row.indices[:1]:
                self._doomed.append(case)  # An earlier removal did not get through.

    async def _open_parents(self, children: Sequence[_Case]) -> list[_Case]:
        """The parents, as far up as it takes, of the jobs that have not begun."""
        opened: list[_Case] = []
        seen: set[str] = set()
        while children:
            targets = {}
            for case in children:
                if not case.entry or case.result or case.entry.events.launched or case.entry.record.tag in seen:
                    continue
                seen.add(case.entry.record.tag)
                for parent in case.entry.record.parents:
                    if parent.tag != "-" and (parent.tag, parent.task) not in self._on_record:
                        target = Target(self._dialect.parse_id(parent.job_id), parent.tag)
                        row = _row_for(target, self._listing)
                        if not row or row.phase not in _ALIVE or WHOLE in row.indices[:1]:
                            targets[parent.tag, parent.task] = target
            children = [case for case in await self._open_cases([*targets.values()]) if case.entry] if targets else []
            opened += children
        return opened

    def _needs_history(self, case: _Case) -> bool:
        if case.alive or (not case.row and not self._absence_counts):
            return False
        if not case.entry:
            return not case.row
        events = case.entry.events
        if events.withdrawn_at or events.failed_parent or events.failure:
            return False
        if events.receipt and events.receipt.clean:
            return not case.row and not self._dialect.trusts_receipts
        return not case.row or case.row.phase is Phase.STUCK or case.row.outcome in (Outcome.FAILED, Outcome.LOST)

    @property
    def _absence_counts(self) -> bool:
        return self._fresh and not self._listing.flaw

    async def _consult_history(self, cases: Sequence[_Case]) -> None:
        answer = await self._queue.history([_inquiry(case) for case in cases])
        self._history_flaw = answer.flaw
        waiting: dict[tuple[str, int | None], list[_Case]] = {}
        for case in cases:
            waiting.setdefault((case.target.job.number, case.target.job.index), []).append(case)
        async for row in politely(answer.rows):
            for case in (case for index in row.indices for case in waiting.get((row.number, index), ())):
                if row.tag is not None and case.target.tag not in (None, row.tag):
                    continue
                if row.phase in _ALIVE and not case.history:
                    case.row = case.row or row
                elif row.outcome:
                    case.history.append(row)

    def _decide_stranger(self, case: _Case) -> Sighting | CeruleanError | None:
        job, row = case.target.job, case.row
        if not row and job.index is None and not case.target.tag:  # The id of a whole array: the least finished task.
            ranked = sorted(self._listing.rows_of_array(job.number), key=_progress)
            row = ranked[0] if ranked else None
        if row and row.tag and row.phase is Phase.STUCK and row is self._listing.row(job):  # Its record has gone.
            self._doomed.append(case)
        elif row and row.phase is not Phase.ENDED:  # Even if it is stuck: it is not ours to remove.
            return Sighting(attrs.evolve(job, server=row.server), _status(row), row)
        rows = [row] if row else [row for row in case.history if row.phase is Phase.ENDED]
        if ending := judge_stranger(rows):
            return Sighting(attrs.evolve(job, server=rows[0].server), JobStatus.DONE, rows[0], None, ending)
        if not self._fresh:
            return None
        return (
            self._listing.flaw
            or self._history_flaw
            or UnknownJobError(
                f"neither {self._dialect.title} nor the record knows job {self._dialect.format_id(job)}; "
                "check the id, the cluster and state_directory"
            )
        )

    def _decide(self, case: _Case, entry: Entry) -> Sighting | CeruleanError | None:
        job, row, record, events = case.target.job, case.row, entry.record, entry.events
        failed_parent = None if events.launched else self._failed_parent(record)
        hopeless = events.withdrawn_at or events.failed_parent or (failed_parent and not events.started_at)
        if row and case.alive and not (hopeless and row.phase in _WAITING):
            if record.missing_since.pop(entry.task, None):
                self._note(entry, f"found {entry.task}")
            self._unnoted.pop((record.tag, entry.task), None)
            return Sighting(job, _status(row), row, entry)
        if not row and not self._absence_counts:
            return self._listing.flaw if self._fresh else None

        elsewhere = not row and self._dialect.bound_to_host and record.host not in (None, self._listing.host)
        # After a signal, a batch system may be about to run it again.
        over = events.receipt is not None and (events.receipt.clean or self._dialect.name == "direct")
        missing_since = self._unnoted.get((record.tag, entry.task)) or record.missing_since.get(entry.task)
        if missing_since and missing_since < events.latest and events.latest != events.cancelled_at:
            missing_since = None  # It has shown life since.
        overdue = missing_since is not None and self._now - missing_since > self._grace
        verdicts = [*case.history, row] if row and row.phase is Phase.STUCK else [*filter(None, [row]), *case.history]
        if not verdicts and not events.started_at:
            verdicts = self._listing.cancelled_rest(job.number, record.tag)
        ending = judge(
            Evidence(
                events=events,
                verdicts=[verdict for verdict in verdicts if verdict.outcome],
                failed_parent=failed_parent,
                missing_since=missing_since,
                overdue=overdue and not self._history_flaw and (not elsewhere or over),
            )
        )
        # The mark of a cancel, which may not have worked, is not enough while the job could still be alive.
        doubtful = (elsewhere and not over) or (self._history_flaw and not events.receipt)
        if doubtful and not (hopeless or verdicts):
            ending = None
        if ending:
            return self._end(case, entry, ending)
        if self._history_flaw:
            return self._history_flaw
        if missing_since is None and (over or not elsewhere):
            self._newly_missing.append((record.tag, entry.task))
            self._note(entry, f"found {entry.task}", f"missing {entry.task} {self._now}")
        note = (
            f"it belongs to {record.host}, whose jobs cannot be seen from {self._listing.host}"
            if elsewhere
            else "it is not in the queue, and its ending is not known yet"
        )
        status = JobStatus.RUNNING if events.started_at else JobStatus.WAITING
        superseded = bool(self._listing.tags_of(job.number) - {record.tag})
        return Sighting(
            job, status, None, entry, note=note, elsewhere=elsewhere, superseded=superseded and not elsewhere
        )

    def _failed_parent(self, record: Record) -> str | None:
        if record.tag not in self._failed_parents:
            failed = (parent.job_id for parent in record.parents if self._has_failed(parent.tag, parent.task))
            self._failed_parents[record.tag] = next(failed, None)
        return self._failed_parents[record.tag]

    def _has_failed(self, tag: str, task: int) -> bool:
        case = self._on_record.get((tag, task))
        ending = case.result.ending if case and isinstance(case.result, Sighting) else None
        return tag == "-" or (ending is not None and ending.outcome is not Outcome.SUCCEEDED)

    def _end(self, case: _Case, entry: Entry, ending: Ending) -> Sighting:
        ending = ending if ending.ended_at else attrs.evolve(ending, ended_at=self._now)
        self._writes.append(event_command(entry, "end", ending.details()))
        if not entry.events.receipt:  # Otherwise the job has told the other processes itself.
            self._writes.append(announce_command(entry))
        if case.row and case.row.phase is not Phase.ENDED:
            self._doomed.append(case)
        return Sighting(case.target.job, JobStatus.DONE, case.row, entry, ending)

    def _note(self, entry: Entry, *lines: str) -> None:
        path = f'"$cr_root/jobs/{entry.record.tag}/record"'
        self._writes += (f"{{ [[ ! -e {path} ]] || cr_append {path} '{line}'; }}" for line in lines)

    async def _write_down(self) -> None:
        """The answers are true whether or not this works, and the next look would try again."""
        try:
            if self._writes:
                await self._store.write(self._writes)
        except (RecordError, *TRANSIENT_ERRORS) as error:
            log.warning("Could not write to the record: %s", error)
            self._unnoted.update(dict.fromkeys(self._newly_missing, self._now))
        try:
            if self._doomed:
                await self._queue.remove([case.target.job for case in self._doomed])
        except TRANSIENT_ERRORS as error:
            log.warning("Could not remove jobs that will never run: %s", error)


def _inquiry(case: _Case) -> Inquiry:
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


def _progress(row: Row) -> tuple[bool, bool, bool]:
    return row.phase is not Phase.RUNNING, row.phase is Phase.ENDED, row.outcome is Outcome.SUCCEEDED
