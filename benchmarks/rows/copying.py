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


async def unchanged_tree(ssh_config, repeats):
    for line in await _copies("2,000 folders, unchanged", files.unchanged_tree, ssh_config, repeats):
        yield line


async def changed_tree(ssh_config, repeats):
    for line in await _copies("2,000 folders, all changed", files.changed_tree, ssh_config, repeats):
        yield line


async def _copies(work, measure, ssh_config, repeats):
    timings = await asyncio.to_thread(measure, ssh_config, repeats=repeats)
    return [
        Line(
            f"{work}, {way}",
            ours=f"{span(cold)} ({span(warm)} logged in)",
            peers=f"rsync {span(rsync)}",
            ratio=f"{cold / rsync:.2f} of rsync",
            target=f"at most {files.target_ratio(measure, way)}",
            met=cold <= files.target_ratio(measure, way) * rsync,
        )
        for way, (cold, warm, rsync) in timings.items()
    ]


ROWS = [small_files, large_file, unchanged_tree, changed_tree]
