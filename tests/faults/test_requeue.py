"""Jobs that the scheduler starts again, or loses with their node."""

import pytest

from cerulean_async import Outcome
from tests.kit.private import private_cluster
from tests.kit.waiting import until
from tests.kit.watching import in_background, left_the_queue, start_gated, starts

# Sites, and their operators, can restart a job that asked not to be.
REQUEUE = {
    "slurm": "scontrol update job={0} Requeue=1; scontrol requeue {0}",
    "condor": "condor_vacate_job {0}",
    "gridengine": "qalter -r y {0}; qmod -f -rj {0} || true",
}
INTERRUPTED = {Outcome.PREEMPTED, Outcome.NODE_FAILURE}


@pytest.mark.on("slurm+ssh", "condor+ssh", "gridengine+ssh")
async def test_requeued_job_runs_again_only_if_it_is_rerunnable(cluster, scheduler):
    plain = await start_gated(cluster, scheduler, "plain")
    again = await start_gated(cluster, scheduler, "again", "exit 3", rerunnable=True)
    crashing = await start_gated(cluster, scheduler, "crashing", "exit 139", rerunnable=True)
    child = await scheduler.submit(cluster.job("true", after=[plain]))

    async with in_background(scheduler.wait(again)) as waiting:
        for job_id in (plain, again, crashing):
            await cluster.shell(REQUEUE[cluster.kind].format(job_id))
        await until(lambda: starts(cluster, "again") == starts(cluster, "crashing") == 2)
        assert not waiting.done()
        await cluster.open_gate("again")
        await cluster.open_gate("crashing")
        infos = [await waiting, await scheduler.wait(crashing)]

    assert [(info.outcome, info.exit_code) for info in infos] == [(Outcome.FAILED, 3), (Outcome.FAILED, 139)]
    info = await scheduler.wait(plain, timeout=90)
    assert (info.outcome in INTERRUPTED, starts(cluster, "plain")) == (True, 1), info
    assert "not rerunnable" in info.reason or cluster.kind == "slurm"
    assert (await scheduler.wait(child)).outcome is Outcome.DEPENDENCY_FAILED


@pytest.mark.on("condor+ssh")
async def test_rerunnable_job_whose_command_was_killed_before_its_wrapper_runs_again(cluster, scheduler):
    """Where a scheduler signals a job's processes one by one, the wrapper can note the death and nothing else."""
    job = cluster.job(
        "[[ -e first ]] && exit 0; touch first; kill -KILL $$",
        rerunnable=True,
        extra_scheduler_options="on_exit_remove = NumJobStarts > 1",
    )

    assert (await scheduler.run(job)).outcome is Outcome.SUCCEEDED


@pytest.mark.on("condor+ssh")
async def test_job_that_is_started_again_after_it_finished_keeps_its_ending(cluster, scheduler):
    again = "on_exit_remove = NumJobStarts > 1"
    job = cluster.job("echo >>gate.reached; exit 3", rerunnable=True, extra_scheduler_options=again)

    info = await scheduler.run(job)

    assert (info.outcome, info.exit_code, starts(cluster)) == (Outcome.FAILED, 3, 1)


async def test_slurm_node_that_goes_down_fails_one_job_and_moves_a_rerunnable_one():
    async with private_cluster("slurm", MIN_JOB_AGE="2") as (cluster, daemons):
        scheduler = cluster.connect()
        again = await start_gated(cluster, scheduler, "again", rerunnable=True)
        (node,) = (await scheduler.get_info(again)).nodes
        plain = await start_gated(cluster, scheduler, "plain", include_nodes=[node])

        await daemons.admin(f"scontrol update NodeName={node} State=DOWN Reason=test")
        await until(lambda: starts(cluster, "again") == 2)
        await cluster.open_gate("again")

        async def purged():
            return not await cluster.shell(f"squeue -h -t all -j {plain},{again}")

        await until(purged, interval=0.5)
        assert (await scheduler.wait(plain)).outcome is Outcome.NODE_FAILURE
        assert (await scheduler.wait(again)).outcome is Outcome.SUCCEEDED
        assert starts(cluster, "plain") == 1


@pytest.mark.parametrize("kind", ["condor", "gridengine"])
async def test_job_that_dies_with_the_daemon_above_it_is_a_node_failure(kind):
    async with private_cluster(kind, EXTRA_CONFIG="JOB_DEFAULT_LEASE_DURATION = 20") as (cluster, daemons):
        scheduler = cluster.connect()
        job_id = await start_gated(cluster, scheduler, setup="echo $(ps -o ppid= -p $PPID) $PPID $$ >processes")

        await daemons.admin(f"kill -KILL $(<{cluster.folder}/processes)")

        info = await scheduler.wait(job_id, timeout=200)
        assert (info.outcome, info.exit_code, starts(cluster)) == (Outcome.NODE_FAILURE, None, 1), info


@pytest.mark.on("direct+ssh", "direct")
async def test_direct_job_that_dies_without_a_word_is_lost(cluster):
    scheduler = cluster.connect(grace_period=1)
    job_id = await scheduler.submit(cluster.job("kill -KILL $PPID $$"))
    await left_the_queue(cluster, job_id)

    info = await scheduler.wait(job_id)

    assert (info.outcome, info.exit_code) == (Outcome.LOST, None)
    assert "says how it ended" in info.reason
