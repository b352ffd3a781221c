"""SSH within this process."""

import asyncio
import enum
import importlib
import os
import warnings
from collections.abc import Awaitable, Callable, Sequence

import attrs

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


@attrs.frozen(kw_only=True)
class HostArguments:
    """Those arguments that apply to the last host alone. `None` leaves a setting to the configuration."""

    known_hosts: str | None = None
    check_host_key: bool = True
    client_keys: Sequence[str] | None = None
    password: str | None = attrs.field(default=None, repr=False)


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
        self._passphrase = None if passphrase is None else checks.text(passphrase, "passphrase")
        if known_hosts is None:
            raise InvalidInputError("known_hosts", "to accept any host key, say so with check_host_key=False")
        known_hosts_file = key_files = None
        if check_host_key is not False and not isinstance(known_hosts, _Default):
            known_hosts_file = os.path.expanduser(checks.path(known_hosts, "known_hosts"))
        if not isinstance(client_keys, _Default):
            keys = [client_keys] if isinstance(client_keys, str | os.PathLike) else client_keys or ()
            key_files = [checks.path(key, "client_keys") for key in checks.items(keys, "client_keys")]
        self._arguments = HostArguments(
            known_hosts=known_hosts_file,
            check_host_key=check_host_key is not False,
            client_keys=key_files,
            password=None if password is None else checks.text(password, "password"),
        )

    @property
    def _other_way(self) -> str:
        if self._reached:  # It has worked, so the cause is none that ssh would mend.
            return ""
        return (
            f" If `ssh {self._address.host}` works, use it: put +openssh in place of +ssh in the URL, "
            "or use OpenSshTerminal."
        )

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
