"""The sockets of a cluster's TLS connections."""

import asyncio
import contextlib
import socket
import ssl

import pytest

from cerulean_async.dask.certificate import new_certificate
from cerulean_async.dask.node.tls import IsolatingSecurity


@pytest.fixture
def connect():
    """Gives the client's and the server's end of a new connection."""
    certificate = new_certificate("test")
    security = IsolatingSecurity(
        tls_ca_file=certificate.public, tls_scheduler_cert=certificate.public, tls_scheduler_key=certificate.key
    )
    client = certificate.security().get_connection_args("client")["ssl_context"]
    server = security.get_listen_args("scheduler")["ssl_context"]

    async def connect():
        near, far = socket.socketpair()
        ends = await asyncio.gather(
            asyncio.to_thread(client.wrap_socket, near), asyncio.to_thread(server.wrap_socket, far, server_side=True)
        )
        return [stack.enter_context(end) for end in ends]

    with contextlib.ExitStack() as stack:
        yield connect


@pytest.mark.parametrize("side", [0, 1], ids=["client", "server"])
async def test_a_connection_that_breaks_does_not_fail_the_next_read_of_another(connect, side):
    healthy, broken = await connect(), await connect()
    healthy[side].setblocking(False)
    with pytest.raises(ssl.SSLWantReadError):
        healthy[side].recv(1)  # A client's first read takes the server's tickets, which would clear the error.

    broken[1 - side].close()
    with pytest.raises((BrokenPipeError, ssl.SSLEOFError)):
        broken[side].send(b"anybody there?")

    with pytest.raises(ssl.SSLWantReadError):
        healthy[side].recv(1)
