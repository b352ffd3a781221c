"""Answers that are empty, cut short, late or bent by the user's profile are never taken for an ending."""

import asyncio
import shlex
from pathlib import Path

import pytest

from cerulean_async import JobStatus, Outcome, SchedulerUnavailableError, UnknownJobError
from tests.kit.private import private_cluster
from tests.kit.shims import CANCEL, HISTORY, LISTING, Shims
from tests.kit.waiting import until
from tests.kit.watching import (
    KILL_WRAPPER,
    in_background,
    left_the_queue,
    never_done,
    purged,
    record_folder,
    start_gated,
)

GRACE = 1
PAST_GRACE = 3.5  # The record's clock counts whole seconds.
FAULTS = ["fail", "empty", "half"]


@pytest.fixture
def shims(cluster):
    return Shims(cluster)


async def test_broken_listings_never_end_a_job(cluster, shims):
    name, scheduler = LISTING[cluster.kind], shims.connect(grace_period=GRACE)
    job_id = await start_gated(cluster, scheduler, then="exit 3")

    async with in_background(scheduler.wait(job_id)) as waiting:
        for fault in FAULTS:
            getattr(shims, fault)(name)
            answers = await never_done(scheduler, job_id, PAST_GRACE)
            assert answers[-1] is None or fault == "half"  # The job may be in the half that came.
            assert not waiting.done()
        shims.restore(name)
        assert await scheduler.get_status(job_id) is JobStatus.RUNNING
        await cluster.open_gate()
        info = await waiting

    assert (info.outcome, info.exit_code) == (Outcome.FAILED, 3)


async def test_broken_listings_never_make_an_id_unknown(cluster, shims):
    scheduler = shims.connect()
    await scheduler.describe()
    job_id = "99999999"
    for fault in FAULTS:
        getattr(shims, fault)(LISTING[cluster.kind])
        if fault == "half" and cluster.kind in ("torque", "pbs"):  # They name an unknown id on the standard error.
            continue
        with pytest.raises(SchedulerUnavailableError):
            await scheduler.get_status(job_id)
    shims.restore(LISTING[cluster.kind])
    with pytest.raises(UnknownJobError):
        await scheduler.get_status(job_id)


@pytest.mark.on("slurm+ssh")
async def test_cancel_that_failed_and_a_broken_listing_do_not_add_up_to_an_ending(cluster, shims):
    scheduler = shims.connect(grace_period=GRACE)
    job_id = await start_gated(cluster, scheduler)
    shims.fail(CANCEL[cluster.kind])
    with pytest.raises(SchedulerUnavailableError, match="out of order"):
        await scheduler.cancel(job_id)

    shims.empty(LISTING[cluster.kind])
    await never_done(scheduler, job_id, PAST_GRACE)

    shims.restore(LISTING[cluster.kind])
    await cluster.open_gate()
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED


async def outlast_broken_history(cluster, shims):
    name, scheduler = HISTORY[cluster.kind], shims.connect(grace_period=GRACE)
    job_id = await scheduler.submit(cluster.job(KILL_WRAPPER))
    await until(lambda: list(record_folder(cluster).glob("*.events")))
    await left_the_queue(cluster, job_id)
    if cluster.kind == "slurm":
        await purged(cluster, job_id)
    shims.fail(name)

    async with in_background(scheduler.wait(job_id)) as waiting:
        for fault in FAULTS:
            getattr(shims, fault)(name)
            await never_done(scheduler, job_id, PAST_GRACE)
        shims.restore(name)
        info = await waiting

    assert (info.outcome, info.exit_code) == (Outcome.FAILED, 137)


@pytest.mark.on("condor+ssh", "gridengine+ssh")
async def test_broken_history_never_makes_a_job_lost(cluster, shims):
    await outlast_broken_history(cluster, shims)


