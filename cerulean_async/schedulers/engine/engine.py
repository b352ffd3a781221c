"""The parts of the engine, wired together for one event loop."""

import asyncio

from cerulean_async.schedulers.backend import Settings
from cerulean_async.schedulers.dialects.base import Dialect
from cerulean_async.schedulers.engine.cancel import Canceller
from cerulean_async.schedulers.engine.clean_ups import EngineCleanUps
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.follow import Follower
from cerulean_async.schedulers.engine.map_folders import MapFolders
from cerulean_async.schedulers.engine.prune import Archive
from cerulean_async.schedulers.engine.record.store import RecordStore
from cerulean_async.schedulers.engine.status.listing import SchedulerQueue
from cerulean_async.schedulers.engine.status.reader import StatusReader
from cerulean_async.schedulers.engine.submit.arrays import Submitter
from cerulean_async.schedulers.engine.submit.at_most_once import Settler
from cerulean_async.schedulers.engine.submit.request import Dispatcher
from cerulean_async.schedulers.engine.wait import Waiter
from cerulean_async.terminals.terminal import Terminal, transport_of


class Engine:
    """Holds one of each part. They share a connection, and with it their round trips."""

    def __init__(self, terminal: Terminal, dialect: Dialect, settings: Settings) -> None:
        self.connection = connection = Connection(terminal, dialect, settings)
        store = RecordStore(connection)
        self.surveyor = StatusReader(connection, SchedulerQueue(connection), store)
        settler = Settler(self.surveyor, Dispatcher(connection, store))
        self.submitter = Submitter(settler)
        self.archive = Archive(settler)
        self.canceller = Canceller(self.surveyor)
        self.waiter = Waiter(self.surveyor)
        self.follower = Follower(self.surveyor, self.waiter)
        self.map_folders = MapFolders(connection)
        self.clean_ups = EngineCleanUps(connection, self.submitter, self.canceller, self.map_folders)

    async def aclose(self) -> None:
        await self.clean_ups.finish()
        self.connection.closed = True
        await self.clean_ups.aclose()
        await self.connection.tasks.aclose()
        task = asyncio.current_task()
        if task and task.cancelling():
            # The loop is shutting down, and will not close a connection that a clean-up has opened since.
            await transport_of(self.connection.terminal).aclose()
