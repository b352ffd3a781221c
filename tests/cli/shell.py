"""Ways to run the command: as a process, on a terminal, or inside the test's own process."""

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
from unittest import mock

import pytest

from cerulean_async.cli import event_loop, main, prompt
from tests.kit.waiting import until

COMMAND = [sys.executable, "-m", "cerulean_async"]
GATED = ["bash", "-c", "echo begun; echo >>reached; while [[ -e reached && ! -e gate ]]; do sleep 0.1; done; echo over"]


class Result(NamedTuple):
    stdout: str
    stderr: str


class Shell:
    """Starts the command as a user's shell does. `settings` are those of `connect`, and reach it as variables."""

    def __init__(self, folder, url=None, **settings):
        self.folder = folder
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("CERULEAN_")}
        self.variables |= {"PYTHONPATH": str(Path(__file__).parents[2]), "PYTHONWARNINGS": "error"}
        self.cluster_file = Path(folder, "clusters.toml")
        self.variables["CERULEAN_CONFIG"] = str(self.cluster_file)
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

    async def as_a_process(self, *words, code=0, **options):
        """Run the command to its end, which must be the exit code `code`."""
        async with self.start(*words, **options) as process:
            return await finish(process, code)

    __call__ = as_a_process

    async def json(self, *words, **options):
        return json.loads((await self(*words, "--json", **options)).stdout)

    async def submit(self, *words):
        return (await self("submit", *words)).stdout.removesuffix("\n")

    @contextlib.asynccontextmanager
    async def on_a_terminal(self, *words, **streams):
        """Start the command on a terminal of 80 columns, and yield its `Screen`."""
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        os.set_blocking(ours, False)
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, **streams}
        adopt = ["bash", "-c", ': <>"$0"; exec "$@"', os.ttyname(theirs)]  # A session owns the first one it opens.
        with open(ours, "r+b", buffering=0) as keyboard, open(theirs, "rb", buffering=0):
            async with self.start(*words, before=adopt, env={"COLUMNS": ""}, **streams) as process:
                yield Screen(process, keyboard)


class InProcessShell(Shell):
    """A call runs the command in a thread of this process, which saves starting Python and importing the package.

    It borrows the process's streams, variables and folder, so calls must not overlap. What concerns signals, pipes,
    terminals or encodings needs `start`, `on_a_terminal` or `as_a_process`, which start a real process.
    """

    def __init__(self, capfdbinary, folder, url=None, **settings):
        super().__init__(folder, url, **settings)
        self._capture = capfdbinary

    async def __call__(self, *words, code=0, env=()):
        with (
            mock.patch.dict(os.environ, self.variables | dict(env), clear=True),
            mock.patch.object(event_loop, "_CANCELLING_SIGNALS", ()),  # Only the main thread can catch signals.
            mock.patch.object(prompt, "is_possible", return_value=False),  # The tests may run on a terminal.
            contextlib.chdir(self.folder),
        ):
            self._capture.readouterr()
            exit_code = await asyncio.to_thread(_exit_code_of, [os.fspath(word) for word in words])
        result = Result(*map(os.fsdecode, self._capture.readouterr()))
        assert exit_code == code, result
        return result


def _exit_code_of(words):
    with pytest.raises(SystemExit) as raised:
        main(words, prog_name="cerulean")
    return raised.value.code


class Screen:
    """What a process on a terminal has shown, and a keyboard to answer it."""

    def __init__(self, process, keyboard):
        self.process, self._keyboard, self._seen = process, keyboard, b""

    @property
    def text(self):
        """All that has been shown so far, without colours."""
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
