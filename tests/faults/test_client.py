"""The client is killed, or races another."""

import asyncio
import contextlib

import pytest

from cerulean_async import KeyConflictError, Outcome
from tests.kit.client import client_process, submit_all
from tests.kit.relay import DOWN, UP
from tests.kit.waiting import until
from tests.kit.witness import (
    HeldSubmit,
    final_runs,
    relayed,
    submissions,
    witness,
    witness_fields,
)


def jobs_and_an_array(cluster, count):
    jobs = {f"job{number}": witness_fields(cluster, f"job{number}") for number in range(count)}
    once = dict.fromkeys([*jobs, "task0", "task1"], 1)
    return {**jobs, "array": [witness_fields(cluster, f"task{number}") for number in range(2)]}, once


@pytest.mark.on("direct+ssh", "slurm+ssh", stage=["reply", "request"])
async def test_a_killed_clients_keys_give_the_same_jobs(cluster, scheduler, stage):
    jobs, once = jobs_and_an_array(cluster, 2)
    with relayed(cluster) as (relay, url, options):
        async with client_process(url, cluster.options | options) as client:
            if stage == "request":
                relay.cut_after(3000, UP)
                relay.refuse()
            else:
                relay.freeze(DOWN)
            client.submit(jobs)
            await until(lambda: relay.cuts or submissions(cluster))
    earlier = submissions(cluster)
    job_ids = await submit_all(scheduler, jobs)
    assert await final_runs(cluster) == once
    assert earlier <= submissions(cluster)
    assert len(submissions(cluster)) == len(jobs)
    assert await submit_all(cluster.connect(), jobs) == job_ids


@pytest.mark.on("slurm+ssh")
@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_client_killed_inside_the_submit_command_is_waited_for(cluster, when):
    held = HeldSubmit(cluster, when)
    async with client_process(cluster.url, cluster.options | {"prefix": held.prefix}) as client:
        client.submit({"key": witness_fields(cluster, "job")})
        await held.reached()
    scheduler = cluster.connect(prefix=held.prefix)
    again = asyncio.gather(scheduler.submit(witness(cluster, "job"), key="key"), scheduler.find("key"))
    await held.more_requests(10, again)
    held.release()
    job_id, found = await again
    assert found.job_id == job_id
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED
    assert (held.calls, await final_runs(cluster)) == (1, {"job": 1})


@pytest.mark.on("direct", "direct+openssh", "slurm")
async def test_a_job_outlives_the_client_that_started_it(cluster, scheduler):
    command = cluster.gated_job(then="exit 3").command
    async with client_process(cluster.url, cluster.options) as client:
        client.submit({"key": {"command": command, "working_directory": cluster.folder}})
        job_id = (await client.job_ids())["key"]
        await until(lambda: cluster.exists("gate.reached"), interval=0.2)
    await cluster.open_gate()
    assert (await scheduler.wait(job_id)).exit_code == 3


@pytest.mark.on("direct", "slurm+ssh")
async def test_processes_that_race_on_keys_get_the_same_jobs(cluster):
    jobs, once = jobs_and_an_array(cluster, 6)
    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(client_process(cluster.url, cluster.options)) for _ in range(2)]
        for client in clients:
            client.submit(jobs)
        first, second = [await client.job_ids() for client in clients]
    assert first == second
    assert await final_runs(cluster) == once


@pytest.mark.on("direct")
async def test_the_claim_on_a_key_has_one_winner_however_close_the_race(cluster):
    """Each racer is held between finding the key free and claiming it, by a `printf` that is slow to write."""
    barrier = f"{cluster.folder}/barrier"
    prefix = (
        "printf() { if [[ $2 == cerulean-record* ]]; then echo >>BARRIER; until (($(wc -l <BARRIER) > 1)); do "
        'sleep 0.01; done; fi; builtin printf "$@"; }'
    ).replace("BARRIER", barrier)
    racers = [cluster.connect(prefix=prefix) for _ in range(2)]
    first, second = await asyncio.gather(*(racer.submit(witness(cluster, "job"), key="key") for racer in racers))
    assert await cluster.read(barrier) == "\n\n"
    assert first == second
    assert await final_runs(cluster) == {"job": 1}


@pytest.mark.on("direct")
async def test_of_two_descriptions_that_race_on_a_key_one_is_refused(cluster):
    racers = [cluster.connect() for _ in range(2)]
    await asyncio.gather(*(racer.describe() for racer in racers))
    calls = (racer.submit(witness(cluster, name), key="key") for racer, name in zip(racers, "ab", strict=True))
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(result) for result in results} == {str, KeyConflictError}
    assert await final_runs(cluster) == {"a" if isinstance(results[0], str) else "b": 1}
