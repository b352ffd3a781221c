"""The rows on waiting for jobs."""

import asyncio
import contextlib
import time

from benchmarks import idle_cost, peers, scale
from benchmarks.bench import MAX_MEGABYTES, PARKED, URL, Line, medians, new_bench, parked_jobs, span
from cerulean_async import JobDescription
from tests.kit.shims import Shims

QUERIES = ("squeue", "sacct", "scontrol", "sinfo")
MAX_STALL = 0.1
IDLE_WORK = {
    "awaited": "500 idle waiters",
    "queued": "500 followers of queued jobs",
    "silent": "500 followers of silent jobs",
}


async def waiters(ssh_config, repeats):
    with new_bench(ssh_config) as bench:
        shims = Shims(bench)
        async with bench.ours(prefix=shims.prefix) as scheduler:
            job_ids = await asyncio.gather(*map(scheduler.submit, parked_jobs(1000)))
            shims.restore(*QUERIES)
            waits = (scheduler.wait(job_id, timeout=30) for job_id in job_ids)
            assert all(isinstance(end, TimeoutError) for end in await asyncio.gather(*waits, return_exceptions=True))
        queries = sum(map(shims.calls, QUERIES))
    yield Line("1,000 waiters for 30 s", ours=f"{queries} queries", target="at most 6", met=0 < queries <= 6)


async def idle(ssh_config, repeats):
    with contextlib.ExitStack() as stack:  # They cost so little that they can run side by side.
        benches = {state: stack.enter_context(new_bench(ssh_config)) for state in IDLE_WORK}
        costs = await asyncio.gather(
            *(
                scale.in_new_process(idle_cost.cost, URL, bench.options, 500, PARKED, state)
                for state, bench in benches.items()
            )
        )
    for work, (percent, requests, _) in zip(IDLE_WORK.values(), costs, strict=True):
        yield Line(
            work,
            ours=f"{percent:.2f}% of a core, {requests:.0f} requests a minute",
            target="under 0.5%; at most 6",
            met=percent < 0.5 and requests <= 6,
        )


async def ending(ssh_config, repeats):
    async def with_ours(seconds):
        job_id = await scheduler.submit(JobDescription(command=command(seconds)))
        assert (await scheduler.wait(job_id)).exit_code == 0
        return time.time() - float(stamp.read_text())

    async def with_cerulean():
        job_id = cerulean.submit(command(5), queue_name=None)
        assert await asyncio.to_thread(cerulean.scheduler.wait, job_id, time_out=600, interval=1) == 0
        return time.time() - float(stamp.read_text())

    def command(seconds):
        return f"sleep {seconds}; date +%s.%N >{stamp}"

    with new_bench(ssh_config, accounting=True) as bench, peers.open_cerulean(bench) as cerulean:  # It needs sacct.
        stamp = bench.folder / "ended"
        async with bench.ours() as scheduler:
            ours, theirs = await medians(repeats, lambda: with_ours(5), with_cerulean)
            late = await with_ours(45)
    target = "under 400 ms"
    yield Line(
        "A 5 s job's end until wait returns",
        ours=span(ours),
        peers=f"Cerulean {span(theirs)}",
        ratio=f"{ours / theirs:.2f} of Cerulean",
        target=target,
        met=ours < 0.4,
    )
    yield Line("  the same for a 45 s job", ours=span(late), target=target, met=late < 0.4)


async def watching(ssh_config, repeats):
    async def measure(count, method):
        with new_bench(ssh_config) as bench:
            shims = Shims(bench)
            shims.replace("squeue", 'real --array "$@"')  # A row for each task, as when all have started.
            options = bench.options | {"prefix": shims.prefix, "poll_interval": 2}
            cancel = f"{bench.prefix} scancel 1"  # The first id of a new cluster.
            return await scale.in_new_process(scale.watch, URL, options, count, PARKED, method, cancel)

    for method in ("wait", "as_completed"):
        smallest = None
        for count in (2000, 20_000):
            cpu, stall, megabytes = await measure(count, method)
            growth = cpu / count / (smallest := smallest or cpu / count)
            yield Line(
                f"Watching {count:,} jobs by {method}",
                ours=f"{cpu:.1f} s CPU, {megabytes:.0f} MB, stall {span(stall)}",
                ratio=f"{growth:.2f} the CPU a job" * (count > 2000),
                target=f"{'1.25; ' * (count > 2000)}{MAX_MEGABYTES} MB, {span(MAX_STALL)}",
                met=growth <= 1.25 and megabytes < MAX_MEGABYTES and stall < MAX_STALL,
            )


ROWS = [waiters, idle, ending, watching]
