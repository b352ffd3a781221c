"""The listening port of a forward, and the lifetime of all that belongs to it."""

import asyncio
import contextvars
import socket
from collections.abc import Callable

from cerulean_async.concurrency import OwnedTasks, wait_shielded
from cerulean_async.errors import CeruleanError, ClosedError, ConnectionLostError
from cerulean_async.log import log
from cerulean_async.terminals.forwarding.check import Machine
from cerulean_async.terminals.forwarding.route import FindHosts, Route
from cerulean_async.terminals.forwarding.splice import splice
from cerulean_async.terminals.links.reconnect import Reconnector
from cerulean_async.terminals.links.tunnel import NotConnectedError, Streams

_PAUSE_AFTER_FAILED_ACCEPT = 1


class ForwardedPort:
    """A port on 127.0.0.1 whose clients are joined to a target. `Transport.open_forward` makes one."""

    number: int

    def __init__(
        self,
        machine: Machine,
        reconnector: Reconnector,
        find_hosts: FindHosts,
        port: int,
        on_closed: Callable[["ForwardedPort"], object],
    ) -> None:
        self.tasks = OwnedTasks()
        """They are cancelled when the forward closes."""
        self.route = Route(machine, reconnector, self.tasks, find_hosts, port)
        self._where = machine.where
        self._target_port = port
        self._on_closed = on_closed
        self._loop = asyncio.get_running_loop()
        self._listener: socket.socket | None = None
        self._closing: asyncio.Task[None] | None = None
        self._last_problem = ""

    async def open(self) -> None:
        try:
            await self.route.prepare()
        except ClosedError:
            if not self._closing:
                raise
        if self._closing:
            raise ConnectionLostError(f"the terminal for {self._where} was closed")
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._listener.setblocking(False)
        self.number = self._listener.getsockname()[1]
        self._start_accepting()

    def stop_listening(self) -> None:
        """Give up the port. Connections that are open go on."""
        if self._listener:
            self._loop.remove_reader(self._listener.fileno())
            self._listener.close()
            self._listener = None

    def close(self) -> asyncio.Task[None]:
        """Begin to close the port and its connections, in a task that no caller's cancellation reaches."""
        self.stop_listening()
        if not self._closing or self._closing.cancelled():  # A loop that winds down cancels every task.
            self._closing = asyncio.create_task(self._close(), name="cerulean:worker", context=contextvars.Context())
        return self._closing

    async def aclose(self) -> None:
        while not (closing := self.close()).done():
            await wait_shielded(closing)

    async def _close(self) -> None:
        await self.tasks.aclose()
        await self.route.aclose()
        self._on_closed(self)

    # asyncio's own server would leave a client open that arrives just as it closes.

    def _start_accepting(self) -> None:
        if self._listener:
            self._loop.add_reader(self._listener.fileno(), self._accept, self._listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            client, _ = listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError as error:  # The process has run out of files or of memory.
            self._report(error)
            self._loop.remove_reader(listener.fileno())
            self.tasks.start(self._accept_later())
            return
        self.tasks.start(self._serve(client)).add_done_callback(lambda _: client.close())

    async def _accept_later(self) -> None:
        await asyncio.sleep(_PAUSE_AFTER_FAILED_ACCEPT)
        self._start_accepting()

    async def _serve(self, connection: socket.socket) -> None:
        sides = []
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sides.append(Streams.of(*await asyncio.open_connection(sock=connection)))
            sides.append(await self.route.connect())
            self._last_problem = ""
            await splice(*sides)
        except (CeruleanError, NotConnectedError, OSError) as error:
            self._report(error)
        finally:
            for side in sides:
                side.abort()

    def _report(self, error: Exception) -> None:
        """Log why a client was turned away, once for a run of the same reason. A refusal by the target is normal."""
        if str(error) != self._last_problem:
            self._last_problem = str(error)
            is_normal = isinstance(error, NotConnectedError) and not error.forbidden
            (log.info if is_normal else log.warning)(
                "The forward from port %d to port %d turned a client away: %s", self.number, self._target_port, error
            )
