"""An array's own number, as the scheduler shows it, stands for all of its tasks."""

import re

import pytest

from cerulean_async import JobStateError, JobStatus, Outcome
from tests.kit.waiting import until

pytestmark = pytest.mark.on("slurm+ssh", "gridengine+ssh", "torque+ssh", "direct")


def number_of(job_ids):
    return re.match(r"\d+", job_ids[0])[0]


async def test_array_is_released_awaited_and_depended_on_by_its_number(cluster, scheduler):
    array = number_of(await scheduler.submit_many([cluster.job("exit", code, hold=True) for code in (0, 3, 4)]))
    child = await scheduler.submit(cluster.job("true", after=[array]))
    await scheduler.hold(array)
    assert await scheduler.get_status(array) is JobStatus.WAITING
    with pytest.raises(JobStateError, match="no task"):
        await scheduler.signal(array, "USR1")

    await scheduler.release(array)

    info = await scheduler.wait(array)
    assert (info.outcome, info.exit_code) == (Outcome.FAILED, 3)
    assert (await cluster.connect().get_info(array)).exit_code == 3
    assert (await scheduler.wait(child)).outcome is Outcome.DEPENDENCY_FAILED


async def test_cancel_by_the_number_cancels_each_task(cluster, scheduler):
    job_ids = await scheduler.submit_many([cluster.gated_job()] * 3, max_running=1)
    await until(lambda: cluster.exists("gate.reached"))

    await scheduler.cancel(number_of(job_ids))

    endings = scheduler.as_completed([number_of(job_ids), *job_ids])
    assert [info.outcome async for info in endings] == [Outcome.CANCELLED] * 4
