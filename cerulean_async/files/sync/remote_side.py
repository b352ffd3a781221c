"""The `Side` for a path behind a terminal: the client's half of shell/sync.sh."""

import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence

from cerulean_async.files.disk import in_thread
from cerulean_async.files.entries import BATCH_SIZE, Parts
from cerulean_async.files.path import RemotePath
from cerulean_async.files.scripts import decode_name, name_list, parse_time, run_script, script, touch_time
from cerulean_async.files.streams import STALL_DEADLINE, TREE_TIMEOUT, Stream
from cerulean_async.files.striping import StripedStream
from cerulean_async.files.sync.side import Item, Listing, Removal, Write
from cerulean_async.terminals import Terminal, join, skipping_dead_shells


class RemoteSide:
    """Each call takes one round trip."""

    def __init__(self, terminal: Terminal, path: str) -> None:
        self.terminal = terminal
        self.path = path

    async def survey(self, folders: Sequence[Parts], stops: Sequence[tuple[str, str]]) -> Listing:
        code = script("sync.sh", "_survey", self.path, rest=join(word for test in stops for word in ("-o", *test)))

        async def fetch() -> list[bytes]:
            async with Stream.open(self.terminal, code, name_list(folders), self.path) as stream:
                return await stream.read_all()

        chunks = await skipping_dead_shells(fetch)
        return await in_thread(lambda: _parse_listing(b"".join(chunks)))

    async def read_bytes(self, path: str) -> bytes:
        return await RemotePath(self.terminal, path).read_bytes()

    async def remove(self, root: str, removal: Removal) -> None:
        lists = {"p": removal.parents, "u": removal.locked, "f": removal.files, "d": removal.folders}
        await self._call("_remove", root, stdin=b"".join(name_list(places, tag) for tag, places in lists.items()))

    async def set_times(self, root: str, times: Mapping[Parts, int]) -> None:
        lines = (name_list([parts], f"{touch_time(seconds)} ") for parts, seconds in times.items())
        await self._call("_set_times", root, stdin=b"".join(lines))

    async def stat(self, path: str) -> os.stat_result:
        return await RemotePath(self.terminal, path).stat()

    async def checksum(self, path: str, size: int) -> tuple[int, int]:
        crc, length = (await self._call("_checksum", path, rest=str(size))).split()
        return int(crc), int(length)

    @contextlib.asynccontextmanager
    async def read_range(self, path: str, start: int, end: int) -> AsyncIterator[AsyncIterator[bytes]]:
        code = script("sync.sh", "_read_range", path, rest=f"{start} {end}")
        async with Stream.open(self.terminal, code, b"", path) as stream, contextlib.aclosing(_batches(stream)) as data:
            yield data

    @contextlib.asynccontextmanager
    async def write_part(self, part: str, start: int, end: int) -> AsyncIterator[Write]:
        code = script("sync.sh", "_write_part", part, rest=str(start))
        async with StripedStream.open(self.terminal, code, part, end - start) as stream:
            yield stream.write
            await stream.finish()

    async def extend_part(self, source: str, part: str, start: int, end: int) -> None:
        """Write those bytes of a file on the same machine into a part, so that they never cross the link."""
        code = script("sync.sh", "_extend_part", source, part, rest=f"{start} {end}")
        await run_script(self.terminal, code, part, timeout=STALL_DEADLINE)

    async def finish_part(self, part: str, own: str, target: str, item: Item) -> None:
        code = script("sync.sh", "_finish_part", part, own, target, rest=f"{item.size} {_metadata(item)}")
        await run_script(self.terminal, code, target, timeout=STALL_DEADLINE)

    async def set_metadata(self, path: str, item: Item) -> None:
        await self._call("_set_metadata", path, rest=_metadata(item))

    async def _call(self, function: str, path: str, *, rest: str = "", stdin: bytes = b"") -> bytes:
        code = script("sync.sh", function, path, rest=rest)
        return await run_script(self.terminal, code, path, stdin=stdin, timeout=TREE_TIMEOUT)


def _metadata(item: Item) -> str:
    return f"{item.mode & 0o777:o} {touch_time(item.mtime)}"


async def _batches(stream: Stream) -> AsyncGenerator[bytes, None]:
    batch = bytearray()
    while data := await stream.read():
        batch += data
        if len(batch) >= BATCH_SIZE:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)


def _parse_listing(output: bytes) -> Listing:
    """Read what `_survey` prints."""
    listing = Listing()
    unreadable = []
    for record in output.split(b"//\n")[:-1]:
        first, _, rest = record.partition(b" ")
        match first:
            case b"real":
                listing.real = decode_name(rest)
            case b"home":
                listing.holds_home = True
            case b"perl":
                listing.takes_loose_files = True
            case b"missed":
                listing.missed = True
            case b"now":
                listing.now = int(rest)
            case b"stopped":
                listing.stopped.add(_parts(rest))
            case b"unreadable":
                unreadable.append(_parts(rest))
            case _:
                inode, size, mtime, ctime, name = rest.split(b" ", 4)
                item = Item(int(first, 16), int(inode), int(size), parse_time(mtime), parse_time(ctime))
                listing.items[_parts(name)] = item
    for parts in listing.items.keys() & unreadable:
        listing.items[parts] = listing.items[parts]._replace(readable=False)
    return listing


def _parts(name: bytes) -> Parts:
    return tuple(decode_name(name).split("/")[1:])
