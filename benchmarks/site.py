"""How soon the end of a job is noticed on the NFS site, with and without a look at the job while it is queued.

    python -m benchmarks.site

It needs the site that `make test-site` starts, and exits with 1 if a look makes that more than twice as long.
"""

import asyncio
import statistics
import sys
import time

from tests.kit import testbed
from tests.kit.site import HOMES, Site

REPEATS = 5
TARGET = 2


async def time_to_notice(cluster, scheduler, look_first):
    """From the time that the job's last command prints. The site's hosts have this machine's clock."""
    job_id = await scheduler.submit(cluster.job("sleep 3; date +%s.%N", extra_scheduler_options="--hold"))
    if look_first:
        await scheduler.get_info(job_id)
    await cluster.shell("scontrol release", job_id)
    info = await scheduler.wait(job_id)
    noticed = time.time()
    return noticed - float((await cluster.read(info.stdout_file)).strip())


async def main():
    print("| Mount | Not looked at | Looked at while queued | Ratio |\n|---|---|---|---|")
    ratios = []
    for mount, home in HOMES.items():
        async with Site().open_cluster(home) as cluster:
            scheduler = cluster.connect(poll_interval=30)
            times = [await time_to_notice(cluster, scheduler, turn % 2) for turn in range(2 * REPEATS)]
        unseen, seen = statistics.median(times[::2]), statistics.median(times[1::2])
        ratios.append(seen / unseen)
        print(f"| {mount} | {unseen:.2f} s | {seen:.2f} s | {ratios[-1]:.2f} |", flush=True)
    return 0 if max(ratios) <= TARGET else 1


if __name__ == "__main__":
    if not testbed.is_up("site"):
        sys.exit("The site is not running; `tests/testbed/site.sh up` as root starts it.")
    sys.exit(asyncio.run(main()))
