"""Campaigns with a job that is lost, refused or unreadable, and campaigns that are cancelled."""

import asyncio
import contextlib

import pytest

from cerulean_async import RecordError, connect
from cerulean_async.campaigns import Resources, TaskState
from tests.campaigns.kit import (
    GATED,
    RECORD,
    SUCCEEDED,
    campaign,
    detach_after,
    here,
    once,
    query,
    running,
    runs,
    site,
    stage,
    states,
)
from tests.kit.cancelling import Call, both_ways
from tests.kit.shims import Shims
from tests.kit.waiting import until

on_slurm = pytest.mark.on("slurm+ssh")


def through(shims, cluster, work, **settings):
    slurm = site(cluster, prefix=shims.prefix, settings={"grace_period": 3}, **settings)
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
    sweep = through(shims := Shims(cluster), cluster, stage(1, alone))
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


@on_slurm
async def test_a_task_that_asks_for_more_memory_than_any_node_has_is_refused(cluster):
    work = stage(2, resources=Resources(mem="64G"))
    await (sweep := campaign(cluster.folder, work, clusters={"slurm": site(cluster)})).run()
    tasks = await sweep.tasks()
    assert [(task.outcome, task.attempts) for task in tasks] == [("REFUSED", 0)] * 2
    assert "node configuration is not available" in tasks[0].reason


@both_ways
@pytest.mark.parametrize("how", ["run", "events"])
async def test_a_cancelled_run_has_let_go_of_everything_and_leaves_its_jobs(folder, way, how):
    sweep = campaign(folder, stage(2, GATED))

    async def follow():
        async with contextlib.aclosing(sweep.events()) as events:
            async for _ in events:
                pass

    before = asyncio.all_tasks()
    call = Call(way, sweep.run() if how == "run" else follow())
    await until(lambda: runs(folder) == once(2))
    await call.cancelled()
    assert asyncio.all_tasks() == before
    assert (await sweep.status()).owner is None
    (folder / "gate").touch()
    assert (await sweep.run()).succeeded
    assert runs(folder) == once(2)


@both_ways
async def test_a_cancel_that_is_itself_cancelled_lets_go_of_everything(folder, way):
    hold = f"if [[ -e {folder}/hold ]]; then touch {folder}/held; sleep 300; fi;"
    sweep = campaign(folder, stage(1, GATED), clusters={"here": here(folder, prefix=hold)})
    await detach_after(sweep, "started")
    (folder / "hold").touch()
    before = asyncio.all_tasks()
    call = Call(way, sweep.cancel())
    await until((folder / "held").exists)
    await call.cancelled()
    assert asyncio.all_tasks() == before
    (folder / "hold").unlink()
    assert (await sweep.cancel()).stages[0].counts == {TaskState.CANCELLED: 1}


async def with_a_damaged_record(folder, count, **properties):
    """Return a campaign whose first job is running and unreadable, and a function that mends it."""
    await detach_after(campaign(folder, stage(1, GATED), **properties), "started")
    (record,) = folder.glob("state/*/*/jobs/*/record")
    whole = record.read_text()
    record.write_text(whole.replace("cerulean-record 2", "cerulean-record 999"))
    sweep = campaign(folder, stage(count, GATED), stage(1, "true", name="later"), **properties)
    return sweep, lambda: record.write_text(whole)


@pytest.mark.parametrize(("canary_count", "others"), [(0, 2), (1, 0)])
async def test_a_damaged_record_holds_up_only_what_must_come_after_its_task(folder, canary_count, others):
    sweep, mend = await with_a_damaged_record(folder, 3, canary_count=canary_count)
    (folder / "gate").touch()
    status = await sweep.run()
    assert status.stopped.startswith("how #1 of work ends is not known")
    assert [stage.counts[SUCCEEDED] for stage in status.stages] == [others, 0]
    mend()
    assert (await sweep.run()).succeeded
    assert runs(folder) == once(3)


async def test_a_damaged_record_does_not_keep_other_jobs_from_being_cancelled(folder):
    sweep, mend = await with_a_damaged_record(folder, 3)
    await detach_after(sweep, "started", 2)
    with pytest.raises(RecordError):
        await sweep.cancel()
    assert await states(sweep) == {TaskState.RUNNING: 1, TaskState.CANCELLED: 2, TaskState.PENDING: 1}
    mend()
    await sweep.cancel()
    async with connect("direct", state_directory=folder / "state") as scheduler:
        assert [job.outcome for job in await scheduler.list_jobs()] == ["CANCELLED"] * 3
