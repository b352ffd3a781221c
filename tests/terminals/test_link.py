"""The two SSH terminals on a link that fails."""

import asyncio
import contextlib
import os
import signal
import time

import pytest

from cerulean_async import ConnectionLostError, DeadlineError, OpenSshTerminal
from tests.kit.processes import holdings, is_alive
from tests.kit.relay import DOWN, UP
from tests.kit.waiting import until


async def answers(terminal):
    """The first call after a cut may be the one that finds out."""
    try:
        return await terminal.run("echo back") == (0, "back\n", "")
    except ConnectionLostError:
        return await terminal.run("echo back") == (0, "back\n", "")


async def test_a_cut_raises_ends_the_command_and_the_next_call_reconnects(reach, relay, folder):
    async with reach(relay) as terminal:
        call = asyncio.create_task(terminal.run("echo $$ >new; mv new pid; sleep 300", working_directory=folder))
        await until((folder / "pid").exists)
        relay.cut()
        with pytest.raises(ConnectionLostError, match="may or may not have run"):
            await call
        assert (await terminal.run("echo back")).stdout == "back\n"
    assert relay.connections == 2
    await until(lambda: not is_alive((folder / "pid").read_text()))


async def test_a_link_cut_while_idle_is_replaced_by_one_login_for_all_callers(reach, relay):
    async with reach(relay) as terminal:
        await terminal.run("true")
        relay.cut()
        await until(lambda: all(shell.closed for shell in terminal._transport._pools.get()._idle))
        assert await asyncio.gather(*(terminal.run("true") for _ in range(20))) == [(0, "", "")] * 20
    assert relay.connections == 2


async def test_a_command_whose_reply_is_lost_is_not_run_again(reach, relay, folder):
    async with reach(relay) as terminal:
        await terminal.run("true")
        relay.freeze(DOWN, new_too=False)
        call = asyncio.create_task(terminal.run("echo ran >>log", working_directory=folder))
        await until((folder / "log").exists)
        relay.cut()
        with pytest.raises(ConnectionLostError):
            await call
    assert (folder / "log").read_text() == "ran\n"


async def test_a_command_is_not_run_again_when_its_ssh_is_killed(relay, folder):
    async with OpenSshTerminal(relay.alias, ssh_config=relay.ssh_config) as terminal:
        await terminal.run("true")
        [shell] = terminal._transport._pools.get()._idle
        relay.freeze(DOWN)
        call = asyncio.create_task(terminal.run("echo ran >>log", working_directory=folder))
        await until((folder / "log").exists)
        os.kill(shell._transport.get_pid(), signal.SIGKILL)
        await until(lambda: shell.exit_code)
        relay.thaw()
        await asyncio.gather(call, return_exceptions=True)
    assert (folder / "log").read_text() == "ran\n"


async def test_half_a_reply_is_not_a_result(reach, relay):
    async with reach(relay) as terminal:
        await terminal.run("true")
        relay.cut_after(100_000, DOWN)
        with pytest.raises(ConnectionLostError):
            await terminal.run("seq 100000")


async def test_a_request_cut_short_never_runs(reach, sshd):
    with sshd.relay() as relay:
        async with reach(relay) as terminal:
            await terminal.run("true")
            relay.cut_after(100_000, UP)
            with pytest.raises(ConnectionLostError):
                await terminal._transport.request("touch ran\n" + ": padding\n" * 20_000, timeout=60)
            await until(lambda: not sshd.processes())
    assert not (sshd.home / "ran").exists()


async def test_nothing_is_written_to_a_socket_that_has_failed(reach, relay, caplog):
    """asyncio would log a warning for each packet."""
    async with reach(relay) as terminal:
        await terminal.run("true")
        async with terminal._transport.stream("cat >/dev/null", None, timeout=60) as exchange:
            relay.cut()  # Nothing is awaited before the write, so the loop has not learnt of this.
            with contextlib.suppress(ConnectionLostError):
                await exchange.write(bytes(2**21))
            with pytest.raises(ConnectionLostError):
                await exchange.read()
    assert "raised exception" not in caplog.text


@pytest.mark.parametrize("proxy", [None, "ProxyJump", "ProxyCommand"])
async def test_hundreds_of_packets_that_arrive_at_once_do_not_break_the_link(reach, sshd, start_sshd, proxy):
    """asyncssh then has its transport pause, so that other tasks can run."""
    if proxy:
        jump = start_sshd()
        value = "jump" if proxy == "ProxyJump" else f"ssh -F {sshd.ssh_config} -W %h:%p jump"
        sshd.ssh_config.write_text(sshd.host_entry(sshd.alias, **{proxy: value}) + jump.host_entry("jump"))
    script = "mkfifo done; for i in {1..300}; do echo $i; sleep 0.002; done; echo >done"
    async with reach(sshd) as terminal, terminal._transport.stream(script, b"", timeout=60) as exchange:
        first = await exchange.read()
        (sshd.home / "done").read_text()  # This blocks the loop, while each line comes in a packet of its own.
        assert (first + await exchange.read_all()).split() == [b"%d" % number for number in range(1, 301)]


