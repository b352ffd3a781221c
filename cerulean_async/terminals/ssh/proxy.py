"""An SSH connection through a ProxyCommand."""

import asyncio
import os
from collections.abc import Callable
from typing import Self, cast

from cerulean_async.concurrency import OwnedTasks
from cerulean_async.terminals.links.process import ProcessChannel

_MAX_STDERR_SIZE = 500


class ProxyCommandTunnel:
    """Runs a ProxyCommand, and serves asyncssh both as the tunnel and as the transport that the tunnel makes.

    asyncssh's own support for ProxyCommand runs no shell, and mixes stderr into the connection.
    """

    def __init__(self, command: str) -> None:
        self._command = command
        self._process: ProcessChannel | None = None
        self._tasks = OwnedTasks()
        self._stderr = b""
        self._aborted = False
        self._reading = asyncio.Event()
        self._reading.set()

    @property
    def stderr(self) -> str:
        """The end of what the command has printed as errors, on one line."""
        return " ".join(self._stderr.decode(errors="replace").split())

    @property
    def never_started(self) -> bool:
        """Whether the shell could not find or run the program."""
        return self._process is not None and self._process.exit_code in (126, 127)

    async def create_connection(
        self, factory: Callable[[], asyncio.Protocol], host: str, port: int
    ) -> tuple[Self, asyncio.Protocol]:
        shell = os.environ.get("SHELL") or "/bin/sh"  # ssh uses the same shell.
        # The command keeps the tty, as it may ask for a gateway's password or one-time code.
        self._process = await ProcessChannel.start(shell, "-c", f"exec {self._command}", keep_tty=_has_tty())
        connection = factory()
        connection.connection_made(cast(asyncio.Transport, self))
        self._tasks.start(self._forward_output(self._process, connection))
        return self, connection

    async def _forward_output(self, process: ProcessChannel, connection: asyncio.Protocol) -> None:
        try:
            while chunk := await process.receive():
                is_stderr, data = chunk
                if is_stderr:
                    self._stderr = (self._stderr + data)[-_MAX_STDERR_SIZE:]
                elif not self._aborted:
                    connection.data_received(data)
                    await self._reading.wait()
        finally:
            connection.connection_lost(None)

    def get_extra_info(self, name: str, default: object = None) -> object:
        return default

    def write(self, data: bytes) -> None:
        if self._process:
            self._process.write(data)

    def pause_reading(self) -> None:
        self._reading.clear()

    def resume_reading(self) -> None:
        self._reading.set()

    def abort(self) -> None:
        self._aborted = True
        self.resume_reading()  # What the command still prints as errors may explain a failure.
        if self._process:
            self._process.write_eof()

    close = abort

    async def aclose(self) -> None:
        await self._tasks.aclose()
        if self._process:
            await self._process.aclose()


def _has_tty() -> bool:
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
