"""TCP connections through a link, which every kind of link provides for forwards."""

import abc
import asyncio
from typing import NamedTuple, Protocol, Self

WINDOW = 2 * 2**20
"""How many bytes of one connection may be on their way over SSH. OpenSSH uses the same number."""


class Reader(Protocol):
    """What the readers of asyncio and of asyncssh have in common."""

    async def read(self, n: int, /) -> bytes:
        """Up to `n` bytes, and none at the end of the stream."""


class Writer(Protocol):
    """What the writers of asyncio and of asyncssh have in common."""

    def write(self, data: bytes, /) -> None:
        """Queue data to be sent."""

    def write_eof(self) -> None:
        """End this direction, after what is queued."""

    async def drain(self) -> None:
        """Wait until there is room to write more."""

    def close(self) -> None:
        """End both directions, after what is queued."""

    async def wait_closed(self) -> None:
        """Wait until `close` has finished."""


class Streams(NamedTuple):
    """Both directions of one connection."""

    reader: Reader
    writer: Writer
    transport: asyncio.WriteTransport

    @classmethod
    def of(cls, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Self:
        return cls(reader, writer, writer.transport)

    def abort(self) -> None:
        """Close the connection, and drop what has not been sent."""
        if self.transport.get_write_buffer_size():
            self.transport.abort()
        else:  # Python 3.11 raises if a transport is aborted after it has closed.
            self.writer.close()


class NotConnectedError(Exception):
    """The link works, but made no connection to the target. `reason` is `None` if the link cannot tell why."""

    def __init__(self, reason: str | None, *, forbidden: bool = False) -> None:
        super().__init__(reason or "ssh gave no reason")
        self.reason = reason
        self.forbidden = forbidden


class Tunnel(abc.ABC):
    """Makes connections to one host and port through one link. A dead link raises `ConnectionLostError`."""

    def __init__(self, host: str, port: int) -> None:
        self.host = host
        self.port = port

    async def probe(self) -> None:
        """Make one connection and close it, or raise `NotConnectedError`. It works without `open`."""
        (await self.connect()).abort()

    async def open(self) -> None:  # noqa: B027 - Most tunnels hold nothing.
        """Prepare for `connect`. Call `aclose` afterwards, even if this fails."""

    @abc.abstractmethod
    async def connect(self) -> Streams:
        """A new connection. If the target refuses it, this raises `NotConnectedError` or the connection just ends."""

    async def aclose(self) -> None:  # noqa: B027 - Most tunnels hold nothing.
        """Undo `open`, and leave open connections alone. If this is cancelled, a second call finishes the work."""
