"""Terminals in programs that do not close them."""

import asyncio
import gc
import subprocess
import sys
import textwrap

import pytest

import cerulean_async
from tests.kit import testbed
from tests.kit.processes import holdings, is_alive
from tests.kit.waiting import until

REMOTE = f"({testbed.SSH_HOST!r}, ssh_config={str(testbed.SSH_CONFIG)!r})"
each_terminal = pytest.mark.parametrize(
    "make",
    [
        pytest.param("LocalTerminal()", id="local"),
        pytest.param(f"SshTerminal{REMOTE}", id="ssh", marks=pytest.mark.daemon("sshd")),
        pytest.param(f"OpenSshTerminal{REMOTE}", id="openssh", marks=pytest.mark.daemon("sshd")),
    ],
)


def program(text):
    imports = "import asyncio, gc\nfrom cerulean_async import *\n"
    return [sys.executable, "-X", "dev", "-W", "error", "-c", imports + textwrap.dedent(text)]


def output_of(text):
    result = subprocess.run(program(text), capture_output=True, text=True, check=False)
    complaints = [line for line in result.stderr.splitlines() if not line.startswith("Executing <")]  # A busy machine.
    assert (result.returncode, complaints) == (0, [])
    return result.stdout


@each_terminal
def test_a_terminal_reconnects_under_a_second_asyncio_run(make):
    pids = output_of(f"""
        terminal = {make}
        for _ in range(2):
            print(int(asyncio.run(terminal._transport.request("echo $$", timeout=60))[1]))
    """).split()
    assert len(set(pids)) == 2
    asyncio.run(until(lambda: not any(map(is_alive, pids))))


@each_terminal
def test_a_program_that_never_closes_ends_quietly(make, folder):
    assert "hello" in output_of(f"""
        async def main():
            terminal = {make}
            scheduler = DirectScheduler(terminal, state_directory="{folder}/state")
            await scheduler.describe()
            print(await terminal.run("echo hello"))
        asyncio.run(main())
    """)


@each_terminal
def test_a_terminal_that_is_dropped_just_before_the_loop_ends_is_closed_all_the_same(make):
    pids = output_of(f"""
        import warnings
        warnings.filterwarnings("ignore", ".* was dropped without being closed")
        async def main(turns):
            terminal = {make}
            print(int((await terminal._transport.request("echo $$", timeout=60))[1]))
            del terminal
            for _ in range(turns):
                await asyncio.sleep(0)
        for turns in range(1, 6):
            asyncio.run(main(turns))
            gc.collect()
    """).split()
    assert len(pids) == 5
    asyncio.run(until(lambda: not any(map(is_alive, pids))))


async def until_collected(before):
    def is_back_to_before():
        gc.collect()
        return holdings() <= before

    await until(is_back_to_before, timeout=30)


@each_terminal
async def test_a_dropped_terminal_is_closed_with_a_warning(make):
    before = holdings()
    terminal = eval(make, vars(cerulean_async))
    _, pid, _ = await terminal._transport.request("echo $$", timeout=60)
    with pytest.warns(ResourceWarning, match="Terminal for .* was dropped without being closed"):  # noqa: PT031
        del terminal
        await until_collected(before)
    await until(lambda: not is_alive(pid))


async def test_a_dropped_scheduler_is_closed_with_a_warning_and_its_terminal_too(tmp_path):
    before = holdings()
    scheduler = cerulean_async.connect("direct", state_directory=tmp_path)
    await scheduler.describe()
    with pytest.warns(ResourceWarning, match="was dropped without being closed"):  # noqa: PT031
        del scheduler
        await until_collected(before)


async def test_a_terminal_that_only_its_call_refers_to_is_not_closed_under_it(folder):
    before = holdings()
    wait = "touch began; until [ -e go ]; do sleep 0.05; done; echo whole"
    call = asyncio.create_task(cerulean_async.LocalTerminal().run(wait, working_directory=folder))
    await until((folder / "began").exists)
    gc.collect()
    with pytest.warns(ResourceWarning):  # noqa: PT031
        (folder / "go").touch()
        assert (await call).stdout == "whole\n"
        await until_collected(before)


@each_terminal
def test_a_program_may_end_with_a_call_under_way(make, folder):
    output_of(f"""
        import os
        async def main():
            call = asyncio.create_task({make}.run("echo $$ >{folder}/new; mv {folder}/new {folder}/pid; sleep 300"))
            while not os.path.exists("{folder}/pid"):
                await asyncio.sleep(0.02)
        asyncio.run(main())
    """)
    asyncio.run(until(lambda: not is_alive((folder / "pid").read_text())))


@each_terminal
async def test_a_killed_program_takes_its_commands_and_its_ssh_with_it(make, folder):
    command = f"echo $$ >{folder}/new; mv {folder}/new {folder}/pid; sleep 300"
    with subprocess.Popen(program(f"asyncio.run({make}.run({command!r}))")) as client:
        await until((folder / "pid").exists)
        children = subprocess.run(["pgrep", "-P", str(client.pid)], capture_output=True, text=True).stdout.split()
        client.kill()
    await until(lambda: not any(map(is_alive, [(folder / "pid").read_text(), *children])))


def test_constructors_do_no_io_and_importing_loads_no_ssh_library():
    assert "False" in output_of("""
        import sys
        LocalTerminal(), SshTerminal("alpha", ssh_config="/missing"), OpenSshTerminal("alpha", ssh_config="/missing")
        print("asyncssh" in sys.modules)
    """)
