"""The parts of the engine, wired together for one event loop."""

import asyncio

from cerulean_async.schedulers.backend import Settings
from cerulean_async.schedulers.dialects import Dialect
from cerulean_async.schedulers.engine import (
    cancel,
    clean_ups,
    control,
    file_watcher,
    follow,
    list_jobs,
    list_queues,
    map_folders,
    prune,
    wait,
)
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.queue import SchedulerQueue
from cerulean_async.schedulers.engine.record import RecordStore
from cerulean_async.schedulers.engine.status import StatusReader
from cerulean_async.schedulers.engine.submit import arrays, at_most_once, dependencies, recovery, request
from cerulean_async.terminals import Terminal, transport_of


class Engine:
    """Holds one of each part. They share a connection, and all callers share them."""

    def __init__(self, terminal: Terminal, dialect: Dialect, settings: Settings) -> None:
        self.connection = connection = Connection(terminal, dialect, settings)
        self.store = store = RecordStore(connection)
        queue = SchedulerQueue(connection)
        self.status = status = StatusReader(connection, queue, store)

        requests = request.SubmitRequests(connection, queue, store)
        self.recovery = recovery.Recovery(connection, queue, store, requests)
        resolver = dependencies.DependencyResolver(connection, queue, status)
        services = at_most_once.SubmitServices(connection, store, requests, self.recovery, resolver)
        self.submitter = arrays.Submitter(services)

        files = file_watcher.FileWatcher(connection)
        self.waiter = wait.Waiter(connection, status, files)
        self.follower = follow.Follower(connection, status, self.waiter, files)
        self.canceller = cancel.Canceller(connection, queue, store, status)
        self.control = control.JobControl(connection, queue, store, status)
        self.lister = list_jobs.JobLister(connection, queue, store, status, self.recovery)
        self.queue_lister = list_queues.QueueLister(connection)
        self.pruner = prune.Pruner(connection, store, status, self.recovery, self.lister)
        self.map_folders = map_folders.MapFolders(connection)
        self.clean_ups = clean_ups.EngineCleanUps(connection, self.recovery, self.canceller, self.map_folders)

    async def aclose(self) -> None:
        await self.clean_ups.finish()
        self.connection.closed = True
        await self.clean_ups.aclose()
        await self.connection.tasks.aclose()
        task = asyncio.current_task()
        if task and task.cancelling():
            # The loop is shutting down, and will not close a connection that a clean-up has opened since.
            await transport_of(self.connection.terminal).aclose()
