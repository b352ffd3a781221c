"""`requeue_on` starts a leg only after a listed exit code, and a job ends truly whatever happens between two legs."""

import asyncio
from pathlib import Path

import pytest

from cerulean_async import JobStatus, Outcome
from tests.kit.private import private_cluster
from tests.kit.shims import Shims
from tests.kit.waiting import until
from tests.kit.watching import purged, record_folder, start_gated, starts

pytestmark = pytest.mark.on("slurm+ssh")


async def between_legs(scheduler, job_id):
    await until(lambda: scheduler.get_status(job_id), lambda status: status is JobStatus.WAITING)


@pytest.mark.slow
async def test_requeue_by_somebody_else_does_not_run_the_command_again(cluster, scheduler):
    job_id = await start_gated(cluster, scheduler, requeue_on=[75, 128])

    await cluster.shell("scontrol requeue", job_id)

    assert (await scheduler.wait(job_id)).outcome is Outcome.PREEMPTED
    assert starts(cluster) == 1


@pytest.mark.on("direct")
async def test_one_listed_code_lets_one_leg_begin_however_often_the_job_is_started(cluster, scheduler):
    job_id = await scheduler.submit(cluster.job("echo >>legs", requeue_on=[75]))
    await scheduler.wait(job_id)
    folder = record_folder(cluster)
    Path(folder, "record").write_text(Path(folder, "record").read_text().partition("\n")[0] + "\n")
    Path(folder, "0.events").write_text("\nstart 1 host 1 host .\n\nlaunched 1 1 1 1 - - .\n\nrequeue 1 75 .\n")

    await cluster.shell(f"for start in 1 2 3 4 5 6; do bash {folder}/job.sh 0 & done; wait")

    assert await cluster.read("legs") == "\n\n"


async def test_job_that_is_cancelled_between_legs_is_cancelled_even_after_slurm_forgets_it():
    async with private_cluster("slurm", MIN_JOB_AGE="2") as (cluster, _):
        scheduler = cluster.connect()
        job_id = await start_gated(cluster, scheduler, then="exit 75", requeue_on=[75])
        await cluster.open_gate()
        await between_legs(scheduler, job_id)
        assert not await scheduler.withdraw(job_id)

        await scheduler.cancel(job_id)
        await purged(cluster, job_id)

        info = await cluster.connect().wait(job_id)
        assert (info.outcome, info.exit_code, starts(cluster)) == (Outcome.CANCELLED, None, 1)
        assert info.usage.wall_time > 0


async def test_site_that_refuses_the_requeue_gives_a_failure_that_says_so(cluster):
    shims = Shims(cluster)
    refusal = "echo 'Requested operation is presently disabled' >&2; exit 1"
    shims.replace("scontrol", f'if [[ $1 == requeue ]]; then {refusal}; fi; real "$@"')
    scheduler = shims.connect()
    job_id = await scheduler.submit(cluster.job("exit 75", requeue_on=[75]))
    child = await scheduler.submit(cluster.job("true", after=[job_id]))

    info, child_info = await asyncio.gather(scheduler.wait(job_id), scheduler.wait(child))

    assert (info.outcome, info.exit_code, child_info.outcome) == (Outcome.FAILED, 75, Outcome.DEPENDENCY_FAILED)
    assert "could not be requeued: Requested operation is presently disabled" in info.reason


@pytest.mark.on("direct", "gridengine+ssh", "condor+ssh")
async def test_leg_that_overruns_ends_the_job_as_a_timeout(cluster, scheduler):
    job = cluster.job("((CERULEAN_REQUEUES)) || exit 75; sleep 600", requeue_on=[75], time_reserved=5)

    assert (await scheduler.run(job)).outcome is Outcome.TIMEOUT


@pytest.mark.on("gridengine+ssh")
async def test_rerunnable_job_keeps_to_max_requeues_though_99_is_grid_engines_own_order(cluster, scheduler):
    info = await scheduler.run(cluster.job("echo >>legs; exit 99", requeue_on=[99], max_requeues=1, rerunnable=True))

    assert (info.outcome, info.exit_code, await cluster.read("legs")) == (Outcome.FAILED, 99, "\n\n")


@pytest.mark.on("condor+ssh", "gridengine+ssh")
async def test_each_leg_adds_to_the_schedulers_own_files(cluster, scheduler):
    command = "echo out $CERULEAN_REQUEUES; echo error $CERULEAN_REQUEUES >&2; ((CERULEAN_REQUEUES)) || exit 75"
    pattern = {"condor": "output = out-$(Cluster)", "gridengine": "-o out-$JOB_ID"}[cluster.kind]
    job = cluster.job(command, requeue_on=[75], system_err_file="errors", extra_scheduler_options=pattern)

    info = await scheduler.run(job)

    assert await cluster.read(info.stdout_file) == "out 0\nout 1\n"
    assert await cluster.read("errors") == "error 0\nerror 1\n"
