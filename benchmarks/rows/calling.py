"""The rows on running Python functions."""

import asyncio

from benchmarks import dask_calls, functions, large_map, peers
from benchmarks.bench import MAX_MEGABYTES, URL, Line, medians, new_bench, span
from tests.kit.shims import Shims

MAX_SUBMITS = 5
MAX_MAP_SECONDS = 30
MAX_DASK_FLOORS = 1.3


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


async def function_calls(ssh_config, repeats):
    with new_bench(ssh_config) as bench:
        shims = Shims(bench)
        shims.restore("sbatch")
        async with bench.ours(prefix=shims.prefix) as scheduler:
            seconds = await functions.calls_at_once(scheduler, 500)
        calls = shims.calls("sbatch")
    yield Line(
        "500 pool.run at once",
        ours=f"{calls} sbatch, {span(seconds)}",
        target=f"at most {MAX_SUBMITS} sbatch",
        met=0 < calls <= MAX_SUBMITS,
    )


async def million_items(ssh_config, repeats):
    with new_bench(ssh_config) as bench:
        seconds, megabytes = await large_map.in_new_process(URL, bench.options, functions.PYTHON, 1_000_000)
    yield Line(
        "Map of 1,000,000 items",
        ours=f"{span(seconds)}, {megabytes:.0f} MB",
        target=f"under {MAX_MAP_SECONDS} s and {MAX_MEGABYTES} MB",
        met=seconds < MAX_MAP_SECONDS and megabytes < MAX_MEGABYTES,
    )


async def dask_call(ssh_config, repeats):
    with new_bench(ssh_config) as bench:
        packages = dask_calls.dask_for_the_nodes(bench.folder)
        with dask_calls.our_clients(bench, packages) as (own, plain), dask_calls.local_client() as local:
            async with bench.bare_shell() as bare:
                ours, on_plain, on_local, trip = await medians(
                    repeats,
                    lambda: asyncio.to_thread(dask_calls.one_call, own),
                    lambda: asyncio.to_thread(dask_calls.one_call, plain),
                    lambda: asyncio.to_thread(dask_calls.one_call, local),
                    lambda: dask_calls.round_trip(bare),
                )
        async with bench.ours() as scheduler:
            theirs = await dask_calls.on_jobqueue(bench, scheduler.terminal, packages)
    floor = trip + on_local
    yield Line(
        "One call on a warm Dask worker",
        ours=span(ours),
        peers=f"local {span(on_local)}, dask-jobqueue on the login node {span(theirs)}",
        floor=span(floor),
        ratio=f"{ours / floor:.2f} floors",
        target=f"{MAX_DASK_FLOORS} floors",
        met=ours <= MAX_DASK_FLOORS * floor,
    )
    yield Line(
        "  with a plain Client(cluster)", span(on_plain), floor=span(floor), ratio=f"{on_plain / floor:.2f} floors"
    )


ROWS = [function_map, function_calls, million_items, dask_call]
