"""What each kind of terminal must provide: a link to its machine, on which it opens channels to bash."""

import abc
import asyncio
import collections
import contextlib

from cerulean_async.errors import ConnectionLostError
from cerulean_async.terminals.links.tunnel import Tunnel

_BUFFER_SIZE = 4 * 2**20
_SECONDS_TO_EXIT = 1


class SessionRefusedError(ConnectionLostError):
    """The server allows no more channels on this link for now."""


class Channel(abc.ABC):
    """The three streams of one process, with back-pressure both ways.

    A subclass reports what happens by calling `_on_data`, `_on_closed`, `pause_writing` and `resume_writing`.
    """

    def __init__(self) -> None:
        self._chunks: collections.deque[tuple[bool, bytes]] = collections.deque()
        self._buffered = 0
        self._paused = False
        self._discarding = False
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()
        self._closed = asyncio.Event()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    async def receive(self) -> tuple[bool, bytes] | None:
        """The next chunk of output as `(is_stderr, data)`, or `None` once the channel has closed."""
        while not self._chunks:
            if self.closed:
                return None
            self._readable.clear()
            await self._readable.wait()
        is_stderr, data = self._chunks.popleft()
        self._buffered -= len(data)
        if self._buffered < _BUFFER_SIZE // 2:
            self._set_paused(False)
        return is_stderr, data

    async def drain(self) -> None:
        """Wait until there is room to write more."""
        await self._writable.wait()

    async def aclose(self) -> None:
        """End the input, upon which a shell ends whatever it runs and exits. If not, terminate it, then abort it."""
        self._discarding = True
        self._set_paused(False)
        try:
            for ask_to_exit in (self.write_eof, self._terminate):
                ask_to_exit()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS_TO_EXIT):
                        await self._closed.wait()
                    break
        finally:
            await self.abort()

    def _set_paused(self, paused: bool) -> None:
        if paused != self._paused and not self.closed:
            self._paused = paused
            self._set_reading(not paused)

    def _on_data(self, is_stderr: bool, data: bytes) -> None:
        if self._discarding:
            return
        self._chunks.append((is_stderr, data))
        self._buffered += len(data)
        self._readable.set()
        if self._buffered >= _BUFFER_SIZE:
            self._set_paused(True)

    def _on_closed(self) -> None:
        for event in (self._closed, self._readable, self._writable):
            event.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    @abc.abstractmethod
    def write(self, data: bytes) -> None:
        """Send input. On a closed channel it does nothing, as `receive` reports the closing."""

    @abc.abstractmethod
    def write_eof(self) -> None:
        """End the input. On a closed channel it does nothing."""

    @property
    @abc.abstractmethod
    def exited(self) -> bool:
        """Whether the shell is known to have ended by itself, so that all of its output has arrived."""

    @abc.abstractmethod
    async def abort(self) -> None:
        """Free all that the channel holds, without waiting for the process to end by itself."""

    @abc.abstractmethod
    def _set_reading(self, reading: bool) -> None:
        """Resume or pause the delivery of output."""

    @abc.abstractmethod
    def _terminate(self) -> None:
        """Send SIGTERM to the process."""


class Link(abc.ABC):
    """One login to a machine, on which any number of channels can be opened."""

    @property
    @abc.abstractmethod
    def closed(self) -> bool:
        """Whether the login is known to have ended, so that a new one is needed."""

    @abc.abstractmethod
    async def open_channel(self) -> Channel:
        """Start a bash that has the login environment and reads its standard input."""

    @abc.abstractmethod
    def tunnel(self, host: str, port: int) -> Tunnel:
        """A tunnel, not yet open, to a host as the machine sees it."""

    def diagnose(self, output: str) -> ConnectionLostError | None:
        """Take note that a channel printed `output` and closed before its shell answered. Return the cause if known."""
        return None

    @abc.abstractmethod
    async def aclose(self) -> None:
        """End the login."""
