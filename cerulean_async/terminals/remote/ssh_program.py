"""The system's `ssh` program: its command line, and the settings that it resolves for a host."""

import asyncio
import re
from subprocess import CompletedProcess

from cerulean_async.errors import ConnectionLostError, SetupError
from cerulean_async.terminals.links.process import ProcessChannel
from cerulean_async.terminals.remote.base import CONNECT_TIMEOUT, SshAddress

# An older ssh prints these keywords under their former names.
_NEW_NAMES = {"pubkeyacceptedkeytypes": "pubkeyacceptedalgorithms"}

ResolvedConfig = dict[str, list[str]]
"""For each keyword of ssh_config, in lower case, the rest of each of its lines."""


def ssh_command(address: SshAddress, *options: str) -> list[str]:
    command = ["ssh", "-T", "-x", *options]
    for flag, value in (("-F", address.ssh_config), ("-p", address.port), ("-l", address.username)):
        if value:
            command += [flag, str(value)]
    return [*command, "--", address.host]


async def resolve_config(address: SshAddress) -> ResolvedConfig:
    """The settings in force for `address`, from `ssh -G`, which makes no connection."""
    output = await run_ssh(ssh_command(address, "-G"))
    if re.search(r"option -- '?G", output.stderr):
        raise SetupError("this machine's ssh has no option -G; install OpenSSH 6.8 or later")
    if output.returncode:
        raise SetupError(f"ssh does not accept the settings for {address}: {output.stderr.strip()}")
    settings: ResolvedConfig = {}
    for line in output.stdout.splitlines():
        keyword, _, value = line.partition(" ")
        settings.setdefault(_NEW_NAMES.get(keyword, keyword.lower()), []).append(value)
    if "hostname" not in settings:
        raise SetupError(f"ssh -G printed no settings for {address}; install OpenSSH 6.8 or later")
    return settings


async def run_ssh(command: list[str]) -> CompletedProcess[str]:
    """Run a short `ssh` command that makes no login, such as `ssh -G`."""
    process = await ProcessChannel.start(*command)
    stdout, stderr = bytearray(), bytearray()
    try:
        process.write_eof()
        async with asyncio.timeout(CONNECT_TIMEOUT):
            while chunk := await process.receive():
                is_stderr, data = chunk
                (stderr if is_stderr else stdout).extend(data)
    except TimeoutError:
        raise ConnectionLostError(f"ssh did not answer within {CONNECT_TIMEOUT} s") from None
    finally:
        await process.aclose()
    assert process.exit_code is not None
    return CompletedProcess(
        command, process.exit_code, stdout.decode(errors="surrogateescape"), stderr.decode(errors="replace")
    )
