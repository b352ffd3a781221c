"""`LocalTerminal`, which runs commands on this machine."""

import asyncio

from cerulean_async.terminals.links.base import Channel, Link
from cerulean_async.terminals.links.process import ProcessChannel
from cerulean_async.terminals.links.tunnel import NotConnectedError, Streams, Tunnel
from cerulean_async.terminals.terminal import Terminal


class LocalTerminal(Terminal):
    """Runs commands on this machine, starting in the home directory as a login does.

    They see this process's environment, which stands for the login environment: the profile is not run again,
    so an active virtual environment holds.
    """

    def __init__(self) -> None:
        super().__init__("this machine")

    async def _log_in(self) -> Link:
        return _LocalLink()


class _LocalLink(Link):
    """Starts each bash as a child process. There is no login, so the link never closes."""

    @property
    def closed(self) -> bool:
        return False

    async def open_channel(self) -> Channel:
        return await ProcessChannel.start("bash", "--norc", "-s")

    def tunnel(self, host: str, port: int) -> Tunnel:
        return _LocalTunnel(host, port)

    async def aclose(self) -> None:
        """Do nothing, as the pool closes the channels and there is no login to end."""


class _LocalTunnel(Tunnel):
    """Connects straight to the target."""

    async def connect(self) -> Streams:
        try:
            return Streams.of(*await asyncio.open_connection(self.host, self.port))
        except UnicodeError:
            raise NotConnectedError("the name does not resolve") from None
        except OSError as error:
            raise NotConnectedError(error.strerror or str(error)) from None
