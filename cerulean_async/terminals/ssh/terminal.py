"""`SshTerminal` itself, which checks its arguments and leaves each login to login.py."""

import asyncio
import enum
import importlib
import os
import warnings
from collections.abc import Sequence

from cerulean_async.errors import InvalidInputError, WrongTypeError
from cerulean_async.jobs import StrPath, checks
from cerulean_async.terminals.links.base import Link
from cerulean_async.terminals.remote.base import RemoteTerminal
from cerulean_async.terminals.ssh.settings import HopSettings, LoginSettings, Prompt


class _Default(enum.Enum):
    """The default of an argument that ssh_config fills in. It is not `None`, which asyncssh takes for "no check"."""

    FROM_SSH_CONFIG = enum.auto()

    def __repr__(self) -> str:
        return "..."


class SshTerminal(RemoteTerminal):
    """Runs commands over SSH, with asyncssh. Arguments win over the configuration, which is read as `ssh` reads it.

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

    __module__ = "cerulean_async.terminals.ssh"  # Stored pickles and keys name it so.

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
        advice = f" If `ssh {host}` works, use it: put +openssh in place of +ssh in the URL, or use OpenSshTerminal."
        super().__init__(host, port, username, ssh_config, keepalive, advice)
        if prompt is not None and not callable(prompt):
            raise WrongTypeError("prompt", "an async function", prompt)
        self._settings = LoginSettings(
            prompt=prompt,
            passphrase=None if passphrase is None else checks.text(passphrase, "passphrase"),
            keepalive=self._keepalive,
            last_hop=HopSettings(
                known_hosts=_known_hosts_file(known_hosts, check_host_key),
                check_host_key=check_host_key is not False,
                client_keys=_key_files(client_keys),
                password=None if password is None else checks.text(password, "password"),
            ),
        )

    async def _connect(self) -> Link:
        self._errors.check_not_refused()
        await asyncio.to_thread(_load_asyncssh)
        from cerulean_async.terminals.ssh.login import LoginAttempt

        return await LoginAttempt(self._address, self._settings, self._errors).connect()


def _known_hosts_file(known_hosts: StrPath | _Default | None, check_host_key: bool) -> str | None:
    if known_hosts is None:
        raise InvalidInputError("known_hosts", "to accept any host key, say so with check_host_key=False")
    if check_host_key is False or isinstance(known_hosts, _Default):
        return None
    return os.path.expanduser(checks.path(known_hosts, "known_hosts"))


def _key_files(client_keys: Sequence[StrPath] | _Default) -> list[str] | None:
    if isinstance(client_keys, _Default):
        return None
    keys = [client_keys] if isinstance(client_keys, str | os.PathLike) else client_keys
    return [checks.path(key, "client_keys") for key in checks.items(keys or (), "client_keys")]


def _load_asyncssh() -> None:
    """Import asyncssh, without its warnings about ciphers that we do not use. It is too slow for the event loop."""
    # `catch_warnings` would, from this thread, undo or outlast the program's own filters.
    # The category is a built-in one, as scikit-learn sends all filters to its workers, which may lack cryptography.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"asyncssh\.")
    importlib.import_module("cerulean_async.terminals.ssh.login")
