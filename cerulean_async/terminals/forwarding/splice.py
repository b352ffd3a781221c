"""Copying between two connections, in both directions at once."""

import asyncio
import contextlib

from cerulean_async.concurrency import OwnedTasks
from cerulean_async.log import log
from cerulean_async.terminals.links.tunnel import WINDOW, Streams

# asyncssh grants a whole new window as soon as it delivers anything, however much it still holds.
# So each read must take all that it holds, or its buffer grows without bound behind a slow client.
_READ_SIZE = 4 * WINDOW


async def splice(client: Streams, target: Streams) -> None:
    """Copy until both directions have ended or a connection fails. The caller aborts both connections afterwards."""
    tasks = OwnedTasks()
    try:
        directions = [tasks.start(copy(client, target), expected=Exception) for copy in (_send, _receive)]
        ended, _ = await asyncio.wait(directions, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        await tasks.aclose()
    if errors := [error for direction in ended if (error := direction.exception())]:
        log.debug("A forwarded connection broke: %r", errors[0])
        return
    for side in (client, target):
        side.writer.close()
    for side in (client, target):
        with contextlib.suppress(OSError):
            await side.writer.wait_closed()


async def _send(client: Streams, target: Streams) -> None:
    """Copy towards the target. If it takes no more, that is no failure, as its answer may still be on the way."""
    while True:
        data = await client.reader.read(_READ_SIZE)
        try:
            await _write(target, data)
        except OSError:
            return
        if not data:
            return


async def _receive(client: Streams, target: Streams) -> None:
    while data := await target.reader.read(_READ_SIZE):
        await _write(client, data)
    await _write(client, b"")


async def _write(sink: Streams, data: bytes) -> None:
    """Send data, or with none the end of the stream."""
    if sink.transport.is_closing():  # uvloop would raise a RuntimeError.
        raise BrokenPipeError
    if data:
        sink.writer.write(data)
        await sink.writer.drain()
    else:
        sink.writer.write_eof()
