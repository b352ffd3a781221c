"""`Terminal.run`: what the shell and the pool do with a command, which is the same on every terminal."""

import asyncio
from datetime import timedelta
from pathlib import Path

import pytest

from cerulean_async import ConnectionLostError, DeadlineError, InvalidInputError, OutputLimitError
from cerulean_async.terminals.pool import MAX_SHELLS
from cerulean_async.terminals.protocol import MAX_OUTPUT
from tests.kit.cancelling import Call, both_ways
from tests.kit.processes import is_alive
from tests.kit.waiting import until
from tests.terminals.commands import LINGER, lingering
from tests.terminals.kinds import every_terminal, on_terminals

pytestmark = pytest.mark.usefixtures("no_error_is_logged")

AWKWARD = [
    "",
    " ",
    "a b",
    "it's",
    '"',
    "$HOME",
    "`id`",
    "$(id)",
    "a\\b\\",
    "a!b",
    "1\n2\n",
    "\r\t",
    "*",
    "~",
    "-n",
    "é☃",
]


async def test_every_way_of_ending_is_a_result(terminal):
    endings = {"true": 0, "exit 137": 137, "exit 255": 255, "kill -9 $$": 137, "no-such-command": 127, "if (": 2}
    assert {command: (await terminal.run(command)).exit_code for command in endings} == endings


async def test_a_command_may_end_its_own_process_group(terminal):
    assert await terminal.run("echo before; sleep 300 & kill 0; wait", timeout=30) == (143, "before\n", "")


async def test_an_interrupt_that_misses_the_commands_pipes_still_ends_the_request(terminal):
    """Under load, `kill -INT 0` can come before those exist. Here it goes to the two halves of the request alone."""
    with pytest.raises(ConnectionLostError):
        await terminal.run("kill -INT $(pgrep -P $(ps -o ppid= -p $(ps -o pgid= -p $$)))", timeout=30)
    assert (await terminal.run("echo next", timeout=30)).stdout == "next\n"


async def test_arguments_arrive_byte_for_byte(terminal):
    result = await terminal.run(r"printf '%s\0'", [*AWKWARD, 7, Path("a b")])
    assert result.stdout.split("\0") == [*AWKWARD, "7", "a b", ""]


async def test_a_path_as_the_command_is_not_code(terminal, folder):
    program = folder / "it's a; program"
    program.write_text('#!/bin/sh\necho "got $1"\n')
    program.chmod(0o755)
    assert (await terminal.run(program, ["x y"])).stdout == "got x y\n"


async def test_commands_start_at_home_or_in_the_working_directory(terminal, folder):
    (odd := folder / "-a 'b' $c\né").mkdir()
    home = (await terminal.run("echo ~")).stdout
    assert (await terminal.run("pwd", working_directory=odd)).stdout == f"{odd}\n"
    assert (await terminal.run("pwd")).stdout == (await terminal.run("pwd", working_directory="~/")).stdout == home


async def test_a_missing_working_directory_runs_nothing(terminal, folder):
    result = await terminal.run("touch", [folder / "ran"], working_directory=folder / "missing")
    assert result.exit_code != 0
    assert "missing" in result.stderr
    assert not (folder / "ran").exists()


async def test_unread_input_does_not_reach_the_next_command(terminal):
    assert await terminal.run("head -c 4", stdin="echo injected\n" * 100_000) == (0, "echo", "")
    assert await terminal.run("cat") == (0, "", "")


async def test_commands_do_not_affect_one_another(terminal):
    look = 'pwd; umask; echo "$LEAK"; type -t leak; echo $-'
    before = await terminal.run(look)
    await terminal._transport.request(
        "cd /; umask 777; export LEAK=1; leak() { :; }; set -eu; exec >&- 2>&-", timeout=60
    )
    assert await terminal.run(look) == before


