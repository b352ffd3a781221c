"""A held job waits until its user releases it, and a release lifts nothing else."""

import asyncio

import pytest

from cerulean_async import JobStateError, JobStatus, Outcome
from tests.kit.clusters import FAKE, ONE_OF_EACH
from tests.kit.waiting import until

pytestmark = pytest.mark.on(*ONE_OF_EACH, FAKE)


async def outcomes(scheduler, job_ids):
    return [info.outcome for info in await asyncio.gather(*map(scheduler.wait, job_ids))]


async def test_job_that_is_submitted_on_hold_runs_only_after_its_release(cluster, scheduler):
    held = await scheduler.submit(cluster.job("touch held", hold=True))
    array = await scheduler.submit_many([cluster.job("touch", f"task-{task}", hold=True) for task in range(3)])
    await scheduler.hold(held)  # A second hold changes nothing.
    await scheduler.release(array[1])

    assert await outcomes(scheduler, [array[1]]) == [Outcome.SUCCEEDED]
    for job_id in (held, array[0], array[2]):
        assert await scheduler.get_status(job_id) is JobStatus.WAITING
    assert [name for name in ("held", "task-0", "task-1", "task-2") if await cluster.exists(name)] == ["task-1"]

    await asyncio.gather(scheduler.release(held), scheduler.release(array[2]), scheduler.cancel(array[0]))
    assert await outcomes(scheduler, [held, *array]) == [Outcome.SUCCEEDED, Outcome.CANCELLED, *[Outcome.SUCCEEDED] * 2]
    await scheduler.release(held)  # It is harmless on a finished job.


async def test_hold_and_dependency_are_lifted_each_by_itself(cluster, scheduler):
    parent = await scheduler.submit(cluster.gated_job(then="touch parent"))
    child = cluster.job("test -e parent", after=[parent])
    held_later, released_early, free = [await scheduler.submit(child) for _ in range(3)]
    held_at_once = await scheduler.submit(cluster.job("test -e parent", after=[parent], hold=True))
    await asyncio.gather(scheduler.hold(held_later), scheduler.hold(released_early))
    await asyncio.gather(scheduler.release(released_early), scheduler.release(free))
    await until(lambda: cluster.exists("gate.reached"))

    with pytest.raises(JobStateError, match="be held"):
        await scheduler.hold(parent)
    with pytest.raises(JobStateError, match=r"(?i)waiting, and only .*running"):
        await scheduler.signal(free, "USR1")
    await cluster.open_gate()

    assert await outcomes(scheduler, [parent, released_early, free]) == [Outcome.SUCCEEDED] * 3
    for job_id in (held_later, held_at_once):
        assert await scheduler.get_status(job_id) is JobStatus.WAITING
    for call in (scheduler.hold(parent), scheduler.signal(parent, "USR1")):
        with pytest.raises(JobStateError, match=r"has ended|DONE"):
            await call

    await asyncio.gather(scheduler.release(held_later), scheduler.release(held_at_once))
    assert await outcomes(scheduler, [held_later, held_at_once]) == [Outcome.SUCCEEDED] * 2


# On Torque, a held task uses up the turn that it is given. PBS holds only whole arrays.
@pytest.mark.on(*(route for route in ONE_OF_EACH if not route.startswith(("torque", "pbs"))), FAKE)
async def test_task_that_waits_for_its_turn_can_be_held_and_the_others_go_on(cluster, scheduler):
    jobs = [cluster.gated_job(), cluster.job("touch second"), cluster.job("true")]
    first, second, third = await scheduler.submit_many(jobs, max_running=1)
    await until(lambda: cluster.exists("gate.reached"))

    await scheduler.hold(second)
    await cluster.open_gate()

    assert await outcomes(scheduler, [first, third]) == [Outcome.SUCCEEDED] * 2
    assert not await cluster.exists("second")
    await scheduler.release(second)
    assert await outcomes(scheduler, [second]) == [Outcome.SUCCEEDED]
