"""What a login with asyncssh offers a server: keys, and answers to its questions."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, cast

import asyncssh
from asyncssh.public_key import load_identities

from cerulean_async.errors import Hint, Message
from cerulean_async.jobs import checks
from cerulean_async.terminals.remote.base import CONNECT_TIMEOUT
from cerulean_async.terminals.ssh.config import HostConfig, in_each_home
from cerulean_async.terminals.ssh.settings import Prompt

Passphrase = str | Callable[[str], Awaitable[str | None]] | None

_DEFAULT_KEYS = [f"~/.ssh/id_{kind}" for kind in ("ed25519", "ecdsa", "rsa")]


class AuthResponder(asyncssh.SSHClient):
    """Answers one server's questions for a password or a code, each only once: a repeat means a wrong answer."""

    def __init__(self, host: str, password: str | None, prompt: Prompt | None, deadline: asyncio.Timeout) -> None:
        self._host = host
        self._password = password
        self._prompt = prompt
        self._deadline = deadline
        self._asked: set[str] = set()
        self._challenged = False
        self._given_up = False
        self.prompt_error: Exception | None = None
        self.notes: list[str] = []
        """What may explain it if the server refuses the login."""

    def auth_completed(self) -> None:
        self._prompt = None  # The connection keeps this object, and a prompt may keep a dropped terminal alive.

    async def ask_passphrase(self, path: str) -> str | None:
        """Ask the user to unlock a key. asyncssh calls this only if the server wants that key."""
        self.notes.append(f"the key {path} may have got the wrong passphrase")
        return await self._ask_user(f"Enter passphrase for key '{path}': ")

    async def _ask_user(self, question: str) -> str | None:
        if not self._prompt:
            if question.strip():
                hint = Hint("password", "pass password= or prompt=")
                self.notes.append(Message(f"{self._host} asks {question.strip()!r}, for which ", hint))
            return None
        self._deadline.reschedule(None)  # A person may take their time.
        try:
            return checks.text(await self._prompt(question), "the answer")
        except Exception as error:
            self.prompt_error = error
            return None
        finally:
            self._deadline.reschedule(asyncio.get_running_loop().time() + CONNECT_TIMEOUT)

    async def _answer(self, question: str, instructions: str = "") -> str | None:
        is_password = question.lower().strip().endswith("password:") and "one-time" not in question.lower()
        topic = "password" if is_password else question
        if self._given_up or topic in self._asked:
            self._given_up = True
            return None
        self._asked.add(topic)
        if is_password and self._password is not None:
            return self._password
        answer = await self._ask_user(f"{instructions}\n{question}".lstrip())
        self._given_up = answer is None
        return answer

    async def password_auth_requested(self) -> str | None:
        return await self._answer(f"{self._host}'s password: ")

    def kbdint_auth_requested(self) -> str | None:
        """Agree to keyboard-interactive authentication, but only once. To asyncssh, "" is yes and `None` is no."""
        if self._challenged or self._given_up:
            return None
        self._challenged = True
        return ""

    async def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str] | None:
        answers = [await self._answer(question, instructions) for question, _ in prompts]
        return None if None in answers else cast(list[str], answers)


def key_options(
    config: HostConfig,
    given: Sequence[str] | None,
    passphrase: Passphrase,
    notes: list[str],
    loop: asyncio.AbstractEventLoop,
) -> dict[str, Any]:
    """asyncssh's arguments for the `given` key files, or else the configured ones. It reads files, and so blocks.

    As ssh does, it passes over a key that is missing or locked: another, or the agent, may do. It adds why to `notes`.
    """
    if given is not None and not given:
        return {"client_keys": None}
    named = given or config.identity_files
    certificates = [path for name in config.certificate_files for path in _existing(name)]
    keys: list[asyncssh.SSHKeyPair] = []
    public_files = list(certificates)
    for name in named or _DEFAULT_KEYS:
        if named and not _existing(name):
            notes.append(f"the key {name} does not exist")
        public_files += [path for suffix in ("", ".pub", "-cert.pub") for path in _existing(name + suffix)]
        for path in _existing(name):
            try:
                keys += asyncssh.load_keypairs([path], cast(Any, passphrase), certificates, loop=loop)
            except (ValueError, OSError, TypeError, AttributeError) as error:
                hint = Hint("passphrase", "pass its passphrase=")
                notes.append(Message(f"the key {path} was not used ({error}); ", hint, " or use the agent"))
    identities = [key.public_data for key in keys]
    for path in public_files:
        with contextlib.suppress(ValueError, OSError):
            identities += load_identities([path])
    return {
        "client_keys": keys,  # Given an empty list, asyncssh still tries the agent and the default keys.
        "client_certs": certificates,
        "agent_identities": identities if config.identities_only else None,
    }


def _existing(name: str) -> list[str]:
    return list(filter(os.path.isfile, in_each_home(name)))
