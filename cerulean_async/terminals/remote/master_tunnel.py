"""A tunnel through an OpenSSH ControlMaster, which listens for it on a socket in a private folder.

`ssh -W` would need no listener, but it costs a process for each connection and does not pass on a half-close.
"""

import asyncio
import contextlib
import os
import socket
from typing import Protocol

from cerulean_async.errors import CeruleanError, ConnectionLostError, SetupError
from cerulean_async.terminals.links.process import ProcessChannel
from cerulean_async.terminals.links.tunnel import NotConnectedError, Streams, Tunnel
from cerulean_async.terminals.remote.base import CONNECT_TIMEOUT

_LISTENING = "cerulean-listening:"
# This has the master listen until its input closes, so the master is left clean even if our process is killed.
# It begins only after a line of input, as a start that is cancelled kills it.
_LISTEN_UNTIL_INPUT_ENDS = f"""
target=$1; shift
read -r _ && folder=$(mktemp -d "${{TMPDIR:-/tmp}}/cerulean-XXXXXXXX") || exit
trap '' HUP INT PIPE TERM
if ssh -O forward -L "[$folder/s]:$target" "$@" </dev/null; then
    printf '%s\\n' "{_LISTENING}$folder/s"
    read -r _
    ssh -O cancel -L "[$folder/s]:$target" "$@" </dev/null
fi
rm -rf "$folder"
"""
_CONNECTED = "master session id"
_NOT_CONNECTED = "Session open refused"
_SECONDS_TO_CLEAN_UP = 10
_PAUSE_WHILE_BACKLOG_IS_FULL = 0.01


class Master(Protocol):
    """What a tunnel needs of a ControlMaster."""

    socket: str
    """Its path, as `ssh -S` takes it."""

    async def is_running(self) -> bool:
        """Whether it answers. If not, its link counts as closed from then on."""

    def last_refusal(self) -> NotConnectedError:
        """Why the server has just refused a connection."""


class MasterTunnel(Tunnel):
    """Connections through a ControlMaster, at no more cost than that of two local sockets."""

    def __init__(self, master: Master, where: str, host: str, port: int) -> None:
        super().__init__(host, port)
        self._master = master
        self._where = where
        self._target = f"[{host}]:{port}"
        # ssh reads no configuration, as it would add or cancel the user's own forwards together with ours.
        # If the master is gone, ssh would log in by itself. A proxy that fails prevents that.
        self._arguments = ["-F", os.devnull, "-S", master.socket, "-oProxyCommand=false", "master"]
        self._listener: ProcessChannel | None = None
        self._path = ""

    async def probe(self) -> None:
        # The input has ended from the start, as a master is slow to close the connection of a client that is killed.
        command = ["sh", "-c", 'exec ssh -v -W "$@" </dev/null', "sh", self._target, *self._arguments]
        process = await ProcessChannel.start(*command)
        try:
            output = await _output_until(process, _CONNECTED, _NOT_CONNECTED, stderr_only=True)
        finally:
            await process.abort()
        if _NOT_CONNECTED in output:
            raise self._master.last_refusal()
        if _CONNECTED not in output:
            raise await self._failure(output)

    async def open(self) -> None:
        command = ["sh", "-c", _LISTEN_UNTIL_INPUT_ENDS, "sh", self._target, *self._arguments]
        self._listener = await ProcessChannel.start(*command)
        self._listener.write(b"\n")
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                output = await _output_until(self._listener, _LISTENING)
        except TimeoutError:
            raise ConnectionLostError(f"ssh did not answer within {CONNECT_TIMEOUT} s") from None
        if _LISTENING not in output:
            raise await self._failure(output)
        self._path = output.partition(_LISTENING)[2].removesuffix("\n")

    async def connect(self) -> Streams:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.setblocking(False)
            await self._connect(connection, self._path)
            await self._confirm_master()
            return Streams.of(*await asyncio.open_unix_connection(sock=connection))
        except BaseException:
            connection.close()
            raise

    async def _confirm_master(self) -> None:
        """Wait for the master's greeting. One that is exiting still takes connections, but greets and serves none."""
        with socket.socket(socket.AF_UNIX) as control:
            control.setblocking(False)
            await self._connect(control, self._master.socket.replace("%%", "%"))
            with contextlib.suppress(ConnectionError):
                if await asyncio.get_running_loop().sock_recv(control, 1024):
                    return
        await self._master.is_running()
        raise self._lost()

    async def _connect(self, connection: socket.socket, path: str) -> None:
        """asyncio would take a full backlog for a connection that is under way, and return an unconnected socket."""
        while True:
            try:
                return connection.connect(path)
            except BlockingIOError:
                await asyncio.sleep(_PAUSE_WHILE_BACKLOG_IS_FULL)
            except OSError:
                await self._master.is_running()
                raise self._lost() from None

    async def aclose(self) -> None:
        if listener := self._listener:
            listener.write_eof()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_CLEAN_UP):
                    await _output_until(listener)
            await listener.abort()
            self._listener = None

    async def _failure(self, output: str) -> CeruleanError:
        if not await self._master.is_running():
            return self._lost()
        reason = " ".join(line.strip() for line in output.splitlines() if not line.startswith(("debug", "OpenSSH_")))
        return SetupError(f"the ControlMaster for {self._where} does not take a forward ({reason})")

    def _lost(self) -> ConnectionLostError:
        return ConnectionLostError(f"the link to {self._where} was lost")


async def _output_until(process: ProcessChannel, *marks: str, stderr_only: bool = False) -> str:
    """What the process prints until it ends, or until the end of a line with one of the marks."""
    output = ""
    while chunk := await process.receive():
        is_stderr, data = chunk
        if is_stderr or not stderr_only:
            output += os.fsdecode(data)
        if output.endswith("\n") and any(mark in output for mark in marks):
            break
    return output
