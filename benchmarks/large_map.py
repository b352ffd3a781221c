"""The time and the peak memory of a large map, in a process that holds nothing but the client."""

import asyncio
import json
import re
import subprocess
import sys
import time
from pathlib import Path

from cerulean_async import FunctionPool, connect


async def in_new_process(url, options, python, count):
    """Returns the seconds, from the login to the end of the clean-up, and the peak megabytes."""
    command = [sys.executable, "-m", __name__, json.dumps([url, options, python, count])]
    return json.loads(await asyncio.to_thread(subprocess.check_output, command))


async def main(url, options, python, count):
    began = time.perf_counter()
    async with connect(url, **options) as scheduler:
        results = await FunctionPool(scheduler, python=python).map(lambda item: item * item, range(count))
    seconds = time.perf_counter() - began
    assert all(result == item * item for item, result in zip(range(count), results, strict=True))
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())  # ru_maxrss would count the parent's.
    print(json.dumps([seconds, int(peak[1]) / 1024]))


if __name__ == "__main__":
    asyncio.run(main(*json.loads(sys.argv[1])))
