"""Sending a file or a tree to a terminal, in one request if it is small and otherwise as a stream."""

import contextlib

from cerulean_async.files.entries import BATCH_SIZE, staging_name
from cerulean_async.files.scripts import run_script, script
from cerulean_async.files.streams import STALL_DEADLINE
from cerulean_async.files.striping import StripedStream
from cerulean_async.terminals import Terminal


class Upload(contextlib.AsyncExitStack):
    """Sends input to `_receive` in transfer.sh. Leaving its `async with` before `finish` discards what was sent.

    Up to `BATCH_SIZE` bytes are held back and go as one request, which takes no stream and keeps its shell alive.
    """

    def __init__(self, terminal: Terminal, path: str) -> None:
        super().__init__()
        self._terminal = terminal
        self._path = path
        self._code = script("transfer.sh", "_receive", path, rest=staging_name())
        self._held = b""
        self._stream: StripedStream | None = None
        self.expected = 0
        """At least so many bytes will be sent. It counts only until the stream starts."""

    async def start_stream(self) -> StripedStream:
        """Take a shell for a stream, unless that has been done."""
        if not self._stream:
            opening = StripedStream.open(self._terminal, self._code, self._path, self.expected)
            self._stream = await self.enter_async_context(opening)
            await self._stream.write(self._held)
        return self._stream

    async def send(self, data: bytes) -> None:
        if self._stream or len(self._held) + len(data) > BATCH_SIZE:
            await (await self.start_stream()).write(data)
        else:
            self._held += data

    async def finish(self) -> None:
        if self._stream:
            await self._stream.finish()
        else:
            await run_script(self._terminal, self._code, self._path, stdin=self._held, timeout=STALL_DEADLINE)


async def write_file(terminal: Terminal, path: str, data: bytes) -> None:
    async with Upload(terminal, path) as upload:
        upload.expected = len(data)
        await upload.send(b"file %d\n" % len(data))
        await upload.send(data)
        await upload.finish()