@pytest.mark.slow
async def test_broken_sacct_never_makes_a_purged_job_lost():
    async with private_cluster("slurm", accounting=True, MIN_JOB_AGE="2") as (cluster, _):
        await outlast_broken_history(cluster, Shims(cluster))


@pytest.mark.on("gridengine+ssh")
async def test_accounting_that_lags_behind_the_queue_gives_no_error_and_no_loss(cluster, shims):
    # The client reads the accounts of a cell that is the real one but for that file.
    real, lagging = Path((await cluster.shell("echo $SGE_ROOT")).strip()), Path(cluster.folder, "root")
    common = lagging / "default/common"
    common.mkdir(parents=True)
    for path in (real / "default/common").iterdir():
        if path.name != "accounting":
            (common / path.name).symlink_to(path)
    (common / "accounting").touch()
    scheduler = cluster.connect(prefix=f"{shims.prefix} SGE_ROOT={lagging};")
    job_id = await cluster.connect().submit(cluster.job(KILL_WRAPPER))
    await left_the_queue(cluster, job_id)

    async with in_background(scheduler.wait(job_id)) as waiting:
        assert set(await never_done(scheduler, job_id, PAST_GRACE)) == {JobStatus.RUNNING}
        (common / "accounting").unlink()
        (common / "accounting").symlink_to(real / "default/common/accounting")
        info = await waiting

    assert (info.outcome, info.exit_code) == (Outcome.FAILED, 137)


async def test_throttled_array_with_a_task_cancelled_keeps_its_tasks_apart(cluster, scheduler):
    jobs = [cluster.gated_job(then=f"exit {10 + position}") for position in range(6)]
    job_ids = await scheduler.submit_many(jobs, max_running=2)

    await scheduler.cancel(job_ids[3])
    await scheduler.wait(job_ids[3])

    async def settled():
        statuses = await asyncio.gather(*map(scheduler.get_status, job_ids))
        assert [status is JobStatus.DONE for status in statuses] == [False, False, False, True, False, False]
        return statuses.count(JobStatus.RUNNING) == 2 and statuses.count(JobStatus.WAITING) == 3

    await until(settled, interval=0.5)
    unfinished = await asyncio.gather(*map(scheduler.get_info, job_ids[:3] + job_ids[4:]))
    assert all(info.native_state for info in unfinished), "the record alone would pass for a listing that was misread"
    await cluster.open_gate()
    infos = await asyncio.gather(*map(scheduler.wait, job_ids))
    assert [info.exit_code for info in infos] == [10, 11, 12, None, 14, 15]
    assert infos[3].outcome is Outcome.CANCELLED


async def test_torque_that_keeps_no_completed_jobs_answers_for_live_and_ended_ones():
    async with private_cluster("torque") as (cluster, server):
        await server.start_afresh(keep_completed=0)
        submitter = cluster.connect()
        live = await start_gated(cluster, submitter)
        failed = await submitter.submit(cluster.job("exit 3"))
        late = await submitter.submit(cluster.job("sleep 600", time_reserved=3))
        silent = await submitter.submit(cluster.job(KILL_WRAPPER))  # It is asked for by id, so qstat exits with 153.
        for job_id in (failed, late, silent):
            await left_the_queue(cluster, job_id)

        *infos, unsettled = await asyncio.gather(*map(cluster.connect().get_info, [live, failed, late, silent]))

        assert [info.status for info in infos] == [JobStatus.RUNNING, JobStatus.DONE, JobStatus.DONE]
        assert [info.outcome for info in infos] == [None, Outcome.FAILED, Outcome.TIMEOUT]
        assert infos[1].exit_code == 3
        assert "not in the queue" in unsettled.reason


