"""Finding out where many jobs stand: the queue first, the record second, history third."""

from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from typing import TypeVar

from cerulean_async.errors import (
    CeruleanError,
    SchedulerUnavailableError,
)
from cerulean_async.schedulers.dialects.base import Answer, Phase
from cerulean_async.schedulers.engine.batcher import Batcher
from cerulean_async.schedulers.engine.cluster import Cluster
from cerulean_async.schedulers.engine.inquest import Inquest
from cerulean_async.schedulers.engine.pacing import politely
from cerulean_async.schedulers.engine.queue import Listing, Queue
from cerulean_async.schedulers.engine.sighting import Depth, Sighting, Target
from cerulean_async.schedulers.engine.store import Store

Asker = TypeVar("Asker")

_CHUNK = 2000  # Keeps each answer well within what a terminal holds, and quick to go through.


class Surveyor:
    def __init__(self, cluster: Cluster, queue: Queue, store: Store) -> None:
        self.cluster, self.queue, self.store = cluster, queue, store
        self._looks: Batcher[Target, Sighting] = Batcher(cluster.tasks, self.survey, capacity=50_000)
        self._unnoted: dict[tuple[str, int], int] = {}
        """Since when tasks have been missing, where the state directory is too full or protected to say so."""

    def look(self, target: Target) -> Awaitable[Sighting]:
        """It shares its round trips with whoever else asks."""
        return self._looks.call(target)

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
            inquest = Inquest(self.cluster, self.queue, self.store, listing, self._unnoted, fresh=fresh)
            found = await inquest.hold(unclear[:_CHUNK])
            async for asker, result in politely(zip(askers, found, strict=False)):
                if result:
                    yield asker, result
            del askers[:_CHUNK], unclear[:_CHUNK], found


def _plainly_alive(target: Target, listing: Listing) -> Sighting | None:
    row = listing.row(target.job, target.tag)
    if not row or not row.alive or target.depth is Depth.FULL:
        return None
    if row.phase is Phase.HELD and target.depth is Depth.STATUS:
        return None
    return Sighting(target.job, row.status, row)
