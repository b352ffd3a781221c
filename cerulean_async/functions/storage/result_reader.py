"""Downloading what workers have added to their result files, a bounded amount at a time."""

import asyncio
import collections
import contextlib
import itertools
import tempfile
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence

from cerulean_async.concurrency import clock
from cerulean_async.functions.node import worker
from cerulean_async.functions.plan.chunks import Chunk, ItemResult
from cerulean_async.functions.results import ResultDecoder
from cerulean_async.functions.storage.folder import MapFolder
from cerulean_async.log import log

_DOWNLOAD_SIZE = 16 * 2**20  # How many bytes of results are fetched at once, unless a single result is larger.
_BATCH_LENGTH = 20_000  # Small results take several times more memory once they are decoded.


class ResultReader:
    """Fetches new results. In each chunk's `output` it notes whether the file is absent or unreadable."""

    def __init__(self, folder: MapFolder, classes: Mapping[str, type], *, separate_calls: bool) -> None:
        self._folder = folder
        self._decoder = ResultDecoder(str(folder.path), classes, separate_calls)

    async def read(self, chunks: Sequence[Chunk]) -> AsyncGenerator[list[ItemResult], None]:
        """Yield the results that these chunks have got since the last read, in batches of a bounded size."""
        sizes = await self._folder.file_sizes([chunk.result_file for chunk in chunks])
        grown: dict[Chunk, int] = {}
        for chunk in chunks:
            if chunk.result_file in sizes:
                chunk.output.absent_since = None
            elif chunk.output.absent_since is None:
                chunk.output.absent_since = clock.now()
            size = sizes.get(chunk.result_file, 0)
            if size is not None and size >= chunk.output.needed_size:
                grown[chunk] = size
            else:
                self._note_readable(chunk, size is not None)
        queue = collections.deque(grown)
        while queue:
            parts = _take_next_download(queue, grown)
            needed_before = {chunk: chunk.output.needed_size for chunk, _ in parts}
            async with contextlib.aclosing(self._fetch(parts)) as batches:
                async for batch in batches:
                    yield batch
            # A file goes back in the queue if this download got further in it, and there is more to read.
            queue.extend(chunk for chunk, _ in parts if needed_before[chunk] < chunk.output.needed_size <= grown[chunk])

    async def _fetch(self, parts: Sequence[tuple[Chunk, int]]) -> AsyncGenerator[list[ItemResult], None]:
        """Download and decode the next so many bytes of each chunk's file."""
        # Pickle reads a large buffer from a file straight into its place, and lets the event loop run meanwhile.
        with tempfile.TemporaryFile() as file:
            await self._folder.download([(chunk.result_file, chunk.output.offset, size) for chunk, size in parts], file)
            if file.tell() == sum(size for _, size in parts):
                for chunk, _ in parts:
                    self._note_readable(chunk, True)
                results = self._decoder.decode(parts, file)
                while len(batch := await asyncio.to_thread(_next_batch, results)) == _BATCH_LENGTH:
                    yield batch
                await asyncio.to_thread(file.truncate, 0)  # Freeing a large file in `close` would block the loop.
                yield batch
                return
        # Some file was shorter than its listed size. Find out which by halving, so that it holds up no other.
        if middle := len(parts) // 2:
            for half in (parts[:middle], parts[middle:]):
                async with contextlib.aclosing(self._fetch(half)) as batches:
                    async for batch in batches:
                        yield batch
        else:
            self._note_readable(parts[0][0], False)

    def _note_readable(self, chunk: Chunk, readable: bool) -> None:
        if readable:
            chunk.output.unreadable_since = None
        elif chunk.output.unreadable_since is None:
            chunk.output.unreadable_since = clock.now()
            log.warning("The results in %s cannot be read for now", self._folder.path / chunk.result_file)


def _next_batch(results: Iterator[ItemResult]) -> list[ItemResult]:
    return list(itertools.islice(results, _BATCH_LENGTH))


def _take_next_download(queue: collections.deque[Chunk], file_sizes: Mapping[Chunk, int]) -> list[tuple[Chunk, int]]:
    """Take chunks from the queue, each with the number of bytes to fetch from its file."""
    parts: list[tuple[Chunk, int]] = []
    room = _DOWNLOAD_SIZE
    while queue:
        output = queue[0].output
        # A large frame is fetched whole, with the header after it, which says how much to fetch next.
        next_frame = output.needed_size - output.offset + worker.HEADER.size
        size = min(file_sizes[queue[0]] - output.offset, max(_DOWNLOAD_SIZE, next_frame))
        if parts and size > room:
            break
        parts.append((queue.popleft(), size))
        room -= size
    return parts
