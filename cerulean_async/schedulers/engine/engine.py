"""The parts of the engine, wired together for one event loop."""

import asyncio
import time
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any, TypeVar

import anyio

from cerulean_async.concurrency import Backoff, OwnedTasks
from cerulean_async.errors import TRANSIENT_ERRORS, CeruleanError, RecordError
from cerulean_async.schedulers.dialects.base import Dialect
from cerulean_async.schedulers.engine.archive import Archive
from cerulean_async.schedulers.engine.batcher import ClosedError
from cerulean_async.schedulers.engine.canceller import Canceller
from cerulean_async.schedulers.engine.cluster import Cluster, Settings, log
from cerulean_async.schedulers.engine.dispatch import Dispatcher
from cerulean_async.schedulers.engine.follower import Follower
from cerulean_async.schedulers.engine.map_folders import MapFolders
from cerulean_async.schedulers.engine.placement import Settler
from cerulean_async.schedulers.engine.queue import Queue
from cerulean_async.schedulers.engine.store import Store
from cerulean_async.schedulers.engine.submitter import Submitter
from cerulean_async.schedulers.engine.survey import Surveyor
from cerulean_async.schedulers.engine.watcher import Watcher
from cerulean_async.terminals.terminal import Terminal

T = TypeVar("T")

_FAREWELL = 10  # How long a cancelled caller, and then `aclose`, wait for a clean-up to finish.
_NOT_RETRACTED = "Could not cancel the job of a cancelled call; find it by its key, %s"


async def wait_for_clean_up(task: asyncio.Task[Any], timeout: float = _FAREWELL) -> None:
    """For a caller who may have been cancelled. An anyio scope would cancel this wait too, were it not shielded."""
    with anyio.CancelScope(shield=True):
        await asyncio.wait([task], timeout=timeout)


class Engine:
    def __init__(self, terminal: Terminal, dialect: Dialect, settings: Settings) -> None:
        self.cluster = cluster = Cluster(terminal, dialect, settings)
        store = Store(cluster)
        self.surveyor = Surveyor(cluster, Queue(cluster), store)
        settler = Settler(self.surveyor, Dispatcher(cluster, store))
        self.submitter = Submitter(settler)
        self.archive = Archive(settler)
        self.canceller = Canceller(self.surveyor)
        self.watcher = Watcher(self.surveyor)
        self.follower = Follower(self.surveyor, self.watcher)
        self.map_folders = MapFolders(cluster)
        self._retractions = OwnedTasks()
        self._retracting: dict[str, asyncio.Task[list[str]]] = {}
        self._clean_ups_done = 0
        self.owed: dict[str, Iterable[int]] = {}
        """By key, the jobs that `aclose` must retract: a loop that winds down leaves their callers no time to."""

    def clean_up(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Take back what a call has left, in a task that no caller's cancellation reaches and that `aclose` awaits."""
        task = self._retractions.start(work)
        task.add_done_callback(self._count_clean_up)
        return task

    def _count_clean_up(self, task: object) -> None:
        self._clean_ups_done += 1

    def retract(
        self, key: str, positions: Iterable[int] = (0,), unfinished: Sequence[str | None] = ()
    ) -> asyncio.Task[list[str]]:
        """Cancel, in the background, the jobs of a caller who has gone. The task's result is their ids.

        `unfinished` has the ids of the jobs that the caller was still waiting for, with `None` for an unknown
        one. They are cancelled even if their record cannot be read.
        """
        task = self._retracting.get(key)
        if not task or task.cancelling():
            self.owed[key] = listed = list(positions)
            task = self._retracting[key] = self.clean_up(self._retract(key, listed, unfinished))
        return task

    async def _retract(self, key: str, positions: list[int], unfinished: Sequence[str | None]) -> list[str]:
        deadline, pauses = time.monotonic() + self.cluster.settings.submit_timeout, Backoff(0.5, 8)
        job_ids: list[str] = []
        while self.cluster.reached:
            try:
                job_ids = await self._cancel_by_key(key, positions, unfinished)
                break
            except CeruleanError as error:
                passing = isinstance(error, (ClosedError, RecordError, *TRANSIENT_ERRORS)) and not self.cluster.closed
                if not passing or time.monotonic() > deadline:
                    log.warning(_NOT_RETRACTED, key)
                    break
            await asyncio.sleep(pauses.next())
        self.owed.pop(key, None)
        self._retracting.pop(key, None)
        return job_ids

    async def _cancel_by_key(self, key: str, positions: list[int], unfinished: Sequence[str | None]) -> list[str]:
        try:
            targets = await self.submitter.abandon(key, positions)
            await asyncio.gather(*map(self.canceller.cancel, targets))
        except RecordError:
            if known := [job_id for job_id in unfinished if job_id]:
                await self._cancel_without_record(known)
            if not known or None in unfinished:
                raise
            return []
        return [self.cluster.dialect.format_id(target.job) for target in targets]

    async def _cancel_without_record(self, job_ids: Sequence[str]) -> None:
        """Only those that the queue shows with a tag of ours."""
        listing = await self.surveyor.queue.fresh_listing()
        if listing.flaw:
            raise listing.flaw
        jobs = map(self.cluster.dialect.parse_id, job_ids)
        await self.surveyor.queue.remove([job for job in jobs if (row := listing.row(job)) and row.tag])

    async def aclose(self) -> None:
        await asyncio.sleep(0)  # Callers who were cancelled in this turn of the loop have yet to say so.
        for key, positions in list(self.owed.items()):
            self.retract(key, positions)
        done_before = None
        while done_before != self._clean_ups_done:  # Hundreds take a while, so wait as long as some get done.
            done_before = self._clean_ups_done
            await self._retractions.finish(_FAREWELL)
        self.cluster.closed = True
        await self._retractions.aclose()
        for key in self.owed:
            log.warning(_NOT_RETRACTED, key)
        await self.cluster.tasks.aclose()
        if (task := asyncio.current_task()) and task.cancelling():
            # The loop is winding down, and will not close a connection that a retraction has opened since.
            await self.cluster.terminal._pools.aclose()
