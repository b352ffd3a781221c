"""A job measures what it uses, children included. The figures are compared with those of the program itself."""

import asyncio
import shlex

import pytest

from cerulean_async import Outcome

# It burns CPU time, holds memory, and writes down what the kernel has counted for it.
WORK = """
import os, resource, sys, time
seconds, megabytes, name, *partners = sys.argv[1:]
held = b"x" * (int(megabytes) << 20)
open(name + ".holds", "w").close()
while time.process_time() < float(seconds) or not all(os.path.exists(p + ".holds") for p in partners):
    pass
usage = resource.getrusage(resource.RUSAGE_SELF)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=open(name, "w"))
"""


def work(*arguments):
    return f"python3 -S -c {shlex.quote(WORK)} {' '.join(map(str, arguments))}"


async def own_figures(cluster, *names):
    figures = [(await cluster.read(name)).split() for name in names]
    return [sum(map(float, column)) for column in zip(*figures, strict=True)]


async def test_job_that_burns_2_seconds_and_holds_120_megabytes_reports_both(cluster, scheduler):
    job_id = await scheduler.submit(cluster.job(f"cd . && {work(2, 120, 'one')} && true", memory=300))
    info = await scheduler.wait(job_id)

    assert info.outcome is Outcome.SUCCEEDED
    assert info.usage.cpu_time == pytest.approx(2, rel=0.15)
    assert info.usage.peak_memory == pytest.approx(120, rel=0.15)
    assert info.usage.wall_time >= 2
    assert bool(info.queue_name) == (cluster.kind not in ("direct", "condor"))  # These two have no queues.
    assert info.usage.cpu_efficiency == pytest.approx(info.usage.cpu_time / info.usage.wall_time, abs=0.01)
    assert (await cluster.connect().get_info(job_id)).to_dict()["usage"] == info.to_dict()["usage"]


async def test_processes_side_by_side_add_up_and_a_brief_peak_is_not_missed(cluster, scheduler):
    pair = cluster.job(f"{work(1, 60, 'a', 'b')} & {work(1, 60, 'b', 'a')}; wait", cpus_per_process=2, memory=300)
    brief = cluster.job(f"{work(0, 80, 'brief')}; exit 3", memory=300)
    both, failed = [info.usage for info in await asyncio.gather(scheduler.run(pair), scheduler.run(brief))]

    cpu_time, memory = await own_figures(cluster, "a", "b")
    assert (both.cpu_time, both.peak_memory) == pytest.approx((cpu_time, memory), rel=0.15)
    assert both.cpu_efficiency == pytest.approx(both.cpu_time / both.wall_time / 2, abs=0.01)
    assert failed.peak_memory == pytest.approx((await own_figures(cluster, "brief"))[1], rel=0.15)


async def test_job_that_never_ran_has_no_usage(cluster, scheduler):
    job_id = await scheduler.submit(cluster.job("true", hold=True))
    assert (await scheduler.get_info(job_id)).usage is None
    await scheduler.cancel(job_id)
    assert (await scheduler.wait(job_id)).usage is None
