"""A script's input, spread over several sessions. shell/striping.sh is the other half, and has the format.

An SSH server takes one window of data on each session in each round trip, however fast the link is. The script still
reads one stream, in order, so all that it does about errors, cuts and clean-up holds however the data came.
"""

import asyncio
import collections
import contextlib
from collections.abc import AsyncIterator
from typing import Self

from cerulean_async.concurrency import OwnedTasks, clock
from cerulean_async.errors import CeruleanError, ConnectionLostError
from cerulean_async.files.scripts import script
from cerulean_async.files.streams import Stream
from cerulean_async.terminals import LocalTerminal, Terminal, transport_of

STRIPING_SIZE = 32 * 2**20  # Only more bytes than this are worth further sessions, each of which runs the profile.
_WINDOW = 2 * 2**20  # This is OpenSSH's. A larger block would keep the script waiting for its end.
_MAX_UNDER_WAY = 6 * _WINDOW
_OWN_STRIPE = 0


class Pace:
    """How much may be under way: one window, and as much as has arrived in the last second.

    On a slow link more would gain nothing, and every other call would wait behind it.
    """

    def __init__(self) -> None:
        self._under_way: collections.deque[int] = collections.deque()
        self._arrived: collections.deque[tuple[float, int]] = collections.deque()

    def note_sent(self, size: int) -> None:
        self._under_way.append(size)

    def note_arrived(self, blocks: int, now: float) -> None:
        self._arrived.extend((now, self._under_way.popleft()) for _ in range(blocks))

    def is_full(self, now: float) -> bool:
        while self._arrived and self._arrived[0][0] < now - 1:
            self._arrived.popleft()
        return sum(self._under_way) >= min(_WINDOW + sum(size for _, size in self._arrived), _MAX_UNDER_WAY)


class StripedStream:
    """A running script that gets its input by `write`. Other sessions join if they can, and none is waited for."""

    def __init__(self, terminal: Terminal, path: str, lead: int) -> None:
        self._transport = transport_of(terminal)
        self._path = path
        self._lead = lead
        """How many more bytes go as they are, before the first block."""
        self._pace = Pace()
        self._pace.note_sent(_WINDOW)  # This is the end of the lead.
        self._main: Stream
        self._pipes: list[bytes] | None = None
        """The lines for `_fill_stripe`. They are read after the lead, and there are none if the host cannot stripe."""
        self._pipes_known = asyncio.Event()
        self._stripes: collections.deque[tuple[int, Stream]] = collections.deque()
        self._tasks = OwnedTasks()
        self._adding: asyncio.Task[None] | None = None

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, terminal: Terminal, code: str, path: str, expected: int) -> AsyncIterator[Self]:
        """Start a script that writes `path`, and will get at least `expected` bytes."""
        is_large = expected > STRIPING_SIZE
        self = cls(terminal, path, _WINDOW if is_large else STRIPING_SIZE)
        try:
            if isinstance(terminal, LocalTerminal):  # It has no window.
                self._pipes = []
            else:
                code = script("striping.sh", "_take_stripes", rest=f"{self._lead}\n") + code
                if is_large:  # The shells then start together, and during the login if there is one.
                    self._start_adding()
            async with Stream.open(terminal, code, None, path) as self._main:
                self._stripes.append((_OWN_STRIPE, self._main))
                yield self
        finally:
            await self._tasks.aclose()

    async def write(self, data: bytes) -> None:
        start = min(self._lead, len(data))
        self._lead -= start
        await self._main.write(data[:start])
        for offset in range(start, len(data), _WINDOW):
            await self._write_block(data[offset : offset + _WINDOW])

    async def finish(self) -> None:
        """End the input, and wait for the script to succeed."""
        await self._main.finish()

    async def _write_block(self, block: bytes) -> None:
        if self._pipes is None:
            await self._read_pipes()
        if not self._pipes:
            await self._main.write(block)
            return
        while self._pace.is_full(clock.now()):
            self._pace.note_arrived(len(await self._read_reply()), clock.now())
        self._pace.note_sent(len(block))
        self._stripes.rotate()
        number, stream = self._stripes[0]
        await self._main.write(b"%d %09d\n" % (number, len(block)))
        try:
            await stream.write(block)
        except (ConnectionLostError, OSError):
            if stream is self._main:
                raise
            await self._main.finish()  # If the stripe ended because the script failed, this raises the script's error.
            raise self._lost_error() from None

    async def _read_pipes(self) -> None:
        reply = b""
        while b"\n" not in reply:
            reply += await self._read_reply()
        line, _, dots = reply.partition(b"\n")
        self._pace.note_arrived(len(dots), clock.now())
        self._pipes = line.split(b",") if line else []
        self._pipes_known.set()
        if self._pipes:
            self._start_adding()

    async def _read_reply(self) -> bytes:
        if reply := await self._main.read():
            return reply
        raise self._lost_error()

    def _lost_error(self) -> ConnectionLostError:
        return ConnectionLostError(f"a session on {self._transport.where} ended during the upload of {self._path}")

    def _start_adding(self) -> None:
        self._adding = self._adding or self._tasks.start(self._add_stripes())

    async def _add_stripes(self) -> None:
        """Put spare shells to work, and hold them until this task is cancelled."""
        async with self._transport.surplus_streams(script("striping.sh", "_fill_stripe")) as exchanges:
            await self._pipes_known.wait()
            streams = [Stream(exchange, self._transport.where, self._path, "") for exchange in exchanges]
            pairs = enumerate(zip(streams, self._pipes or (), strict=False), _OWN_STRIPE + 1)
            if any(await asyncio.gather(*(self._add(number, stream, pipe) for number, (stream, pipe) in pairs))):
                await asyncio.Future()

    async def _add(self, number: int, stream: Stream, pipe: bytes) -> bool:
        try:
            await stream.write(pipe + b"\n")
            if not await stream.read():
                return False
        except (CeruleanError, OSError):
            return False
        self._stripes.append((number, stream))
        return True
