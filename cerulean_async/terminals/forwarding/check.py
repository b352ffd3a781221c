"""Telling a forward that can never work from a target that does not listen yet."""

import asyncio
import re
from collections.abc import Awaitable
from typing import Protocol

from cerulean_async.errors import DeadlineError, SetupError
from cerulean_async.terminals.links.base import Link
from cerulean_async.terminals.links.tunnel import NotConnectedError, Tunnel
from cerulean_async.terminals.quoting import quote

# A server refuses within a round trip. What takes longer is a connection that a firewall keeps waiting.
PROBE_TIMEOUT = 10
_UNKNOWN_NAME = re.compile(r"Name or service not known|nodename nor servname|No address associated|does not resolve")


class Machine(Protocol):
    """The machine at the far end of the link."""

    where: str

    def request(self, script: str, *, timeout: float | None) -> Awaitable[tuple[int, bytes, bytes]]:
        """Run a script there, and return its exit code, output and errors."""


async def is_listening(tunnel: Tunnel) -> bool:
    return await _probe(tunnel) is None


async def check(machine: Machine, link: Link, tunnel: Tunnel) -> bool:
    """Whether the target listens. It raises `SetupError` if the server forbids the forward or knows no such host."""
    refusal = await _probe(tunnel)
    if refusal and refusal.reason is None:
        refusal = await _explain(machine, link, tunnel)
    if refusal and refusal.forbidden:
        raise SetupError(
            f"the SSH server of {machine.where} forbids a forward to port {tunnel.port} on {tunnel.host} ({refusal}). "
            "Ask the site: this is set by AllowTcpForwarding, DisableForwarding or PermitOpen in its sshd_config, "
            "or by the options of your key."
        )
    if refusal and _UNKNOWN_NAME.search(str(refusal)):
        raise SetupError(f"{machine.where} knows no host {tunnel.host} to forward to ({refusal}). Check the name.")
    return refusal is None


async def _probe(tunnel: Tunnel) -> NotConnectedError | None:
    try:
        async with asyncio.timeout(PROBE_TIMEOUT):
            await tunnel.probe()
    except NotConnectedError as refusal:
        return refusal
    except TimeoutError:
        return NotConnectedError("no answer in time")
    return None


async def _explain(machine: Machine, link: Link, tunnel: Tunnel) -> NotConnectedError | None:
    """Find the reason that the user's own ControlMaster does not pass on.

    A forward is forbidden if the server refuses a connection that a shell there can make. While the target does not
    listen, the one port that is known to do so, that of the SSH server, stands in for it.
    """
    try:
        failure = await _connect_from_shell(machine, tunnel)
        if failure is None:
            if await is_listening(tunnel):  # The target has begun to listen meanwhile.
                return None
            return NotConnectedError("it refuses a connection that a shell there can make", forbidden=True)
        if _UNKNOWN_NAME.search(failure):
            return NotConnectedError(failure)
        _, output, _ = await machine.request('echo "$SSH_CONNECTION"', timeout=PROBE_TIMEOUT)
        if address := re.fullmatch(r"\S+ \d+ ([\w.:%-]+) (\d+)\n", output.decode(errors="replace")):
            server = link.tunnel(address[1], int(address[2]))
            if not await is_listening(server) and await _connect_from_shell(machine, server) is None:
                return NotConnectedError("it refuses even a connection to its own port", forbidden=True)
    except DeadlineError as error:
        return NotConnectedError(str(error))
    return NotConnectedError(failure)


async def _connect_from_shell(machine: Machine, tunnel: Tunnel) -> str | None:
    """Why bash on the machine cannot connect to the tunnel's target, or `None` if it can."""
    script = f"LC_ALL=C; true <{quote(f'/dev/tcp/{tunnel.host}/{tunnel.port}')}"
    exit_code, _, errors = await machine.request(script, timeout=PROBE_TIMEOUT)
    return errors.decode(errors="replace").partition("\n")[0].rpartition(": ")[2] if exit_code else None
