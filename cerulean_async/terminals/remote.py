"""What the two SSH terminals share: their address, and what a failed login means."""

import abc
import os
import re

import attrs

from cerulean_async.errors import (
    CeruleanError,
    ConnectionLostError,
    HostKeyError,
    InvalidInputError,
    LoginError,
    Message,
    NoSuchHostError,
    SetupError,
)
from cerulean_async.jobs import checks, units
from cerulean_async.jobs.description import StrPath
from cerulean_async.terminals.channel import Link
from cerulean_async.terminals.terminal import Terminal

CONNECT_DEADLINE = 30
MISSED_KEEPALIVES = 3


@attrs.frozen
class Address:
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
    def __init__(
        self, host: str, port: int | None, username: str | None, ssh_config: StrPath | None, keepalive: float
    ) -> None:
        # Both can end up in a ProxyCommand, which a shell runs.
        if not re.fullmatch(r"[\w:][\w.:%+-]*", checks.text(host, "host")) or host.count(":") == 1:
            raise InvalidInputError("host", "is not a host's name, address or alias; give the user and port apart")
        if username is not None and not re.fullmatch(r"\w[\w.@+\\-]*", checks.text(username, "username")):
            raise InvalidInputError("username", "is not a user's name")
        if port is not None and checks.count(port, "port") > 65535:
            raise InvalidInputError("port", f"must be at most 65535, not {port}")
        config_file = None if ssh_config is None else os.path.expanduser(checks.path(ssh_config, "ssh_config"))
        self._address = Address(host, port, username, config_file)
        super().__init__(str(self._address))
        self._keepalive = units.seconds(keepalive, "keepalive")
        self._reached = False
        self._refusal: str | None = None

    async def aclose(self) -> None:
        await super().aclose()
        self._refusal = None

    async def _log_in(self) -> Link:
        link = await self._connect()
        self._reached = True
        return link

    @abc.abstractmethod
    async def _connect(self) -> Link:
        """It must call `_check_not_refused` before it offers credentials."""

    @property
    def _other_way(self) -> str:
        """Advice that ends every error of a login."""
        return ""

    def _check_not_refused(self) -> None:
        if self._refusal:  # Sites lock accounts and ban addresses after a few failures.
            raise LoginError(
                Message(self._refusal, " The login is not tried again until the terminal has been closed.")
            )

    def _refused(self, words: str, advice: str) -> LoginError:
        self._refusal = Message(f"{self._where} refused the login (", words, f"). {advice}{self._other_way}")
        return LoginError(self._refusal)

    def _untrusted(self, words: str) -> HostKeyError:
        return HostKeyError(
            f"the host key of {self._where} is unknown or has changed ({words}). Check its fingerprint with the "
            f"site, and log in once with ssh, which adds it to known_hosts.{self._other_way}"
        )

    def _unresolved(self, words: str) -> CeruleanError:
        if self._reached:  # The name was right before, so it is this machine that is offline.
            return self._unreachable(words)
        return NoSuchHostError(
            f"there is no host {self._where} ({words}). Check the name, ssh_config and any VPN.{self._other_way}"
        )

    def _misconfigured(self, words: str) -> SetupError:
        return SetupError(f"the SSH settings for {self._where} do not work ({words}). Correct them.{self._other_way}")

    def _unreachable(self, words: str) -> ConnectionLostError:
        return ConnectionLostError(
            f"cannot connect to {self._where} ({words}). Check the address and the network.{self._other_way}"
        )
