"""The rows on submitting jobs and asking for their status."""

import asyncio

from benchmarks import peers, scale
from benchmarks.bench import MAX_MEGABYTES, PARKED, URL, Line, medians, new_bench, parked_jobs, span, timed
from cerulean_async import JobStatus
from tests.kit.shims import Shims

SBATCH = f"sbatch --parsable -p {PARKED} bare.sh"
HANDFUL = 5
MAX_FLOORS = 1.3


# These three give two runs for `medians`: ours, and the floor.


def submits_in_turn(scheduler, bare, count):
    async def one_by_one(submit, items):
        return [await submit(item) for item in items]

    async def bare_submit(_):
        return (await bare(SBATCH))[0]

    return (
        lambda: timed(one_by_one(scheduler.submit, parked_jobs(count)), count),
        lambda: timed(one_by_one(bare_submit, range(count)), count),
    )


def submits_at_once(scheduler, bare, count):
    loops = f"for _ in 1 2 3 4; do for _ in {{1..{count // 4}}}; do {SBATCH}; done & done; wait"
    return (
        lambda: timed(asyncio.gather(*map(scheduler.submit, parked_jobs(count))), count),
        lambda: timed(bare(loops), count),
    )


def status_calls(scheduler, bare, job_ids, queue_length):
    async def ask():
        statuses = await asyncio.gather(*map(scheduler.get_status, job_ids))
        return [job_id for job_id, status in zip(job_ids, statuses, strict=True) if status is JobStatus.WAITING]

    async def uncached():
        await asyncio.sleep(1.1)  # An answer is kept for a second.
        return await timed(ask(), len(job_ids))

    return uncached, lambda: timed(bare('squeue -h -u "$UID" -o "%i %T"'), queue_length)


async def serial(ssh_config, repeats):
    with new_bench(ssh_config) as bench, peers.open_cerulean(bench) as cerulean:
        async with bench.ours() as scheduler, bench.bare_shell() as bare:
            ours, floor, theirs = await medians(
                repeats,
                *submits_in_turn(scheduler, bare, 40),
                lambda: timed(cerulean.map(cerulean.submit, ["true"] * 40, threads=1), 40),
            )
    yield Line(
        "40 submits in turn, each",
        ours=span(ours / 40),
        peers=f"Cerulean {span(theirs / 40)}",
        floor=span(floor / 40),
        ratio=f"{ours / floor:.2f} floors; {ours / theirs:.2f} of Cerulean",
        target=f"{MAX_FLOORS} floors; 0.6",
        met=ours <= MAX_FLOORS * floor and ours <= 0.6 * theirs,
    )


async def concurrent(ssh_config, repeats):
    with new_bench(ssh_config) as bench, peers.open_cerulean(bench) as cerulean:
        async with bench.ours() as scheduler, bench.bare_shell() as bare, peers.open_slurmly(bench) as slurmly_submit:
            ours, floor, threaded = await medians(
                repeats,
                *submits_at_once(scheduler, bare, 200),
                lambda: timed(cerulean.map(cerulean.submit, ["true"] * 200), 200),
            )
            five = await timed(cerulean.map(cerulean.submit, ["true"] * 200, threads=5), 200)
            slurmly = await timed(asyncio.gather(*map(slurmly_submit, range(200))), 200)
    best = min(threaded, five, slurmly)
    yield Line(
        "200 concurrent submits",
        ours=span(ours),
        peers=f"Cerulean {span(threaded)} (5 threads: {span(five)}), slurmly {span(slurmly)}",
        floor=span(floor),
        ratio=f"{ours / floor:.2f} floors; {best / ours:.1f}× the best",
        target=f"{MAX_FLOORS} floors; 4×",
        met=ours <= MAX_FLOORS * floor and best >= 4 * ours,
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
    with new_bench(ssh_config) as bench, peers.open_cerulean(bench) as cerulean:
        async with bench.ours() as scheduler, bench.bare_shell() as bare:
            job_ids = await asyncio.gather(*map(scheduler.submit, parked_jobs(1000)))
            ours, floor = await medians(2 * repeats + 1, *status_calls(scheduler, bare, job_ids, 1000))
            theirs = await timed(cerulean.map(cerulean.waiting, job_ids), 1000)
    yield Line(
        "Status of 1,000 jobs",
        ours=span(ours),
        peers=f"Cerulean {span(theirs)}",
        floor=span(floor),
        ratio=f"{ours / floor:.2f} floors; {theirs / ours:.0f}× Cerulean",
        target=f"{MAX_FLOORS} floors; 100×",
        met=ours <= MAX_FLOORS * floor and theirs >= 100 * ours,
    )


ROWS = [serial, concurrent, many, status]
