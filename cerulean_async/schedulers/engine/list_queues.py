"""Listing the cluster's queues."""

from cerulean_async.concurrency import SharedCall, in_thread_if_large
from cerulean_async.jobs import QueueInfo
from cerulean_async.schedulers.engine.connection import Connection


class QueueLister:
    """Asks for the queues in one round trip, which all who ask at the same time share."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._queries = SharedCall(connection.tasks, self._ask)

    async def list_queues(self) -> list[QueueInfo]:
        await self._connection.facts()
        return list(await self._queries.call())  # Each caller gets a list of its own.

    async def _ask(self) -> list[QueueInfo]:
        dialect = self._connection.dialect
        replies = (await self._connection.ask_scheduler(dialect.queues_commands())).replies
        size = sum(len(reply.stdout) for reply in replies)
        return await in_thread_if_large(size, lambda: dialect.parse_queues(replies))
