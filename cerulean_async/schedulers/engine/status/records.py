"""Adding the record to the evidence on jobs that a listing does not settle, and on their parents."""

from collections.abc import Mapping, Sequence

import attrs

from cerulean_async.concurrency import cooperatively
from cerulean_async.errors import CeruleanError, RecordError
from cerulean_async.jobs import JobStatus, Outcome
from cerulean_async.schedulers.dialects import Dialect, Phase, Row
from cerulean_async.schedulers.engine.queue import Listing
from cerulean_async.schedulers.engine.record import NO_TAG, Miss, Record, RecordStore, TaskAddress, TaskEntry, TaskName
from cerulean_async.schedulers.engine.status.evidence import Evidence, RuleSettings
from cerulean_async.schedulers.engine.status.observation import JobRef, Observation


@attrs.define(eq=False)
class JobLookup:
    """One job whose evidence is being collected, until it has an `answer`."""

    ref: JobRef
    evidence: Evidence
    answer: Observation | CeruleanError | None = None
    array: Record | None = None
    """The record, if the id is that of a whole array."""


def evidence_from_listing(listing: Listing, ref: JobRef, settings: RuleSettings, fresh: bool) -> Evidence:
    """What the listing alone says of a job."""
    return Evidence(
        settings=settings,
        depth=ref.depth,
        row=listing.row(ref.job, ref.tag),
        listing_is_fresh=fresh,
        listing_flaw=listing.flaw and listing.flaw_for(ref.job.number),
        listing_host=listing.host,
        misses=ref.misses or (),
        seen_before=ref.misses is not None,
    )


class RecordReader:
    """Adds the record to the evidence, for one batch of lookups."""

    def __init__(
        self, store: RecordStore, dialect: Dialect, listing: Listing, unwritten: Mapping[TaskName, Sequence[Miss]]
    ) -> None:
        self._store = store
        self._dialect = dialect
        self._listing = listing
        self._unwritten = unwritten
        self.on_record: dict[TaskName, JobLookup] = {}

    async def read(self, lookups: Sequence[JobLookup]) -> tuple[list[JobLookup], list[JobLookup]]:
        """Read the records, and return two lists.

        The first matches `lookups`, with one shared object for all that ask about the same task. The second has each
        of those once, and their parents too, with parents before children.
        """
        asked = await self._read(lookups)
        distinct = list(dict.fromkeys(asked))
        distinct += await self._read_parents(distinct)
        return asked, sorted(distinct, key=_depth)

    async def _read(self, lookups: Sequence[JobLookup]) -> list[JobLookup]:
        found, trip = await self._store.read([self._address(lookup) for lookup in lookups])
        merged = []
        async for lookup, entry in cooperatively(zip(lookups, found, strict=True)):
            evidence = lookup.evidence
            evidence.record_read = True
            evidence.host = trip.host
            evidence.now = trip.now
            if evidence.row and evidence.row.tag == "":  # A newer job, which is not ours, has the id.
                pass
            elif isinstance(entry, RecordError):
                lookup.answer = entry
            elif entry and self._is_about(entry, lookup):
                lookup.ref = JobRef(entry.record.job_id(entry.task, self._dialect), entry.record.tag)
                evidence.entry = entry
                evidence.misses = self._unwritten.get(entry.name, entry.misses)
                evidence.row = evidence.row or self._cancelled_rest(lookup.ref, entry)
                lookup = self.on_record.setdefault(entry.name, lookup)
            else:
                evidence.row = evidence.row or self._least_finished_task(lookup)
                if entry and self._is_whole_array(entry.record, lookup.ref):
                    lookup.array = entry.record
                    if not (evidence.row and evidence.row.alive):  # Its tasks will tell, in place of the rules.
                        lookup.answer = Observation(lookup.ref.job, JobStatus.DONE, array=entry.record)
            merged.append(lookup)
        return merged

    def _address(self, lookup: JobLookup) -> TaskAddress:
        job, row = lookup.ref.job, lookup.evidence.row
        tag = lookup.ref.tag or (row and row.tag)
        task = 0 if job.index is None else job.index - self._dialect.first_index
        return TaskAddress(f"jobs/{tag}" if tag else f"ids/{job.number}", task)

    def _is_about(self, entry: TaskEntry, lookup: JobLookup) -> bool:
        """Whether the entry is that of the job asked about, and not of an earlier one with the same id."""
        record = entry.record
        job = lookup.evidence.row or lookup.ref.job
        if not record.owner:  # Its id could not be noted; the job does that when it starts.
            record.owner = job.number + job.server
        in_range = record.has_job and record.has_task(entry.task) and not entry.events.forgotten
        return in_range and record.job_id(entry.task, self._dialect) == lookup.ref.job

    def _is_whole_array(self, record: Record, ref: JobRef) -> bool:
        """Whether the caller has named the record's array by its number alone, which no newer job has."""
        if ref.job.index is not None or ref.tag not in (None, record.tag) or not (record.is_array and record.has_job):
            return False
        is_newest = self._listing.tags_of(ref.job.number) <= {record.tag}
        return is_newest and record.first_job_id(self._dialect).number == ref.job.number

    def _cancelled_rest(self, ref: JobRef, entry: TaskEntry) -> Row | None:
        if entry.events.started_at or self._listing.flaw_for(ref.job.number):
            return None
        return self._listing.cancelled_rest(ref.job.number, entry.record.tag)

    def _least_finished_task(self, lookup: JobLookup) -> Row | None:
        """The row that stands for a whole array, whose id has no record of its own."""
        job, evidence = lookup.ref.job, lookup.evidence
        if job.index is not None or lookup.ref.tag:
            return None
        row = min(self._listing.rows_of_array(job.number), key=_progress, default=None)
        if not row or (row.phase is Phase.ENDED and (evidence.listing_flaw or not evidence.listing_is_fresh)):
            return None
        return attrs.evolve(row, tag="")

    async def _read_parents(self, children: Sequence[JobLookup]) -> list[JobLookup]:
        """Look up the parents of jobs that have not begun, and theirs in turn, unless the listing shows them alive."""
        parents: list[JobLookup] = []
        seen: set[str] = set()
        while children:
            lookups = {}
            for child in children:
                entry = child.evidence.entry
                if not entry or entry.events.ending or entry.events.launched or entry.record.tag in seen:
                    continue
                seen.add(entry.record.tag)
                for parent in entry.record.parents:
                    if parent.tag == NO_TAG or (parent.tag, parent.task) in self.on_record:
                        continue
                    ref = JobRef(self._dialect.parse_id(parent.job_id), parent.tag)
                    fresh = child.evidence.listing_is_fresh
                    evidence = evidence_from_listing(self._listing, ref, child.evidence.settings, fresh)
                    if not evidence.row or not evidence.row.alive or evidence.row.for_whole_array:
                        lookups[parent.tag, parent.task] = JobLookup(ref, evidence)
            found = await self._read(list(lookups.values())) if lookups else []
            children = [lookup for lookup in found if lookup.evidence.entry]
            parents += children
        return parents


def _depth(lookup: JobLookup) -> int:
    return lookup.evidence.entry.record.header.depth if lookup.evidence.entry else 0


def _progress(row: Row) -> tuple[bool, bool, bool]:
    """Sorts a running task first, then a waiting one, then a failed one, and a successful one last."""
    return row.phase is not Phase.RUNNING, row.phase is Phase.ENDED, row.outcome is Outcome.SUCCEEDED
