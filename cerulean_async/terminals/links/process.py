"""A channel to a child process: a local bash, the `ssh` program, or a ProxyCommand."""

import asyncio
import contextlib
import os
import signal
from typing import Self, cast

from cerulean_async.errors import SetupError
from cerulean_async.terminals.links.base import Channel


class ProcessChannel(Channel, asyncio.SubprocessProtocol):
    """The streams of a process on this machine. Make one with `start`."""

    _transport: asyncio.SubprocessTransport
    _stdin: asyncio.WriteTransport

    def __init__(self, *, own_group: bool) -> None:
        super().__init__()
        self._kill = os.killpg if own_group else os.kill
        self._reaped = asyncio.Event()
        self._input_ended = False

    @classmethod
    async def start(cls, *command: str, keep_tty: bool = False) -> Self:
        """Start a process in a session of its own, so that Ctrl-C reaches the user's program and not its shells.

        With `keep_tty` it stays in our session, where it can ask the user questions, and ignores Ctrl-C instead.
        """
        loop = asyncio.get_running_loop()
        if keep_tty:
            command = ("/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh", *command)
        starting = loop.create_task(
            loop.subprocess_exec(lambda: cls(own_group=not keep_tty), *command, start_new_session=not keep_tty)
        )
        try:
            _, channel = await asyncio.shield(starting)
        except asyncio.CancelledError:
            # asyncio's own clean-up would wait for the pipes to close, and a frozen ControlMaster may hold them.
            with contextlib.suppress(OSError):
                _, channel = await starting
                await channel.abort()
            raise
        except FileNotFoundError:
            raise SetupError(f"{command[0]} is not on this machine's PATH; install it") from None
        return channel

    @property
    def exit_code(self) -> int | None:
        return self._transport.get_returncode()

    @property
    def exited(self) -> bool:
        return self.exit_code is not None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._on_data(fd == 2, data)

    def process_exited(self) -> None:
        self._reaped.set()
        self.write_eof()  # This ends any child of the process that still watches the input.

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_closed()

    @property
    def _takes_input(self) -> bool:
        """Whether stdin is open. uvloop raises on any use of an ended or closed pipe, where asyncio does nothing."""
        return not self._input_ended and not self._stdin.is_closing()

    def write(self, data: bytes) -> None:
        if self._takes_input:
            self._stdin.write(data)

    def write_eof(self) -> None:
        if self._takes_input:
            self._input_ended = True
            self._stdin.write_eof()

    def _set_reading(self, reading: bool) -> None:
        for fd in (1, 2):
            pipe = cast(asyncio.ReadTransport, self._transport.get_pipe_transport(fd))
            if pipe.is_closing():
                continue
            if reading:
                pipe.resume_reading()
            else:
                pipe.pause_reading()

    def _signal(self, number: int) -> None:
        if self.exit_code is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                self._kill(self._transport.get_pid(), number)

    def _terminate(self) -> None:
        self._signal(signal.SIGTERM)

    async def abort(self) -> None:
        self._signal(signal.SIGKILL)
        try:
            await self._reaped.wait()
        finally:
            if self._stdin.get_write_buffer_size():
                self._stdin.abort()
            self._transport.close()
        await self._closed.wait()
