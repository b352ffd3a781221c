"""SSH through the system's own program."""

import asyncio
import math
import os
import re
import shutil
import tempfile

from cerulean_async.errors import CeruleanError, ConnectionLostError, SetupError
from cerulean_async.jobs.description import StrPath
from cerulean_async.terminals.channel import START_BASH, Channel, Link, SessionRefusedError
from cerulean_async.terminals.process import ProcessChannel
from cerulean_async.terminals.remote import CONNECT_DEADLINE, MISSED_KEEPALIVES, RemoteTerminal

_LOGGED_IN = "cerulean-logged-in"
# `ssh -N` would outlive a client that is killed, so a companion ends it when its standard input closes.
_TETHERED = 'exec 3<&0; (read -r _ <&3; kill 0) >/dev/null 2>&1 & exec "$@" 3<&- </dev/null'


class OpenSshTerminal(RemoteTerminal):
    """Runs commands through the system's `ssh`, so that all that it can do works: Kerberos, hardware keys, and a
    ControlMaster that you opened with a one-time code. Without a live master it starts a private one. It never asks.

    Args:
        host: A name, an address, or an alias from the configuration.
        ssh_config: A file to read in place of `~/.ssh/config`.
        keepalive: Seconds between signs of life. After three have gone unanswered, the link counts as lost.
    """

    def __init__(
        self,
        host: str,
        port: int | None = None,
        *,
        username: str | None = None,
        ssh_config: StrPath | None = None,
        keepalive: float = 15,
    ) -> None:
        super().__init__(host, port, username, ssh_config, keepalive)

    def _ssh(self, *options: str) -> list[str]:
        command = ["ssh", "-T", "-x", *options]
        for flag, value in (("-F", self._ssh_config), ("-p", self._port), ("-l", self._username)):
            if value:
                command += [flag, str(value)]
        fixed = _options(BatchMode="yes", RemoteCommand="none", ClearAllForwardings="yes", LogLevel="ERROR")
        return [*command, *fixed, "--", self._host]

    async def _connect(self) -> Link:
        exit_code, settings = await _output_of(self._ssh("-G"))
        if exit_code:
            raise SetupError(f"ssh does not accept the settings for {self._where}: {settings.strip()}")
        if configured := re.search(r"^controlpath (.+)$", settings, re.MULTILINE):
            borrowed = _Master(self, configured[1].replace("%", "%%"))
            if (await _output_of(self._ssh("-S", borrowed.socket, "-O", "check")))[0] == 0:
                return borrowed
        self._check_not_refused()
        master = _OwnMaster(self, await asyncio.to_thread(tempfile.mkdtemp, prefix="cerulean-"))
        try:
            await master.start()
        except BaseException:
            await master.aclose()
            raise
        return master

    def _translate(self, output: str) -> CeruleanError:
        words = " ".join(line.strip() for line in output.splitlines()[-3:]) or "ssh gave no reason"
        if "Host key verification failed" in output:
            return self._untrusted(words)
        if re.search(r"Permission denied \(|authentication failures", output):
            return self._refused(
                words,
                "Check the user name and the key or agent. If the site asks for a password or a one-time code, "
                f"set ControlPath in ssh_config and log in again with `ssh -fNM {self._host}`.",
            )
        if "Could not resolve hostname" in output:
            return self._unresolved(words)
        return self._unreachable(words)


class _SshChannel(ProcessChannel):
    @property
    def exited(self) -> bool:
        """An ssh that lost its link, or was killed, says nothing about the shell."""
        return self.exit_code is not None and 0 <= self.exit_code < 255


class _Master(Link):
    """A ControlMaster that somebody else runs."""

    def __init__(self, terminal: OpenSshTerminal, socket: str) -> None:
        self._terminal = terminal
        self._gone = False
        self.socket = socket

    @property
    def closed(self) -> bool:
        return self._gone

    async def open_channel(self) -> Channel:
        # If the master is gone or full, ssh would log in by itself. A proxy that fails prevents that.
        options = _options(ControlMaster="no", ProxyCommand="false", PermitLocalCommand="no")
        return await _SshChannel.start(*self._terminal._ssh("-S", self.socket, *options), START_BASH)

    def explain(self, last_words: str) -> ConnectionLostError | None:
        if "Session open refused" in last_words:
            return SessionRefusedError(f"{self._terminal._where} allows no further session")
        self._gone = True
        return None

    async def aclose(self) -> None:
        """It is not ours to close."""


class _OwnMaster(_Master):
    def __init__(self, terminal: OpenSshTerminal, folder: str) -> None:
        super().__init__(terminal, os.path.join(folder, "s").replace("%", "%%"))
        self._folder = folder
        self._process: ProcessChannel | None = None

    @property
    def closed(self) -> bool:
        return self._gone or not self._process or self._process.exit_code is not None

    async def start(self) -> None:
        options = _options(
            ControlPersist="no",
            ConnectTimeout=CONNECT_DEADLINE,
            ServerAliveInterval=math.ceil(self._terminal._keepalive),
            ServerAliveCountMax=MISSED_KEEPALIVES - 1,
            PermitLocalCommand="yes",
            LocalCommand=f"echo {_LOGGED_IN}",  # It runs once the socket listens.
        )
        ssh = self._terminal._ssh("-M", "-N", "-S", self.socket, *options)
        self._process = await ProcessChannel.start("sh", "-c", _TETHERED, "sh", *ssh)
        try:
            async with asyncio.timeout(2 * CONNECT_DEADLINE):
                output = await _read_until(self._process, _LOGGED_IN)
        except TimeoutError:
            output = f"no answer within {2 * CONNECT_DEADLINE} s"
        if _LOGGED_IN not in output:
            raise self._terminal._translate(output)

    async def aclose(self) -> None:
        try:
            if self._process:
                await self._process.aclose()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)


def _options(**values: object) -> list[str]:
    return [f"-o{name}={value}" for name, value in values.items()]


async def _read_until(process: ProcessChannel, marker: str | None) -> str:
    output = b""
    while not (marker and marker.encode() in output) and (chunk := await process.receive()):
        output += chunk[1]
    return output.decode(errors="replace")


async def _output_of(command: list[str]) -> tuple[int | None, str]:
    process = await ProcessChannel.start(*command)
    try:
        async with asyncio.timeout(CONNECT_DEADLINE):
            output = await _read_until(process, None)
    except TimeoutError:
        raise ConnectionLostError(f"ssh did not answer within {CONNECT_DEADLINE} s") from None
    finally:
        await process.aclose()
    return process.exit_code, output
