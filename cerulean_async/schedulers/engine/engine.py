"""The parts of the engine, wired together for one event loop."""

import asyncio
import time
from collections.abc import Iterable

from cerulean_async.concurrency import Backoff, OwnedTasks
from cerulean_async.errors import TRANSIENT_ERRORS, CeruleanError
from cerulean_async.schedulers.dialects.base import Dialect
from cerulean_async.schedulers.engine.archive import Archive
from cerulean_async.schedulers.engine.batcher import ClosedError
from cerulean_async.schedulers.engine.canceller import Canceller
from cerulean_async.schedulers.engine.cluster import Cluster, Settings, log
from cerulean_async.schedulers.engine.dispatch import Dispatcher
from cerulean_async.schedulers.engine.follower import Follower
from cerulean_async.schedulers.engine.placement import Settler
from cerulean_async.schedulers.engine.queue import Queue
from cerulean_async.schedulers.engine.store import Store
from cerulean_async.schedulers.engine.submitter import Submitter
from cerulean_async.schedulers.engine.survey import Surveyor
from cerulean_async.schedulers.engine.watcher import Watcher
from cerulean_async.terminals.terminal import Terminal

_FAREWELL = 10  # How long a cancelled caller, and then `aclose`, wait for jobs to be retracted.
_NOT_RETRACTED = "Could not cancel the job of a cancelled call; find it by its key, %s"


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
        self._retractions = OwnedTasks()
        self._retracting: dict[str, asyncio.Task[None]] = {}
        self.owed: dict[str, Iterable[int]] = {}
        """By key, the jobs that `aclose` must retract: a loop that winds down leaves their callers no time to."""
        self.closing = False

    def retract(self, key: str, positions: Iterable[int] = (0,)) -> asyncio.Task[None]:
        """Cancel, in the background, the jobs of a caller who has gone and whose key nobody else knows."""
        task = self._retracting.get(key)
        if not task or task.cancelling():
            self.owed[key] = listed = list(positions)
            task = self._retracting[key] = self._retractions.start(self._retract(key, listed))
        return task

    async def retract_and_wait(self, key: str, positions: Iterable[int] = (0,)) -> None:
        await asyncio.wait([self.retract(key, positions)], timeout=_FAREWELL)

    async def _retract(self, key: str, positions: list[int]) -> None:
        deadline, pauses = time.monotonic() + self.cluster.settings.submit_timeout, Backoff(0.5, 8)
        while self.cluster.reached:
            try:
                await asyncio.gather(*map(self.canceller.cancel, await self.submitter.abandon(key, positions)))
                break
            except CeruleanError as error:
                passing = isinstance(error, (ClosedError, *TRANSIENT_ERRORS)) and not self.cluster.closed
                if not passing or time.monotonic() > deadline:
                    log.warning(_NOT_RETRACTED, key)
                    break
            await asyncio.sleep(pauses.next())
        self.owed.pop(key, None)
        self._retracting.pop(key, None)

    async def aclose(self) -> None:
        self.closing = True
        await asyncio.sleep(0)  # Callers who were cancelled in this turn of the loop have yet to say so.
        for key, positions in list(self.owed.items()):
            self.retract(key, positions)
        await self._retractions.finish(_FAREWELL)
        self.cluster.closed = True
        await self._retractions.aclose()
        for key in self.owed:
            log.warning(_NOT_RETRACTED, key)
        await self.cluster.tasks.aclose()
        if (task := asyncio.current_task()) and task.cancelling():
            # The loop is winding down, and will not close a connection that a retraction has opened since.
            await self.cluster.terminal._pools.aclose()
