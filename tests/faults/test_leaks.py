"""Nothing is left after `aclose`, and nothing piles up before it."""

import asyncio
import collections
import gc
import subprocess
import sys
from pathlib import Path

import pytest

from cerulean_async import CeruleanError, DirectScheduler, LocalTerminal, Outcome
from tests.kit.processes import holdings, is_alive
from tests.kit.relay import UP
from tests.kit.waiting import is_empty, until
from tests.kit.witness import relayed


async def drain(iterator):
    async for _ in iterator:
        pass


def calls_of_every_kind(cluster, scheduler, job_id):
    return [
        asyncio.create_task(call)
        for call in (
            scheduler.wait(job_id),
            scheduler.run(cluster.gated_job(), key="run"),
            drain(scheduler.as_completed([job_id])),
            drain(scheduler.follow(job_id)),
            scheduler.submit_many([cluster.gated_job()] * 2, key="many"),
            scheduler.get_info(job_id),
            scheduler.find("run"),
            scheduler.list_jobs(),
            scheduler.forget(job_id),
            scheduler.prune(3600),
        )
    ]


async def endings(calls):
    """Each call has its answer or one of our errors, and none hangs."""
    async with asyncio.timeout(30):
        results = await asyncio.gather(*calls, return_exceptions=True)
    assert all(isinstance(result, CeruleanError) or not isinstance(result, BaseException) for result in results)
    return results


@pytest.mark.on("direct", "direct+ssh", "direct+openssh", "slurm+ssh")
async def test_closing_ends_every_call_and_leaves_no_task_channel_child_or_shell(cluster):
    await cluster.shell("true")
    before = holdings()
    scheduler = cluster.connect(prefix=f"echo $$ >>{cluster.folder}/shells; {cluster.options['prefix']}")
    job_id = await scheduler.submit(cluster.gated_job())
    calls = calls_of_every_kind(cluster, scheduler, job_id)
    await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    await scheduler.aclose()
    assert all(isinstance(result, CeruleanError) for result in (await endings(calls))[:4])
    assert holdings() <= before
    shells = Path(cluster.folder, "shells").read_text().split()
    await until(lambda: list(filter(is_alive, shells)), is_empty)

    await cluster.open_gate()
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED


@pytest.mark.on("direct+ssh", "direct+openssh")
@pytest.mark.parametrize("fault", ["frozen", "down"])
async def test_closing_on_a_broken_link_ends_every_call_and_does_not_log_in_again(cluster, fault):
    with relayed(cluster) as (relay, url, options):
        before = holdings()
        scheduler = cluster.connect(url, **options)
        job_id = await scheduler.submit(cluster.gated_job())
        if fault == "frozen":
            relay.freeze(UP)
        else:
            relay.refuse()
            relay.cut()
        calls = calls_of_every_kind(cluster, scheduler, job_id)
        await until(lambda: relay.refused or scheduler.terminal._transport._pools.get()._busy)
        async with asyncio.timeout(30):
            await scheduler.aclose()
        await endings(calls)
        relay.cut()
        await until(lambda: holdings() - before, is_empty, timeout=10)
        assert not scheduler.terminal._transport._pools._held


async def test_a_scheduler_leaves_nothing_running_on_a_terminal_that_it_was_given(tmp_path):
    async with LocalTerminal() as terminal:
        await terminal.run("true")
        before = asyncio.all_tasks()
        async with DirectScheduler(terminal, state_directory=tmp_path) as scheduler:
            await scheduler.prune(0)
        pool = terminal._transport._pools.get()
        await until(lambda: asyncio.all_tasks() == before, timeout=10)
        assert pool._idle
        assert not pool._busy


@pytest.mark.on("direct+ssh")
async def test_a_scheduler_that_nobody_waits_on_goes_idle(cluster):
    with relayed(cluster) as (relay, url, options):
        async with cluster.connect(url, **options) as scheduler:
            job_id = await scheduler.submit(cluster.gated_job())
            with pytest.raises(TimeoutError):
                await scheduler.wait(job_id, timeout=0.3)
            async for _ in scheduler.as_completed([job_id, await scheduler.submit(cluster.job("true"))]):
                break

            def at_work():
                names = {task.get_name() for task in asyncio.all_tasks()}
                return {name for name in names if name.startswith("cerulean:")} - {"cerulean:keeper"}

            await until(at_work, is_empty, timeout=20)
            assert relay.connections == 1


def is_ours(thing):
    return str(type(thing).__module__).startswith("cerulean_async")


def census(root, without):
    """How many of our objects, and entries in containers, can be reached from `root` other than through `without`."""
    seen, todo, entries = {id(without)}, [root], 0
    while todo:
        thing = todo.pop()
        ours = is_ours(thing)
        if id(thing) in seen or not (ours or isinstance(thing, dict | list | set | tuple | collections.deque)):
            continue
        seen.add(id(thing))
        entries += 1 if ours else 1 + len(thing)
        todo += gc.get_referents(thing)
    return entries


@pytest.mark.on("direct")
async def test_a_long_lived_service_does_not_grow_with_the_jobs_it_has_finished(cluster, scheduler):
    async def serve(round_number):
        async def one(number):
            key = f"{round_number}-{number}"
            job_id = (await scheduler.run(cluster.job("echo output"), key=key)).job_id
            await asyncio.gather(scheduler.get_info(job_id), scheduler.cancel(job_id), drain(scheduler.follow(job_id)))

        await asyncio.gather(*map(one, range(20)))
        await drain(scheduler.as_completed(await scheduler.submit_many([cluster.job("true")] * 10)))
        await scheduler.list_jobs()
        engine = scheduler._backend.engine
        await until(lambda: not engine.connection.tasks._tasks)
        gc.collect()
        # The latest listing is left out. It has all of the account's jobs, so its size depends on what else runs.
        latest = engine.status._queue._latest
        return census(engine, without=latest), sum(map(is_ours, gc.get_objects())) - len(latest.rows)

    first = await serve(0)
    async with cluster.connect() as another_program:
        await another_program.submit_many([cluster.gated_job()] * 10)
    _, last = [await serve(number) for number in (1, 2)]
    # Sixty jobs lie between the two, and a few shells more or fewer.
    assert last[0] - first[0] < 40
    assert last[1] - first[1] < 40


PROGRAM = """
import asyncio, os, signal, sys
from cerulean_async import JobDescription, connect

scheduler = connect({url!r}, **{options!r})
job = JobDescription(command={command!r}, working_directory={folder!r})

async def main():
    run = asyncio.create_task(scheduler.run(job))
    while not os.path.exists({folder!r} + "/gate.reached"):
        await asyncio.sleep(0.05)
    if sys.argv[1] == "interrupted":
        signal.raise_signal(signal.SIGINT)
        await asyncio.gather(run)

try:
    asyncio.run(main())
except KeyboardInterrupt:
    pass
assert not scheduler.terminal._transport._pools._held
"""


@pytest.mark.on("direct+ssh", "direct", "direct+openssh", how=["interrupted", "returns"])
async def test_a_program_that_ends_unclosed_during_a_run_cancels_the_job_and_exits_quietly(cluster, scheduler, how):
    options = {name: str(value) if isinstance(value, Path) else value for name, value in cluster.options.items()}
    text = PROGRAM.format(
        url=cluster.url, options=options, command=cluster.gated_job().command, folder=str(cluster.folder)
    )
    result = subprocess.run([sys.executable, "-W", "error", "-c", text, how], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    [job] = await scheduler.list_jobs()
    assert (await scheduler.wait(job.job_id, timeout=30)).outcome is Outcome.CANCELLED
