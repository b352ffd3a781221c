"""Deciding what became of jobs that a listing does not settle, and writing it down."""

from collections.abc import Sequence

import attrs

from cerulean_async.errors import (
    TRANSIENT_ERRORS,
    CeruleanError,
    RecordError,
    UnknownJobError,
)
from cerulean_async.jobs.info import JobStatus, Outcome
from cerulean_async.schedulers.dialects.base import Phase, Row
from cerulean_async.schedulers.engine.cluster import Cluster, log
from cerulean_async.schedulers.engine.docket import Case, Docket
from cerulean_async.schedulers.engine.judge import Evidence, judge, judge_stranger
from cerulean_async.schedulers.engine.pacing import politely
from cerulean_async.schedulers.engine.queue import Listing, Queue
from cerulean_async.schedulers.engine.record import Ending, Record
from cerulean_async.schedulers.engine.sighting import Sighting, Target
from cerulean_async.schedulers.engine.store import Entry, Store, announce_command, event_command

_NOT_STARTED = (Phase.QUEUED, Phase.HELD, Phase.STUCK)


class Inquest:
    """One pass. `unnoted` outlives it, and stands in for a record that cannot be written."""

    def __init__(
        self,
        cluster: Cluster,
        queue: Queue,
        store: Store,
        listing: Listing,
        unnoted: dict[tuple[str, int], int],
        *,
        fresh: bool,
    ) -> None:
        self._queue, self._store, self._listing, self._unnoted, self._fresh = queue, store, listing, unnoted, fresh
        self._dialect, self._grace = cluster.dialect, cluster.settings.grace_period
        self._docket = Docket(queue, store, cluster.dialect, listing, fresh=fresh)
        self._failed_parents: dict[str, str | None] = {}
        self._writes: list[str] = []
        self._doomed: list[Case] = []
        self._newly_missing: list[tuple[str, int]] = []

    async def hold(self, targets: Sequence[Target]) -> list[Sighting | CeruleanError | None]:
        """`None` where it takes a fresh listing to tell."""
        asked, cases = await self._docket.gather(targets)
        async for case in politely(cases):
            if not case.result:
                case.result = self._decide(case, case.entry) if case.entry else self._decide_stranger(case)
            elif case.entry and case.row and case.row.phase in _NOT_STARTED and not case.row.for_whole_array:
                self._doomed.append(case)  # Its ending is on record, so an earlier removal did not get through.
        await self._write_down()
        return [case.result for case in asked]

    def _decide_stranger(self, case: Case) -> Sighting | CeruleanError | None:
        job, row = case.target.job, case.row
        if not row and job.index is None and not case.target.tag:  # The id of a whole array: the least finished task.
            ranked = sorted(self._listing.rows_of_array(job.number), key=_progress)
            row = ranked[0] if ranked else None
        if row and row.tag and row.phase is Phase.STUCK and row is self._listing.row(job):  # Its record has gone.
            self._doomed.append(case)
        elif row and row.phase is not Phase.ENDED:  # Even if it is stuck: it is not ours to remove.
            return Sighting(attrs.evolve(job, server=row.server), row.status, row)
        rows = [row] if row else [row for row in case.history if row.phase is Phase.ENDED]
        if ending := judge_stranger(rows):
            return Sighting(attrs.evolve(job, server=rows[0].server), JobStatus.DONE, rows[0], None, ending)
        if not self._fresh:
            return None
        return (
            self._listing.flaw
            or self._docket.history_flaw
            or UnknownJobError(
                f"neither {self._dialect.title} nor the record knows job {self._dialect.format_id(job)}; "
                "check the id, the cluster and state_directory"
            )
        )

    def _decide(self, case: Case, entry: Entry) -> Sighting | CeruleanError | None:
        job, row, record, events = case.target.job, case.row, entry.record, entry.events
        failed_parent = None if events.launched else self._failed_parent(record)
        hopeless = events.withdrawn_at or events.failed_parent or (failed_parent and not events.started_at)
        if row and case.alive and not (hopeless and row.status is JobStatus.WAITING):
            if record.missing_since.pop(entry.task, None):
                self._note(entry, f"found {entry.task}")
            self._unnoted.pop((record.tag, entry.task), None)
            return Sighting(job, row.status, row, entry)
        if not row and not self._docket.absence_counts:
            return self._listing.flaw if self._fresh else None
        return self._decide_departed(case, entry, failed_parent, hopeless=bool(hopeless))

    def _decide_departed(
        self, case: Case, entry: Entry, failed_parent: str | None, *, hopeless: bool
    ) -> Sighting | CeruleanError:
        """For a job that has ended, is not in the queue, or is there and never will run."""
        job, row, record, events = case.target.job, case.row, entry.record, entry.events
        elsewhere = not row and self._dialect.bound_to_host and record.host not in (None, self._listing.host)
        # After a signal, a batch system may be about to run it again.
        over = events.receipt is not None and (events.receipt.clean or not self._dialect.is_batch_system)
        missing_since = self._unnoted.get((record.tag, entry.task)) or record.missing_since.get(entry.task)
        if missing_since and missing_since < events.latest and events.latest != events.cancelled_at:
            missing_since = None  # It has shown life since.
        overdue = missing_since is not None and self._docket.now - missing_since > self._grace
        verdicts = [*case.history, row] if row and row.phase is Phase.STUCK else [*filter(None, [row]), *case.history]
        if not verdicts and not events.started_at:
            verdicts = self._listing.cancelled_rest(job.number, record.tag)
        ending = judge(
            Evidence(
                events=events,
                verdicts=[verdict for verdict in verdicts if verdict.outcome],
                failed_parent=failed_parent,
                missing_since=missing_since,
                overdue=overdue and not self._docket.history_flaw and (not elsewhere or over),
            )
        )
        # The mark of a cancel, which may not have worked, is not enough while the job could still be alive.
        doubtful = (elsewhere and not over) or (self._docket.history_flaw and not events.receipt)
        if doubtful and not (hopeless or verdicts):
            ending = None
        if ending:
            return self._end(case, entry, ending)
        if self._docket.history_flaw:
            return self._docket.history_flaw
        if missing_since is None and (over or not elsewhere):
            self._newly_missing.append((record.tag, entry.task))
            self._note(entry, f"found {entry.task}", f"missing {entry.task} {self._docket.now}")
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
        case = self._docket.on_record.get((tag, task))
        ending = case.result.ending if case and isinstance(case.result, Sighting) else None
        return tag == "-" or (ending is not None and ending.outcome is not Outcome.SUCCEEDED)

    def _end(self, case: Case, entry: Entry, ending: Ending) -> Sighting:
        ending = ending if ending.ended_at else attrs.evolve(ending, ended_at=self._docket.now)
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
            self._unnoted.update(dict.fromkeys(self._newly_missing, self._docket.now))
        try:
            if self._doomed:
                await self._queue.remove([case.target.job for case in self._doomed])
        except TRANSIENT_ERRORS as error:
            log.warning("Could not remove jobs that will never run: %s", error)


def _progress(row: Row) -> tuple[bool, bool, bool]:
    return row.phase is not Phase.RUNNING, row.phase is Phase.ENDED, row.outcome is Outcome.SUCCEEDED
