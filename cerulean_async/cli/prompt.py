"""Asking for passphrases and one-time codes on the terminal, wherever the standard streams lead."""

import asyncio
import os
import termios

from cerulean_async.text import printable

_TERMINAL = "/dev/tty"
_LOCAL_MODES = 3
_one_at_a_time = asyncio.Lock()
_passphrases: dict[str, str] = {}


def is_possible() -> bool:
    try:
        os.close(os.open(_TERMINAL, os.O_RDWR))
    except OSError:
        return False
    return True


async def ask(question: str) -> str:
    """An `SshTerminal`'s `prompt`. A key's passphrase is kept, so that a reconnect needs nobody at the keyboard."""
    async with _one_at_a_time:
        answer = _passphrases.get(question) or await _read_unseen("\n".join(map(printable, question.splitlines())))
        if question.startswith("Enter passphrase for key"):
            _passphrases[question] = answer
        return answer


async def _read_unseen(question: str) -> str:
    """`getpass` would hold a thread that Ctrl-C cannot end, and leave the echo off."""
    with open(os.open(_TERMINAL, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as terminal:  # noqa: ASYNC230
        before, unseen = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
        unseen[_LOCAL_MODES] &= ~termios.ECHO
        termios.tcsetattr(terminal, termios.TCSAFLUSH, unseen)
        try:
            terminal.write(question.encode())
            while (line := terminal.read(4096)) is None:  # noqa: ASYNC110  (macOS cannot watch /dev/tty)
                await asyncio.sleep(0.05)
        finally:
            termios.tcsetattr(terminal, termios.TCSAFLUSH, before)
            terminal.write(b"\n")
    return os.fsdecode(line).removesuffix("\n")
