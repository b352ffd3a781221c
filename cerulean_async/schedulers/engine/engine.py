"""The parts of the engine, wired together for one event loop."""

import asyncio

from cerulean_async.schedulers.backend import Settings
from cerulean_async.schedulers.dialects import Dialect
from cerulean_async.schedulers.engine.cancel import Canceller
from cerulean_async.schedulers.engine.clean_ups import EngineCleanUps
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.follow import Follower
from cerulean_async.schedulers.engine.list_jobs import JobLister
from cerulean_async.schedulers.engine.map_folders import MapFolders
from cerulean_async.schedulers.engine.prune import Pruner
from cerulean_async.schedulers.engine.queue import SchedulerQueue
from cerulean_async.schedulers.engine.record import RecordStore
from cerulean_async.schedulers.engine.status import StatusReader
from cerulean_async.schedulers.engine.submit.arrays import Submitter
from cerulean_async.schedulers.engine.submit.at_most_once import SubmitServices
from cerulean_async.schedulers.engine.submit.dependencies import DependencyResolver
from cerulean_async.schedulers.engine.submit.recovery import Recovery
from cerulean_async.schedulers.engine.submit.request import SubmitRequests
from cerulean_async.schedulers.engine.wait import Waiter
from cerulean_async.terminals import Terminal, transport_of


class Engine:
    """Holds one of each part. They share a connection, and all callers share them."""

    def __init__(self, terminal: Terminal, dialect: Dialect, settings: Settings) -> None:
        self.connection = connection = Connection(terminal, dialect, settings)
        self.store = store = RecordStore(connection)
        queue = SchedulerQueue(connection)
        self.status = status = StatusReader(connection, queue, store)

        requests = SubmitRequests(connection, queue, store)
        self.recovery = recovery = Recovery(connection, queue, store, requests)
        dependencies = DependencyResolver(connection, queue, status)
        self.submitter = Submitter(SubmitServices(connection, store, requests, recovery, dependencies))

        self.waiter = Waiter(connection, status)
        self.follower = Follower(connection, status, self.waiter)
        self.canceller = Canceller(connection, queue, store, status)
        self.lister = JobLister(connection, queue, store, status, recovery)
        self.pruner = Pruner(connection, store, status, recovery, self.lister)
        self.map_folders = MapFolders(connection)
        self.clean_ups = EngineCleanUps(connection, recovery, self.canceller, self.map_folders)

    async def aclose(self) -> None:
        await self.clean_ups.finish()
        self.connection.closed = True
        await self.clean_ups.aclose()
        await self.connection.tasks.aclose()
        task = asyncio.current_task()
        if task and task.cancelling():
            # The loop is shutting down, and will not close a connection that a clean-up has opened since.
            await transport_of(self.connection.terminal).aclose()
