"""Listing the cluster's queues."""

from cerulean_async.jobs import QueueInfo
from cerulean_async.schedulers.engine.connection import Connection


class QueueLister:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def list_queues(self) -> list[QueueInfo]:
        raise NotImplementedError
