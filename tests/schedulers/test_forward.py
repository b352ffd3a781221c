"""`Scheduler.forward`. The jobs here run on this machine, so the test itself plays their server.

tests/site/test_forward.py has a server on another host, and a job that moves.
"""

import asyncio

import pytest

from cerulean_async import (
    DirectScheduler,
    InvalidInputError,
    JobInfo,
    JobStateError,
    JobStatus,
    LocalTerminal,
    UnknownJobError,
)
from cerulean_async.schedulers import forward
from tests.kit.processes import holdings
from tests.kit.tcp import Server, ask, is_refused
from tests.kit.waiting import is_empty, until
from tests.kit.watching import in_background, start_gated


@pytest.fixture
def server():
    with Server() as server:
        yield server


async def ask_job(scheduler, job_id, port):
    async with scheduler.forward(job_id, port) as local_port:
        return await ask(local_port)


async def test_the_port_leads_to_the_job_until_that_ends(cluster, scheduler, server):
    job_id = await scheduler.submit(cluster.gated_job())
    async with scheduler.forward(job_id, server.port) as port:
        assert await ask(port) == b""
        async with server.serving():
            assert await ask(port) == b"hello"
            await cluster.open_gate()
            await until(lambda: is_refused(port))
    with pytest.raises(JobStateError, match=f"job {job_id} has ended as SUCCEEDED"):
        await ask_job(scheduler, job_id, server.port)


@pytest.mark.on("direct")
async def test_entering_waits_for_the_job_to_start_or_to_be_cancelled(cluster, scheduler, server):
    parent = await start_gated(cluster, scheduler, "parent")
    child, other = [await scheduler.submit(cluster.gated_job(after=[parent])) for _ in range(2)]
    async with server.serving(), in_background(ask_job(scheduler, child, server.port)) as asking:
        async with in_background(ask_job(scheduler, other, server.port)) as in_vain:
            await scheduler.cancel(other)
            with pytest.raises(JobStateError, match="has ended as CANCELLED"):
                await in_vain
        assert not asking.done()
        await cluster.open_gate("parent")
        assert await asking == b"hello"


@pytest.mark.on("direct")
async def test_closing_a_scheduler_that_shares_its_terminal_closes_the_forward(cluster, server):
    scheduler = DirectScheduler(cluster.terminal, state_directory=cluster.options["state_directory"])
    job_id = await start_gated(cluster, scheduler)
    await scheduler.aclose()
    before = {held for held in holdings() if held.startswith("task")}
    async with scheduler.forward(job_id, server.port) as port:
        await scheduler.aclose()
        await until(lambda: is_refused(port), timeout=30)
        await until(lambda: len(asyncio.all_tasks()) - 1 - len(before), is_empty)


async def test_the_port_follows_a_job_that_has_moved_between_two_polls(tmp_path, server, monkeypatch):
    node = "127.0.0.2"

    async def watch(job_id):
        yield JobInfo(job_id=job_id, status=JobStatus.RUNNING, nodes=(node,))
        await asyncio.Event().wait()

    async def tell_address(reader, writer):
        await reader.read()
        writer.write(writer.get_extra_info("sockname")[0].encode())

    async with (
        server.serving(tell_address, "127.0.0.1"),
        server.serving(tell_address, "127.0.0.2"),
        LocalTerminal() as terminal,
        DirectScheduler(terminal, state_directory=tmp_path, poll_interval=0.1) as scheduler,
    ):
        monkeypatch.setattr(forward, "REWATCH_AFTER", 0.1)
        monkeypatch.setattr(scheduler._backend, "watch", watch)
        async with scheduler.forward("1", server.port) as port:
            assert await ask(port) == b"127.0.0.2"
            node = "127.0.0.1"
            await until(lambda: ask(port), lambda answer: answer == b"127.0.0.1")


async def test_a_bad_port_and_an_unknown_job_are_named(tmp_path):
    async with LocalTerminal() as terminal, DirectScheduler(terminal, state_directory=tmp_path) as scheduler:
        with pytest.raises(InvalidInputError, match="port: must be from 1 to 65535"):
            scheduler.forward("1", 65536)
        with pytest.raises(UnknownJobError):
            await ask_job(scheduler, "1", 80)
