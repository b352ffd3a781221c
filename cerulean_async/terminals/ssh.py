"""SSH within this process."""

import asyncio
import enum
import importlib
import os
import warnings
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from cerulean_async.errors import InvalidInputError, WrongTypeError
from cerulean_async.jobs import checks
from cerulean_async.jobs.description import StrPath
from cerulean_async.terminals.channel import Link
from cerulean_async.terminals.remote import RemoteTerminal

Prompt = Callable[[str], Awaitable[str]]


class _Default(enum.Enum):
    FROM_SSH_CONFIG = enum.auto()

    def __repr__(self) -> str:
        return "..."


class SshTerminal(RemoteTerminal):
    """Runs commands over SSH, with asyncssh. Arguments win over the configuration file.

    Args:
        host: A name, an address, or an alias from the configuration.
        ssh_config: A file to read in place of `~/.ssh/config`.
        known_hosts: A file to read in place of the configured one.
        check_host_key: `False` accepts any host key, which lets anyone on the way pose as the cluster.
        client_keys: Private key files to offer in place of the configured ones.
        passphrase: Unlocks the private keys.
        password: Offered once.
        prompt: Awaited with each question that nothing above answers, such as for a one-time code.
        keepalive: Seconds between signs of life. After three have gone unanswered, the link counts as lost.
    """

    def __init__(
        self,
        host: str,
        port: int | None = None,
        *,
        username: str | None = None,
        ssh_config: StrPath | None = None,
        known_hosts: StrPath | _Default = _Default.FROM_SSH_CONFIG,
        check_host_key: bool = True,
        client_keys: Sequence[StrPath] | _Default = _Default.FROM_SSH_CONFIG,
        passphrase: str | None = None,
        password: str | None = None,
        prompt: Prompt | None = None,
        keepalive: float = 15,
    ) -> None:
        super().__init__(host, port, username, ssh_config, keepalive)
        if prompt is not None and not callable(prompt):
            raise WrongTypeError("prompt", "an async function", prompt)
        self._prompt = prompt
        self._password = None if password is None else checks.text(password, "password")
        self._passphrase = None if passphrase is None else checks.text(passphrase, "passphrase")
        self._options: dict[str, Any] = {}
        if port:
            self._options["port"] = port
        if username:
            self._options["username"] = username
        if known_hosts is None:
            raise InvalidInputError("known_hosts", "to accept any host key, say so with check_host_key=False")
        if check_host_key is False:
            self._options["known_hosts"] = None
        elif not isinstance(known_hosts, _Default):
            self._options["known_hosts"] = os.path.expanduser(checks.path(known_hosts, "known_hosts"))
        if not isinstance(client_keys, _Default):
            keys = [client_keys] if isinstance(client_keys, str | os.PathLike) else client_keys or ()
            paths = [checks.path(key, "client_keys") for key in checks.items(keys, "client_keys")]
            self._options["client_keys"] = paths or None

    async def _connect(self) -> Link:
        self._check_not_refused()
        await asyncio.to_thread(_load_asyncssh)
        from cerulean_async.terminals.ssh_login import Login

        return await Login(self).connect()


def _load_asyncssh() -> None:
    """It takes longer to import than the loop may be blocked, and warns of ciphers that we do not use."""
    from cryptography.utils import CryptographyDeprecationWarning

    # `catch_warnings` would, from this thread, undo or outlast the program's own filters.
    warnings.filterwarnings("ignore", category=CryptographyDeprecationWarning, module=r"asyncssh\.")
    importlib.import_module("cerulean_async.terminals.ssh_login")
