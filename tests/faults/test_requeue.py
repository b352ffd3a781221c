"""Jobs that the scheduler starts again, or loses with their node."""

import asyncio
from pathlib import Path

import pytest

from cerulean_async import Outcome
from tests.kit.private import private_cluster
from tests.kit.waiting import until
from tests.kit.watching import in_background, left_the_queue, purged, record_folder, start_gated, starts

# Sites, and their operators, can restart a job that asked not to be.
REQUEUE = {
    "slurm": "scontrol update job={0} Requeue=1; scontrol requeue {0}",
    "condor": "condor_vacate_job {0}",
    "gridengine": "qalter -r y {0}; qmod -f -rj {0} || true",
}
INTERRUPTED = {Outcome.PREEMPTED, Outcome.NODE_FAILURE}


@pytest.mark.slow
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


ASK_FOR_RERUN = {
    # Slurm ends a job that it requeues. With TERM ignored, the first run always gets to its `exit`.
    "slurm": ("trap '' TERM; scontrol requeue $SLURM_JOB_ID; exit 0", None),
    "condor": ("exit 1", "on_exit_remove = ExitCode == 0"),
    "gridengine": ("exit 99", None),
}


def runs_noted_as_last(info):
    first = Path(info.stdout_file).with_suffix(".events")
    return ["\nlast " in log.read_text() for log in sorted(first.parent.glob(f"{first.name}*"))]


@pytest.mark.on("slurm+ssh", "condor+ssh", "gridengine+ssh")
async def test_rerunnable_job_that_asks_for_it_runs_again_and_its_child_waits_for_the_last_run(cluster, scheduler):
    request, option = ASK_FOR_RERUN[cluster.kind]
    command = f"echo run; [[ -e first ]] || {{ touch first; {request}; }}; touch last"
    parent = await scheduler.submit(cluster.job(command, rerunnable=True, extra_scheduler_options=option))
    child = await scheduler.submit(cluster.job("test -e last", after=[parent]))

    infos = [await scheduler.wait(parent), await scheduler.wait(child)]

    assert [info.outcome for info in infos] == [Outcome.SUCCEEDED] * 2
    assert await cluster.read(infos[0].stdout_file) == "run\nrun\n"
    await left_the_queue(cluster, parent)
    assert runs_noted_as_last(infos[0]) == [False, cluster.kind != "condor"]


@pytest.mark.on("torque")
async def test_rerunnable_torque_job_runs_each_time_that_its_script_is_started(cluster, scheduler):
    """The stand-in has no qrerun, so the test starts the script as Torque would."""
    job = cluster.job("echo run; [[ -e first ]] || { touch first; kill $PPID; sleep 600; }", rerunnable=True)
    info = await scheduler.run(job)

    for _ in range(2):
        await cluster.shell(f"PBS_JOBID={info.job_id} bash", record_folder(cluster) / "job.sh")

    assert await cluster.read(info.stdout_file) == "run\n" * 3
    assert runs_noted_as_last(info) == [False, True, True]


@pytest.mark.on("direct")
async def test_child_of_a_rerunnable_direct_task_needs_no_client_and_not_the_rest_of_the_array(cluster, scheduler):
    jobs = [cluster.gated_job(gate, rerunnable=True) for gate in ("first", "second")]
    first, _ = await scheduler.submit_many(jobs)
    await scheduler.submit(cluster.gated_job("child", after=[first]))
    await scheduler.aclose()

    await cluster.open_gate("first")

    await until(lambda: starts(cluster, "child"), timeout=60)


@pytest.mark.on("condor+ssh")
async def test_child_does_not_start_on_a_success_after_which_its_parent_runs_again(cluster, scheduler):
    command = "[[ -e first ]] && exit 3; touch first"
    again = "on_exit_remove = NumJobStarts > 1"
    parent = await scheduler.submit(cluster.job(command, rerunnable=True, extra_scheduler_options=again))
    child = await scheduler.submit(cluster.job("touch ran", after=[parent]))

    await left_the_queue(cluster, child)

    assert (await scheduler.wait(parent)).exit_code == 3
    assert (await scheduler.wait(child)).outcome is Outcome.DEPENDENCY_FAILED
    assert not await cluster.exists("ran")


@pytest.mark.slow
@pytest.mark.on("slurm+ssh")
async def test_rerunnable_job_requeued_after_its_ending_runs_again_unless_it_was_cancelled(cluster, scheduler):
    ended = await asyncio.gather(
        scheduler.run(cluster.job("echo >>again.reached; exit 3", rerunnable=True)),
        scheduler.run(cluster.job("echo >>mended.reached", rerunnable=True, setup="test -e installed")),
    )
    cancelled = await start_gated(cluster, scheduler, "cancelled", rerunnable=True)
    await scheduler.cancel(cancelled)
    await scheduler.wait(cancelled)
    await cluster.shell("touch installed cancelled")
    job_ids = [*(info.job_id for info in ended), cancelled]

    for job_id in job_ids:
        await left_the_queue(cluster, job_id)
        await cluster.shell("scontrol requeue", job_id)
    for job_id in job_ids:
        await left_the_queue(cluster, job_id)

    assert [starts(cluster, name) for name in ("again", "mended", "cancelled")] == [2, 1, 1]


@pytest.mark.slow
async def test_slurm_node_that_goes_down_fails_one_job_and_moves_a_rerunnable_one():
    async with private_cluster("slurm", MIN_JOB_AGE="2") as (cluster, daemons):
        scheduler = cluster.connect()
        again = await start_gated(cluster, scheduler, "again", rerunnable=True)
        (node,) = (await scheduler.get_info(again)).nodes
        plain = await start_gated(cluster, scheduler, "plain", include_nodes=[node])

        await daemons.admin(f"scontrol update NodeName={node} State=DOWN Reason=test")
        await until(lambda: starts(cluster, "again") == 2)
        await cluster.open_gate("again")

        await purged(cluster, plain)
        await purged(cluster, again)
        assert (await scheduler.wait(plain)).outcome is Outcome.NODE_FAILURE
        assert (await scheduler.wait(again)).outcome is Outcome.SUCCEEDED
        assert starts(cluster, "plain") == 1


@pytest.mark.parametrize("kind", ["condor", "gridengine"])
async def test_job_that_dies_with_the_daemon_above_it_is_a_node_failure(kind):
    async with private_cluster(kind, EXTRA_CONFIG="JOB_DEFAULT_LEASE_DURATION = 20") as (cluster, daemons):
        scheduler = cluster.connect()
        job_id = await start_gated(cluster, scheduler, setup="echo $(ps -o ppid= -p $PPID) $PPID $$ >processes")
        daemon, wrapper, command = (await cluster.read("processes")).split()

        # On a node that fails they all die at once. So none may live to see, and report, the death of another.
        await daemons.admin(f"kill -STOP {daemon}; kill -KILL {wrapper} {command} {daemon}")

        info = await scheduler.wait(job_id, timeout=200)
        assert (info.outcome, info.exit_code, starts(cluster)) == (Outcome.NODE_FAILURE, None, 1), info


@pytest.mark.on("direct")
async def test_direct_job_that_dies_without_a_word_is_lost(cluster):
    scheduler = cluster.connect(grace_period=1)
    job_id = await scheduler.submit(cluster.job("kill -KILL $PPID $$"))
    await left_the_queue(cluster, job_id)

    info = await scheduler.wait(job_id)

    assert (info.outcome, info.exit_code) == (Outcome.LOST, None)
    assert "says how it ended" in info.reason
