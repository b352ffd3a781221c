"""Fetching what the rules ask for, for a batch of jobs that a listing does not settle."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from cerulean_async.concurrency import cooperatively, resolve_future
from cerulean_async.errors import CeruleanError, ClosedError, Hint, Message, UnknownJobError
from cerulean_async.jobs import Outcome
from cerulean_async.schedulers.dialects import JobId
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.queue import Listing
from cerulean_async.schedulers.engine.record import NO_TAG, Record, RecordStore
from cerulean_async.schedulers.engine.status.effects import EffectRunner
from cerulean_async.schedulers.engine.status.evidence import Decision, Need
from cerulean_async.schedulers.engine.status.history import History
from cerulean_async.schedulers.engine.status.observation import Observation
from cerulean_async.schedulers.engine.status.records import JobLookup, RecordReader
from cerulean_async.schedulers.engine.status.rules import decide

LookupResult = Observation | CeruleanError | asyncio.Future[Observation]
"""A future stands for a job that waits for history. That can be slow, and must not hold up any other job."""


class _Parents(NamedTuple):
    """Where a job's parents stand."""

    failed: str | None
    """The id of one that has failed."""
    undecided: bool
    succeeded: bool


class BatchLookup:
    """Takes one batch of jobs from a listing to their answers: it reads, decides, and reads more where it must."""

    def __init__(
        self, connection: Connection, store: RecordStore, history: History, effects: EffectRunner, listing: Listing
    ) -> None:
        self._connection = connection
        self._history = history
        self._effects = effects
        self._listing = listing
        self._reader = RecordReader(store, connection.dialect, listing, effects.unwritten)
        self._waiting: dict[JobLookup, Need | None] = {}
        """What each undecided job needs, with parents before children. `None` means that it waits for a parent."""
        self._futures: dict[JobLookup, list[asyncio.Future[Observation]]] = {}

    async def run(self, lookups: Sequence[JobLookup], *, fresh: bool) -> list[LookupResult | None]:
        """A result for each job. With a listing that is not `fresh`, it is `None` where only a fresh one can tell."""
        asked, distinct = await self._reader.read(lookups)
        await self._decide([lookup for lookup in distinct if not lookup.answer])
        if not fresh or not self._waiting:
            return [lookup.answer for lookup in asked]
        results = [lookup.answer or self._future_of(lookup) for lookup in asked]
        self._connection.tasks.start(self._consult_history(), expected=CeruleanError).add_done_callback(
            self._fail_the_rest
        )
        return list(results)

    def _future_of(self, lookup: JobLookup) -> asyncio.Future[Observation]:
        future: asyncio.Future[Observation] = asyncio.get_running_loop().create_future()
        self._futures.setdefault(lookup, []).append(future)
        return future

    async def _consult_history(self) -> None:
        while self._waiting:
            need = next((each for each in (Need.LOG, Need.HISTORY) if each in self._waiting.values()), Need.ACCOUNTS)
            lookups = [lookup for lookup, wanted in self._waiting.items() if wanted is need]
            try:
                await self._history.add_to_evidence(lookups, need)
            except CeruleanError as error:
                for lookup in lookups:
                    lookup.answer = error
            await self._decide([lookup for lookup in self._waiting if not lookup.answer])
            for lookup in list(self._futures):
                if lookup.answer:
                    for future in self._futures.pop(lookup):
                        resolve_future(future, lookup.answer)

    def _fail_the_rest(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        for futures in self._futures.values():
            for future in futures:
                resolve_future(future, error if isinstance(error, Exception) else ClosedError())

    async def _decide(self, lookups: Sequence[JobLookup]) -> None:
        self._waiting = {}
        decided = []
        parents: dict[str, _Parents] = {}
        async for lookup in cooperatively(lookups):
            evidence = lookup.evidence
            parent_waits = False
            if (entry := evidence.entry) and entry.record.parents and not entry.events.launched:
                if entry.record.tag not in parents:
                    parents[entry.record.tag] = self._state_of_parents(entry.record)
                evidence.failed_parent, parent_waits, evidence.parents_succeeded = parents[entry.record.tag]
            decision = decide(evidence)
            if isinstance(decision, Need):
                self._waiting[lookup] = decision
            elif parent_waits and (not decision.ending or (decision.row and decision.row.stranded)):
                self._waiting[lookup] = None
            else:
                lookup.answer = self._answer(lookup, decision)
                decided.append((lookup, decision))
        await self._effects.carry_out(decided)

    def _state_of_parents(self, record: Record) -> _Parents:
        waits, succeeded = False, True
        for parent in record.parents:
            lookup = self._reader.on_record.get((parent.tag, parent.task))
            ending = lookup.answer.ending if lookup and isinstance(lookup.answer, Observation) else None
            if parent.tag == NO_TAG or (ending and ending.outcome is not Outcome.SUCCEEDED):
                return _Parents(parent.job_id, undecided=False, succeeded=False)
            waits |= lookup in self._waiting
            succeeded &= ending is not None
        return _Parents(None, waits, succeeded)

    def _answer(self, lookup: JobLookup, decision: Decision) -> Observation | CeruleanError:
        job, entry = lookup.ref.job, lookup.evidence.entry
        if not decision.status:
            return decision.error or self._unknown_job(job)
        if decision.row and not entry:
            job = attrs.evolve(job, server=decision.row.server)
        observation = Observation(
            job,
            decision.status,
            decision.row,
            entry,
            decision.ending,
            in_queue=decision.in_queue,
            presumed=decision.presumed,
            miss=decision.miss,
            error=decision.error,
            array=lookup.array,
            accounted_cpu_time=lookup.evidence.accounted_cpu_time,
        )
        if entry and not decision.row and not decision.in_queue:
            self._explain_absence(observation, entry.record, decision)
        return observation

    def _explain_absence(self, observation: Observation, record: Record, decision: Decision) -> None:
        host = self._listing.host
        observation.elsewhere = self._connection.dialect.bound_to_host and record.host not in (None, host)
        if not observation.elsewhere:
            observation.superseded = bool(self._listing.tags_of(observation.job.number) - {record.tag})
        if decision.elsewhere:
            observation.note = f"it belongs to {record.host}, whose jobs cannot be seen from {host}"
        elif not decision.ending:
            observation.note = "it is not in the queue, and its ending is not known yet; waiting for it settles that"

    def _unknown_job(self, job: JobId) -> UnknownJobError:
        dialect = self._connection.dialect
        problem = f"neither {dialect.title} nor the record knows job {dialect.format_id(job)}; "
        advice = Message("check the id, the cluster and ", Hint("state_directory", "state_directory"))
        return UnknownJobError(Message(problem, advice))
