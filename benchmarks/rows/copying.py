"""The rows on copying files."""

import asyncio

from benchmarks import files
from benchmarks.bench import Line, span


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


ROWS = [small_files, large_file]
