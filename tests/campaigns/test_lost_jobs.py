"""Campaigns with a real job that is lost, or whose record cannot be read."""

import pytest

from tests.campaigns.kit import (
    GATED,
    RECORD,
    SUCCEEDED,
    campaign,
    detach_after,
    once,
    query,
    running,
    runs,
    site,
    stage,
)
from tests.kit.shims import Shims
from tests.kit.waiting import until

on_slurm = pytest.mark.on("slurm+ssh")


def through(shims, cluster, work, grace_period=1, **settings):
    """A campaign on Slurm, whose commands go through the shims."""
    slurm = site(cluster, prefix=shims.prefix, settings={"grace_period": grace_period}, **settings)
    return campaign(cluster.folder, work, clusters={"slurm": slurm})


async def hide_first_job(shims, sweep):
    """Slurm's answers are whole and well-formed, and lack this job."""
    job_id = (await sweep.tasks())[0].job_id
    for name in ("squeue", "sacct"):
        shims.replace(name, f'real "$@" | grep -vw {job_id}; true')
    return job_id


def outcomes(sweep):
    return [outcome for (outcome,) in query(sweep.state_file, "SELECT outcome FROM attempts ORDER BY id")]


@on_slurm
async def test_a_lost_job_that_still_runs_has_ended_before_its_task_runs_again(cluster):
    first_stays = (
        f"[[ -e ran ]] || trap 'sleep 1; exit 1' TERM; {RECORD}; [[ $(wc -l <ran) != 1 ]] || {{ sleep 300 & wait; }}"
    )
    alone = f"exec 9>lock; flock -n 9 || exit 7; {first_stays}"
    sweep = through(shims := Shims(cluster), cluster, stage(1, alone), grace_period=3)
    await detach_after(sweep, "submitted")
    await until(lambda: runs(cluster.folder))
    await hide_first_job(shims, sweep)
    await sweep.run()
    assert outcomes(sweep) == ["LOST", "SUCCEEDED"]


@on_slurm
async def test_a_lost_job_that_is_still_queued_is_removed_and_never_runs(cluster):
    shims = Shims(cluster)
    await detach_after(sweep := through(shims, cluster, stage(1), partition="parked"), "submitted")
    job_id = await hide_first_job(shims, sweep)
    await through(shims, cluster, stage(1)).run()
    assert outcomes(sweep) == ["LOST", "SUCCEEDED"]
    assert job_id not in (await cluster.shell("squeue -ho %i")).split()
    assert runs(cluster.folder) == once(1)


@on_slurm
async def test_a_lost_job_that_cannot_be_cancelled_gets_no_twin_and_its_success_counts(cluster):
    sweep = through(shims := Shims(cluster), cluster, stage(1, GATED))
    shims.fail("scancel", "scancel: error: Unable to contact slurm controller (connect failure)")
    await detach_after(sweep, "submitted")
    await until(lambda: runs(cluster.folder))
    await hide_first_job(shims, sweep)
    async with running(sweep) as (_, run):
        await until(lambda: shims.calls("scancel") >= 2 or len(outcomes(sweep)) > 1)
        assert outcomes(sweep) == [None]
        (cluster.folder / "gate").touch()
        shims.restore("squeue", "sacct")
        await run
    assert outcomes(sweep) == ["SUCCEEDED"]


async def test_a_damaged_record_holds_up_only_what_must_come_after_its_task(folder):
    await detach_after(campaign(folder, stage(1, GATED)), "started")
    (record,) = folder.glob("state/*/*/jobs/*/record")
    whole = record.read_text()
    record.write_text(whole.replace("cerulean-record 2", "cerulean-record 999"))
    (folder / "gate").touch()
    sweep = campaign(folder, stage(3, GATED), stage(1, "true", name="later"))
    status = await sweep.run()
    assert status.stopped.startswith("how #1 of work ends is not known")
    assert [stage.counts[SUCCEEDED] for stage in status.stages] == [2, 0]
    record.write_text(whole)
    assert (await sweep.run()).succeeded
    assert runs(folder) == once(3)
