"""Logging in with asyncssh, host by host through any jump hosts, in the way that users know from ssh."""

import asyncio
import socket
from typing import Any

import asyncssh

from cerulean_async.errors import CeruleanError, Message, SetupError
from cerulean_async.log import log
from cerulean_async.terminals.remote.base import MISSED_KEEPALIVES, SshAddress
from cerulean_async.terminals.remote.login_errors import LoginErrors
from cerulean_async.terminals.ssh.config import HostConfig, parse_jumps, read_config
from cerulean_async.terminals.ssh.credentials import AuthResponder, key_options
from cerulean_async.terminals.ssh.known_hosts import KnownHosts
from cerulean_async.terminals.ssh.link import AsyncsshLink
from cerulean_async.terminals.ssh.proxy import ProxyCommandTunnel
from cerulean_async.terminals.ssh.settings import HopSettings, LoginSettings
from cerulean_async.terminals.ssh.tcp import TcpTunnel

_MAX_HOPS = 8
# These are asyncssh's defaults, but ChaCha20 is no longer first, as it costs several times the CPU of AES-GCM there.
_CIPHERS = [
    *(f"{name}@openssh.com" for name in ("aes256-gcm", "aes128-gcm", "chacha20-poly1305")),
    *(f"aes{bits}-ctr" for bits in (256, 192, 128)),
]


class LoginAttempt:
    """One attempt to log in. On the way it gathers notes that may explain a failure."""

    def __init__(self, address: SshAddress, settings: LoginSettings, errors: LoginErrors) -> None:
        self._address = address
        self._settings = settings
        self._errors = errors
        self._link = AsyncsshLink(str(address))
        self._config_notes: list[str] = []
        """Settings of ssh_config that may not have been honoured."""
        self._credential_notes: list[str] = []
        """Keys that were not used, and questions that were not answered."""

    async def connect(self) -> AsyncsshLink:
        try:
            try:
                await self._add_hop(self._address, self._settings.last_hop, depth=0)
            except Exception as error:
                raise self._translate(error) from error
        except BaseException:
            await self._link.aclose()
            raise
        return self._link

    async def _add_hop(self, address: SshAddress, hop: HopSettings, depth: int) -> None:
        """Log in to one host, and first to its jump hosts.

        asyncssh could follow ProxyJump itself, but would not ask for a jump host's one-time code.
        """
        config = await read_config(address)
        for note in config.notes:
            log.info("Logging in to %s: %s", address, note)
            self._config_notes.append(note)
        if config.proxy_jump and not self._link.hops:
            if depth > _MAX_HOPS:
                raise SetupError(f"ProxyJump leads in a circle at {address.host}")
            for jump in parse_jumps(config.proxy_jump, address):
                await self._add_hop(jump, HopSettings(), depth + 1)
        if config.proxy_command and not self._link.hops:
            self._link.proxy = ProxyCommandTunnel(config.proxy_command)
        async with asyncio.timeout(config.connect_timeout) as deadline:
            responder = AuthResponder(address.host, hop.password, self._settings.prompt, deadline)
            options = await asyncio.to_thread(self._options, config, hop, responder, asyncio.get_running_loop())
            try:
                connection, _ = await asyncssh.create_connection(lambda: responder, **options)
            except asyncssh.PermissionDenied:
                if responder.prompt_error:
                    raise _PromptError(repr(responder.prompt_error)) from None
                self._credential_notes += responder.notes
                raise
        self._link.hops.append(connection)

    def _options(
        self, config: HostConfig, hop: HopSettings, responder: AuthResponder, loop: asyncio.AbstractEventLoop
    ) -> dict[str, Any]:
        """asyncssh's arguments for one host. It reads files, and so blocks."""
        passphrase = self._settings.passphrase or (responder.ask_passphrase if self._settings.prompt else None)
        known_hosts = KnownHosts(config, hop.known_hosts) if hop.check_host_key else None
        # Where asyncssh reads the configuration itself, it must also connect, as only it knows of a ProxyCommand.
        is_resolved = "family" in config.options
        tcp = TcpTunnel(config.options["family"], config.options["local_addr"]) if is_resolved else None
        options = {
            "encryption_algs": () if config.chooses_ciphers else _CIPHERS,
            **config.options,
            **key_options(config, hop.client_keys, passphrase, self._credential_notes, loop),
            "known_hosts": known_hosts,
            "server_host_key_algs": known_hosts.algorithms() if known_hosts else (),
            "tunnel": self._link.hops[-1] if self._link.hops else self._link.proxy or tcp,
            "connect_timeout": None,
            "login_timeout": 0,
            "keepalive_interval": self._settings.keepalive,
            "keepalive_count_max": MISSED_KEEPALIVES - 1,
        }
        if hop.password is not None:  # An argument wins over `PasswordAuthentication no`.
            options["password_auth"] = True
        return options

    def _translate(self, error: Exception) -> CeruleanError:
        """Our error for what a login has raised."""
        config_notes = dict.fromkeys(self._config_notes)  # Several hops may have given the same note.
        proxy_is_missing = self._link.proxy and self._link.proxy.never_started
        match error:
            case _PromptError():
                return self._errors.refused("the prompt failed", f"It raised {error}.")
            case asyncssh.HostKeyNotVerifiable():
                return self._errors.untrusted_host_key(self._reason(error.reason, *config_notes))
            case asyncssh.Error() if _is_refusal(error):
                advice = "Check the user name, and the key, agent or password."
                return self._errors.refused(self._reason(error.reason, *self._credential_notes, *config_notes), advice)
            case socket.gaierror():
                return self._errors.unresolved_name(self._reason(str(error)))
            case TimeoutError():
                return self._errors.unreachable(self._reason("no answer in time"))
            case asyncssh.KeyExchangeFailed() | OSError(filename=str()):
                pass  # No algorithm in common, or a file that cannot be read, is a fault of the settings.
            case asyncssh.Error() | OSError() if not proxy_is_missing:
                return self._errors.unreachable(self._reason(str(error)))
        return self._errors.misconfigured(self._reason(str(error), *config_notes))

    def _reason(self, cause: str, *notes: str) -> Message:
        """The cause, the notes and whatever a ProxyCommand has printed, joined by semicolons."""
        if self._link.proxy and self._link.proxy.stderr:
            notes = (*notes, f"ProxyCommand said: {self._link.proxy.stderr}")
        return Message(cause, *(Message("; ", note) for note in notes))


class _PromptError(Exception):
    """The program's own `prompt` raised."""


def _is_refusal(error: asyncssh.Error) -> bool:
    return isinstance(error, asyncssh.PermissionDenied) or "authentication failures" in error.reason
