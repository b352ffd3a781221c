"""Keys, and the records that hold them."""

import asyncio
from datetime import timedelta

import pytest

from cerulean_async import JobStatus, KeyConflictError, Outcome
from tests.kit.clusters import CHEAPEST_ROUTE


async def test_a_key_gives_the_same_job_to_everyone(cluster, scheduler):
    job = cluster.job("echo >>ran; exit 3", memory="128M", time_reserved=120)
    assert await scheduler.find("k") is None
    clients = [scheduler, scheduler, cluster.connect(), cluster.connect()]
    job_id, *others = await asyncio.gather(*(client.submit(job, key="k") for client in clients))
    assert others == [job_id] * 3
    info = await scheduler.wait(job_id)
    respelt = cluster.job("echo >>ran; exit 3", memory=128, time_reserved=timedelta(minutes=2), gpus_per_node=0)
    assert await cluster.connect().run(respelt, key="k") == info == await scheduler.find("k")
    assert await cluster.read("ran") == "\n"


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_a_key_with_another_description_is_a_conflict(cluster, scheduler):
    await scheduler.submit(cluster.job("true", environment={"A": "1"}), key="k")
    with pytest.raises(KeyConflictError) as raised:
        await scheduler.submit(cluster.job("true", environment={"A": "2"}), key="k")
    assert raised.value.key == "k"
    assert len(await scheduler.list_jobs()) == 1


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_jobs_without_a_key_are_distinct_and_get_one(cluster, scheduler):
    first, second = await asyncio.gather(scheduler.run(cluster.job("true")), scheduler.run(cluster.job("true")))
    assert first.job_id != second.job_id
    assert await scheduler.find(second.key) == second


async def test_forget_removes_the_record_the_key_and_the_default_output(cluster, scheduler):
    info = await scheduler.run(cluster.job("echo >>ran; echo kept", stdout_file="out"), key="k")
    assert await scheduler.forget(info.job_id) is True
    assert (await scheduler.list_jobs(), await scheduler.find("k")) == ([], None)
    assert await cluster.shell("find state -type f ! -name journal") == ""
    assert await cluster.read("out") == "kept\n"
    again = await scheduler.run(cluster.job("echo >>ran"), key="k")
    assert (again.outcome, await cluster.read("ran")) == (Outcome.SUCCEEDED, "\n\n")


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_forget_and_prune_spare_unfinished_jobs_and_their_parents(cluster, scheduler):
    parent, loner = await asyncio.gather(scheduler.run(cluster.job("true")), scheduler.run(cluster.job("false")))
    child = await scheduler.submit(cluster.gated_job(after=[parent.job_id]))
    assert await asyncio.gather(scheduler.forget(parent.job_id), scheduler.forget(child)) == [False, False]
    assert await scheduler.prune(timedelta(days=1)) == []
    assert await scheduler.prune(0) == [loner.job_id]
    listed = await scheduler.list_jobs()
    assert {job.job_id: job.status is JobStatus.DONE for job in listed} == {parent.job_id: True, child: False}
    await cluster.open_gate()
    await scheduler.wait(child)
    reports = []
    forgotten = await scheduler.prune(0, progress=lambda *report: reports.append(report))
    assert (sorted(forgotten), reports) == (sorted([parent.job_id, child]), [(0, 2), (2, 2)])


async def test_the_record_is_private(cluster, scheduler):
    await scheduler.run(cluster.job("true"))
    assert await cluster.shell("find state -type d -perm /077") == ""


async def test_describe_says_what_is_there(cluster, scheduler):
    found = await scheduler.describe()
    assert (found.scheduler, found.state_directory) == (cluster.kind, f"{cluster.folder}/state")
    assert found.home == (await cluster.shell("echo ~")).strip()
    assert any(character.isdigit() for character in found.version)
