"""Finding out where many jobs stand: the queue first, the record second, history third."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TypeVar

from cerulean_async.concurrency.batching import Batcher
from cerulean_async.concurrency.pacing import cooperatively
from cerulean_async.errors import CeruleanError, SchedulerUnavailableError
from cerulean_async.schedulers.dialects.base import Answer
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.record.store import RecordStore
from cerulean_async.schedulers.engine.status.effects import Effects
from cerulean_async.schedulers.engine.status.evidence import Decision, Traits
from cerulean_async.schedulers.engine.status.history import History
from cerulean_async.schedulers.engine.status.listing import Listing, SchedulerQueue
from cerulean_async.schedulers.engine.status.lookup import Lookup, Result
from cerulean_async.schedulers.engine.status.observation import JobRef, Observation
from cerulean_async.schedulers.engine.status.records import Question
from cerulean_async.schedulers.engine.status.rules import decide

Asker = TypeVar("Asker")

_CHUNK = 2000  # Keeps each answer well within what a terminal holds, and quick to go through.


class StatusReader:
    def __init__(self, cluster: Connection, queue: SchedulerQueue, store: RecordStore) -> None:
        self.cluster, self.queue, self.store = cluster, queue, store
        self._looks: Batcher[JobRef, Observation | asyncio.Future[Observation]] = Batcher(
            cluster.tasks, self._survey, capacity=50_000
        )
        self._history, self._effects = History(cluster), Effects(queue, store)
        self._traits = Traits(
            grace_period=cluster.settings.grace_period,
            is_batch_system=cluster.dialect.is_batch_system,
            bound_to_host=cluster.dialect.bound_to_host,
            trusts_receipts=cluster.dialect.trusts_receipts,
        )

    async def look(self, target: JobRef, *, certain: bool = True) -> Observation:
        """It shares its round trips with whoever else asks. With `certain`, a sighting's `trouble` is raised."""
        result = await self._looks.call(target)
        sighting = result if isinstance(result, Observation) else await result
        if certain and sighting.trouble:
            raise sighting.trouble
        return sighting

    async def survey(self, targets: Sequence[JobRef], *, certain: bool = True) -> list[Observation | CeruleanError]:
        """Like `look` for each, with errors as results."""
        results: list[Observation | CeruleanError] = []
        for result in await self._survey(targets):
            try:
                found = await result if isinstance(result, asyncio.Future) else result
            except CeruleanError as error:
                found = error
            results.append((certain and isinstance(found, Observation) and found.trouble) or found)
        return results

    async def _survey(self, targets: Sequence[JobRef]) -> list[Result]:
        await self.cluster.facts()
        results: dict[int, Result] = {}
        if recent := self.queue.recent_listing():
            results = {at: result async for at, result in self._sift(enumerate(targets), recent, fresh=False)}
        if len(results) < len(targets):
            rest = ((at, target) for at, target in enumerate(targets) if at not in results)
            async for at, result in self.survey_afresh(rest):
                results[at] = result
        return [results[at] for at in range(len(targets))]

    async def survey_afresh(self, targets: Iterable[tuple[Asker, JobRef]]) -> AsyncIterator[tuple[Asker, Result]]:
        """From a new listing. Results come as they are known, so that those of a large survey are never all held."""
        await self.cluster.facts()
        try:
            listing = await self.queue.fresh_listing()
        except SchedulerUnavailableError as error:  # Endings on record can still be given.
            listing = Listing(Answer([], error))
        async for answer in self._sift(targets, listing, fresh=True):
            yield answer

    async def _sift(
        self, targets: Iterable[tuple[Asker, JobRef]], listing: Listing, *, fresh: bool
    ) -> AsyncIterator[tuple[Asker, Result]]:
        missed = listing.missed | {tag for tag, _ in self._effects.unwritten}
        unclear: list[tuple[Asker, JobRef]] = []
        async for asker, target in cooperatively(targets):
            evidence = listing.evidence(target, self._traits, fresh)
            evidence.maybe_missed = evidence.row is not None and evidence.row.tag in missed
            decision = decide(evidence)
            if isinstance(decision, Decision) and decision.status:
                yield asker, Observation(target.job, decision.status, decision.row, in_queue=True)
            else:
                unclear.append((asker, target))
        while unclear:
            chunk, unclear[:_CHUNK] = unclear[:_CHUNK], []
            questions = [Question(target, listing.evidence(target, self._traits, fresh)) for _, target in chunk]
            lookup = Lookup(self.cluster, self.store, self._history, self._effects, listing)
            results = await lookup.answer(questions, fresh=fresh)
            del lookup, questions
            async for (asker, _), result in cooperatively(zip(chunk, results, strict=True)):
                if result:
                    yield asker, result
            del results
