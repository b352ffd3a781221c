"""The command as a user's shell starts it."""

import asyncio
import contextlib
import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from pathlib import Path
from typing import NamedTuple

from tests.kit.waiting import until

COMMAND = [sys.executable, "-m", "cerulean_async"]
GATED = ["bash", "-c", "echo begun; echo >>reached; while [[ -e reached && ! -e gate ]]; do sleep 0.1; done; echo over"]


class Result(NamedTuple):
    stdout: str
    stderr: str


class Shell:
    """`settings` are those of `connect`, and reach the command as variables."""

    def __init__(self, folder, url=None, **settings):
        self.folder = folder
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("CERULEAN_")}
        self.variables |= {"PYTHONPATH": str(Path(__file__).parents[2]), "PYTHONWARNINGS": "error"}
        for name, value in {"on": url, **settings}.items():
            self.variables |= {f"CERULEAN_{name.upper()}": str(value)} if value else {}

    @contextlib.asynccontextmanager
    async def start(self, *words, env=(), before=(), **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        process = await asyncio.create_subprocess_exec(
            *before,
            *COMMAND,
            *words,
            cwd=self.folder,
            env=self.variables | dict(env),
            start_new_session=True,  # Away from the terminal on which the tests may run.
            **streams,
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                process.kill()
            await process.communicate()

    async def __call__(self, *words, code=0, **options):
        async with self.start(*words, **options) as process:
            return await finish(process, code)

    async def json(self, *words, **options):
        return json.loads((await self(*words, "--json", **options)).stdout)

    async def submit(self, *words):
        return (await self("submit", *words)).stdout.removesuffix("\n")

    @contextlib.asynccontextmanager
    async def on_a_terminal(self, *words, **streams):
        """Of 80 columns."""
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        os.set_blocking(ours, False)
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, **streams}
        adopt = ["bash", "-c", ': <>"$0"; exec "$@"', os.ttyname(theirs)]  # A session owns the first one it opens.
        with open(ours, "r+b", buffering=0) as keyboard, open(theirs, "rb", buffering=0):
            async with self.start(*words, before=adopt, env={"COLUMNS": ""}, **streams) as process:
                yield Screen(process, keyboard)


class Screen:
    def __init__(self, process, keyboard):
        self.process, self._keyboard, self._seen = process, keyboard, b""

    @property
    def text(self):
        """Without colours."""
        while data := self._keyboard.read(4096):
            self._seen += data
        return re.sub(r"\x1b\[\d+m|\r", "", self._seen.decode(errors="replace"))

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._keyboard)[3] & termios.ECHO)

    async def answer(self, question, keys):
        await until(lambda: question in self.text)
        self._keyboard.write(keys.encode())


async def finish(process, code):
    result = Result(*map(os.fsdecode, await process.communicate()))
    assert process.returncode == code, result
    assert not re.search("Traceback|Exception ignored|never retrieved", result.stderr), result.stderr
    return result
