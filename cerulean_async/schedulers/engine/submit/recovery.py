"""Submits that were interrupted, so that a record has a key and no job: finding that job, or making sure of none."""

import asyncio
import contextlib
from collections.abc import Sequence

from cerulean_async.concurrency import Attempts, Backoff
from cerulean_async.errors import TRANSIENT_ERRORS, Message, SubmitUnsettledError, key_hint
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.queue import Listing, SchedulerQueue
from cerulean_async.schedulers.engine.record import VOID, Record, RecordStore, key_file
from cerulean_async.schedulers.engine.status import JobRef, refs_of
from cerulean_async.schedulers.engine.submit.request import SubmitRequests
from cerulean_async.schedulers.shell import shell_code


class Recovery:
    """Gives an owner to records that have none. Any process may do that, and the first to write one wins."""

    def __init__(
        self, connection: Connection, queue: SchedulerQueue, store: RecordStore, requests: SubmitRequests
    ) -> None:
        self._connection = connection
        self._queue = queue
        self._store = store
        self._requests = requests

    async def adopt_from_queue(self, record: Record) -> Listing:
        """Make a job in the queue that has the record's tag its owner, if there is one. Return the listing."""
        listing = await self._queue.fresh_listing()
        rows = [row for row in listing.tagged(record.tag) if not row.refused]
        if rows:
            await self._requests.send("cr_adopt_or_give_up", record, rows[0].number + rows[0].server, record.key_file)
        elif listing.flaw:
            raise listing.flaw
        return listing

    async def give_up(self, record: Record) -> None:
        """Make the owner `VOID` and free the key, unless a job has become the owner first."""
        await self._requests.send("cr_adopt_or_give_up", record, VOID, record.key_file)

    async def find(self, key: str) -> Record | None:
        """The key's record, if it has a job. It waits for a submit that is under way."""
        async for _ in Attempts(Backoff(0.1, 2), self._connection.settings.submit_timeout):
            record = await self._store.by_key(key)
            if not record:
                return None
            if not record.owner or record.header.transfers_files:  # The latter may have yet to be confirmed.
                reply = await self._requests.send("cr_resume", record)
                if reply.kind == "idle":
                    await self.adopt_from_queue(record)
                elif not record.has_job:
                    continue
            return record if record.has_job else None
        message = Message("a submit with ", key_hint(key), " is still under way; ask again later")
        raise SubmitUnsettledError(message, key)

    async def abandon(self, key: str, positions: Sequence[int]) -> list[JobRef]:
        """Make sure that no further job comes of a cancelled call, and return the jobs that did."""
        await self._block_late_requests(key, positions)
        records = await asyncio.gather(*(self._adopt_or_give_up(key, position) for position in positions))
        return [ref for record in records if record for ref in refs_of(record, self._connection.dialect)]

    async def _block_late_requests(self, key: str, positions: Sequence[int]) -> None:
        """Once this returns, whatever has been sent for the key is on record, or never will be."""
        await self._requests.wait_for_answers()
        if self._requests.some_went_unanswered:  # If such a request still arrives, it finds the key taken.
            claims = "".join(f'cr_create "$cr_root/keys/{key_file(key, position)}"\n' for position in positions)
            make_folder = '(umask 077 && mkdir -p "$cr_root/keys") || exit\n'
            await self._store.run(f"{shell_code('record.sh')}{make_folder}{claims}true", "written")

    async def _adopt_or_give_up(self, key: str, position: int) -> Record | None:
        record = await self._store.by_key(key, position)
        if record and not record.owner:
            with contextlib.suppress(*TRANSIENT_ERRORS):
                await self.adopt_from_queue(record)
        if record and not record.owner:
            await self.give_up(record)
        return record
