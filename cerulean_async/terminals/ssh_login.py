"""Logging in with asyncssh, hop by hop, where it would otherwise differ from what users know of ssh."""

import asyncio
import os
import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

import asyncssh

from cerulean_async.errors import CeruleanError, SetupError
from cerulean_async.jobs import checks
from cerulean_async.terminals.remote import CONNECT_DEADLINE, MISSED_KEEPALIVES
from cerulean_async.terminals.ssh_link import SshLink, close_hops

if TYPE_CHECKING:
    from cerulean_async.terminals.ssh import Prompt, SshTerminal

_DEFAULT_KEYS = [f"~/.ssh/id_{kind}" for kind in ("ed25519", "ecdsa", "rsa")]
_DEFAULT_KNOWN_HOSTS = ["~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts"]
_MAX_HOPS = 8
# asyncssh's defaults, but with ChaCha20 no longer first: it costs several times the CPU of AES-GCM there.
_CIPHERS = [
    *(f"{name}@openssh.com" for name in ("aes256-gcm", "aes128-gcm", "chacha20-poly1305")),
    *(f"aes{bits}-ctr" for bits in (256, 192, 128)),
]


class _Answers(asyncssh.SSHClient):
    """Answers each question of one server once. To be asked again means that the answer was wrong."""

    def __init__(self, host: str, password: str | None, prompt: "Prompt | None", deadline: asyncio.Timeout) -> None:
        self._host, self._password, self._prompt, self._deadline = host, password, prompt, deadline
        self._asked: set[str] = set()
        self._challenged = False
        self._given_up = False
        self.unanswered: str | None = None
        self.failure: Exception | None = None

    async def ask(self, question: str) -> str | None:
        if not self._prompt:
            self.unanswered = question.strip()
            return None
        self._deadline.reschedule(None)  # A person may take their time.
        try:
            return checks.text(await self._prompt(question), "the answer")
        except Exception as error:
            self.failure = error
            return None
        finally:
            self._deadline.reschedule(asyncio.get_running_loop().time() + CONNECT_DEADLINE)

    async def _answer(self, question: str, instructions: str = "") -> str | None:
        is_password = question.lower().strip().endswith("password:") and "one-time" not in question.lower()
        topic = "password" if is_password else question
        if self._given_up or topic in self._asked:
            self._given_up = True
            return None
        self._asked.add(topic)
        if is_password and self._password is not None:
            return self._password
        answer = await self.ask(f"{instructions}\n{question}".lstrip())
        self._given_up = answer is None
        return answer

    async def password_auth_requested(self) -> str | None:
        return await self._answer(f"{self._host}'s password: ")

    def kbdint_auth_requested(self) -> str | None:
        challenged, self._challenged = self._challenged, True
        return None if challenged or self._given_up else ""

    async def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str] | None:
        answers = [await self._answer(question, instructions) for question, _ in prompts]
        return None if None in answers else cast(list[str], answers)


