"""`OpenSshTerminal`, which runs the system's `ssh`. Its link is a ControlMaster, and each channel is one more `ssh`."""

import asyncio
import math
import os
import re
import shutil
import tempfile

from cerulean_async.errors import CeruleanError, ConnectionLostError
from cerulean_async.jobs import StrPath
from cerulean_async.terminals.links.base import Channel, Link, SessionRefusedError
from cerulean_async.terminals.links.process import ProcessChannel
from cerulean_async.terminals.links.tunnel import NotConnectedError, Tunnel
from cerulean_async.terminals.remote.base import (
    CONNECT_TIMEOUT,
    MISSED_KEEPALIVES,
    START_BASH,
    RemoteTerminal,
    SshAddress,
)
from cerulean_async.terminals.remote.master_tunnel import MasterTunnel
from cerulean_async.terminals.remote.ssh_program import resolve_config, run_ssh, ssh_command

_LOGIN_TIMEOUT = 2 * CONNECT_TIMEOUT
_LOGGED_IN = "cerulean-logged-in"
_MAX_LAST_WORDS = 1000
# This runs its arguments, and ends them when its input closes. By itself, `ssh -N` would outlive a killed client.
_RUN_UNTIL_INPUT_ENDS = 'exec 3<&0; (read -r _ <&3; kill 0) >/dev/null 2>&1 & exec "$@" 3<&- </dev/null'
_OPTIONS = {"BatchMode": "yes", "ClearAllForwardings": "yes", "LogLevel": "ERROR"}
# An older ssh refuses these, so each is passed only if it shows among the resolved settings.
_NEWER_OPTIONS = {"RemoteCommand": "none", "SessionType": "default", "StdinNull": "no", "ForkAfterAuthentication": "no"}
# This is what ssh, or the shell of its ProxyCommand, says of faults in the settings. They are not transient.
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
        config = await resolve_config(self._address)
        newer_options = {name: value for name, value in _NEWER_OPTIONS.items() if name.lower() in config}
        options = _options(**_OPTIONS, **newer_options)
        if "controlpath" in config:
            borrowed = _ControlMaster(self._address, options, config["controlpath"][0])
            if await borrowed.is_running():
                return borrowed
        self._errors.check_not_refused()
        folder = await asyncio.to_thread(tempfile.mkdtemp, prefix="cerulean-")
        master = _PrivateControlMaster(self._address, options, folder)
        try:
            output = await master.start(self._keepalive)
            if output is None:
                raise self._errors.unreachable(f"no answer within {_LOGIN_TIMEOUT} s")
            if _LOGGED_IN not in output:
                raise self._translate(output)
        except BaseException:
            await master.aclose()
            raise
        return master

    def _translate(self, output: str) -> CeruleanError:
        """Our error for what ssh printed when its login failed."""
        reason = " ".join(line.strip() for line in output.splitlines()[-3:]) or "ssh gave no reason"
        if "Host key verification failed" in output:
            return self._errors.untrusted_host_key(reason)
        if re.search(r"Permission denied \(|authentication failures", output):
            return self._errors.refused(
                reason,
                "Check the user name and the key or agent. If the site asks for a password or a one-time code, "
                f"set ControlPath in ssh_config and log in again with `ssh -fNM {self._address.host}`.",
            )
        if "Could not resolve hostname" in output:
            return self._errors.unresolved_name(reason)
        if faults := list(filter(_MISCONFIGURED.search, output.splitlines())):
            return self._errors.misconfigured(faults[0].strip())
        return self._errors.unreachable(reason)


class _OpenSshChannel(ProcessChannel):
    """An `ssh` process that runs one remote bash through a ControlMaster."""

    @property
    def exited(self) -> bool:
        # An ssh that lost its link (255) or was killed (negative) says nothing about the shell.
        return self.exit_code is not None and 0 <= self.exit_code < 255


class _MasterProcess(ProcessChannel):
    """The `ssh` process of a private ControlMaster. It prints a line for each connection that the server refuses."""

    is_logged_in = False
    last_words = b""
    """The end of what it has printed since the login. No more is kept, as a full buffer would block the master."""

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if self.is_logged_in:
            self.last_words = (self.last_words + data)[-_MAX_LAST_WORDS:]
        else:
            super().pipe_data_received(fd, data)


