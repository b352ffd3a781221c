"""SSH through the system's own program."""

import asyncio
import math
import os
import re
import shutil
import tempfile

import attrs

from cerulean_async.errors import CeruleanError, ConnectionLostError
from cerulean_async.jobs.description import StrPath
from cerulean_async.terminals.channel import START_BASH, Channel, Link, SessionRefusedError
from cerulean_async.terminals.process import ProcessChannel
from cerulean_async.terminals.remote import CONNECT_DEADLINE, MISSED_KEEPALIVES, Address, RemoteTerminal
from cerulean_async.terminals.ssh_program import output_of, resolve, ssh_command

_LOGGED_IN = "cerulean-logged-in"
# `ssh -N` would outlive a client that is killed, so a companion ends it when its standard input closes.
_TETHERED = 'exec 3<&0; (read -r _ <&3; kill 0) >/dev/null 2>&1 & exec "$@" 3<&- </dev/null'
_ALWAYS = {"BatchMode": "yes", "ClearAllForwardings": "yes", "LogLevel": "ERROR"}
# An older ssh refuses these, so each is passed only if it shows among the resolved settings.
_WHERE_KNOWN = {"RemoteCommand": "none", "SessionType": "default", "StdinNull": "no", "ForkAfterAuthentication": "no"}
# What ssh, or the shell of its ProxyCommand, says of faults that waiting does not mend.
_MISCONFIGURED = re.compile(
    r"^usage: ssh|Bad configuration option|Unable to negotiate|too long for Unix domain socket|ControlPath too long"
    r"|exec: .*not found"
)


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

    async def _connect(self) -> Link:
        settings = await resolve(self._address)
        overrides = {name: value for name, value in _WHERE_KNOWN.items() if name.lower() in settings}
        ssh = _Ssh(self._address, _options(**_ALWAYS, **overrides))
        if "controlpath" in settings:
            borrowed = _Master(ssh, settings["controlpath"][0])
            if (await output_of(ssh.command("-S", borrowed.socket, "-O", "check"))).exit_code == 0:
                return borrowed
        self._check_not_refused()
        master = _OwnMaster(ssh, await asyncio.to_thread(tempfile.mkdtemp, prefix="cerulean-"))
        try:
            if _LOGGED_IN not in (output := await master.start(self._keepalive)):
                raise self._translate(output)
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
                f"set ControlPath in ssh_config and log in again with `ssh -fNM {self._address.host}`.",
            )
        if "Could not resolve hostname" in output:
            return self._unresolved(words)
        if faults := list(filter(_MISCONFIGURED.search, output.splitlines())):
            return self._misconfigured(faults[0].strip())
        return self._unreachable(words)


@attrs.frozen
class _Ssh:
    address: Address
    common_options: list[str]

    def command(self, *options: str) -> list[str]:
        return ssh_command(self.address, *options, *self.common_options)


class _SshChannel(ProcessChannel):
    @property
    def exited(self) -> bool:
        """An ssh that lost its link, or was killed, says nothing about the shell."""
        return self.exit_code is not None and 0 <= self.exit_code < 255


class _Master(Link):
    """A ControlMaster that somebody else runs."""

    def __init__(self, ssh: _Ssh, socket: str) -> None:
        self._ssh = ssh
        self._gone = False
        self.socket = socket.replace("%", "%%")

    @property
    def closed(self) -> bool:
        return self._gone

    async def open_channel(self) -> Channel:
        # If the master is gone or full, ssh would log in by itself. A proxy that fails prevents that.
        options = _options(ControlMaster="no", ProxyCommand="false", PermitLocalCommand="no")
        return await _SshChannel.start(*self._ssh.command("-S", self.socket, *options), START_BASH)

    def explain(self, last_words: str) -> ConnectionLostError | None:
        if "Session open refused" in last_words:
            return SessionRefusedError(f"{self._ssh.address} allows no further session")
        self._gone = True
        return None

    async def aclose(self) -> None:
        """It is not ours to close."""


class _OwnMaster(_Master):
    def __init__(self, ssh: _Ssh, folder: str) -> None:
        super().__init__(ssh, os.path.join(folder, "s"))
        self._folder = folder
        self._process: ProcessChannel | None = None

    @property
    def closed(self) -> bool:
        return self._gone or not self._process or self._process.exit_code is not None

    async def start(self, keepalive: float) -> str:
        """Log in, and return what ssh printed meanwhile."""
        options = _options(
            LogLevel="INFO",  # Some reasons for a failed login are printed only from this level.
            ControlPersist="no",
            ConnectTimeout=CONNECT_DEADLINE,
            ServerAliveInterval=math.ceil(keepalive),
            ServerAliveCountMax=MISSED_KEEPALIVES - 1,
            PermitLocalCommand="yes",
            LocalCommand=f"echo {_LOGGED_IN}",  # It runs once the socket listens.
        )
        ssh = self._ssh.command("-M", "-N", "-S", self.socket, *options)
        self._process = await ProcessChannel.start("sh", "-c", _TETHERED, "sh", *ssh)
        try:
            async with asyncio.timeout(2 * CONNECT_DEADLINE):
                return await _read_until(self._process, _LOGGED_IN)
        except TimeoutError:
            return f"no answer within {2 * CONNECT_DEADLINE} s"

    async def aclose(self) -> None:
        try:
            if self._process:
                await self._process.aclose()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)


def _options(**values: object) -> list[str]:
    return [f"-o{name}={value}" for name, value in values.items()]


async def _read_until(process: ProcessChannel, marker: str) -> str:
    output = b""
    while marker.encode() not in output and (chunk := await process.receive()):
        output += chunk[1]
    return output.decode(errors="replace")
