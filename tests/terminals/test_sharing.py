"""Long calls on a terminal leave room for the engine's requests. test_pool.py has the rules in detail."""

import asyncio
import contextlib

import pytest

from cerulean_async import DeadlineError, DirectScheduler, JobDescription, LocalTerminal, Outcome, RemotePath
from cerulean_async.terminals.pool import MAX_SHELLS
from tests.kit.waiting import until


@contextlib.asynccontextmanager
async def hanging(call, count, folder, *, running=None):
    """Make `count` calls that never end, and wait until `running` of them have begun."""
    began = folder / f"began-{call.__name__}"
    calls = [asyncio.create_task(call(f"echo >>{began}; sleep 300", timeout=300)) for _ in range(count)]
    try:
        await until(lambda: began.exists() and began.stat().st_size >= (running or count))
        yield
        assert not any(task.done() for task in calls)
    finally:
        for task in calls:
            task.cancel()
        await asyncio.wait(calls)


async def answer_to_the_engine(terminal):
    async with asyncio.timeout(25):
        return (await terminal._transport.request("echo room", timeout=60))[1]


async def test_a_job_is_cancelled_while_long_commands_run_and_more_are_queued(folder):
    async with LocalTerminal() as terminal, DirectScheduler(terminal, state_directory=folder) as scheduler:
        job_id = await scheduler.submit(JobDescription(command="sleep 300"))
        async with hanging(terminal.run, 2 * MAX_SHELLS, folder, running=MAX_SHELLS), asyncio.timeout(60):
            await scheduler.cancel(job_id)
            assert (await scheduler.wait(job_id)).outcome is Outcome.CANCELLED


async def test_the_engine_has_a_shell_wherever_the_server_allows_two(reach, start_sshd):
    sshd = start_sshd(MaxSessions=4)
    async with reach(sshd) as terminal, hanging(terminal.run, MAX_SHELLS, sshd.home, running=3):
        assert await answer_to_the_engine(terminal) == b"room\n"


async def test_the_engine_gets_its_shell_back_after_a_request_has_timed_out(reach, start_sshd):
    sshd = start_sshd(MaxSessions=2)
    async with reach(sshd) as terminal, hanging(terminal.run, MAX_SHELLS, sshd.home, running=1):
        await answer_to_the_engine(terminal)
        with pytest.raises(DeadlineError):
            await terminal._transport.request("sleep 300", timeout=0.5)
        assert await answer_to_the_engine(terminal) == b"room\n"


async def test_streams_leave_the_engine_its_shell(reach, start_sshd):
    sshd = start_sshd(MaxSessions=2)

    async def stream(script, timeout):
        async with terminal._transport.stream(script, b"", timeout=timeout) as exchange:
            await exchange.read_all()

    async with reach(sshd) as terminal, hanging(stream, 4, sshd.home, running=1):
        assert await answer_to_the_engine(terminal) == b"room\n"


async def test_work_on_files_queues_with_commands_and_not_with_the_engine(reach, start_sshd):
    sshd = start_sshd(MaxSessions=2)
    async with reach(sshd) as terminal:
        async with hanging(terminal.run, 1, sshd.home):
            path = RemotePath(terminal, "file")
            work = asyncio.gather(path.write_text("text"), path.parent.exists())
            for _ in range(3):
                assert await answer_to_the_engine(terminal) == b"room\n"
            assert not (sshd.home / "file").exists()
        await work
    assert (sshd.home / "file").read_text() == "text"
