"""Finding out where many jobs stand: from the queue first, the record second, and the scheduler's history third."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TypeVar

import attrs

from cerulean_async.concurrency import Batcher, cooperatively
from cerulean_async.errors import CeruleanError, SchedulerUnavailableError, UnknownJobError
from cerulean_async.jobs import JobStatus, Outcome
from cerulean_async.schedulers.dialects import Answer, JobId
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.queue import Listing, SchedulerQueue
from cerulean_async.schedulers.engine.record import Record, RecordStore
from cerulean_async.schedulers.engine.status import effects, history, rules
from cerulean_async.schedulers.engine.status.evidence import Decision, RuleSettings
from cerulean_async.schedulers.engine.status.lookup import BatchLookup, LookupResult
from cerulean_async.schedulers.engine.status.observation import JobRef, Observation, refs_of
from cerulean_async.schedulers.engine.status.records import JobLookup, evidence_from_listing

Caller = TypeVar("Caller")

_CHUNK = 1000  # The records of so many jobs fit well within what a terminal holds, and are quick to go through.


class StatusReader:
    """Answers every question about a job's status. Callers who ask at the same time share their round trips."""

    def __init__(self, connection: Connection, queue: SchedulerQueue, store: RecordStore) -> None:
        self._connection = connection
        self._queue = queue
        self._store = store
        self._history = history.History(connection)
        self._effects = effects.EffectRunner(queue, store)
        self._checks: Batcher[JobRef, Observation | asyncio.Future[Observation]] = Batcher(
            connection.tasks, self._check, capacity=50_000
        )

    async def observe(self, ref: JobRef, *, certain: bool = True) -> Observation:
        """Where one job stands. With `certain`, an observation that has an `error` raises it."""
        result = await self._checks.call(ref)
        observation = result if isinstance(result, Observation) else await result
        if certain and observation.error:
            raise observation.error
        return observation

    async def observe_many(self, refs: Sequence[JobRef], *, certain: bool = True) -> list[Observation | CeruleanError]:
        """Like `observe` for each job, but with errors as results."""
        results: list[Observation | CeruleanError] = []
        for result in await self._check(refs):
            try:
                found = await result if isinstance(result, asyncio.Future) else result
            except CeruleanError as error:
                found = error
            if certain and isinstance(found, Observation) and found.error:
                found = found.error
            results.append(found)
        return results

    async def observe_fresh(self, refs: Iterable[tuple[Caller, JobRef]]) -> AsyncIterator[tuple[Caller, LookupResult]]:
        """Results from a new listing, each with its caller. They come as they are known, so few are held at a time."""
        await self._connection.facts()
        try:
            listing = await self._queue.fresh_listing()
        except SchedulerUnavailableError as error:  # The endings that are on record can still be given.
            listing = Listing(Answer([], error))
        async for answer in self._from_listing(refs, listing, fresh=True):
            yield answer

    async def _check(self, refs: Sequence[JobRef]) -> list[LookupResult]:
        """Use a recent listing for the jobs that it settles, and a new one for the rest."""
        await self._connection.facts()
        results: dict[int, LookupResult] = {}
        if recent := self._queue.recent_listing():
            results = {at: result async for at, result in self._from_listing(enumerate(refs), recent, fresh=False)}
        if len(results) < len(refs):
            rest = ((at, ref) for at, ref in enumerate(refs) if at not in results)
            results |= {at: result async for at, result in self.observe_fresh(rest)}
        return [results[at] for at in range(len(refs))]

    async def _from_listing(
        self, refs: Iterable[tuple[Caller, JobRef]], listing: Listing, *, fresh: bool
    ) -> AsyncIterator[tuple[Caller, LookupResult]]:
        """First the jobs that the listing settles by itself, and then those whose records must be read."""
        settings = self._rule_settings()
        missed_tags = listing.missed | {tag for tag, _ in self._effects.unwritten}
        unclear: list[tuple[Caller, JobRef]] = []
        async for caller, ref in cooperatively(refs):
            evidence = evidence_from_listing(listing, ref, settings, fresh)
            evidence.maybe_missed = evidence.row is not None and evidence.row.tag in missed_tags
            decision = rules.decide(evidence)
            if isinstance(decision, Decision) and decision.status:
                yield caller, Observation(ref.job, decision.status, decision.row, in_queue=True)
            else:
                unclear.append((caller, ref))
        # Each `del` frees a chunk's objects before the next is made, which keeps garbage collections short.
        while unclear:
            chunk = unclear[:_CHUNK]
            del unclear[:_CHUNK]
            lookups = [JobLookup(ref, evidence_from_listing(listing, ref, settings, fresh)) for _, ref in chunk]
            batch = BatchLookup(self._connection, self._store, self._history, self._effects, listing)
            results = await batch.run(lookups, fresh=fresh)
            del batch, lookups
            async for (caller, _), result in cooperatively(zip(chunk, results, strict=True)):
                if isinstance(result, Observation) and result.array and not result.row:
                    if fresh:
                        whole = self._by_tasks(result.job, result.array, listing)
                        yield caller, self._connection.tasks.start(whole, expected=CeruleanError)
                elif result:
                    yield caller, result
            del results

    async def _by_tasks(self, job: JobId, array: Record, listing: Listing) -> Observation:
        """Where an array stands that has no live row: as its least finished task does, or else its first failure."""
        tasks = []
        async for _, result in self._from_listing(
            enumerate(refs_of(array, self._connection.dialect)), listing, fresh=True
        ):
            found = await result if isinstance(result, asyncio.Future) else result
            if isinstance(found, Observation):
                tasks.append(found)
            elif not isinstance(found, UnknownJobError):  # Otherwise the task has been forgotten.
                raise found
        if not tasks:
            raise UnknownJobError(f"all tasks of the array {job.number} have been forgotten")
        task = min(tasks, key=_progress)
        whole = attrs.evolve(job, server=task.job.server)
        return Observation(
            whole, task.status, ending=task.ending, presumed=task.presumed, error=task.error, array=array
        )

    def _rule_settings(self) -> RuleSettings:
        dialect = self._connection.dialect
        return RuleSettings(
            grace_period=self._connection.settings.grace_period,
            is_batch_system=dialect.is_batch_system,
            bound_to_host=dialect.bound_to_host,
            trusts_receipts=dialect.trusts_receipts,
            accounts_cpu_time=dialect.accounts_cpu_time,
            unshared_advice=dialect.unshared_advice,
        )


def _progress(task: Observation) -> tuple[bool, bool, bool, int]:
    has_succeeded = task.ending is not None and task.ending.outcome is Outcome.SUCCEEDED
    return task.status is not JobStatus.RUNNING, task.status is JobStatus.DONE, has_succeeded, task.job.index or 0
