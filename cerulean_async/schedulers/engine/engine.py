"""The parts of the engine, wired together for one event loop."""

import asyncio
import time
from collections.abc import Iterable

from cerulean_async.concurrency import Backoff, OwnedTasks
from cerulean_async.errors import TRANSIENT_ERRORS, CeruleanError
from cerulean_async.schedulers.dialects.base import Dialect
from cerulean_async.schedulers.engine.archive import Archive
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

    def retract(self, key: str, positions: Iterable[int] = (0,)) -> asyncio.Task[None]:
        """Cancel, in the background, the jobs of a caller who has gone and whose key nobody else knows."""
        return self._retractions.start(self._retract(key, list(positions)))

    async def retract_and_wait(self, key: str, positions: Iterable[int] = (0,)) -> None:
        await asyncio.wait([self.retract(key, positions)], timeout=_FAREWELL)

    async def _retract(self, key: str, positions: list[int]) -> None:
        deadline, pauses = time.monotonic() + self.cluster.settings.submit_timeout, Backoff(0.5, 8)
        retracted = not self.cluster.reached
        try:
            while not retracted:
                try:
                    await asyncio.gather(*map(self.canceller.cancel, await self.submitter.abandon(key, positions)))
                    retracted = True
                except CeruleanError as error:
                    if not isinstance(error, TRANSIENT_ERRORS) or time.monotonic() > deadline:
                        return
                    await asyncio.sleep(pauses.next())
        finally:
            if not retracted:
                log.warning("Could not cancel the job of a cancelled call; find it by its key, %s", key)

    async def aclose(self) -> None:
        await asyncio.sleep(0)  # Callers who were cancelled in this turn of the loop have yet to say so.
        await self._retractions.finish(_FAREWELL)
        self.cluster.closed = True
        await self._retractions.aclose()
        await self.cluster.tasks.aclose()
        if (task := asyncio.current_task()) and task.cancelling():
            # The loop is winding down, and will not close a connection that a retraction has opened since.
            await self.cluster.terminal._pools.aclose()