async def test_half_the_input_never_passes_for_all_of_it(reach, sshd):
    with sshd.relay() as relay:
        async with reach(relay) as terminal:
            await terminal.run("true")
            relay.cut_after(100_000, UP)
            with pytest.raises(ConnectionLostError):
                await terminal._transport.request("while read -r _; do :; done; : >whole", b"x\n" * 10**5, timeout=60)
            await until(lambda: not sshd.processes())
    assert not (sshd.home / "whole").exists()


@pytest.mark.parametrize("size", [0, 30, 1200, 1900, 2300, 2900])
async def test_a_cut_during_the_login_is_a_lost_link_and_no_refusal(reach, relay, size):
    relay.cut_after(size, DOWN)
    async with reach(relay) as terminal:
        with pytest.raises(ConnectionLostError):
            await terminal.run("seq 10000")
        assert await answers(terminal)


async def test_keepalives_find_a_frozen_link(reach, relay):
    async with reach(relay, keepalive=1) as terminal:
        await terminal.run("true")
        relay.freeze(new_too=False)
        with pytest.raises(ConnectionLostError):
            await terminal.run("true", timeout=40)
        assert (await terminal.run("echo back")).stdout == "back\n"


async def test_a_frozen_link_meets_the_deadline_and_serves_again_once_thawed(reach, relay):
    async with reach(relay) as terminal:
        await terminal.run("true")
        relay.freeze()
        for words in ("did not end within", "was not sent"):
            with pytest.raises(DeadlineError, match=words):
                await terminal.run("echo stale", timeout=0.3)
        relay.thaw()
        assert (await terminal.run("echo fresh")).stdout == "fresh\n"
    assert relay.connections == 1


async def test_closing_does_not_wait_for_a_frozen_link(reach, relay):
    before = holdings()
    async with asyncio.timeout(30), reach(relay) as terminal:
        await terminal.run("true")
        relay.freeze()
        call = asyncio.create_task(terminal.run("cat", stdin=bytes(2**23)))
        await asyncio.sleep(0)
    with pytest.raises(ConnectionLostError):
        await call
    relay.cut()
    await until(lambda: holdings() <= before, timeout=10)


async def test_cancelling_the_call_that_began_the_login_harms_no_other(reach, relay):
    relay.freeze()
    async with reach(relay) as terminal:
        first = asyncio.create_task(terminal.run("true"))
        await until(lambda: relay.connections)
        second = asyncio.create_task(terminal.run("echo second"))
        first.cancel()
        relay.thaw()
        assert (await second).stdout == "second\n"
    assert relay.connections == 1


async def test_callers_share_a_login_that_fails(reach, relay):
    """test_pool.py has the pauses between such logins."""
    relay.refuse()
    async with reach(relay) as terminal:
        errors = await asyncio.gather(*(terminal.run("true") for _ in range(20)), return_exceptions=True)
        assert {type(error) for error in errors} == {ConnectionLostError}
        assert relay.refused == 1
        relay.refuse(False)
        assert (await terminal.run("echo back")).stdout == "back\n"


async def test_a_terminal_outlives_a_restart_of_sshd(reach, sshd):
    async with reach(sshd) as terminal:
        await terminal.run("true")
        sshd.stop()
        with pytest.raises(ConnectionLostError):
            await terminal.run("true")
        with pytest.raises(ConnectionLostError, match=r"cannot connect.*Check the address"):
            await terminal.run("true")
        sshd.start()
        assert await answers(terminal)


@pytest.mark.parametrize("turns", range(3))
async def test_closing_does_not_wait_for_an_ssh_that_is_just_starting_on_a_frozen_link(relay, turns):
    async def keep_the_loop_busy():
        """So that a new ssh hands its pipes to the master before asyncio has taken them up."""
        for _ in range(8):
            time.sleep(0.08)
            await asyncio.sleep(0)

    async def close():
        for _ in range(turns):
            await asyncio.sleep(0)
        await terminal.aclose()

    terminal = OpenSshTerminal(relay.alias, ssh_config=relay.ssh_config)
    await terminal.run("true")
    relay.freeze()
    calls = asyncio.gather(terminal.run("true"), terminal.run("true"), return_exceptions=True)
    async with asyncio.timeout(25):  # Keep-alives would end it after 45 s.
        await asyncio.gather(keep_the_loop_busy(), close())
    assert {type(error) for error in await calls} == {ConnectionLostError}