class Login:
    """One attempt, with the settings of a terminal."""

    def __init__(self, terminal: "SshTerminal") -> None:
        self._terminal = terminal
        self._config = [terminal._ssh_config] if terminal._ssh_config else ()
        self._hops: list[asyncssh.SSHClientConnection] = []
        self._notes: list[str] = []

    async def connect(self) -> SshLink:
        terminal = self._terminal
        try:
            try:
                await self._hop(terminal._host, terminal._options, terminal._password, depth=0)
            except (asyncssh.Error, OSError, ValueError) as error:
                raise self._translate(error) from (error.__cause__ if isinstance(error, CeruleanError) else error)
        except BaseException:
            await close_hops(self._hops)
            raise
        return SshLink(terminal._where, self._hops)

    async def _hop(self, host: str, given: dict[str, Any], password: str | None, depth: int) -> None:
        """asyncssh could follow ProxyJump itself, but would not ask for a jump host's one-time code."""
        config = await asyncio.to_thread(self._read_config, host, given)
        jumps = config.get("ProxyJump")
        if jumps and not self._hops:
            if depth > _MAX_HOPS:
                raise SetupError(f"ProxyJump leads in a circle at {host}; correct the ssh_config")
            for jump in jumps.split(","):
                address = urlsplit(f"//{jump.removeprefix('ssh://')}")
                name = jump.rpartition("@")[2].removeprefix("ssh://").removesuffix(f":{address.port}").strip("[]")
                await self._hop(name, {"port": address.port or (), "username": address.username or ()}, None, depth + 1)
        async with asyncio.timeout(CONNECT_DEADLINE) as deadline:
            answers = _Answers(host, password, self._terminal._prompt, deadline)
            options = {
                "connect_timeout": None,
                "login_timeout": 0,
                "keepalive_interval": self._terminal._keepalive,
                "keepalive_count_max": MISSED_KEEPALIVES - 1,
                "known_hosts": await asyncio.to_thread(_known_hosts, config),
                "encryption_algs": () if config.get("Ciphers") else _CIPHERS,
                "tunnel": self._hops[-1] if self._hops else None,
                **given,
                **await self._keys(config, given, answers),
            }
            try:
                connection, _ = await asyncssh.create_connection(lambda: answers, host, config=self._config, **options)
            except asyncssh.PermissionDenied:
                if answers.failure:
                    raise self._terminal._refused("the prompt failed", f"It raised {answers.failure!r}.") from None
                if answers.unanswered:
                    self._notes.append(f"{host} asks {answers.unanswered!r}, for which pass password= or prompt=")
                raise
        self._hops.append(connection)

    def _read_config(self, host: str, given: dict[str, Any]) -> Any:
        address = {name: given[name] for name in ("port", "username") if name in given}
        return asyncssh.SSHClientConnectionOptions(
            config=self._config, host=host, client_keys=None, client_certs=[], agent_identities=None, **address
        ).config

    async def _keys(self, config: Any, given: dict[str, Any], answers: _Answers) -> dict[str, Any]:
        """As ssh does, pass over a key that is missing or locked: another, or the agent, may do."""
        if given.get("client_keys", ()) is None:
            return {}
        named = given.get("client_keys") or config.get("IdentityFile")
        loop = asyncio.get_running_loop()

        async def ask_passphrase(path: str) -> str | None:
            """Called only if the server wants this key."""
            self._notes.append(f"the key {path} may have got the wrong passphrase")
            return await answers.ask(f"Enter passphrase for key '{path}': ")

        passphrase: Any = self._terminal._passphrase or (self._terminal._prompt and ask_passphrase)
        keys: list[asyncssh.SSHKeyPair] = []
        public: list[str] = []
        for path in map(os.path.expanduser, named or _DEFAULT_KEYS):
            if not await asyncio.to_thread(os.path.isfile, path):
                if named:
                    self._notes.append(f"the key {path} does not exist")
                continue
            public.append(path)
            try:
                keys += await asyncio.to_thread(
                    asyncssh.load_keypairs, [path], passphrase, config.get("CertificateFile", ()), loop=loop
                )
            except (ValueError, OSError, TypeError, AttributeError) as error:
                self._notes.append(f"the key {path} was not used ({error}); pass its passphrase= or use the agent")
        return {
            "client_keys": keys,  # With none, asyncssh still tries the agent and the default keys.
            "agent_identities": public if public and config.get("IdentitiesOnly") else None,
        }

    def _translate(self, error: Exception) -> CeruleanError:
        terminal = self._terminal
        match error:
            case CeruleanError():
                return error
            case asyncssh.HostKeyNotVerifiable():
                return terminal._untrusted(error.reason)
            case asyncssh.Error() if _is_refusal(error):
                words = "; ".join([error.reason, *self._notes])
                return terminal._refused(words, "Check the user name, and the key, agent or password.")
            case socket.gaierror():
                return terminal._unresolved(str(error))
            case TimeoutError():
                return terminal._unreachable(f"no answer within {CONNECT_DEADLINE} s")
            case asyncssh.KeyExchangeFailed() | ValueError() | OSError(filename=str()):
                return SetupError(f"the SSH settings for {terminal._where} do not work ({error}); correct them")
        return terminal._unreachable(str(error))


def _is_refusal(error: asyncssh.Error) -> bool:
    return isinstance(error, asyncssh.PermissionDenied) or "authentication failures" in error.reason


def _known_hosts(config: Any) -> asyncssh.SSHKnownHosts:
    """Missing files count as empty, and `UserKnownHostsFile none` does not turn the check off."""
    names = config.get("UserKnownHostsFile", _DEFAULT_KNOWN_HOSTS[:1]) or []
    names = [*names, *(config.get("GlobalKnownHostsFile", _DEFAULT_KNOWN_HOSTS[1:]) or [])]
    return asyncssh.read_known_hosts([path for path in map(os.path.expanduser, names) if os.path.isfile(path)])
