"""Reading the records of jobs that a listing does not settle, and those of their parents."""

from collections.abc import Mapping, Sequence

import attrs

from cerulean_async.concurrency.pacing import cooperatively
from cerulean_async.errors import CeruleanError, RecordError
from cerulean_async.jobs.info import Outcome
from cerulean_async.schedulers.dialects.base import Dialect, Phase, Row
from cerulean_async.schedulers.engine.record.format import Miss, TaskName, TaskRecord
from cerulean_async.schedulers.engine.record.store import RecordStore, TaskAddress
from cerulean_async.schedulers.engine.status.evidence import Evidence
from cerulean_async.schedulers.engine.status.listing import Listing
from cerulean_async.schedulers.engine.status.observation import JobRef, Observation


@attrs.define(eq=False)
class Question:
    """One job that is being looked up."""

    target: JobRef
    evidence: Evidence
    answer: Observation | CeruleanError | None = None


class RecordReader:
    """Adds the record to the evidence, for one batch of questions."""

    def __init__(
        self, store: RecordStore, dialect: Dialect, listing: Listing, unwritten: Mapping[TaskName, Sequence[Miss]]
    ) -> None:
        self._store, self._dialect, self._listing, self._unwritten = store, dialect, listing, unwritten
        self.on_record: dict[TaskName, Question] = {}

    async def read(self, questions: Sequence[Question]) -> tuple[list[Question], list[Question]]:
        """The questions, with those on one task merged; and all of them once each, behind those on their parents."""
        asked = await self._read(questions)
        distinct = list(dict.fromkeys(asked))
        distinct += await self._read_parents(distinct)
        return asked, sorted(distinct, key=_depth)

    async def _read(self, questions: Sequence[Question]) -> list[Question]:
        found, trip = await self._store.read([self._address(question) for question in questions])
        merged = []
        async for question, entry in cooperatively(zip(questions, found, strict=True)):
            evidence = question.evidence
            evidence.record_read, evidence.host, evidence.now = True, trip.host, trip.now
            if evidence.row and evidence.row.tag == "":  # A newer job, which is not ours, has the id.
                pass
            elif isinstance(entry, RecordError):
                question.answer = entry
            elif entry and self._is_about(entry, question):
                question.target = JobRef(self._store.job_of(entry.record, entry.task), entry.record.tag)
                evidence.entry, evidence.misses = entry, self._unwritten.get(entry.name, entry.misses)
                evidence.row = evidence.row or self._cancelled_rest(question.target, entry)
                question = self.on_record.setdefault(entry.name, question)
            elif not evidence.row:
                evidence.row = self._least_finished_task(question)
            merged.append(question)
        return merged

    def _address(self, question: Question) -> TaskAddress:
        job, row = question.target.job, question.evidence.row
        tag = question.target.tag or (row and row.tag)
        task = 0 if job.index is None else job.index - self._dialect.first_index
        return TaskAddress(f"jobs/{tag}" if tag else f"ids/{job.number}", task)

    def _is_about(self, entry: TaskRecord, question: Question) -> bool:
        record, job = entry.record, question.evidence.row or question.target.job
        if not record.owner:  # Its id could not be noted; the job does that when it starts.
            record.owner = job.number + job.server
        in_range = record.has_job and entry.task < record.header.count and not entry.events.forgotten
        return in_range and self._store.job_of(record, entry.task) == question.target.job

    def _cancelled_rest(self, target: JobRef, entry: TaskRecord) -> Row | None:
        if entry.events.started_at or self._listing.flaw_for(target.job.number):
            return None
        return self._listing.cancelled_rest(target.job.number, entry.record.tag)

    def _least_finished_task(self, question: Question) -> Row | None:
        """The row that stands for a whole array, whose id has no record of its own."""
        job, evidence = question.target.job, question.evidence
        if job.index is not None or question.target.tag:
            return None
        row = min(self._listing.rows_of_array(job.number), key=_progress, default=None)
        if not row or (row.phase is Phase.ENDED and (evidence.listing_flaw or not evidence.listing_is_fresh)):
            return None
        return attrs.evolve(row, tag="")

    async def _read_parents(self, children: Sequence[Question]) -> list[Question]:
        """The parents, as far up as it takes, of the jobs that have not begun."""
        parents: list[Question] = []
        seen: set[str] = set()
        while children:
            questions = {}
            for child in children:
                entry = child.evidence.entry
                if not entry or entry.events.ending or entry.events.launched or entry.record.tag in seen:
                    continue
                seen.add(entry.record.tag)
                for parent in entry.record.parents:
                    if parent.tag == "-" or (parent.tag, parent.task) in self.on_record:
                        continue
                    target = JobRef(self._dialect.parse_id(parent.job_id), parent.tag)
                    evidence = self._listing.evidence(target, child.evidence.traits, child.evidence.listing_is_fresh)
                    if not evidence.row or not evidence.row.alive or evidence.row.for_whole_array:
                        questions[parent.tag, parent.task] = Question(target, evidence)
            found = await self._read(list(questions.values())) if questions else []
            children = [question for question in found if question.evidence.entry]
            parents += children
        return parents


def _depth(question: Question) -> int:
    return question.evidence.entry.record.header.depth if question.evidence.entry else 0


def _progress(row: Row) -> tuple[bool, bool, bool]:
    return row.phase is not Phase.RUNNING, row.phase is Phase.ENDED, row.outcome is Outcome.SUCCEEDED
