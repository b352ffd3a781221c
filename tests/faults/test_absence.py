"""A job that well-formed answers leave out for a while is not lost, and one that was called lost can come back."""

import asyncio
import re

import pytest

from cerulean_async import JobStatus, Outcome, SchedulerUnavailableError
from tests.kit.shims import CANCEL, LISTING, Shims
from tests.kit.waiting import until
from tests.kit.watching import (
    KILL_WRAPPER,
    RELEASE,
    in_background,
    left_the_queue,
    never_done,
    record_folder,
    start_gated,
    starts,
)
from tests.kit.witness import BATCH_SYSTEMS

GRACE = 2
PAST_GRACE = 4.5  # The record's clock counts whole seconds.

# What each listing command prints for a user who has no jobs.
NO_JOBS = {
    "direct": 'real "$@" | grep -v job[.]sh',
    "slurm": 'real "$@" | sed -n 1p',
    "condor": 'real "$@" | sed "/<c>/,/<.c>/d"',
    "gridengine": 'real "$@" | sed "/<job_list/,/<.job_list>/d"',
    "torque": """if [[ $1 == -x ]]; then echo '<Data></Data>'; else real "$@"; fi""",
    "pbs": """case $* in *-u*) ;; *-x*) echo "qstat: Unknown Job Id ${!#}" >&2; exit 153 ;; *) real "$@" ;; esac""",
}


@pytest.fixture
def shims(cluster):
    return Shims(cluster)


def hide_all_jobs(cluster, shims):
    shims.replace(LISTING[cluster.kind], NO_JOBS[cluster.kind])


async def blip(cluster, shims, job_id):
    """One look, by a client of its own, that does not find the job."""
    hide_all_jobs(cluster, shims)
    info = await shims.connect(grace_period=GRACE).get_info(job_id)
    shims.restore(LISTING[cluster.kind])
    assert info.status is not JobStatus.DONE, info
    assert "not in the queue" in info.reason


async def lose(cluster, shims, job_id):
    """The job stays hidden."""
    hide_all_jobs(cluster, shims)
    assert (await shims.connect(grace_period=GRACE).wait(job_id, timeout=60)).outcome is Outcome.LOST


@pytest.mark.on("slurm+ssh")
async def test_blips_with_good_answers_between_them_never_add_up(cluster, shims, scheduler):
    job_id = await start_gated(cluster, scheduler, then="exit 3")

    for _ in range(5):
        await blip(cluster, shims, job_id)
        assert set(await never_done(scheduler, job_id, GRACE)) == {JobStatus.RUNNING}

    await cluster.open_gate()
    assert (await scheduler.wait(job_id)).exit_code == 3


@pytest.mark.on("slurm+ssh")
async def test_two_blips_with_no_look_between_them_do_not_add_up(cluster, shims, scheduler):
    job_id = await scheduler.submit(cluster.job("exit 3", **await cluster.parked(scheduler)))

    await blip(cluster, shims, job_id)
    other = await start_gated(cluster, scheduler)
    await never_done(scheduler, other, PAST_GRACE)
    await blip(cluster, shims, job_id)

    await cluster.shell(f"scontrol release {job_id}")
    assert (await scheduler.wait(job_id)).exit_code == 3


@pytest.mark.on("direct+ssh", "slurm+ssh", "gridengine+ssh", "torque+ssh")
async def test_lost_job_that_is_seen_running_is_running(cluster, shims, scheduler):
    job_id = await start_gated(cluster, scheduler, then="exit 3")
    await lose(cluster, shims, job_id)

    assert (await scheduler.get_info(job_id)).status is JobStatus.RUNNING
    await blip(cluster, shims, job_id)
    await cluster.open_gate()
    assert (await scheduler.wait(job_id)).exit_code == 3


@pytest.mark.on("slurm+ssh")
async def test_lost_job_that_is_seen_queued_stays_queued_and_runs(cluster, shims, scheduler):
    job_id = await scheduler.submit(cluster.job("exit 3", **await cluster.parked(scheduler)))
    await lose(cluster, shims, job_id)

    assert (await scheduler.get_info(job_id)).status is JobStatus.WAITING
    await cluster.shell(f"{RELEASE[cluster.kind]} {job_id}")
    assert (await scheduler.wait(job_id)).exit_code == 3


