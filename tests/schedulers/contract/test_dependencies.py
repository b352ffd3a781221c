"""`after`: a job starts when its parents have succeeded, and otherwise never."""

import asyncio

import pytest

from cerulean_async import JobStatus, Outcome, UnknownJobError
from tests.kit.clusters import CHEAPEST_ROUTE
from tests.kit.waiting import until


async def test_a_chain_goes_on_with_the_client_gone(cluster):
    async with cluster.connect() as scheduler:
        finished = (await scheduler.run(cluster.job("true"))).job_id
        first = await scheduler.submit(cluster.gated_job(then="echo first >>order"))
        middle = await scheduler.submit_many([cluster.job("echo middle >>order", after=[first, finished])] * 2)
        last = await scheduler.submit(cluster.job("echo last >>order; touch done", after=middle))
        await until(lambda: cluster.exists("gate.reached"))
        assert await asyncio.gather(*map(scheduler.get_status, [*middle, last])) == [JobStatus.WAITING] * 3
    await cluster.open_gate()
    await until(lambda: cluster.exists("done"))
    assert (await cluster.read("order")).split() == ["first", "middle", "middle", "last"]


@pytest.mark.parametrize("fate", ["fails", "has failed", "is cancelled running", "is cancelled queued"])
async def test_descendants_of_a_parent_that_does_not_succeed_never_run(cluster, scheduler, fate):
    await assert_descendants_never_run(cluster, scheduler, fate)


@pytest.mark.on(CHEAPEST_ROUTE)  # To the scheduler, such a parent has failed like any other.
async def test_descendants_of_a_parent_that_cannot_start_never_run(cluster, scheduler):
    await assert_descendants_never_run(cluster, scheduler, "cannot start")


async def assert_descendants_never_run(cluster, scheduler, fate):
    fields = await cluster.parked(scheduler) if fate == "is cancelled queued" else {}
    job = cluster.gated_job(then="exit 3", **fields)
    if fate == "cannot start":
        job.setup, job.command = job.command, "true"
    parent = await scheduler.submit(job)
    if fate == "has failed":
        await cluster.open_gate()
        await scheduler.wait(parent)
    child = await scheduler.submit(cluster.job("touch ran", after=[parent]))
    grandchildren = await scheduler.submit_many([cluster.job("touch ran", after=[child])] * 2)
    if fate == "is cancelled running":
        await until(lambda: cluster.exists("gate.reached"))
    await (scheduler.cancel(parent) if "cancelled" in fate else cluster.open_gate())

    # The youngest first, so that nothing depends on the child having been looked at.
    observer = cluster.connect()
    for job_id in [*grandchildren, child]:
        info = await observer.wait(job_id)
        assert (info.outcome, info.exit_code, info.started_at) == (Outcome.DEPENDENCY_FAILED, None, None)
    assert parent in info.reason
    assert not await cluster.exists("ran")


async def test_a_parent_may_be_one_task_of_an_array(cluster, scheduler):
    good, bad = await scheduler.submit_many([cluster.gated_job(then="true"), cluster.gated_job(then="false")])
    parents = [[good], [bad], [good, bad]]
    children = await asyncio.gather(*(scheduler.submit(cluster.job("true", after=after)) for after in parents))
    await cluster.open_gate()
    outcomes = [info.outcome for info in await asyncio.gather(*map(scheduler.wait, children))]
    assert outcomes == [Outcome.SUCCEEDED, Outcome.DEPENDENCY_FAILED, Outcome.DEPENDENCY_FAILED]


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_an_unknown_parent_is_refused(cluster, scheduler):
    with pytest.raises(UnknownJobError, match="98765432"):
        await scheduler.submit(cluster.job("true", after=["98765432"]))
    assert await scheduler.list_jobs() == []
