"""Sending one large file by way of a part, which a cut leaves for the next copy to take up.

The part is named after the file, its size and its time, so all who write it write the same bytes. It is trusted only
if its checksum is that of the start of the source, and gets the file's name only when it is whole.
"""

import contextlib
import functools
import os
import secrets
from collections.abc import Awaitable, Callable

import attrs

from cerulean_async.files.os_errors import rewritten_error, shrank_error
from cerulean_async.files.sync.remote_side import RemoteSide
from cerulean_async.files.sync.side import PART_UNIT, Item, Removal, Side
from cerulean_async.terminals import skipping_dead_shells

_ATTEMPTS = 3
_STEP_WITHIN = 256 * PART_UNIT  # Within one machine, each request copies this much.


@attrs.define
class LargeFile:
    """A file to send, and its paths on both sides."""

    sender: Side
    receiver: Side
    item: Item
    source: str
    part: str
    target: str

    async def send(self, found: int, report: Callable[[int], Awaitable[None]]) -> int | None:
        """Put the file in place, and return how many bytes that took, or `None` if it has gone since it was listed.

        `found` is the size of its part, if any.
        """
        try:
            # A new file may have taken the name since the listing, and must not be cut off at the old one's size.
            # The times stay those of the listing, so that the next copy sends it again.
            status = await self.sender.stat(self.source)
            self.item = self.item._replace(inode=status.st_ino, size=status.st_size)
            return await self._send(found, report)
        except FileNotFoundError:
            if await self._source_exists():
                raise
        await self._discard()
        return None

    async def _source_exists(self) -> bool:
        try:
            await self.sender.stat(self.source)
        except FileNotFoundError:
            return False
        return True

    async def _send(self, found: int, report: Callable[[int], Awaitable[None]]) -> int:
        size = self.item.size
        start = found - found % PART_UNIT
        if found > size or (start and not await self._starts_alike(self.part, start)):
            await self._discard()
            start = 0
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                await skipping_dead_shells(functools.partial(self._fill, start, report))
                await self._check_source()
                own = self.part.rpartition("-")[0] + "-" + secrets.token_hex(8)
                await self.receiver.finish_part(self.part, own, self.target, self.item)
                break
            except FileNotFoundError:
                # Another copy has taken the part away. Mostly it has finished it, and our writes have changed its time.
                if await self._starts_alike(self.target, size + 1):
                    await self.receiver.set_metadata(self.target, self.item)
                    break
                if not attempts_left:
                    raise
                start = 0
        return size - start

    async def _fill(self, start: int, report: Callable[[int], Awaitable[None]]) -> None:
        sender, receiver, size = self.sender, self.receiver, self.item.size
        sending, receiving = (side.terminal if isinstance(side, RemoteSide) else None for side in (sender, receiver))
        if isinstance(receiver, RemoteSide) and sending is receiving:
            for offset in range(start, size, _STEP_WITHIN) or [start]:  # An empty file needs a part too.
                await report(offset)
                await receiver.extend_part(self.source, self.part, offset, min(offset + _STEP_WITHIN, size))
            return
        reading, writing = sender.read_range(self.source, start, size), receiver.write_part(self.part, start, size)
        async with contextlib.AsyncExitStack() as exits:
            if id(sending) < id(receiving):  # Shells are taken in one order, as in every transfer.
                batches = await exits.enter_async_context(reading)
                write = await exits.enter_async_context(writing)
            else:
                write = await exits.enter_async_context(writing)
                batches = await exits.enter_async_context(reading)
            async for data in batches:
                await write(data)
                start += len(data)
                await report(start)

    async def _check_source(self) -> None:
        """The file may have grown while it was read, but must not have changed otherwise."""
        item = self.item
        now = await self.sender.stat(self.source)
        if (now.st_size, now.st_mtime_ns, now.st_ctime_ns) == (item.size, item.mtime_ns, item.ctime_ns):
            return
        shrank = now.st_size < item.size
        if shrank or now.st_ino != item.inode or not await self._starts_alike(self.part, item.size):
            await self._discard()
            raise shrank_error(self.source) if shrank else rewritten_error(self.source)

    async def _starts_alike(self, copy: str, size: int) -> bool:
        try:
            checksum = await self.receiver.checksum(copy, size)
        except FileNotFoundError:
            return False
        return checksum == await self.sender.checksum(self.source, size)

    async def _discard(self) -> None:
        folder, name = os.path.split(self.part)
        await self.receiver.remove(folder, Removal([(name,)], [], [], []))
