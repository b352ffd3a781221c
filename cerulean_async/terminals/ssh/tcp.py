"""An SSH connection straight over TCP."""

import asyncio
from collections.abc import Callable
from typing import Self, cast


class TcpTunnel(asyncio.Protocol):
    """Stands between asyncssh and a socket, and drops what is written once that has failed.

    asyncssh sends a channel's whole buffer in one go, and learns only afterwards that the link is lost. Left to
    itself it would go on writing to the dead socket, and asyncio would log a warning for each packet.
    """

    _connection: asyncio.Protocol
    _transport: asyncio.Transport

    def __init__(self, family: int, local_address: tuple[str, int] | None) -> None:
        self._family = family
        self._local_address = local_address

    async def create_connection(
        self, factory: Callable[[], asyncio.Protocol], host: str, port: int
    ) -> tuple[Self, asyncio.Protocol]:
        def make_protocol() -> asyncio.Protocol:
            self._connection = factory()
            return self

        await asyncio.get_running_loop().create_connection(
            make_protocol, host, port, family=self._family, local_addr=self._local_address
        )
        return self, self._connection

    # The socket's side.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._connection.connection_made(cast(asyncio.Transport, self))

    def data_received(self, data: bytes) -> None:
        self._connection.data_received(data)

    def eof_received(self) -> bool | None:
        return self._connection.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.connection_lost(exc)

    # asyncssh's side.

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def get_extra_info(self, name: str, default: object = None) -> object:
        return self._transport.get_extra_info(name, default)

    def pause_reading(self) -> None:
        self._transport.pause_reading()

    def resume_reading(self) -> None:
        self._transport.resume_reading()

    def abort(self) -> None:
        self._transport.abort()

    def close(self) -> None:
        self._transport.close()
