"""Whether one of Dask's ports serves a client."""

import asyncio
import ssl

from distributed.comm.addressing import get_address_host_port


async def is_served(address, security=None):
    """Dask greets every client that it accepts. Without `security`, the client shows no certificate."""
    context = security.get_connection_args("client")["ssl_context"] if security else ssl._create_unverified_context()
    reader, writer = await asyncio.open_connection(*get_address_host_port(address), ssl=context)
    try:
        return bool(await reader.read(1))
    except (ssl.SSLError, ConnectionResetError):
        return False
    finally:
        writer.transport.abort()
