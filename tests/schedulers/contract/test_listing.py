"""`list_jobs`, `queues` and `native`, and what a job's `JobInfo` says of its place in the queue."""

import asyncio
import re

import pytest

from cerulean_async import JobStatus, Outcome
from tests.kit.clusters import CHEAPEST_ROUTE, ONE_OF_EACH
from tests.kit.waiting import until

# Each submits a held job by the scheduler's own command, and prints its id.
SUBMIT_HELD = {
    "slurm": "sbatch --parsable --hold -J native -o /dev/null --wrap true",
    "condor": "printf '%s\\n' executable=/bin/true hold=true batch_name=native queue | condor_submit -terse",
    "gridengine": "echo true | qsub -terse -h -N native -o /dev/null -j y",
    "torque": "echo true | qsub -h -N native",
    "lsf": "bsub -H -J native -o /dev/null true | sed -n 's/^Job <\\([0-9]*\\)>.*/\\1/p'",
    "pbs": "echo true | qsub -f -h -N native",
}
BATCH_SYSTEMS = [route for route in ONE_OF_EACH if not route.startswith("direct")]


def ids(infos):
    return [info.job_id for info in infos]


async def test_active_jobs_are_the_unfinished_ones(cluster, scheduler):
    assert await scheduler.list_jobs(active=True) == []
    done, running = await scheduler.submit_many([cluster.job("true"), cluster.gated_job()])
    waiting = await scheduler.submit(cluster.job("true", after=[running], name="child"), key="k")
    await scheduler.wait(done)
    await until(lambda: scheduler.get_status(running), lambda status: status is JobStatus.RUNNING)

    active = {info.job_id: info for info in await scheduler.list_jobs(active=True)}

    everything = ids(await scheduler.list_jobs())
    assert sorted(everything) == sorted([done, running, waiting])
    assert list(active) == [job_id for job_id in everything if job_id != done]
    assert active[running].status is JobStatus.RUNNING
    assert (active[waiting].status, active[waiting].name, active[waiting].key) == (JobStatus.WAITING, "child", "k")
    assert active[waiting].reason

    await cluster.open_gate()
    await scheduler.wait(waiting)
    assert await scheduler.list_jobs(active=True) == []


@pytest.mark.on(*(route for route in ONE_OF_EACH if route.startswith(("slurm", "condor", "gridengine", "pbs"))))
async def test_the_reason_tells_a_users_hold_from_a_dependency(cluster, scheduler):
    parent = await scheduler.submit(cluster.job("true", hold=True))
    await scheduler.submit(cluster.job("true", after=[parent]))
    await scheduler.submit(cluster.job("true", after=[parent], hold=True))

    async def are_said_to_be_held():
        return [bool(re.search("[Hh][eo]ld", info.reason or "")) for info in await scheduler.list_jobs(active=True)]

    # On Grid Engine, a dependency hides a hold.
    await until(are_said_to_be_held, lambda held: held == [True, False, cluster.kind != "gridengine"])


@pytest.mark.on(*BATCH_SYSTEMS)
async def test_foreign_adds_the_jobs_that_were_submitted_by_other_means(cluster, scheduler):
    parent = await scheduler.submit(cluster.job("true", **await cluster.parked(scheduler)))
    child = await scheduler.submit(cluster.job("true", after=[parent]))
    elsewhere = cluster.connect(state_directory=str(cluster.folder / "other"))
    other = await elsewhere.submit(cluster.job("true", **await cluster.parked(scheduler)))
    native = (await cluster.shell(SUBMIT_HELD[cluster.kind])).split()[0]
    try:
        for active in (False, True):
            assert ids(await scheduler.list_jobs(active=active)) == [parent, child]
            jobs = await scheduler.list_jobs(active=active, foreign=True)
            # The account may have further jobs.
            wanted = [parent, child, other, native]
            ours = [info for info in jobs if info.job_id in wanted]
            assert ids(ours) == wanted
            assert [info.key is None for info in ours] == [False, False, True, True]
            assert (ours[-1].name, ours[-1].status) == ("native", JobStatus.WAITING)
            assert "held" in ours[-1].reason.lower().replace("hold", "held")
            assert "cerulean-gate" not in {info.name for info in jobs}
    finally:
        await asyncio.gather(scheduler.cancel(native), elsewhere.cancel(other))
    await until(lambda: scheduler.list_jobs(active=True, foreign=True), lambda jobs: native not in ids(jobs))
    if cluster.kind == "slurm":  # It goes on listing a job that has ended.
        (ended,) = [info for info in await scheduler.list_jobs(foreign=True) if info.job_id == native]
        assert ended.outcome is Outcome.CANCELLED


async def test_a_job_runs_in_one_of_the_queues(cluster, scheduler):
    job_id = await scheduler.submit(cluster.gated_job())
    info = await until(lambda: scheduler.get_info(job_id), lambda info: info.status is JobStatus.RUNNING)

    queues = await scheduler.queues()

    if info.queue_name is None:
        assert cluster.kind not in ("slurm", "gridengine", "torque", "pbs")
        (queue,) = queues
    else:
        (queue,) = [queue for queue in queues if queue.name == info.queue_name]
    assert queue.up
    assert queue.default is not False
    assert queue.cpus is None or queue.cpus >= max(queue.idle_cpus or 0, 1)
    assert info.expected_start is None
    await cluster.open_gate()
    assert (await scheduler.wait(job_id)).queue_name in (info.queue_name, None)


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_native_runs_a_command_with_the_prefix_in_force(cluster):
    scheduler = cluster.connect(prefix="echo loading; SITE=alpha;")
    words = ["two words", "$HOME", "'", "", "*"]

    assert await scheduler.native("printenv SITE") == (0, "alpha\n", "loading\n")
    assert (await scheduler.native("printf '[%s]'", words)).stdout == "".join(f"[{word}]" for word in words)
    assert (await scheduler.native("exit", [3])).exit_code == 3
    assert (await cluster.terminal.run("printenv SITE")).exit_code == 1
    with pytest.raises(TimeoutError):
        await scheduler.native("sleep 60", timeout=0.2)

    failed = await cluster.connect(prefix="echo no such module; (exit 4)").native("echo ran")
    assert failed == (4, "", "no such module\n")
