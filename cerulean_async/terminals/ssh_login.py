"""Logging in with asyncssh, hop by hop, where it would otherwise differ from what users know of ssh."""

import asyncio
import logging
import socket
from typing import Any

import asyncssh

from cerulean_async.errors import CeruleanError, Hint, Message, SetupError
from cerulean_async.terminals.remote import MISSED_KEEPALIVES, Address
from cerulean_async.terminals.ssh import HostArguments, SshTerminal
from cerulean_async.terminals.ssh_credentials import Answers, key_options
from cerulean_async.terminals.ssh_known_hosts import KnownHosts
from cerulean_async.terminals.ssh_link import SshLink
from cerulean_async.terminals.ssh_proxy import Proxy
from cerulean_async.terminals.ssh_settings import HostSettings, parse_jumps, read_settings

_log = logging.getLogger("cerulean_async")

_MAX_HOPS = 8
# asyncssh's defaults, but with ChaCha20 no longer first: it costs several times the CPU of AES-GCM there.
_CIPHERS = [
    *(f"{name}@openssh.com" for name in ("aes256-gcm", "aes128-gcm", "chacha20-poly1305")),
    *(f"aes{bits}-ctr" for bits in (256, 192, 128)),
]


class Login:
    """One attempt, with the settings of a terminal."""

    def __init__(self, terminal: SshTerminal) -> None:
        self._terminal = terminal
        self._link = SshLink(terminal._where)
        self._notes: list[str] = []
        """What may not have been honoured."""
        self._credential_notes: list[str] = []
        """What may explain a refusal."""

    async def connect(self) -> SshLink:
        try:
            try:
                await self._hop(self._terminal._address, self._terminal._arguments, depth=0)
            except Exception as error:
                raise self._translate(error) from error
        except BaseException:
            await self._link.aclose()
            raise
        return self._link

    async def _hop(self, address: Address, arguments: HostArguments, depth: int) -> None:
        """asyncssh could follow ProxyJump itself, but would not ask for a jump host's one-time code."""
        settings, link = await read_settings(address), self._link
        for note in settings.notes:
            _log.info("Logging in to %s: %s", address, note)
            self._notes.append(note)
        if settings.proxy_jump and not link.hops:
            if depth > _MAX_HOPS:
                raise SetupError(f"ProxyJump leads in a circle at {address.host}")
            for jump in parse_jumps(settings.proxy_jump, address):
                await self._hop(jump, HostArguments(), depth + 1)
        if settings.proxy_command and not link.hops:
            link.proxy = Proxy(settings.proxy_command)
        async with asyncio.timeout(settings.connect_timeout) as deadline:
            answers = Answers(address.host, arguments.password, self._terminal._prompt, deadline)
            options = await asyncio.to_thread(self._options, settings, arguments, answers, asyncio.get_running_loop())
            try:
                connection, _ = await asyncssh.create_connection(lambda: answers, **options)
            except asyncssh.PermissionDenied:
                if answers.failure:
                    raise _PromptError(repr(answers.failure)) from None
                for path in answers.asked_passphrases:
                    self._credential_notes.append(f"the key {path} may have got the wrong passphrase")
                if question := answers.unanswered:
                    self._credential_notes.append(
                        Message(
                            f"{address.host} asks {question!r}, for which ",
                            Hint("password", "pass password= or prompt="),
                        )
                    )
                raise
        link.hops.append(connection)

    def _options(
        self, settings: HostSettings, arguments: HostArguments, answers: Answers, loop: asyncio.AbstractEventLoop
    ) -> dict[str, Any]:
        """asyncssh's arguments for one hop. It reads files, and so blocks."""
        terminal, link = self._terminal, self._link
        passphrase = terminal._passphrase or (answers.ask_passphrase if terminal._prompt else None)
        known_hosts = KnownHosts(settings, arguments.known_hosts) if arguments.check_host_key else None
        options = {
            "encryption_algs": () if settings.chooses_ciphers else _CIPHERS,
            **settings.options,
            **key_options(settings, arguments.client_keys, passphrase, self._credential_notes, loop),
            "known_hosts": known_hosts,
            "server_host_key_algs": known_hosts.algorithms() if known_hosts else (),
            "tunnel": link.hops[-1] if link.hops else link.proxy,
            "connect_timeout": None,
            "login_timeout": 0,
            "keepalive_interval": terminal._keepalive,
            "keepalive_count_max": MISSED_KEEPALIVES - 1,
        }
        if arguments.password is not None:  # An argument wins over `PasswordAuthentication no`.
            options["password_auth"] = True
        return options

    def _translate(self, error: Exception) -> CeruleanError:
        terminal, proxy = self._terminal, self._link.proxy
        notes = dict.fromkeys(self._notes)

        def words(*reasons: object) -> str:
            from_proxy = [f"ProxyCommand said: {proxy.last_words}"] if proxy and proxy.last_words else []
            first, *others = (reason if isinstance(reason, str) else str(reason) for reason in [*reasons, *from_proxy])
            return Message(first, *(Message("; ", other) for other in others))

        match error:
            case _PromptError():
                return terminal._refused("the prompt failed", f"It raised {error}.")
            case asyncssh.HostKeyNotVerifiable():
                return terminal._untrusted(words(error.reason, *notes))
            case asyncssh.Error() if _is_refusal(error):
                advice = "Check the user name, and the key, agent or password."
                return terminal._refused(words(error.reason, *self._credential_notes, *notes), advice)
            case socket.gaierror():
                return terminal._unresolved(words(error))
            case TimeoutError():
                return terminal._unreachable(words("no answer in time"))
            case asyncssh.KeyExchangeFailed() | OSError(filename=str()):
                pass
            case asyncssh.Error() | OSError() if not (proxy and proxy.never_started):
                return terminal._unreachable(words(error))
        return terminal._misconfigured(words(error, *notes))


class _PromptError(Exception):
    """The program's own `prompt` raised."""


def _is_refusal(error: asyncssh.Error) -> bool:
    return isinstance(error, asyncssh.PermissionDenied) or "authentication failures" in error.reason
