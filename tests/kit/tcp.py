"""Servers and clients on loopback, for the two ends of a forward."""

import asyncio
import contextlib
import errno
import socket


class Server:
    """Holds a port, on which it listens only within `serving`."""

    def __init__(self):
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self.clients = set()
        """The tasks that serve the open connections."""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._reservation.close()

    @contextlib.asynccontextmanager
    async def serving(self, handler=None, host="127.0.0.1"):
        """`handler` gets the reader and the writer of each connection. By default all is sent back."""

        def accept(reader, writer):
            task = asyncio.create_task(_serve(handler or _echo, reader, writer))
            self.clients.add(task)
            task.add_done_callback(self.clients.discard)
            task.add_done_callback(lambda _: writer.close())

        async with await asyncio.start_server(accept, host, self.port, backlog=1000) as server:
            try:
                yield
            finally:
                server.close()
                for task in self.clients:
                    task.cancel()
                await asyncio.gather(*self.clients, return_exceptions=True)


async def _serve(handler, reader, writer):
    try:
        await handler(reader, writer)
    except OSError as error:  # The client may leave at any moment, as a forward's first check does.
        if not isinstance(error, ConnectionError) and error.errno != errno.ENOTCONN:
            raise


async def _echo(reader, writer):
    while data := await reader.read(2**20):
        writer.write(data)
        await writer.drain()


@contextlib.asynccontextmanager
async def connected(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        yield reader, writer
    finally:
        writer.close()
        with contextlib.suppress(ConnectionError):
            await writer.wait_closed()


async def ask(port, request=b"hello"):
    """Send a request and end the stream. The answer is empty if the connection is closed without one."""
    async with connected(port) as (reader, writer):
        with contextlib.suppress(OSError):
            writer.write(request)
            writer.write_eof()
        return await rest(reader)


async def rest(reader):
    """All that comes until the connection ends, or nothing if it is reset."""
    try:
        return await reader.read()
    except ConnectionError:
        return b""


def is_refused(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) != 0
