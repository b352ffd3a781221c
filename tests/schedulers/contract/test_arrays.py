"""`submit_many`: a list of jobs goes in as arrays, whose tasks are jobs like any other."""

import asyncio
import re

import pytest

from cerulean_async import InvalidInputError, JobStatus, KeyConflictError, Outcome
from tests.kit.clusters import CHEAPEST_ROUTE, ONE_OF_EACH
from tests.kit.waiting import until


def arrays_among(job_ids):
    return {re.match(r"\d+", job_id)[0] for job_id in job_ids}


async def test_tasks_may_differ_in_all_but_resources_and_come_back_in_order(cluster, scheduler):
    await cluster.shell("mkdir 0 1 2 3 4 5")
    jobs = [
        cluster.job(
            'echo "$CERULEAN_ARRAY_INDEX $CERULEAN_JOB_ID $V ${PWD##*/}"; sh -c \'exit "$0"\'',
            number,
            name=f"task {number}",
            environment={"V": f"v{number}"},
            working_directory=cluster.folder / str(number),
            time_reserved=600 if number % 2 else 1200,
        )
        for number in range(6)
    ]
    job_ids = await scheduler.submit_many(iter(jobs))
    assert len(arrays_among(job_ids)) == 2
    infos = await asyncio.gather(*map(cluster.connect().wait, job_ids))
    assert [(info.job_id, info.name, info.exit_code) for info in infos] == [
        (job_id, f"task {number}", number) for number, job_id in enumerate(job_ids)
    ]
    for number, info in enumerate(infos):
        assert await cluster.read(info.stdout_file) == f"{number} {info.job_id} v{number} {number}\n"
    files = await cluster.shell("find state/v1/*/jobs -name '1.*' -o -name log-1")
    assert len(files.splitlines()) <= 2 * 4


async def test_each_task_can_be_cancelled_alone(cluster, scheduler):
    job_ids = await scheduler.submit_many([cluster.gated_job(f"gate{number}") for number in range(4)], max_running=2)
    await until(lambda: cluster.exists("gate0.reached"))
    assert await scheduler.get_status(job_ids[3]) is JobStatus.WAITING
    await asyncio.gather(scheduler.cancel(job_ids[0]), scheduler.cancel(job_ids[3]))
    await cluster.shell("touch gate1 gate2 gate3")
    outcomes = [info.outcome for info in await asyncio.gather(*map(scheduler.wait, job_ids))]
    assert outcomes == [Outcome.CANCELLED, Outcome.SUCCEEDED, Outcome.SUCCEEDED, Outcome.CANCELLED]
    assert not await cluster.exists("gate3.reached")


async def test_a_whole_array_can_be_cancelled(cluster, scheduler):
    job_ids = await scheduler.submit_many([cluster.gated_job()] * 30, max_running=1)
    await until(lambda: cluster.exists("gate.reached"))
    if cluster.through_blocking_api:  # Calls from several threads may go apart, and a task could start between them.
        await asyncio.gather(*map(scheduler.cancel, job_ids[1:]))
    await asyncio.gather(*map(scheduler.cancel, job_ids))
    assert {info.outcome async for info in scheduler.as_completed(job_ids)} == {Outcome.CANCELLED}
    assert await cluster.read("gate.reached") == "\n"


@pytest.mark.on(*ONE_OF_EACH, own_system_file=[False, True])
async def test_max_running_holds_for_the_whole_call(cluster, scheduler, own_system_file):
    fields = {"system_err_file": "err"} if own_system_file else {}
    job = cluster.job("mkdir alone && sleep 0.5 && rmdir alone", **fields)
    job_ids = await scheduler.submit_many([job] * 3, max_running=1)
    assert len(arrays_among(job_ids)) == (3 if own_system_file else 1)
    assert [info.outcome async for info in scheduler.as_completed(job_ids)] == [Outcome.SUCCEEDED] * 3


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_a_key_makes_the_call_safe_to_repeat(cluster, scheduler):
    jobs = [cluster.job(f"echo {number} >>ran", memory=100 + 100 * (number % 2)) for number in range(4)]
    first, second = await asyncio.gather(
        *(client.submit_many(jobs, key="k") for client in (scheduler, cluster.connect()))
    )
    assert first == second
    assert {info.key async for info in scheduler.as_completed(first)} == {"k"}
    assert await scheduler.submit_many(jobs, key="k") == first
    assert (await scheduler.find("k")).job_id == first[0]
    with pytest.raises(KeyConflictError):
        await scheduler.submit_many([*jobs, cluster.job("touch more")], key="k")
    assert sorted((await cluster.read("ran")).split()) == ["0", "1", "2", "3"]
    assert len(await scheduler.list_jobs()) == 4


async def test_tasks_are_forgotten_one_by_one(cluster, scheduler):
    job_ids = await scheduler.submit_many([cluster.job("echo", number) for number in range(3)], key="k")
    infos = await asyncio.gather(*map(scheduler.wait, job_ids))
    assert await scheduler.forget(job_ids[0])
    assert [await cluster.exists(info.stdout_file) for info in infos] == [False, True, True]
    assert [job.job_id for job in await scheduler.list_jobs()] == job_ids[1:]
    assert (await scheduler.find("k")).job_id == job_ids[1]
    assert await scheduler.prune(0) == job_ids[1:]
    assert await cluster.shell("find state -type f ! -name journal") == ""


@pytest.mark.on("direct")
async def test_a_bad_list_sends_nothing(cluster, scheduler):
    assert await scheduler.submit_many([]) == []
    with pytest.raises(InvalidInputError, match=r"descriptions\[1\]\.memory"):
        await scheduler.submit_many([cluster.job("true"), cluster.job("true", memory="lots")])
    with pytest.raises(InvalidInputError, match="max_running"):
        await scheduler.submit_many([cluster.job("true"), cluster.job("true", memory=5)], max_running=1)
    assert not await cluster.exists("state")
