"""`LocalTerminal`, which runs commands on this machine."""

from cerulean_async.terminals.links.base import Channel, Link
from cerulean_async.terminals.links.process import ProcessChannel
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

    async def aclose(self) -> None:
        """Do nothing, as the pool closes the channels and there is no login to end."""