@pytest.mark.parametrize(
    ("terminal", "redirection"),
    [
        pytest.param("local", "", id="local-stdout"),
        pytest.param("local", ">&2", id="local-stderr"),
        pytest.param("ssh", "", id="ssh-stdout", marks=pytest.mark.daemon("sshd")),
    ],
    indirect=["terminal"],
)
async def test_a_flood_of_a_gigabyte_is_stopped_at_the_limit(terminal, folder, redirection):
    """`OpenSshTerminal` reads from a child process, just as `LocalTerminal` does."""
    flood = f"echo $$ >pid; for i in {{1..64}}; do head -c {2**24} /dev/zero {redirection}; echo $i >>sent; done"
    with pytest.raises(OutputLimitError, match="send its output to a file"):
        await terminal.run(flood, working_directory=folder, timeout=200)
    await until(lambda: not is_alive((folder / "pid").read_text()))
    assert len((folder / "sent").read_text().split()) * 2**24 <= 2 * MAX_OUTPUT
    assert (await terminal.run("echo next")).stdout == "next\n"


async def test_a_detached_process_does_not_hold_up_the_result(terminal):
    pid = (await terminal.run("sleep 60 >/dev/null 2>&1 & echo $!", timeout=30)).stdout.strip()
    assert (await terminal.run("kill", [pid])).exit_code == 0


@every_terminal
async def test_concurrent_calls_each_get_their_own_answer(terminal):
    results = await asyncio.gather(*(terminal.run(f"cat; echo e{n} >&2; exit {n}", stdin=f"o{n}") for n in range(60)))
    assert results == [(n, f"o{n}", f"e{n}\n") for n in range(60)]


async def test_a_slow_command_does_not_hold_up_others(terminal, folder):
    slow = asyncio.create_task(
        terminal.run("touch began; until [ -e go ]; do sleep 0.1; done", working_directory=folder)
    )
    await until((folder / "began").exists)
    await terminal.run("touch go", working_directory=folder)
    assert (await slow).exit_code == 0


async def test_a_time_out_raises_and_ends_the_command(terminal, folder):
    await terminal.run("true")
    with pytest.raises(DeadlineError, match="within 2 s") as caught:
        await terminal.run(LINGER, working_directory=folder, timeout=timedelta(seconds=2))
    assert isinstance(caught.value, TimeoutError)
    pids = await lingering(folder)
    await until(lambda: not any(map(is_alive, pids)))
    assert (await terminal.run("echo next")).stdout == "next\n"


@both_ways
async def test_a_call_cancelled_in_the_queue_never_runs(terminal, folder, way):
    hold = "echo >>held; until [ -e go ]; do sleep 0.2; done"
    holders = asyncio.gather(*(terminal.run(hold, working_directory=folder) for _ in range(MAX_SHELLS)))
    await until(lambda: (folder / "held").exists() and (folder / "held").stat().st_size == MAX_SHELLS)
    cancelled, kept = (Call(way, terminal.run("touch", [folder / name])) for name in ("cancelled", "kept"))
    await asyncio.sleep(0)
    await cancelled.cancelled()
    (folder / "go").touch()
    await asyncio.gather(holders, kept.task)
    assert (folder / "kept").exists()
    assert not (folder / "cancelled").exists()


@both_ways
@on_terminals("local", "ssh")
async def test_cancelling_at_any_turn_of_the_loop_spoils_no_later_call(terminal, way):
    for turns in range(2 * MAX_SHELLS):
        call = Call(way, terminal.run("echo stale"))
        for _ in range(turns):
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call.task])
        assert (await terminal.run("echo", [turns])).stdout == f"{turns}\n"
    assert not terminal._transport._pools.get()._busy


@pytest.mark.parametrize(
    ("field", "call"),
    [
        ("command", {"command": " "}),
        ("command", {"command": ["ls"]}),
        ("command", {"command": "a\0b"}),
        ("arguments", {"arguments": "abc"}),
        (r"arguments\[1\]", {"arguments": ["a", None]}),
        (r"arguments\[0\]", {"arguments": ["\0"]}),
        (r"arguments\[0\]", {"arguments": ["x" * 2**17]}),
        ("command", {"command": "x" * 2**17}),
        ("stdin", {"stdin": 5}),
        ("stdin", {"stdin": "\ud800"}),
        ("working_directory", {"working_directory": ""}),
        ("timeout", {"timeout": -1}),
        ("timeout", {"timeout": "soon"}),
    ],
)
async def test_bad_input_names_the_field_before_anything_is_started(terminal, field, call):
    with pytest.raises(InvalidInputError, match=f"^{field}: "):
        await terminal.run(**{"command": "true", **call})
    assert not terminal._transport._pools._held
