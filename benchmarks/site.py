"""The work that touches the record, on the NFS site, beside its floors.

    python -m benchmarks.site

It needs the site that `make test-site` starts. It exits with 1 if a look at a job while it is queued makes it take more
than twice as long to notice that job's end.
"""

import asyncio
import statistics
import sys
import time

from benchmarks import idle_cost
from benchmarks.bench import DELAY, PARKED, Bench, medians, parked_jobs, span
from benchmarks.rows import cleaning, submitting
from tests.kit import testbed
from tests.kit.relay import Relay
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


def show(work, ours, floor):
    print(f"| {work} | {span(ours)} | {span(floor)} | {ours / floor:.1f} |", flush=True)


async def submits_and_status(bench, scheduler, bare):
    job_ids = await asyncio.gather(*map(scheduler.submit, parked_jobs(100)))
    show("Status of 100 jobs", *await medians(5, *submitting.status_calls(scheduler, bare, job_ids, 100)))
    ours, floor = await medians(3, *submitting.submits_in_turn(scheduler, bare, 5))
    show("5 submits in turn, each", ours / 5, floor / 5)
    show("20 concurrent submits", *await medians(3, *submitting.submits_at_once(scheduler, bare, 20)))
    await bare('scancel -u "$USER" -p parked')


async def removals(bench, scheduler, bare):
    sizes = [100, 2000]
    async with bench.ours(state_directory=str(bench.folder / "few")) as other:
        times = await cleaning.forget_beside([other, scheduler], bare, sizes, samples=5)
    for size, (ours, floor) in zip(sizes, times, strict=True):
        show(f"`forget` beside {size:,} records", ours, floor)
    pruned = await cleaning.prune_all(scheduler, sizes[-1])
    show(f"`prune` of {sizes[-1]:,}", pruned.seconds, await cleaning.prune_floor(scheduler, bare, sizes[-1]))


async def idle_waiters(bench, scheduler, bare):
    percent, requests = await idle_cost.cost(scheduler, 100, PARKED, "awaited")
    print(f"| 100 idle waiters | {percent:.1f}% of a core, {requests:.0f} requests a minute | | |", flush=True)
    await bare('scancel -u "$USER" -p parked')


async def beside_floors():
    print("| Work | Ours | Floor | Ratio |\n|---|---|---|---|")
    site = Site()
    with Relay(site.port, delay=DELAY, ssh_config=site.ssh_config, host="site") as relay:
        for measure in (submits_and_status, removals, idle_waiters):
            async with site.open_cluster(HOMES["home"]) as cluster:
                bench = Bench(relay.ssh_config, "", cluster.folder)
                async with bench.ours() as scheduler, bench.bare_shell() as bare:
                    await measure(bench, scheduler, bare)


async def main():
    await beside_floors()
    print()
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
