"""Machines with an old bash, an old ssh, BusyBox's tools, or without a tool."""

import asyncio
import os
import shutil
import signal

import pytest

from cerulean_async import (
    DirectScheduler,
    JobDescription,
    LocalTerminal,
    OpenSshTerminal,
    Outcome,
    SetupError,
    SshTerminal,
)
from tests.kit.processes import is_alive
from tests.kit.tools import every_bash, use_bash, use_busybox
from tests.kit.waiting import until


@pytest.fixture
def replace(tmp_path, monkeypatch):
    """Puts a script first on PATH, in which `$real` is the program that it replaces."""

    def replace(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\nreal={shutil.which(name)}\n{script}\n")
        (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return replace


@every_bash
async def test_a_command_can_be_ended_by_term(bash, tmp_path, monkeypatch):
    use_bash(bash, tmp_path, monkeypatch)
    async with LocalTerminal() as terminal:
        assert (await terminal.run("kill $$; echo survived"))[:2] == (128 + signal.SIGTERM, "")


@every_bash
async def test_a_cancelled_direct_job_gets_term(bash, tmp_path, monkeypatch):
    use_bash(bash, tmp_path, monkeypatch)
    command = "trap 'touch told; exit' TERM; touch began; sleep 300 & wait"
    async with LocalTerminal() as terminal, DirectScheduler(terminal, state_directory=tmp_path / "state") as scheduler:
        job_id = await scheduler.submit(JobDescription(command=command, working_directory=tmp_path))
        await until((tmp_path / "began").exists)
        await scheduler.cancel(job_id)
        assert (await scheduler.wait(job_id)).outcome is Outcome.CANCELLED
    await until((tmp_path / "told").exists, timeout=30)


async def test_commands_run_and_end_with_busyboxs_tools(tmp_path, monkeypatch):
    use_busybox(tmp_path, monkeypatch)
    async with LocalTerminal() as terminal:
        assert "BusyBox" in (await terminal.run("head --help 2>&1")).stdout
        for size in (0, 1, 4097, 3_000_000):
            assert await terminal.run("cat; echo err >&2; exit 3", stdin="x" * size) == (3, "x" * size, "err\n")
            assert await terminal.run("echo unread", stdin="x" * size) == (0, "unread\n", "")
        call = asyncio.create_task(terminal.run("echo $$ >new; mv new pid; sleep 300", working_directory=tmp_path))
        await until((tmp_path / "pid").exists)
        call.cancel()
        await until(lambda: not is_alive((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(
    ("tool", "script"),
    [("head", "echo 'head: invalid option -- c' >&2; exit 1"), ("cat", "exit 127")],
    ids=["head without -c", "no cat"],
)
async def test_a_tool_that_every_request_needs_is_named_at_first_contact(replace, tool, script):
    replace(tool, script)
    async with LocalTerminal() as terminal:
        with pytest.raises(SetupError, match=f"`{tool}.*` does not work on this machine"):
            await terminal.run("cat", stdin="text")


async def test_an_ssh_before_7_6_is_given_no_option_that_it_lacks(replace, reach, sshd):
    """It says what OpenSSH 7.4 says."""
    replace(
        "ssh",
        """
        newer='remotecommand|sessiontype|stdinnull|forkafterauthentication'
        if option=$(echo "$*" | grep -Eio "$newer"); then
            echo "command-line: line 0: Bad configuration option: $option" >&2; exit 255
        fi
        case " $* " in *" -G "*) $real "$@" | grep -Ev "^($newer) "; exit ;; esac
        exec $real "$@"
        """,
    )
    async with reach(sshd) as terminal:
        assert await terminal.run("id -un") == (0, f"{sshd.user}\n", "")


async def test_an_ssh_before_6_8_is_named_where_it_is_needed(replace, sshd):
    replace("ssh", "echo 'unknown option -- G' >&2; echo 'usage: ssh [-1246AaCfgKkMNnqsTtVvXxYy]' >&2; exit 255")
    async with OpenSshTerminal(sshd.alias, ssh_config=sshd.ssh_config) as terminal:
        with pytest.raises(SetupError, match=r"OpenSSH 6\.8 or later"):
            await terminal.run("true")
    async with SshTerminal(sshd.alias, ssh_config=sshd.ssh_config) as terminal:
        assert await terminal.run("id -un") == (0, f"{sshd.user}\n", "")


async def test_a_temporary_folder_too_deep_for_a_socket_is_no_outage(sshd, tmp_path, monkeypatch):
    (deep := tmp_path / ("x" * 100)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(deep))
    async with OpenSshTerminal(sshd.alias, ssh_config=sshd.ssh_config) as terminal:
        with pytest.raises(SetupError, match="too long"):
            await terminal.run("true")
