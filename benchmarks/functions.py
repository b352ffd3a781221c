"""`FunctionPool` on the testbed's Slurm over SSH: a trivial map, and the round trip of a large NumPy array.

    python -m benchmarks.functions [--repeats 3]

The map's time includes the login and the clean-up. It exits with 1 unless 10,000 items take at most half of the 33 s
that submitit's `map_array` takes for 200, with under 500 remote files, and the array never stalls the loop for 0.1 s.
"""

import argparse
import asyncio
import shutil
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cerulean_async import FunctionPool, JobDescription, connect
from tests.kit import testbed

PYTHON = testbed.bare_python()
MAX_SECONDS, MAX_FILES, MAX_STALL = 16.5, 500, 0.1
TICK = 0.005


class RoundTrip(NamedTuple):
    seconds: float
    longest_stall: float


def square(item):
    return item * item


async def trivial_map(scheduler, count=10_000):
    """Seconds."""
    started = time.perf_counter()
    results = await FunctionPool(scheduler, python=PYTHON).map(square, range(count))
    seconds = time.perf_counter() - started
    assert results == [square(item) for item in range(count)]
    return seconds


async def calls_at_once(scheduler, count):
    """Seconds."""
    pool, started = FunctionPool(scheduler, python=PYTHON), time.perf_counter()
    results = await asyncio.gather(*(pool.run(square, item) for item in range(count)))
    seconds = time.perf_counter() - started
    assert results == [square(item) for item in range(count)]
    return seconds


async def remote_files(scheduler, count=10_000):
    """How many files and folders a map makes, its jobs' records included. One item fails, so that all are kept."""
    state = (await scheduler.describe()).state_directory

    async def listing():
        return set((await scheduler.terminal.run("find", [state])).stdout.splitlines())

    before = await listing()
    results = await FunctionPool(scheduler, python=PYTHON).map(lambda x: 1 / x, range(count), return_exceptions=True)
    assert isinstance(results[0], ZeroDivisionError)
    return len(await listing() - before)


def numpy_for_the_nodes(folder):
    """Copy this process's NumPy to where the testbed's user can read it, and return that for PYTHONPATH."""
    target = Path(folder, "packages")
    for source in Path(np.__file__).parent.parent.glob("numpy*"):
        shutil.copytree(source, target / source.name, ignore=shutil.ignore_patterns("tests"), dirs_exist_ok=True)
    return target


async def array_round_trip(scheduler, megabytes=100):
    """An array goes to a job as its argument, and another comes back as its result."""
    array, stalls = np.random.default_rng(1).random(megabytes * 10**6 // 8), []

    async def tick():
        while True:
            before = time.perf_counter()
            await asyncio.sleep(TICK)
            stalls.append(time.perf_counter() - before - TICK)

    with testbed.shared_folder() as folder:
        job = JobDescription(memory="1G", environment={"PYTHONPATH": numpy_for_the_nodes(folder)})
        ticker, started = asyncio.create_task(tick()), time.perf_counter()
        try:
            result = await FunctionPool(scheduler, python=PYTHON, job=job).run(np.negative, array)
        finally:
            ticker.cancel()
        seconds = time.perf_counter() - started
    assert np.array_equal(result, -array)
    return RoundTrip(seconds, max(stalls))


async def on_the_testbed(measure):
    with testbed.shared_folder() as folder:
        url = f"slurm+ssh://{testbed.SSH_HOST}"
        async with connect(url, ssh_config=testbed.SSH_CONFIG, state_directory=folder / "state") as scheduler:
            return await measure(scheduler)


async def main(repeats):
    times = [await on_the_testbed(trivial_map) for _ in range(repeats)]
    seconds, files = statistics.median(times), await on_the_testbed(remote_files)
    print(f"10,000 items: {seconds:.1f} s (from {min(times):.1f} to {max(times):.1f}), {files} remote files")
    trips = [await on_the_testbed(array_round_trip) for _ in range(repeats)]
    trip, stall = statistics.median(trip.seconds for trip in trips), max(trip.longest_stall for trip in trips)
    print(f"100 MB each way: {trip:.1f} s, longest stall {stall * 1000:.0f} ms")
    return seconds <= MAX_SECONDS and files < MAX_FILES and stall < MAX_STALL


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=3)
    sys.exit(not asyncio.run(main(parser.parse_args().repeats)))
