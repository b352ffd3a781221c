"""Measurements of memory and of loop stalls, each in a process that holds nothing but the client."""

import asyncio
import json
import pkgutil
import re
import subprocess
import sys
import time
from pathlib import Path

from cerulean_async import JobDescription, Outcome, connect

TICK = 0.005
WATCH_SECONDS = 3


async def in_new_process(measure, url, options, *arguments):
    """Returns what the measurement does, and then the peak megabytes."""
    name = f"{measure.__module__}:{measure.__name__}"
    command = [sys.executable, "-m", __name__, json.dumps([name, url, options, *arguments])]
    return json.loads(await asyncio.to_thread(subprocess.check_output, command))


def _jobs(count, queue_name):
    return (JobDescription(command="echo", arguments=[number], queue_name=queue_name) for number in range(count))


async def submit_many(scheduler, count, queue_name):
    assert len(set(await scheduler.submit_many(_jobs(count, queue_name)))) == count
    return []


async def by_wait(scheduler, job_ids):
    waiters = []
    for number, job_id in enumerate(job_ids):
        waiters.append(asyncio.create_task(scheduler.wait(job_id)))
        if number % 200 == 0:  # Starting 20,000 tasks in one turn stalls the loop, whatever they do.
            await asyncio.sleep(0)
    for number, waiter in enumerate(waiters):
        yield await waiter
        if number % 200 == 0:
            await asyncio.sleep(0)


async def watch(scheduler, count, queue_name, method, cancel):
    """CPU seconds and the longest stall, from the submit to the last ending. The shell line `cancel` ends the jobs."""
    longest = 0

    async def tick():
        nonlocal longest
        while True:
            before = time.perf_counter()
            await asyncio.sleep(TICK)
            longest = max(longest, time.perf_counter() - before - TICK)

    async def end_them():
        await asyncio.sleep(WATCH_SECONDS)
        assert (await scheduler.terminal.run(cancel)).exit_code == 0

    ticker, began = asyncio.create_task(tick()), time.process_time()
    job_ids = await scheduler.submit_many(_jobs(count, queue_name))
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(end_them())
        endings = by_wait(scheduler, job_ids) if method == "wait" else scheduler.as_completed(job_ids)
        cancelled = {info.job_id async for info in endings if info.outcome is Outcome.CANCELLED}
    await asyncio.sleep(2 * TICK)
    ticker.cancel()
    assert cancelled == set(job_ids)
    return [time.process_time() - began, longest]


async def main(name, url, options, *arguments):
    async with connect(url, **options) as scheduler:
        await scheduler.describe()
        figures = await pkgutil.resolve_name(name)(scheduler, *arguments)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())  # ru_maxrss would count the parent's.
    print(json.dumps([*figures, int(peak[1]) / 1024]))


if __name__ == "__main__":
    asyncio.run(main(*json.loads(sys.argv[1])))
