"""The rows on submitting jobs and asking for their status."""

import asyncio

from benchmarks import peers, scale
from benchmarks.bench import MAX_MEGABYTES, PARKED, URL, Line, medians, new_bench, parked_jobs, span, timed
from cerulean_async import JobStatus
from tests.kit.shims import Shims

SBATCH = f"sbatch --parsable -p {PARKED} bare.sh"
HANDFUL = 5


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


ROWS = [serial, concurrent, many, status]
