"""Reporting each change of a job. A watcher is a waiter that is also told what the polls find on the way."""

import asyncio
import collections
from collections.abc import AsyncGenerator

import attrs

from cerulean_async.concurrency import clock
from cerulean_async.jobs import JobInfo
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.status import Depth, JobRef, Observation
from cerulean_async.schedulers.engine.wait import Waiter, Watch

MAX_UNREAD = 100
"""A consumer that falls further behind loses the oldest changes."""


@attrs.define(eq=False, kw_only=True)
class _ChangeWatch(Watch):
    """Keeps the changes of one job until its consumer asks for them, so that the polls never wait for a consumer."""

    connection: Connection
    unread: collections.deque[JobInfo] = attrs.Factory(lambda: collections.deque(maxlen=MAX_UNREAD))
    has_news: asyncio.Event = attrs.Factory(asyncio.Event)
    latest: JobInfo | None = None
    needs_record: bool = False
    """A listing has shown a change, which is not reported until the record has been read too."""

    def depth_for_poll(self, now: float) -> Depth:
        return Depth.FULL if self.due <= now or self.missing or self.needs_record else Depth.MINIMAL

    def accept(self, observation: Observation) -> bool:
        if not observation.row and not observation.entry:  # Nothing knows the job just now, so there is no news.
            return True
        info = observation.info(self.connection.dialect)
        changed = _differ(self.latest, info)
        self.needs_record = changed and not observation.entry and self.ref.depth is not Depth.FULL
        if changed and not self.needs_record:
            self.latest = info
            self.unread.append(info)
            self.has_news.set()
        return not self.needs_record


async def changes(connection: Connection, waiter: Waiter, ref: JobRef) -> AsyncGenerator[JobInfo, None]:
    """The job now, at each change of its status or reason that a poll finds, and at its end."""
    future: asyncio.Future[Observation] = asyncio.get_running_loop().create_future()
    watch = _ChangeWatch(quiet_since=clock.now(), waiter=waiter, ref=ref, future=future, connection=connection)
    has_news = watch.has_news
    future.add_done_callback(lambda _: has_news.set())
    waiter.add(watch)
    reported = None
    with watch:
        while watch.unread or not future.done():
            if not watch.unread:
                has_news.clear()
                await has_news.wait()
            elif _differ(reported, info := watch.unread.popleft()):  # They can be alike if changes were lost.
                reported = info
                yield info
    yield future.result().info(connection.dialect)


def _differ(before: JobInfo | None, after: JobInfo) -> bool:
    return before is None or (before.status, before.reason) != (after.status, after.reason)
