"""Submit a few jobs at once, show their states as they change, and print their output and outcomes.

    python examples/demo.py                     # on this machine
    python examples/demo.py slurm+ssh://HOST    # on a cluster

CERULEAN_PREFIX and CERULEAN_SSH_CONFIG set the prefix and the ssh_config file.
"""

import asyncio
import os
import sys
import time

from cerulean_async import CeruleanError, JobDescription, JobStatus, connect

JOBS = [
    JobDescription(name="greet", command='sleep 1; echo "Hello from $HOSTNAME:"', arguments=["it's $literal"]),
    JobDescription(name="count", command="for step in 1 2 3; do echo step $step; sleep 1; done"),
    JobDescription(name="fail", command="sleep 2; echo 'out of ideas' >&2; exit 3"),
    JobDescription(name="dawdle", command="echo 'this will take ages'; sleep 600"),
]


async def see_through(scheduler, job, began):
    job_id = await scheduler.submit(job)
    shown = None
    while shown is not JobStatus.DONE:
        if (status := await scheduler.get_status(job_id)) is not shown:
            print(f"{time.monotonic() - began:5.1f} s  {job.name:<7} {job_id:<16} {status}")
            shown = status
        if job.name == "dawdle" and status is JobStatus.RUNNING:
            await anext(scheduler.follow(job_id))  # Let it have its say first.
            await scheduler.cancel(job_id)
        await asyncio.sleep(0.25)
    return await scheduler.get_info(job_id)


async def main(url):
    settings = {"prefix": os.environ.get("CERULEAN_PREFIX", ""), "ssh_config": os.environ.get("CERULEAN_SSH_CONFIG")}
    async with connect(url, **settings) as scheduler:
        cluster = await scheduler.describe()
        print(f"Running {len(JOBS)} jobs on {cluster.host} ({cluster.scheduler}, {cluster.version})\n")
        began = time.monotonic()
        for info in await asyncio.gather(*(see_through(scheduler, job, began) for job in JOBS)):
            print(f"\n{info.name}: {info.outcome}, exit code {info.exit_code}")
            for stream in ("stdout", "stderr"):
                output = "".join([text async for text in scheduler.follow(info.job_id, stream)])
                for line in output.splitlines():
                    print(f"  {stream} | {line}")
            await scheduler.forget(info.job_id)


if __name__ == "__main__":
    try:
        asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "direct"))
    except CeruleanError as error:
        sys.exit(f"error: {error}")