async def test_idle_torque_that_prints_nothing_has_an_empty_queue():
    async with private_cluster("torque") as (cluster, server):
        await server.start_afresh(keep_completed=0)
        shims = Shims(cluster)
        shims.replace(
            "qstat", 'answer=$(real "$@"); code=$?; [[ $answer == *"<Data></Data>" ]] || echo -n "$answer"; exit $code'
        )
        scheduler = shims.connect(grace_period=GRACE)

        assert (await scheduler.run(cluster.job("exit 3"))).exit_code == 3
        assert (await scheduler.run(cluster.job(KILL_WRAPPER))).outcome is Outcome.LOST
        with pytest.raises(UnknownJobError):
            await scheduler.get_status("99.vm")


PROFILE = {
    **dict.fromkeys(["SQUEUE_PARTITION", "SCANCEL_PARTITION", "SBATCH_PARTITION"], "parked"),
    **dict.fromkeys(["SQUEUE_NAMES", "SQUEUE_ACCOUNT", "SCANCEL_NAME", "SBATCH_JOB_NAME"], "other"),
    **dict.fromkeys(["SQUEUE_STATES", "SCANCEL_STATE"], "SUSPENDED"),
    **dict.fromkeys(["SBATCH_OUTPUT", "SBATCH_ERROR", "SBATCH_INPUT"], "/nonexistent/file"),
    "SQUEUE_USERS": "nobody",
    "SQUEUE_FORMAT": "%j",
    "SBATCH_ARRAY_INX": "1-3",
    "SBATCH_WAIT": "1",
    "SBATCH_TIMELIMIT": "7",
    "SLURM_TIME_FORMAT": "relative",
}


@pytest.mark.on("slurm+ssh")
async def test_slurm_variables_in_the_profile_change_neither_tracking_nor_explicit_fields(cluster):
    profile = "export " + shlex.join(f"{name}={value}" for name, value in PROFILE.items())
    scheduler = cluster.connect(prefix=profile, grace_period=GRACE)
    job_id = await start_gated(cluster, scheduler, name="mine", queue_name="batch", time_reserved=120)

    info = await scheduler.get_info(job_id)
    assert (info.native_state, info.submitted_at is not None) == ("RUNNING", True)
    assert await cluster.shell(f"squeue -h -j {job_id} -o '%i %j %P %l'") == f"{job_id} mine batch 2:00\n"
    await scheduler.cancel(job_id)
    assert (await scheduler.wait(job_id, timeout=90)).outcome is Outcome.CANCELLED


@pytest.mark.on("direct")
async def test_output_that_shows_after_the_job_has_ended_is_waited_for(cluster, scheduler):
    info = await scheduler.run(cluster.job("echo late; mv out hidden", stdout_file="out"))

    async def read(follower):
        return "".join([text async for text in follower.follow(info.job_id)])

    async with in_background(read(cluster.connect(grace_period=60))) as patient:
        with pytest.raises(FileNotFoundError, match="missing"):
            await read(cluster.connect(grace_period=2))
        await cluster.shell("mv hidden out")
        assert await patient == "late\n"


@pytest.mark.parametrize("late_by", ["less than the grace period", "more"])
async def test_receipt_that_shows_after_the_scheduler_has_forgotten_the_job_still_counts(late_by):
    async with private_cluster("torque") as (cluster, server):
        await server.start_afresh(keep_completed=0)
        scheduler = cluster.connect(grace_period=GRACE if late_by == "more" else 60)
        job_id = await scheduler.submit(cluster.job("exit 3"))
        await left_the_queue(cluster, job_id)
        events = record_folder(cluster) / "0.events"
        before, _, receipt = events.read_text().rpartition("\nexit ")
        events.write_text(before)

        if late_by == "more":
            assert (await scheduler.wait(job_id)).outcome is Outcome.LOST
        else:
            assert set(await never_done(scheduler, job_id, PAST_GRACE)) == {JobStatus.RUNNING}
        with events.open("a") as file:
            file.write(f"\nexit {receipt}")

        info = await scheduler.wait(job_id)
        assert (info.outcome, info.exit_code) == (Outcome.FAILED, 3)
