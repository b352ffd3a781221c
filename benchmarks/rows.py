"""The rows of the table. Each takes the relay's ssh_config and a number of repeats, and yields its lines."""

import asyncio
import time

from benchmarks import files, functions, peers, scale
from benchmarks.bench import PARKED, Line, medians, new_bench, parked_jobs, span, timed
from cerulean_async import JobDescription, JobStatus
from tests.kit.relay import ALIAS
from tests.kit.shims import Shims

URL = f"slurm+ssh://{ALIAS}"
SBATCH = f"sbatch --parsable -p {PARKED} bare.sh"
QUERIES = ("squeue", "sacct", "scontrol", "sinfo")
HANDFUL, MAX_MEGABYTES, MAX_STALL = 5, 200, 0.1


async def serial(ssh_config, repeats):
    async def one_by_one(submit, items):
        return [await submit(item) for item in items]

    async def bare_submit(_):
        return (await bare(SBATCH))[0]

    with new_bench(ssh_config) as bench, peers.open_cerulean(bench) as cerulean:
        async with bench.ours() as scheduler, bench.bare_shell() as bare:
            ours, theirs, floor = await medians(
                repeats,
                lambda: timed(one_by_one(scheduler.submit, parked_jobs(40)), 40),
                lambda: timed(cerulean.map(cerulean.submit, ["true"] * 40, threads=1), 40),
                lambda: timed(one_by_one(bare_submit, range(40)), 40),
            )
    yield Line(
        "40 submits in turn, each",
        ours=span(ours / 40),
        peers=f"Cerulean {span(theirs / 40)}",
        floor=span(floor / 40),
        ratio=f"{ours / theirs:.2f} of Cerulean",
        target="at most 0.6",
        met=ours <= 0.6 * theirs,
    )


async def concurrent(ssh_config, repeats):
    loops = f"for _ in 1 2 3 4; do for _ in {{1..50}}; do {SBATCH}; done & done; wait"
    with new_bench(ssh_config) as bench, peers.open_cerulean(bench) as cerulean:
        async with bench.ours() as scheduler, bench.bare_shell() as bare, peers.open_slurmly(bench) as slurmly_submit:
            ours, threaded, floor = await medians(
                repeats,
                lambda: timed(asyncio.gather(*map(scheduler.submit, parked_jobs(200))), 200),
                lambda: timed(cerulean.map(cerulean.submit, ["true"] * 200), 200),
                lambda: timed(bare(loops), 200),
            )
            five = await timed(cerulean.map(cerulean.submit, ["true"] * 200, threads=5), 200)
            slurmly = await timed(asyncio.gather(*map(slurmly_submit, range(200))), 200)
    best = min(threaded, five, slurmly)
    yield Line(
        "200 concurrent submits",
        ours=span(ours),
        peers=f"Cerulean {span(threaded)} (5 threads: {span(five)}), slurmly {span(slurmly)}",
        floor=span(floor),
        ratio=f"{best / ours:.1f}× the best",
        target="4×",
        met=best >= 4 * ours,
    )


async def many(ssh_config, repeats):
    with new_bench(ssh_config) as bench:
        shims = Shims(bench)
        shims.restore("sbatch")
        options = bench.options | {"prefix": shims.prefix}
        [megabytes] = await scale.in_new_process(scale.submit_many, URL, options, 10_000, PARKED)
        calls, written = shims.calls("sbatch"), sum(path.is_file() for path in (bench.folder / "state").rglob("*"))
        with peers.open_cerulean(bench) as cerulean:
            async with bench.ours() as scheduler, bench.bare_shell() as bare:
                ours, theirs, floor = await medians(
                    repeats,
                    lambda: timed(scheduler.submit_many(parked_jobs(10_000)), 10_000),
                    lambda: timed(cerulean.map(cerulean.submit, ["true"] * 200), 200),
                    lambda: timed(bare(f"SBATCH_ARRAY_INX=0-9999 {SBATCH}"), 1),
                )
    yield Line(
        "submit_many of 10,000",
        ours=span(ours),
        peers=f"Cerulean's 200: {span(theirs)}",
        floor=span(floor),
        ratio=f"{ours / theirs:.2f} of that",
        target="under 1",
        met=ours < theirs,
    )
    yield Line(
        "  its footprint",
        ours=f"{calls} sbatch, {written} files, {megabytes:.0f} MB",
        target=f"{HANDFUL} sbatch, {2 * HANDFUL} files, {MAX_MEGABYTES} MB",
        met=0 < calls <= HANDFUL and written <= 2 * HANDFUL and megabytes < MAX_MEGABYTES,
    )