@pytest.mark.on("slurm+ssh")
async def test_lost_job_is_cancelled_though_it_is_still_hidden(cluster, shims, scheduler):
    job_id = await start_gated(cluster, scheduler)
    await lose(cluster, shims, job_id)

    await shims.connect().cancel(job_id)

    await left_the_queue(cluster, job_id)


@pytest.mark.on("slurm+ssh")
async def test_lost_job_that_never_started_can_be_withdrawn(cluster, shims, scheduler):
    job_id = await scheduler.submit(cluster.gated_job(**await cluster.parked(scheduler)))
    await lose(cluster, shims, job_id)

    assert await shims.connect().withdraw(job_id)

    assert (await scheduler.wait(job_id)).outcome is Outcome.CANCELLED
    await left_the_queue(cluster, job_id)
    assert not starts(cluster)


@pytest.mark.on(*BATCH_SYSTEMS)
async def test_cancel_that_failed_and_a_blip_do_not_add_up_to_an_ending(cluster, shims, scheduler):
    job_id = await start_gated(cluster, scheduler)
    shims.fail(CANCEL[cluster.kind])
    with pytest.raises(SchedulerUnavailableError, match="out of order"):
        await shims.connect().cancel(job_id)

    hide_all_jobs(cluster, shims)
    assert await shims.connect().get_status(job_id) is JobStatus.RUNNING

    await cluster.open_gate()
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED


@pytest.mark.on("slurm+ssh")
async def test_heterogeneous_job_is_tracked(cluster):
    scheduler = cluster.connect(grace_period=GRACE)
    script = "echo >>gate.reached; while [ -e gate.reached -a ! -e gate ]; do sleep 0.2; done; exit 3"
    job_id = (await cluster.shell("sbatch --parsable -n1 : -n1 --wrap", script)).strip()
    await until(lambda: starts(cluster))
    assert f"{job_id}+1" in await cluster.shell(f"squeue -h -j {job_id} -o %i")

    async with in_background(scheduler.wait(job_id)) as waiting:
        assert set(await never_done(scheduler, job_id, PAST_GRACE)) == {JobStatus.RUNNING}
        await cluster.open_gate()
        info = await waiting

    assert (info.outcome, info.exit_code) == (Outcome.FAILED, 3)


@pytest.mark.on("slurm+ssh")
async def test_row_that_cannot_be_read_is_no_absence_and_troubles_no_other_job(cluster, shims):
    scheduler = shims.connect(grace_period=GRACE)
    job_id = await start_gated(cluster, scheduler, then="exit 3")
    shims.replace("squeue", f'real "$@" | sed "s/^{job_id}@/{job_id}~new@/"')

    async with in_background(scheduler.wait(job_id)) as waiting:
        assert (await never_done(scheduler, job_id, PAST_GRACE))[-1] is None
        assert (await scheduler.run(cluster.job("true"))).outcome is Outcome.SUCCEEDED
        shims.restore("squeue")
        await cluster.open_gate()
        assert (await waiting).exit_code == 3


@pytest.mark.on("direct+ssh")
@pytest.mark.parametrize("skew", [3600, -3600])
async def test_nodes_clock_neither_puts_off_nor_hastens_lost(cluster, scheduler, skew):
    job_id = await scheduler.submit(cluster.job(f"echo >>gate.reached; {KILL_WRAPPER}"))
    await until(lambda: starts(cluster))
    await left_the_queue(cluster, job_id)
    events = record_folder(cluster) / "0.events"
    events.write_text(re.sub(r"\b\d{10}\b", lambda time: str(int(time[0]) + skew), events.read_text()))

    assert await cluster.connect(grace_period=600).get_status(job_id) is JobStatus.RUNNING
    async with asyncio.timeout(60):
        assert (await cluster.connect(grace_period=GRACE).wait(job_id)).outcome is Outcome.LOST