class _ControlMaster(Link):
    """A link through the socket of a ControlMaster. As it is, it borrows one that the user has started."""

    def __init__(self, address: SshAddress, options: list[str], socket: str) -> None:
        self._address = address
        self._options = options
        self.socket = socket.replace("%", "%%")
        self._gone = False

    @property
    def closed(self) -> bool:
        return self._gone

    async def is_running(self) -> bool:
        """Whether the master answers. If not, the link counts as closed from then on."""
        if (await run_ssh(self._command("-O", "check"))).returncode:
            self._gone = True
            return False
        return True

    async def open_channel(self) -> Channel:
        # If the master is gone or full, ssh would log in by itself. A proxy that fails prevents that.
        options = _options(ControlMaster="no", ProxyCommand="false", PermitLocalCommand="no")
        return await _OpenSshChannel.start(*self._command(*options), START_BASH)

    def tunnel(self, host: str, port: int) -> Tunnel:
        return MasterTunnel(self, str(self._address), host, port)

    def last_refusal(self) -> NotConnectedError:
        return NotConnectedError(None)  # A master prints the reason where the user started it, and tells no client.

    def diagnose(self, output: str) -> ConnectionLostError | None:
        if "Session open refused" in output:
            return SessionRefusedError(f"{self._address} allows no further session")
        self._gone = True
        return None

    async def aclose(self) -> None:
        """Leave the master open, as it is the user's."""

    def _command(self, *options: str) -> list[str]:
        """A command line of ssh for this socket. `options` come first, and so win over the common ones."""
        return ssh_command(self._address, "-S", self.socket, *options, *self._options)


class _PrivateControlMaster(_ControlMaster):
    """A ControlMaster that the terminal starts and ends itself. Its socket lies in a temporary folder."""

    def __init__(self, address: SshAddress, options: list[str], folder: str) -> None:
        super().__init__(address, options, os.path.join(folder, "s"))
        self._folder = folder
        self._process: _MasterProcess | None = None

    @property
    def closed(self) -> bool:
        return self._gone or not self._process or self._process.exit_code is not None

    async def start(self, keepalive: float) -> str | None:
        """Log in, and return what ssh printed, which holds `_LOGGED_IN` on success. A time-out gives `None`."""
        options = _options(
            LogLevel="INFO",  # Some reasons for a failed login are printed only from this level.
            ControlPersist="no",
            ConnectTimeout=CONNECT_TIMEOUT,
            ServerAliveInterval=math.ceil(keepalive),
            ServerAliveCountMax=MISSED_KEEPALIVES - 1,
            PermitLocalCommand="yes",
            LocalCommand=f"echo {_LOGGED_IN}",  # ssh runs this once the socket listens.
        )
        ssh = self._command("-M", "-N", *options)
        self._process = await _MasterProcess.start("sh", "-c", _RUN_UNTIL_INPUT_ENDS, "sh", *ssh)
        output = b""
        try:
            async with asyncio.timeout(_LOGIN_TIMEOUT):
                while _LOGGED_IN.encode() not in output and (chunk := await self._process.receive()):
                    output += chunk[1]
        except TimeoutError:
            return None
        self._process.is_logged_in = True
        return output.decode(errors="replace")

    def last_refusal(self) -> NotConnectedError:
        last_words = self._process.last_words.decode(errors="replace") if self._process else ""
        if not (reasons := re.findall(r"channel \d+: open failed: ([^\r\n]*)", last_words)):
            return super().last_refusal()
        if reasons[-1].startswith("administratively prohibited"):
            return NotConnectedError("administratively prohibited", forbidden=True)
        return NotConnectedError(reasons[-1].removeprefix("connect failed: "))

    async def aclose(self) -> None:
        try:
            if self._process:
                await self._process.aclose()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)


def _options(**values: object) -> list[str]:
    return [f"-o{name}={value}" for name, value in values.items()]
