"""What a terminal must provide: a link to its machine, over which byte channels to bash are opened."""

import abc
import asyncio
import collections

from cerulean_async.errors import ConnectionLostError

# Any login shell can parse this, tcsh included. Everything else goes to standard input.
START_BASH = "exec bash -l -s"

_BUFFER_SIZE = 4 * 2**20


class SessionRefusedError(ConnectionLostError):
    """The server allows no more channels on this link for now."""


class Channel(abc.ABC):
    """The three streams of one process, with back-pressure both ways. Subclasses feed it from callbacks."""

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
        """The next chunk and whether it came from stderr, or `None` once the channel has closed."""
        while not self._chunks:
            if self.closed:
                return None
            self._readable.clear()
            await self._readable.wait()
        chunk = self._chunks.popleft()
        self._buffered -= len(chunk[1])
        if self._buffered < _BUFFER_SIZE // 2:
            self._pause(False)
        return chunk

    async def drain(self) -> None:
        await self._writable.wait()

    async def aclose(self) -> None:
        """End the input, upon which the shell ends whatever it runs and exits. Insist if it does not."""
        self._discarding = True
        self._pause(False)
        try:
            for step in (self.write_eof, self._terminate):
                step()
                try:
                    async with asyncio.timeout(1):
                        await self._closed.wait()
                    break
                except TimeoutError:
                    continue
        finally:
            await self._release()

    def _pause(self, paused: bool) -> None:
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
            self._pause(True)

    def _on_closed(self) -> None:
        for event in (self._closed, self._readable, self._writable):
            event.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    @abc.abstractmethod
    def write(self, data: bytes) -> None:
        """Like `write_eof`, it does nothing on a closed channel: `receive` reports that."""

    @abc.abstractmethod
    def write_eof(self) -> None: ...

    @property
    @abc.abstractmethod
    def exited(self) -> bool:
        """Whether the shell is known to have ended by itself, so that all of its output has arrived."""

    @abc.abstractmethod
    def _set_reading(self, reading: bool) -> None: ...

    @abc.abstractmethod
    def _terminate(self) -> None: ...

    @abc.abstractmethod
    async def _release(self) -> None: ...


class Link(abc.ABC):
    """One login."""

    @property
    @abc.abstractmethod
    def closed(self) -> bool: ...

    @abc.abstractmethod
    async def open_channel(self) -> Channel:
        """Start a bash that has the login environment and reads its standard input."""

    def explain(self, last_words: str) -> ConnectionLostError | None:
        """Why a channel closed before its shell had answered, if the link is to blame."""
        return None

    @abc.abstractmethod
    async def aclose(self) -> None: ...