async def status(ssh_config, repeats):
    async def ask():
        statuses = await asyncio.gather(*map(scheduler.get_status, job_ids))
        return [job_id for job_id, status in zip(job_ids, statuses, strict=True) if status is JobStatus.WAITING]

    async def uncached():
        await asyncio.sleep(1.1)  # An answer is kept for a second.
        return await timed(ask(), 1000)

    with new_bench(ssh_config) as bench, peers.open_cerulean(bench) as cerulean:
        async with bench.ours() as scheduler, bench.bare_shell() as bare:
            job_ids = await asyncio.gather(*map(scheduler.submit, parked_jobs(1000)))
            listing = 'squeue -h -u "$UID" -o "%i %T"'
            ours, floor = await medians(2 * repeats + 1, uncached, lambda: timed(bare(listing), 1000))
            theirs = await timed(cerulean.map(cerulean.waiting, job_ids), 1000)
    yield Line(
        "Status of 1,000 jobs",
        ours=span(ours),
        peers=f"Cerulean {span(theirs)}",
        floor=span(floor),
        ratio=f"{theirs / ours:.0f}×; {ours / floor:.1f} floors",
        target="100×; 3 floors",
        met=theirs >= 100 * ours and ours <= 3 * floor,
    )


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


async def ending(ssh_config, repeats):
    async def with_ours():
        assert (await scheduler.wait(await scheduler.submit(JobDescription(command=command)))).exit_code == 0
        return time.time() - float(stamp.read_text())

    async def with_cerulean():
        job_id = cerulean.submit(command, queue_name=None)
        assert await asyncio.to_thread(cerulean.scheduler.wait, job_id, time_out=600, interval=1) == 0
        return time.time() - float(stamp.read_text())

    with new_bench(ssh_config, accounting=True) as bench, peers.open_cerulean(bench) as cerulean:  # It needs sacct.
        stamp = bench.folder / "ended"
        command = f"sleep 5; date +%s.%N >{stamp}"
        async with bench.ours() as scheduler:
            ours, theirs = await medians(repeats, with_ours, with_cerulean)
    yield Line(
        "A 5 s job's end until wait returns",
        ours=span(ours),
        peers=f"Cerulean {span(theirs)}",
        ratio=f"{ours / theirs:.2f} of Cerulean",
        target="under 2 s",
        met=ours < 2,
    )


async def small_files(ssh_config, repeats):
    for line in await _copies("1,000 files of 4 KB", files.small_files, ssh_config, repeats):
        yield line


async def large_file(ssh_config, repeats):
    for line in await _copies("A 100 MB file", files.large_file, ssh_config, repeats):
        yield line


async def _copies(work, measure, ssh_config, repeats):
    timings = await asyncio.to_thread(measure, ssh_config, repeats=repeats)
    return [
        Line(
            f"{work}, {way}",
            ours=f"{span(cold)} ({span(warm)} logged in)",
            peers=f"rsync {span(rsync)}",
            ratio=f"{cold / rsync:.2f} of rsync",
            target="at most 1",
            met=cold <= rsync,
        )
        for way, (cold, warm, rsync) in timings.items()
    ]


async def function_map(ssh_config, repeats):
    with new_bench(ssh_config) as bench:
        async with bench.ours() as scheduler:
            [ours] = await medians(repeats, lambda: functions.trivial_map(scheduler))
            theirs = await peers.submitit_map(bench, scheduler.terminal, 200)
    yield Line(
        "Map of 10,000 items",
        ours=span(ours),
        peers=f"submitit's 200: {span(theirs)}",
        ratio=f"{ours / theirs:.2f} of that",
        target="at most 0.5",
        met=ours <= theirs / 2,
    )


async def watching(ssh_config, repeats):
    async def measure(count, method):
        with new_bench(ssh_config) as bench:
            shims = Shims(bench)
            shims.replace("squeue", 'real --array "$@"')  # A row for each task, as when all have started.
            options = bench.options | {"prefix": shims.prefix, "poll_interval": 2}
            cancel = f"{bench.slurm.prefix} scancel 1"  # The first id of a new cluster.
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


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (serial, concurrent, many, status, waiters, ending, small_files, large_file, function_map, watching)
}
