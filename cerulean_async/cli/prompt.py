"""Asking on the terminal: for consent, and for passphrases and one-time codes even if the streams are redirected."""

import asyncio
import os
import select
import sys
import termios

import click

from cerulean_async.text import printable

_TERMINAL = "/dev/tty"
_LOCAL_MODES = 3  # The place of the echo flag in the list that `tcgetattr` returns.
_one_at_a_time = asyncio.Lock()
_passphrases: dict[str, str] = {}


def is_possible() -> bool:
    """Return whether this process has a terminal on which to ask."""
    try:
        os.close(os.open(_TERMINAL, os.O_RDWR))
    except OSError:
        return False
    return True


async def ask(question: str) -> str:
    """Serve as an `SshTerminal`'s `prompt`. A key's passphrase is kept, so that a reconnect needs nobody to type it."""
    async with _one_at_a_time:
        shown = "\n".join(map(printable, question.splitlines()))
        answer = _passphrases.get(question) or await _read_without_echo(shown)
        if question.startswith("Enter passphrase for key"):  # These are OpenSSH's words, which `SshTerminal` shares.
            _passphrases[question] = answer
        return answer


async def confirm(question: str) -> bool:
    """Ask on standard error, and read yes or no from standard input. `click.confirm` would keep Ctrl-C from acting."""
    click.echo(f"{question} [y/N] ", nl=False, err=True)
    while not select.select([sys.stdin], [], [], 0)[0]:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    return os.read(sys.stdin.fileno(), 4096).strip().lower() in (b"y", b"yes")


async def _read_without_echo(question: str) -> str:
    """Ask, and read one line. `getpass` would hold a thread that Ctrl-C cannot end, and leave the echo off."""
    with open(os.open(_TERMINAL, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as terminal:  # noqa: ASYNC230
        original = termios.tcgetattr(terminal)
        without_echo = termios.tcgetattr(terminal)
        without_echo[_LOCAL_MODES] &= ~termios.ECHO
        termios.tcsetattr(terminal, termios.TCSAFLUSH, without_echo)
        try:
            terminal.write(question.encode())
            # This polls because an event loop on macOS cannot watch /dev/tty.
            while (line := terminal.read(4096)) is None:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        finally:
            termios.tcsetattr(terminal, termios.TCSAFLUSH, original)
            terminal.write(b"\n")
    return os.fsdecode(line).removesuffix("\n")
