"""A request that waits on the machine, and gives its shell to other calls."""

import asyncio

import pytest

from cerulean_async import DeadlineError, LocalTerminal
from cerulean_async.terminals import transport_of
from tests.kit.tools import every_bash, use_bash
from tests.kit.waiting import until
from tests.kit.watching import in_background

UNTIL_STOPPED = "echo $$; read -r _; echo stopped"


def long_request(terminal, script, timeout=60):
    return transport_of(terminal).long_request(script, duration=600, timeout=timeout)


@every_bash
async def test_the_shell_serves_on_whether_the_script_is_stopped_or_ends_by_itself(bash, folder, monkeypatch):
    use_bash(bash, folder, monkeypatch)
    async with LocalTerminal() as terminal:
        output = bytearray()
        stopped = long_request(terminal, UNTIL_STOPPED)
        async with in_background(stopped.run(output.extend)) as running:
            await until(lambda: output)
            stopped.stop()
            stopped.stop()
            assert await running == (0, b"")
        ending = long_request(terminal, "echo $$; echo trouble >&2; exit 3")
        assert await ending.run(output.extend) == (3, b"trouble\n")
        ending.stop()

        _, shell, _ = await transport_of(terminal).request("echo $$; cat", b"input", timeout=60)
        pid = shell.split()[0]
        assert [*output.split(), *shell.split()] == [pid, b"stopped", pid, pid, b"input"]


async def test_it_gives_way_where_the_server_allows_one_session(reach, start_sshd):
    sshd = start_sshd(MaxSessions=1)
    async with reach(sshd) as terminal:
        output = bytearray()
        async with in_background(long_request(terminal, UNTIL_STOPPED).run(output.extend)) as running:
            await until(lambda: output)
            assert (await terminal.run("echo room")).stdout == "room\n"
            assert await running == (0, b"")
    assert sshd.logins == 1


async def test_two_that_share_one_session_do_not_keep_it_from_other_calls(reach, start_sshd):
    async with reach(start_sshd(MaxSessions=1)) as terminal:
        output = bytearray()

        async def one_after_another():
            while True:
                await long_request(terminal, UNTIL_STOPPED).run(output.extend)

        async with in_background(one_after_another()), in_background(one_after_another()), asyncio.timeout(60):
            await until(lambda: output.count(b"stopped") >= 2)
            assert (await terminal.run("echo room")).stdout == "room\n"


async def test_a_script_that_does_not_stop_is_ended(terminal):
    await terminal.run("true")
    output = bytearray()
    request = long_request(terminal, "echo begun; sleep 300", timeout=0.5)
    async with in_background(request.run(output.extend)) as running, asyncio.timeout(60):
        await until(lambda: output)
        request.stop()
        with pytest.raises(DeadlineError):
            await running
