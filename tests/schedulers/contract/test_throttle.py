"""`max_running` for jobs that need several submissions."""

import asyncio

import pytest

from cerulean_async import JobStatus, Outcome
from tests.kit.waiting import until


async def started(cluster):
    return {int(name[4:-8]) for name in (await cluster.shell("ls")).split() if name.endswith(".reached")}


async def assert_runs_three_at_a_time(cluster, scheduler, job_ids):
    """Three start, and when those end, three more."""
    done = set()

    async def three_more():
        running = await started(cluster) - done
        return running if len(running) >= 3 else None

    for _ in range(2):
        running = await until(three_more, timeout=60)
        statuses = await asyncio.gather(*map(scheduler.get_status, job_ids))
        assert statuses.count(JobStatus.WAITING) >= len(job_ids) - len(done) - 3
        assert await started(cluster) - done == running
        assert len(running) == 3
        await cluster.shell("touch", *(f"gate{number}" for number in running))
        done.update(running)
    await cluster.shell("touch", *(f"gate{number}" for number in range(len(job_ids))))
    assert {info.outcome async for info in scheduler.as_completed(job_ids)} == {Outcome.SUCCEEDED}


async def test_jobs_with_a_system_file_run_three_at_a_time(cluster, scheduler):
    jobs = [cluster.gated_job(f"gate{number}", system_out_file="out") for number in range(6)]
    await assert_runs_three_at_a_time(cluster, scheduler, await scheduler.submit_many(jobs, max_running=3))


@pytest.mark.on("slurm+ssh")
@pytest.mark.parametrize("largest_array", [2, 4])
async def test_arrays_that_were_split_run_three_at_a_time(cluster, largest_array):
    # It is written through the terminal, as the cluster may be remote.
    shim = f"""#!/bin/bash\nPATH=${{PATH#*:}} scontrol "$@" | sed '/^MaxArraySize/s/=.*/= {largest_array}/'\n"""
    await cluster.shell("mkdir bin; cat >bin/scontrol; chmod +x bin/scontrol", stdin=shim)
    scheduler = cluster.connect(prefix=f"{cluster.options['prefix']} PATH={cluster.folder}/bin:$PATH;")
    job_ids = await scheduler.submit_many([cluster.gated_job(f"gate{number}") for number in range(9)], max_running=3)
    assert len({job_id.partition("_")[0] for job_id in job_ids}) >= 9 / largest_array
    await assert_runs_three_at_a_time(cluster, scheduler, job_ids)


@pytest.mark.on("slurm+ssh")
@pytest.mark.parametrize(("pattern", "submissions"), [("%j.out", 1), ("%x-%j.out", 6)])
async def test_jobs_with_names_and_a_pasted_file_run_three_at_a_time(cluster, scheduler, pattern, submissions):
    jobs = [cluster.gated_job(f"gate{n}", name=f"job{n}", extra_scheduler_options=f"-o {pattern}") for n in range(6)]
    job_ids = await scheduler.submit_many(jobs, max_running=3)
    assert len({job_id.partition("_")[0] for job_id in job_ids}) == submissions
    await assert_runs_three_at_a_time(cluster, scheduler, job_ids)


@pytest.mark.on("slurm+ssh")
async def test_each_job_waits_for_two_others_at_most_and_a_cancel_does_not_lift_the_limit(cluster, scheduler):
    job = cluster.job("true", system_out_file="out", extra_scheduler_options="--hold")
    job_ids = await scheduler.submit_many([job] * 12, max_running=3)
    dependencies = await cluster.shell("squeue -h -o %E -j", ",".join(job_ids))
    assert max(line.count("afterany") for line in dependencies.splitlines()) == 2
    await scheduler.cancel(job_ids[3])
    assert f"afterany:{job_ids[0]}(" in await cluster.shell("squeue -h -o %E -j", job_ids[6])
