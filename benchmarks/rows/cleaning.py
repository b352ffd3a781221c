"""The rows on removing records.

The measurements take a connected scheduler, and reach the files through the cluster's shell, so they run on any site.
"""

import asyncio
import shlex
import statistics
import time
from typing import NamedTuple

from benchmarks import scale
from benchmarks.bench import MAX_MEGABYTES, URL, Line, new_bench, span
from tests.kit.old_records import OldRecords

FEW, MANY = 1000, 100_000
SMALL_ARRAY, LARGE_ARRAY = 200, 20_000
FLOOR_RECORDS = 10_000
SAMPLES = 25
FORGETS_AT_ONCE = 1000
SAME_COST = 1.25
MAX_STALL = 0.1
MAX_SILENCE = 15
TO_DISK = "sync -f ."  # Files that have not reached the disk yet are far quicker to remove than old ones.


class Pruned(NamedTuple):
    seconds: float
    reports: int
    """How often it reported its progress."""
    longest_silence: float
    longest_stall: float
    megabytes: float | None = None
    """Only if it ran in a process of its own."""


async def _seconds(work):
    began = time.perf_counter()
    result = await work
    return time.perf_counter() - began, result


async def _median_forgets(cases):
    """For each pair of a scheduler and ids, the median seconds. They take turns, so that other load hits all alike."""
    taken = [[] for _ in cases]
    for turn in zip(*(job_ids for _, job_ids in cases), strict=True):
        for (scheduler, _), job_id, times in zip(cases, turn, taken, strict=True):
            seconds, was_removed = await _seconds(scheduler.forget(job_id))
            assert was_removed
            times.append(seconds)
    return [statistics.median(times) for times in taken]


async def _bare_removal(run, records, copies):
    """Seconds for one `rm -r` of the copies' files. Their names are on the cluster beforehand."""
    names = "".join(f"{name}\n" for copy in copies for name in copy.files)
    await records.shell("cat >names", stdin=names)
    seconds, printed = await _seconds(run(f"(cd {shlex.quote(str(records.root))} && xargs rm -r <names && echo done)"))
    assert printed == ["done"], printed
    return seconds


async def forget_beside(schedulers, run, sizes, samples=SAMPLES):
    """For each size: the seconds of one `forget` beside so many records, and those of its floor.

    Each size takes a scheduler with an empty state directory of its own. The records stay, for `prune_all`.
    """
    places, cases = [], []
    for scheduler, size in zip(schedulers, sizes, strict=True):
        records = await OldRecords.like_a_new_job(scheduler)
        places.append(records)
        cases.append((scheduler, [copy.job_id for copy in (await records.add(size + samples))[-samples:]]))
    results = []
    for records, size, ours in zip(places, sizes, await _median_forgets(cases), strict=True):
        floors = [await _bare_removal(run, records, [copy]) for copy in await records.add(samples)]
        assert await records.count_names() == 3 * size
        results.append((ours, statistics.median(floors)))
    return results


async def forget_in_array(scheduler, sizes, samples=SAMPLES):
    """For each size: the seconds of one `forget` in an array of so many tasks, of which half have been forgotten.

    Each size must be more than twice `samples`.
    """
    records = await OldRecords.like_a_new_job(scheduler, tasks=2)
    cases = []
    for size in sizes:
        job_ids = await records.add_array(size)
        for start in range(0, size, 2 * FORGETS_AT_ONCE):
            assert all(await asyncio.gather(*map(scheduler.forget, job_ids[start : start + 2 * FORGETS_AT_ONCE : 2])))
        rest = job_ids[1::2]
        cases.append((scheduler, rest[:: len(rest) // samples][:samples]))
    return await _median_forgets(cases)


async def prune_all(scheduler, count, measure=scale.prune):
    """One `prune` of `count` records. It adds as many as the state directory lacks."""
    records = await OldRecords.like_a_new_job(scheduler)
    await records.add(count - await records.count_names() // 3)
    await records.shell(TO_DISK)
    removed, *figures = await measure(scheduler)
    assert (removed, await records.count_names()) == (count, 0)
    return Pruned(*figures)


async def prune_floor(scheduler, run, count):
    """The seconds of a bare `rm -r` of `count` new records."""
    records = await OldRecords.like_a_new_job(scheduler)
    copies = await records.add(count)
    await records.shell(TO_DISK)
    return await _bare_removal(run, records, copies)


def _same_cost(work, small, large, floor=None):
    return Line(
        work,
        ours=f"{span(large)}; {span(small)}",
        floor=span(floor) if floor else "",
        ratio=f"{large / small:.2f} the cost",
        target=f"at most {SAME_COST}",
        met=large / small <= SAME_COST,
    )


async def old_records(ssh_config, repeats):
    """Its lines share their records, which take long to make. So it runs once, whatever `repeats` is."""
    with new_bench(ssh_config) as bench:
        second = bench.ours(state_directory=str(bench.folder / "few"))
        async with bench.ours() as scheduler, second as other, bench.bare_shell() as run:
            (few, _), (many, floor) = await forget_beside([other, scheduler], run, [FEW, MANY])
            yield _same_cost(f"forget beside {MANY:,}; {FEW:,}", few, many, floor)
            pruned = await prune_all(scheduler, MANY, lambda _: scale.in_new_process(scale.prune, URL, bench.options))
            floor = await prune_floor(scheduler, run, FLOOR_RECORDS) * MANY / FLOOR_RECORDS
    yield Line(
        f"prune of {MANY:,}",
        ours=f"{span(pruned.seconds)}, {pruned.megabytes:.0f} MB, stall {span(pruned.longest_stall)}",
        floor=span(floor),
        ratio=f"{pruned.seconds / floor:.2f} floors",
        target=f"one call; {MAX_MEGABYTES} MB, {span(MAX_STALL)}",
        met=pruned.megabytes < MAX_MEGABYTES and pruned.longest_stall < MAX_STALL,
    )
    yield Line(
        "Its longest time without progress",
        ours=f"{span(pruned.longest_silence)}, {pruned.reports} reports",
        target=f"under {MAX_SILENCE} s",
        met=pruned.longest_silence < MAX_SILENCE,
    )


async def forget_array(ssh_config, repeats):
    with new_bench(ssh_config) as bench:
        async with bench.ours() as scheduler:
            small, large = await forget_in_array(scheduler, [SMALL_ARRAY, LARGE_ARRAY])
    yield _same_cost(f"forget in an array of {LARGE_ARRAY:,}; {SMALL_ARRAY}", small, large)


ROWS = [old_records, forget_array]
