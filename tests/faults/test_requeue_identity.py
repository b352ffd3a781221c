"""Ids that start over, and queues that can be seen from one host only."""

import asyncio

import pytest

from cerulean_async import JobStatus, Outcome, SetupError
from tests.kit.private import BATCH_KINDS, private_cluster
from tests.kit.shims import CANCEL, LISTING, Shims
from tests.kit.waiting import until
from tests.kit.watching import in_background, left_the_queue, never_done, record_folder, start_gated, starts


@pytest.mark.slow
@pytest.mark.parametrize("kind", BATCH_KINDS)
async def test_ids_that_start_over_never_lead_to_the_newer_job(kind):
    async with private_cluster(kind) as (cluster, daemons):
        shims, listing = Shims(cluster), LISTING[kind]
        shims.restore(listing, CANCEL[kind])
        scheduler, parked = shims.connect(), await cluster.parked(None)
        finished = await scheduler.run(cluster.job("exit 3"), key="finished")
        awaited = await scheduler.submit(cluster.job("true", **parked), key="awaited")

        async with (
            in_background(shims.connect(grace_period=2).wait(awaited)) as waiting,
            in_background(scheduler.run(cluster.job("true", name="abandoned", **parked))) as abandoned,
        ):
            await until(cluster.connect().list_jobs, lambda jobs: len(jobs) == 3, interval=0.5)
            await shims.more_calls(listing, 4)  # Both waiters have seen their jobs.
            shims.fail(listing)
            await daemons.start_afresh()
            newer = [await start_gated(cluster, cluster.connect(), f"gate{number}") for number in range(3)]
            assert newer[:2] == [finished.job_id, awaited]
            shims.restore(listing)

            abandoned.cancel()
            await asyncio.wait([abandoned])
            assert (await waiting).outcome in (Outcome.LOST, Outcome.CANCELLED)
            await scheduler.aclose()

        assert await scheduler.find("finished") == finished
        assert (await scheduler.find("awaited")).status is JobStatus.DONE
        assert [await scheduler.get_status(job_id) for job_id in newer] == [JobStatus.RUNNING] * 3
        assert await scheduler.prune(0) >= [finished.job_id]
        for number, job_id in enumerate(newer):
            await cluster.open_gate(f"gate{number}")
            assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED
        assert shims.calls(CANCEL[kind]) == 0


def from_another_host(cluster):
    """A scheduler on a login node that shares the state directory, and has no jobs."""
    shims = Shims(cluster)
    shims.replace("ps", 'real "$@" | grep -v /jobs/')
    shims.replace("condor_q", 'real -constraint false "$@"')
    shims.replace("condor_rm", "echo 'Job 1.0 not found' >&2; exit 1")
    return cluster.connect(prefix=f"{shims.prefix} HOSTNAME=login2;", grace_period=1)


@pytest.mark.on("direct+ssh", "condor+ssh")
async def test_job_asked_about_from_another_host_is_never_lost(cluster, scheduler):
    job_id = await start_gated(cluster, scheduler, then="exit 139", key="k")
    other = from_another_host(cluster)

    async with in_background(other.wait(job_id)) as waiting:
        assert set(await never_done(other, job_id, 3.5)) == {JobStatus.RUNNING}
        assert "cannot be seen from login2" in (await other.find("k")).reason
        with pytest.raises(SetupError, match="cannot be cancelled from here"):
            await other.cancel(job_id)
        await cluster.open_gate()
        info = await waiting

    assert (info.outcome, info.exit_code) == (Outcome.FAILED, 139)


@pytest.mark.on("condor+ssh")
async def test_job_that_waits_to_run_again_on_another_host_has_not_ended(cluster, scheduler):
    job_id = await start_gated(cluster, scheduler, rerunnable=True)
    await cluster.shell("condor_hold", job_id)
    await until(lambda: "exit" in (record_folder(cluster) / "0.events").read_text())
    other = from_another_host(cluster)

    await never_done(other, job_id, 3.5)

    await cluster.open_gate()
    await cluster.shell("condor_release", job_id)
    await left_the_queue(cluster, job_id)
    assert ((await other.wait(job_id)).outcome, starts(cluster)) == (Outcome.SUCCEEDED, 2)
