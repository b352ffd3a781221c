"""Usage where a job cannot simply count its children: behind srun, when it is killed, and with shared pages."""

import asyncio
import shlex
import subprocess
import sys

import pytest

from cerulean_async import Outcome
from cerulean_async.schedulers.shell import shell_code
from tests.kit.private import private_cluster
from tests.kit.shims import Shims
from tests.kit.waiting import until
from tests.schedulers.contract.test_usage import own_figures, work

FORKS = """
import os, time
held = b"x" * (100 << 20)
for _ in range(3):
    if not os.fork():
        time.sleep(3)
        os._exit(0)
for _ in range(3):
    os.wait()
"""
BRIEF_FORKS = """
import os, time
held = b"x" * (100 << 20)
for _ in range(150):
    for number in range(3):
        if not os.fork():
            own = b"y" * (1 << 20)
            time.sleep(0.01 * (number + 1))
            os._exit(0)
    for _ in range(3):
        os.wait()
"""


@pytest.mark.on("slurm+ssh")
async def test_step_on_the_same_node_shows_its_memory_but_without_accounts_no_cpu_time(cluster, scheduler):
    usage = (await scheduler.run(cluster.job(work(2, 120, "step"), launcher="srun", memory=300))).usage

    assert (usage.cpu_time, usage.cpu_efficiency) == (None, None)
    assert usage.peak_memory == pytest.approx((await own_figures(cluster, "step"))[1], rel=0.15)


async def test_accounts_give_the_cpu_time_of_all_nodes_and_it_is_kept():
    async with private_cluster("slurm", accounting=True, MIN_JOB_AGE="2") as (cluster, _):
        scheduler = cluster.connect()
        command = "srun bash -c " + shlex.quote(work(1, 1, "rank-$SLURM_PROCID"))
        job_id = (await scheduler.run(cluster.job(command, num_nodes=2))).job_id

        usage = (await until(lambda: scheduler.get_info(job_id), lambda info: info.usage.cpu_time)).usage

        assert usage.cpu_time == pytest.approx((await own_figures(cluster, "rank-0", "rank-1"))[0], rel=0.15)
        assert usage.peak_memory is None
        shims = Shims(cluster)
        shims.replace("sacct", "exit 1")
        assert (await shims.connect().get_info(job_id)).usage == usage


@pytest.mark.on("direct")
async def test_shared_pages_count_once_and_a_child_that_nobody_waits_for_counts_too(cluster, scheduler):
    forks = cluster.job("python3 -S -c", FORKS)
    burner = shlex.quote(f"{work(1, 1, 'orphan')}; touch burnt; sleep 600")
    orphan = cluster.job(f"(bash -c {burner} &); until [[ -e burnt ]]; do sleep 0.5; done")
    orphan.environment = {"PATH": "/usr/bin:/bin"}  # The test's own python3 may be a script, which takes time too.
    shared, left_behind = await asyncio.gather(scheduler.run(forks), scheduler.run(orphan))

    assert shared.usage.peak_memory == pytest.approx(108, rel=0.15)
    assert left_behind.usage.cpu_time == pytest.approx((await own_figures(cluster, "orphan"))[0], rel=0.15)


def test_children_that_end_during_a_sample_do_not_count_shared_pages_again():
    script = shell_code("job/usage.sh") + (
        'cr_monitor=none cr_wall=0; "$1" -S -c "$2" &\n'
        'while kill -0 $! 2>/dev/null; do cr_counted=0; cr_sample; done; echo "$cr_peak"'
    )
    peak = int(subprocess.check_output(["bash", "-c", script, "bash", sys.executable, BRIEF_FORKS]))

    assert peak / 1024 == pytest.approx(108, rel=0.15)


@pytest.mark.on("direct")
async def test_child_that_ends_with_nobody_waiting_for_it_counts_beside_later_work(cluster, scheduler):
    # The orphan rests before it ends, and so does the command before it goes on. So samples see all of its work.
    burner = shlex.quote(f"{work(1.5, 1, 'orphan')}; sleep 3; touch burnt")
    later = f"until [[ -e burnt ]]; do sleep 0.5; done; sleep 2; {work(1.5, 1, 'later')}"
    job = cluster.job(f"(bash -c {burner} &); {later}", environment={"PATH": "/usr/bin:/bin"})

    usage = (await scheduler.run(job)).usage

    assert usage.cpu_time == pytest.approx((await own_figures(cluster, "orphan", "later"))[0], rel=0.15)


@pytest.mark.slow
@pytest.mark.on("gridengine+ssh")
async def test_job_that_is_killed_outright_has_the_usage_of_its_last_sample(cluster, scheduler):
    code = "import time; held = b'x' * (120 << 20)\nwhile time.process_time() < 2: pass\ntime.sleep(600)"
    info = await scheduler.run(cluster.job("python3 -S -c", code, time_reserved=24))

    assert info.outcome is Outcome.TIMEOUT
    assert 1 <= info.usage.cpu_time <= 2.2  # The last second may be missing.
    assert (info.usage.peak_memory, info.usage.wall_time) == pytest.approx((128, 25), rel=0.15)


@pytest.mark.on("direct")
async def test_a_brief_peak_is_noted_though_the_environment_names_the_host_as_lsf_does(cluster):
    scheduler = cluster.connect(prefix="export HOSTTYPE=X86_64 OSTYPE=linux;")
    await scheduler.run(cluster.job("true"))
    assert "\npeak " in await cluster.shell("cat state/v1/*/jobs/*/0.events")
