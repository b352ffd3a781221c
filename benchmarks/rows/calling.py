"""The rows on running Python functions."""

from benchmarks import functions, peers
from benchmarks.bench import Line, medians, new_bench, span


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


ROWS = [function_map]
