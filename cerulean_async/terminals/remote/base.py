"""The base class of the two SSH terminals, and the address at which it logs in."""

import abc
import os
import re

import attrs

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import StrPath, checks, units
from cerulean_async.terminals import addresses
from cerulean_async.terminals.links.base import Link
from cerulean_async.terminals.remote.login_errors import LoginErrors
from cerulean_async.terminals.terminal import Terminal

CONNECT_TIMEOUT = 30
MISSED_KEEPALIVES = 3
# The command of every session. Any login shell can parse it, tcsh included. Everything else goes to standard input.
START_BASH = "exec bash -l -s"


@attrs.frozen
class SshAddress:
    """What would go on ssh's command line. The configuration gives the rest."""

    host: str
    port: int | None = None
    username: str | None = None
    ssh_config: str | None = None

    def __str__(self) -> str:
        user = f"{self.username}@" if self.username else ""
        port = f":{self.port}" if self.port else ""
        return f"{user}{self.host}{port}"


class RemoteTerminal(Terminal):
    """A terminal that logs in over SSH. It remembers a refused login until it is closed."""

    def __init__(
        self,
        host: str,
        port: int | None,
        username: str | None,
        ssh_config: StrPath | None,
        keepalive: float,
        first_login_advice: str = "",
    ) -> None:
        addresses.host(host)
        # The rule for names is strict, as a shell may get them as part of a ProxyCommand.
        if username is not None and not re.fullmatch(r"\w[\w.@+\\-]*", checks.text(username, "username")):
            raise InvalidInputError("username", "is not a user's name")
        if port is not None:
            addresses.port(port)
        config_file = None if ssh_config is None else os.path.expanduser(checks.path(ssh_config, "ssh_config"))
        self._address = SshAddress(host, port, username, config_file)
        super().__init__(str(self._address))
        self._keepalive = units.seconds(keepalive, "keepalive")
        self._errors = LoginErrors(str(self._address), first_login_advice)

    async def aclose(self) -> None:
        await super().aclose()
        self._errors.refusal = None

    async def _log_in(self) -> Link:
        link = await self._connect()
        self._errors.has_logged_in = True
        return link

    @abc.abstractmethod
    async def _connect(self) -> Link:
        """Log in. It must call `LoginErrors.check_not_refused` before it offers credentials."""
