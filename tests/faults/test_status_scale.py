"""The scheduler is asked no more often for many jobs than for one, and ever less often while nothing happens."""

import asyncio
import time

import pytest

from cerulean_async import JobStatus, Outcome, UnknownJobError
from tests.kit.private import private_cluster
from tests.kit.shims import LISTING, Shims
from tests.kit.waiting import until


@pytest.fixture(autouse=True)
async def without_debug_mode():
    asyncio.get_running_loop().set_debug(False)  # It takes a traceback for each task and future.


@pytest.mark.on("slurm+ssh", "condor+ssh")
async def test_500_waiters_and_1000_status_calls_share_their_queries(cluster):
    shims, name = Shims(cluster), LISTING[cluster.kind]
    shims.restore(name)
    submitter = cluster.connect()
    job = cluster.job("true", **await cluster.parked(submitter))
    job_ids = await submitter.submit_many([job] * 50)
    scheduler = shims.connect(poll_interval=30)
    await scheduler.describe()

    before = shims.calls(name)
    statuses = await asyncio.gather(*map(scheduler.get_status, job_ids * 20))
    assert statuses == [JobStatus.WAITING] * 1000
    calls_per_listing = shims.calls(name) - before
    assert 1 <= calls_per_listing <= 2

    before, began = shims.calls(name), time.monotonic()
    async with asyncio.TaskGroup() as group:
        waiters = [group.create_task(scheduler.wait(job_id)) for job_id in job_ids * 10]
        await until(lambda: shims.calls(name) - before >= 3 * calls_per_listing)
        # The pauses are 2 and 4 s. A busy machine only makes them longer, so this is no test of speed.
        assert time.monotonic() - began >= 6
        await asyncio.gather(*map(submitter.cancel, job_ids))
    assert [waiter.result().outcome for waiter in waiters] == [Outcome.CANCELLED] * 500
    assert shims.calls(name) - before <= min(4 + time.monotonic() - began, 40)


async def test_20000_jobs_are_asked_about_and_cancelled_at_once():
    async with private_cluster("slurm") as (cluster, _):
        shims = Shims(cluster)
        shims.restore("squeue", "scancel")
        scheduler = shims.connect()
        job_ids = await scheduler.submit_many([cluster.job("true", queue_name="parked")] * 20_000)

        assert set(await asyncio.gather(*map(scheduler.get_status, job_ids))) == {JobStatus.WAITING}
        assert shims.calls("squeue") <= 2
        await asyncio.gather(*map(scheduler.cancel, job_ids))
        assert [info.outcome async for info in scheduler.as_completed(job_ids)] == [Outcome.CANCELLED] * 20_000
        assert shims.calls("scancel") == 1


async def test_20000_unknown_ids_overflow_no_command_line(scheduler):
    answers = await asyncio.gather(
        *(scheduler.get_status(str(number)) for number in range(60_000_000, 60_020_000)), return_exceptions=True
    )

    assert {type(answer) for answer in answers} == {UnknownJobError}, answers[0]
