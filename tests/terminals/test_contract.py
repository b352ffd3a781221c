"""What depends on the link or the event loop, on all three terminals, and on both asyncio's own loop and uvloop."""

import asyncio
import hashlib
import random

import pytest

from cerulean_async import ConnectionLostError
from tests.kit.cancelling import Call, both_ways
from tests.kit.processes import holdings, is_alive
from tests.kit.waiting import until
from tests.terminals.commands import LINGER, lingering
from tests.terminals.kinds import every_terminal

pytestmark = [every_terminal, pytest.mark.usefixtures("no_error_is_logged")]


async def test_a_result_has_the_exit_code_and_both_streams(terminal):
    result = await terminal.run("echo out; printf err >&2; exit 3")
    assert (result.exit_code, result.stdout, result.stderr) == result == (3, "out\n", "err")


@pytest.mark.parametrize("own_pipes", [True, False])
async def test_a_request_gives_the_same_reply_with_and_without_pipes_of_its_own(terminal, own_pipes):
    async def request(script, stdin=b""):
        return await terminal._transport.request(script, stdin, timeout=60, own_pipes=own_pipes)

    assert await request("head -c 2; printf err >&2; exit 3", b"in, and more") == (3, b"in", b"err")
    for _ in range(20):  # The signal may come before the shell's other processes have run at all.
        assert await request("echo before; kill 0; echo after") == (143, b"before\n", b"")
    assert await request("exec >&- 2>&-; cd /; trap 'exit 5' EXIT") == (5, b"", b"")
    assert await request("echo next") == (0, b"next\n", b"")


async def test_a_command_that_kills_everything_round_it_raises_at_once(terminal):
    with pytest.raises(ConnectionLostError, match="may or may not have run"):
        await terminal.run("kill -KILL 0", timeout=30)
    assert (await terminal.run("echo next")).stdout == "next\n"


async def test_input_arrives_whole_and_then_ends(terminal):
    data = random.Random(0).randbytes(5 * 2**20)
    assert (await terminal.run("sha256sum", stdin=data)).stdout.split()[0] == hashlib.sha256(data).hexdigest()
    for text in (None, "", "é\n\n", "x" * 2**20):
        assert (await terminal.run("cat", stdin=text)).stdout == (text or "")


async def test_bytes_that_are_not_utf8_are_replaced_and_split_characters_are_whole(terminal):
    assert await terminal.run(r"printf 'a\377b\0'; printf '\376' >&2") == (0, "a\ufffdb\0", "\ufffd")
    assert (await terminal.run(r"printf '\342\230'; sleep 0.1; printf '\203'")).stdout == "☃"


async def test_much_output_on_both_streams_does_not_block(terminal):
    lines = "".join(f"{number}\n" for number in range(1, 1_000_001))
    assert await terminal.run("seq 1000000 >&2; seq 1000000") == (0, lines, lines)


@both_ways
async def test_cancelling_a_running_call_ends_its_command_and_no_other(terminal, folder, way):
    other = asyncio.create_task(terminal.run("until [ -e go ]; do sleep 0.1; done; echo ok", working_directory=folder))
    call = Call(way, terminal.run(f"trap '' TERM HUP; {LINGER}", working_directory=folder))
    pids = await lingering(folder)
    await call.cancelled()
    await until(lambda: not any(map(is_alive, pids)))
    (folder / "go").touch()
    assert (await other).stdout == "ok\n"


async def test_a_shell_that_was_reaped_while_idle_is_replaced(terminal):
    _, pid, _ = await terminal._transport.request("echo $$", timeout=60)
    await terminal._transport.request(f"(sleep 0.2; kill {int(pid)}) >/dev/null 2>&1 &", timeout=60)
    while is_alive(pid):  # The loop does not run, so the terminal cannot have heard of it.
        pass
    assert (await terminal.run("echo next")).stdout == "next\n"


async def test_closing_ends_calls_under_way_and_leaves_nothing(terminal, folder):
    before = holdings()
    shells = await asyncio.gather(*(terminal._transport.request("echo $$", timeout=60) for _ in range(4)))
    call = asyncio.create_task(terminal.run(LINGER, working_directory=folder))
    pids = [*await lingering(folder), *(pid for _, pid, _ in shells)]
    await terminal.aclose()
    with pytest.raises(ConnectionLostError):
        await call
    assert holdings() <= before
    await until(lambda: not any(map(is_alive, pids)))


@both_ways
async def test_a_cancelled_block_has_closed_its_terminal_by_the_time_it_ends(terminal, folder, way):
    async def block():
        async with terminal:
            await terminal.run(LINGER, working_directory=folder)

    before = holdings()
    call = Call(way, block())
    pids = await lingering(folder)
    await call.cancelled()
    assert holdings() <= before
    await until(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("pause", [0, 0.005, 0.03, 0.1])
async def test_closing_while_connecting_leaves_nothing(terminal, pause):
    before = holdings()
    call = asyncio.create_task(terminal.run("sleep 300"))
    await asyncio.sleep(pause)
    await terminal.aclose()
    with pytest.raises(ConnectionLostError):
        await call
    await until(lambda: holdings() <= before, timeout=10)


async def test_a_closed_terminal_can_be_used_again(terminal):
    for _ in range(2):
        assert (await terminal.run("echo again")).stdout == "again\n"
        await asyncio.gather(terminal.aclose(), terminal.aclose())
