"""What a client costs the login node while it waits for jobs that do nothing."""

import asyncio
import time

from cerulean_async import JobDescription
from tests.kit.requests import recorded_requests

SETTLE_SECONDS = 35  # By then, the polls have slowed to `poll_interval`.
SECONDS = 60

_OPEN_OUTPUTS = 'for job in v1/*/jobs/*; do : >"$job/0.out"; printf "\\nopened 1 .\\n" >"$job/0.events"; done'
# The CPU time, in hundredths of a second, of the sshd process of this connection and of all that it has started.
_TICKS = """
server=$$
until [[ $(</proc/$server/comm) == sshd* ]]; do server=$(ps -o ppid= -p $server | tr -d ' '); done
cat /proc/[0-9]*/stat 2>/dev/null | awk -v server=$server '
    { pid = $1; sub(/.*\\) /, ""); parent[pid] = $2; ticks[pid] = $12 + $13 + $14 + $15 }
    END {
        for (pid in parent) {
            for (up = pid; up > 1 && up != server; up = parent[up]);
            if (up == server) sum += ticks[pid]
        }
        print sum
    }'
"""


async def _watch(scheduler, job_id, state):
    if state == "awaited":
        await scheduler.wait(job_id)
    else:
        await anext(scheduler.follow(job_id))


async def cost(scheduler, count, queue_name, state):
    """The percent of a core on the login node, and the requests a minute, for jobs that stay in the queue.

    They are "awaited", or followed while "queued" or "silent". The record of a silent one has an open, empty output.
    """

    async def ticks():
        return int((await scheduler.terminal.run(_TICKS)).stdout)

    job = JobDescription(command="true", queue_name=queue_name)
    job_ids = await asyncio.gather(*(scheduler.submit(job) for _ in range(count)))
    if state == "silent":
        state_directory = (await scheduler.describe()).state_directory
        opened = await scheduler.terminal.run(_OPEN_OUTPUTS, working_directory=state_directory)
        assert opened.exit_code == 0, opened
    watchers = [asyncio.create_task(_watch(scheduler, job_id, state)) for job_id in job_ids]
    await asyncio.sleep(SETTLE_SECONDS)
    first, before, began = await ticks(), await ticks(), time.monotonic()
    with recorded_requests() as scripts:
        await asyncio.sleep(SECONDS)
    seconds = time.monotonic() - began
    used = await ticks() - before - (before - first)  # The last term is the cost of counting.
    assert not any(watcher.done() for watcher in watchers)
    for watcher in watchers:
        watcher.cancel()
    return [used / seconds, len(scripts) * 60 / SECONDS]
