"""HTCondor arrays whose jobs are made a few at a time, on the real daemon."""

import asyncio

import pytest

from cerulean_async import InvalidInputError, JobStatus, Outcome
from tests.kit.shims import Shims
from tests.kit.waiting import until

pytestmark = pytest.mark.on("condor+ssh")


async def outcomes(scheduler, job_ids):
    return [info.outcome for info in await asyncio.gather(*map(scheduler.wait, job_ids))]


async def test_tasks_that_are_not_made_yet_wait_and_can_be_cancelled(cluster):
    scheduler = cluster.connect(grace_period=1)

    async def check(limit):
        lines = [f"{limit} = 1", "hold = true"]
        jobs = [cluster.job(f"echo {task} >>{limit}", extra_scheduler_options=lines) for task in range(3)]
        job_ids = await scheduler.submit_many(jobs)
        number = job_ids[0].partition(".")[0]
        with pytest.raises(TimeoutError):  # By then, a task that the listing lacked would be LOST.
            await scheduler.wait(job_ids[2], timeout=5)
        assert await cluster.shell(f"condor_q {number} -af ProcId") == "0\n"
        assert await scheduler.get_status(job_ids[2]) is JobStatus.WAITING

        await scheduler.cancel(job_ids[1])

        async def all_released():
            release = f"condor_release {number} &>/dev/null"
            return not await cluster.shell(f"{release}; condor_q -factory {number} -af ClusterId")

        await until(all_released, interval=0.5)
        assert await outcomes(scheduler, job_ids) == [Outcome.SUCCEEDED, Outcome.CANCELLED, Outcome.SUCCEEDED]
        assert sorted((await cluster.read(limit)).split()) == ["0", "2"]

    await asyncio.gather(check("max_idle"), check("max_materialize"))


async def test_cancelling_all_tasks_ends_the_factory(cluster, scheduler):
    job_ids = await scheduler.submit_many([cluster.job("true", extra_scheduler_options="max_idle=1\nhold=true")] * 3)
    await asyncio.gather(*map(scheduler.cancel, job_ids))
    assert await outcomes(scheduler, job_ids) == [Outcome.CANCELLED] * 3

    async def gone():
        return not await cluster.shell(f"condor_q -factory {job_ids[0].partition('.')[0]} -af ClusterId")

    await until(gone)


async def test_gates_wait_for_a_factory_and_release_what_one_makes(cluster, scheduler):
    lazy = {"extra_scheduler_options": "max_materialize = 1"}
    parents = await scheduler.submit_many([cluster.job("echo parent >>ran", **lazy)] * 2)
    children = await scheduler.submit_many([cluster.job("echo child >>ran", after=parents, **lazy)] * 2)
    assert await outcomes(scheduler, children) == [Outcome.SUCCEEDED] * 2
    assert (await cluster.read("ran")).split() == ["parent", "parent", "child", "child"]


def on_a_version_whose_factories_drop_holds(cluster):
    shims = Shims(cluster)
    shims.replace("condor_config_val", 'real "$@" | sed "s/^[0-9]*[.][0-9]*[.][0-9]*$/25.14.1/"')
    setting = "_CONDOR_SUBMIT_FACTORY_JOBS_BY_DEFAULT"
    shims.replace("condor_submit", f'{setting}=${{{setting}-true}} real "$@"')
    return shims.connect()


async def test_a_factory_that_would_pass_its_gate_is_refused(cluster):
    scheduler = on_a_version_whose_factories_drop_holds(cluster)
    jobs = [cluster.job("true", extra_scheduler_options="max_materialize = 1")] * 2
    with pytest.raises(InvalidInputError, match="cannot go with after or max_running"):
        await scheduler.submit_many(jobs, max_running=1)
    assert await outcomes(scheduler, await scheduler.submit_many(jobs)) == [Outcome.SUCCEEDED] * 2


async def test_a_gated_array_is_no_factory_even_where_that_is_the_default(cluster):
    scheduler = on_a_version_whose_factories_drop_holds(cluster)
    parent = await scheduler.submit(cluster.gated_job())
    children = await scheduler.submit_many([cluster.job("true", after=[parent])] * 2)
    number = children[0].partition(".")[0]
    assert await cluster.shell(f"condor_q -factory {number} -af ClusterId") == ""
    assert await cluster.shell(f"condor_q {number} -af JobStatus") == "5\n5\n"
    await cluster.open_gate()
    assert await outcomes(scheduler, children) == [Outcome.SUCCEEDED] * 2
