"""Fetching what the rules ask for, for a batch of jobs that a listing does not settle."""

import asyncio
from collections.abc import Sequence

import attrs

from cerulean_async.concurrency.pacing import cooperatively
from cerulean_async.concurrency.tasks import resolve_future
from cerulean_async.errors import CeruleanError, ClosedError, Hint, Message, UnknownJobError
from cerulean_async.jobs.info import Outcome
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.record.format import Record
from cerulean_async.schedulers.engine.record.store import RecordStore
from cerulean_async.schedulers.engine.status.effects import Effects
from cerulean_async.schedulers.engine.status.evidence import Decision, Need
from cerulean_async.schedulers.engine.status.history import History
from cerulean_async.schedulers.engine.status.listing import Listing
from cerulean_async.schedulers.engine.status.observation import Observation
from cerulean_async.schedulers.engine.status.records import Question, RecordReader
from cerulean_async.schedulers.engine.status.rules import decide

Result = Observation | CeruleanError | asyncio.Future[Observation]
"""A future stands for a job that waits for history, which can be slow and must hold up no other job."""


class Lookup:
    """One batch of questions, on one listing."""

    def __init__(
        self, cluster: Connection, store: RecordStore, history: History, effects: Effects, listing: Listing
    ) -> None:
        self._cluster, self._history, self._effects, self._listing = cluster, history, effects, listing
        self._reader = RecordReader(store, cluster.dialect, listing, effects.unwritten)
        self._waiting: dict[Question, Need | None] = {}
        """Parents come before their children. `None` is for a job that waits only for a parent."""
        self._futures: dict[Question, list[asyncio.Future[Observation]]] = {}

    async def answer(self, questions: Sequence[Question], *, fresh: bool) -> list[Result | None]:
        """`None` where it takes a fresh listing to tell."""
        asked, distinct = await self._reader.read(questions)
        await self._decide([question for question in distinct if not question.answer])
        if not fresh or not self._waiting:
            return [question.answer for question in asked]
        results = [question.answer or self._future_of(question) for question in asked]
        self._cluster.tasks.start(self._finish(), expected=CeruleanError).add_done_callback(self._fail_the_rest)
        return list(results)

    def _future_of(self, question: Question) -> asyncio.Future[Observation]:
        future: asyncio.Future[Observation] = asyncio.get_running_loop().create_future()
        self._futures.setdefault(question, []).append(future)
        return future

    async def _finish(self) -> None:
        while self._waiting:
            need = Need.LOG if Need.LOG in self._waiting.values() else Need.HISTORY
            questions = [question for question, wanted in self._waiting.items() if wanted is need]
            try:
                await self._history.consult(questions, need)
            except CeruleanError as error:
                for question in questions:
                    question.answer = error
            await self._decide([question for question in self._waiting if not question.answer])
            for question in list(self._futures):
                if question.answer:
                    for future in self._futures.pop(question):
                        resolve_future(future, question.answer)

    def _fail_the_rest(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        for futures in self._futures.values():
            for future in futures:
                resolve_future(future, error if isinstance(error, Exception) else ClosedError())

    async def _decide(self, questions: Sequence[Question]) -> None:
        self._waiting = {}
        decided = []
        parents: dict[str, tuple[str | None, bool]] = {}
        async for question in cooperatively(questions):
            evidence, parent_waits = question.evidence, False
            if (entry := evidence.entry) and entry.record.parents and not entry.events.launched:
                if entry.record.tag not in parents:
                    parents[entry.record.tag] = self._state_of_parents(entry.record)
                evidence.failed_parent, parent_waits = parents[entry.record.tag]
            decision = decide(evidence)
            if isinstance(decision, Need):
                self._waiting[question] = decision
            elif parent_waits and not decision.ending:
                self._waiting[question] = None
            else:
                question.answer = self._answer(question, decision)
                decided.append((question, decision))
        await self._effects.carry_out(decided)

    def _state_of_parents(self, record: Record) -> tuple[str | None, bool]:
        """The id of one that has failed; and otherwise, whether one has yet to be decided."""
        waits = False
        for parent in record.parents:
            question = self._reader.on_record.get((parent.tag, parent.task))
            ending = question.answer.ending if question and isinstance(question.answer, Observation) else None
            if parent.tag == "-" or (ending and ending.outcome is not Outcome.SUCCEEDED):
                return parent.job_id, False
            waits |= question in self._waiting
        return None, waits

    def _answer(self, question: Question, decision: Decision) -> Observation | CeruleanError:
        job, entry, dialect = question.target.job, question.evidence.entry, self._cluster.dialect
        if not decision.status:
            return decision.trouble or UnknownJobError(
                Message(
                    f"neither {dialect.title} nor the record knows job {dialect.format_id(job)}; "
                    "check the id, the cluster and ",
                    Hint("state_directory", "state_directory"),
                )
            )
        if decision.row and not entry:
            job = attrs.evolve(job, server=decision.row.server)
        sighting = Observation(job, decision.status, decision.row, entry, decision.ending, in_queue=decision.in_queue)
        sighting.presumed, sighting.trouble, sighting.miss = decision.presumed, decision.trouble, decision.miss
        if entry and not decision.row and not decision.in_queue:
            host = self._listing.host
            sighting.elsewhere = dialect.bound_to_host and entry.record.host not in (None, host)
            sighting.superseded = not sighting.elsewhere and bool(
                self._listing.tags_of(job.number) - {entry.record.tag}
            )
            if decision.elsewhere:
                sighting.note = f"it belongs to {entry.record.host}, whose jobs cannot be seen from {host}"
            elif not decision.ending:
                sighting.note = "it is not in the queue, and its ending is not known yet; waiting for it settles that"
        return sighting
