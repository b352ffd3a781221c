"""The link, the channels and the tunnels of `SshTerminal`."""

import asyncio
import contextlib
from typing import cast

import asyncssh

from cerulean_async.concurrency import OwnedTasks
from cerulean_async.errors import ConnectionLostError
from cerulean_async.log import log
from cerulean_async.terminals.links.base import Channel, Link, SessionRefusedError
from cerulean_async.terminals.links.tunnel import WINDOW, NotConnectedError, Streams, Tunnel
from cerulean_async.terminals.remote.base import START_BASH
from cerulean_async.terminals.ssh.proxy import ProxyCommandTunnel


class AsyncsshChannel(Channel, asyncssh.SSHClientSession[bytes]):
    """One session on an asyncssh connection."""

    _channel: asyncssh.SSHClientChannel[bytes]
    _resuming = False

    def connection_made(self, chan: asyncssh.SSHClientChannel[bytes]) -> None:
        self._channel = chan
        chan.set_write_buffer_limits(2 * 2**20, 2**20)  # Data is then at hand whenever the server has room.

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        self._on_data(datatype == asyncssh.EXTENDED_DATA_STDERR, data)

    def connection_lost(self, exc: Exception | None) -> None:
        if exc:
            log.debug("An SSH session was lost: %r", exc)
        self._on_closed()

    @property
    def exited(self) -> bool:
        return self._channel.get_returncode() is not None

    def write(self, data: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._channel.write(data)

    def write_eof(self) -> None:
        self._channel.write_eof()

    def _set_reading(self, reading: bool) -> None:
        # asyncssh grants a whole new window as soon as it delivers anything, however much it still holds.
        # So take all that it holds before pausing again, or its buffer grows without bound behind a slow reader.
        if reading:
            self._resuming = True
            try:
                self._channel.resume_reading()
            finally:
                self._resuming = False
        if self._paused and not self._resuming:
            self._channel.pause_reading()

    def _terminate(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.terminate()

    async def abort(self) -> None:
        self._channel.abort()


class AsyncsshLink(Link):
    """The connections of one login: one for each jump host, and last the one on which sessions are opened."""

    def __init__(self, where: str) -> None:
        self._where = where
        self.proxy: ProxyCommandTunnel | None = None
        """The ProxyCommand that leads to the first hop, if there is one."""
        self.hops: list[asyncssh.SSHClientConnection] = []
        self._connecting = OwnedTasks()

    @property
    def closed(self) -> bool:
        return self.hops[-1].is_closed()

    async def open_channel(self) -> Channel:
        try:
            _, channel = await self.hops[-1].create_session(
                AsyncsshChannel, START_BASH, encoding=None, request_pty=False, x11_forwarding=False, window=8 * 2**20
            )
        except (asyncssh.Error, OSError) as error:
            await asyncio.sleep(0)  # A dying connection fails its channels just before it counts as closed.
            if self.closed:
                raise ConnectionLostError(f"the link to {self._where} was lost before the command was sent") from error
            raise SessionRefusedError(f"{self._where} allows no further session") from error
        return cast(AsyncsshChannel, channel)

    def tunnel(self, host: str, port: int) -> Tunnel:
        return _AsyncsshTunnel(self, host, port)

    async def connect(self, host: str, port: int) -> Streams:
        """Have the server connect to a host."""
        connecting = self._connecting.start(self._connect(host, port), expected=Exception)
        try:
            return await asyncio.shield(connecting)
        except asyncio.CancelledError:
            # If its call were cancelled, asyncssh would leave the channel open when the server's answer arrives.
            connecting.add_done_callback(_abort_connection)
            raise

    async def _connect(self, host: str, port: int) -> Streams:
        try:
            reader, writer = await self.hops[-1].open_connection(host, port, window=WINDOW)
        except (asyncssh.Error, OSError) as error:
            await asyncio.sleep(0)  # A dying connection fails its channels just before it counts as closed.
            if self.closed or not isinstance(error, asyncssh.ChannelOpenError):
                raise ConnectionLostError(f"the link to {self._where} was lost") from error
            if error.code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED:
                raise NotConnectedError("administratively prohibited", forbidden=True) from error
            raise NotConnectedError(error.reason) from error
        return Streams(reader, writer, cast(asyncio.WriteTransport, writer.channel))

    async def aclose(self) -> None:
        for connection in reversed(self.hops):
            connection.close()
            connection.abort()  # On a frozen link, `close` alone would wait for ever to send its message.
        for connection in self.hops:
            await connection.wait_closed()
        await self._connecting.finish()
        if self.proxy:
            await self.proxy.aclose()


class _AsyncsshTunnel(Tunnel):
    """Opens one channel for each connection."""

    def __init__(self, link: AsyncsshLink, host: str, port: int) -> None:
        super().__init__(host, port)
        self._link = link

    async def connect(self) -> Streams:
        return await self._link.connect(self.host, self.port)


def _abort_connection(connecting: asyncio.Task[Streams]) -> None:
    if not connecting.cancelled() and not connecting.exception():
        connecting.result().abort()
