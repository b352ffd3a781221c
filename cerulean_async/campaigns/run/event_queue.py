"""Hold a run's events until the caller of `Campaign.events` reads them."""

import asyncio

from cerulean_async.campaigns.reports import Event

MAX_UNREAD = 5000


class EventQueue:
    """When too many events are unread, the run starts no more tasks. So none about a task is ever dropped."""

    def __init__(self) -> None:
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._link_changes: dict[str | None, Event] = {}

    def put(self, event: Event) -> None:
        if event.kind in ("cluster_down", "cluster_up") and not self._has_room.is_set():
            self._link_changes[event.cluster] = event  # A link can come and go for ever. Only its last change counts.
            return
        self._events.put_nowait(event)
        if self._events.qsize() >= MAX_UNREAD:
            self._has_room.clear()

    def close(self) -> None:
        self._add_link_changes()
        self._events.put_nowait(None)

    async def get(self) -> Event | None:
        """Return the next event, or `None` after the last."""
        event = await self._events.get()
        if self._events.qsize() <= MAX_UNREAD // 2:
            self._add_link_changes()
            self._has_room.set()
        return event

    async def wait_for_room(self) -> None:
        await self._has_room.wait()

    def _add_link_changes(self) -> None:
        while self._link_changes:
            self._events.put_nowait(self._link_changes.popitem()[1])
