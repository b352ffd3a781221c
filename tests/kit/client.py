"""A client in a process of its own, to be killed or to race another."""

import asyncio
import contextlib
import json
import sys
from pathlib import Path

from cerulean_async import JobDescription, connect


class Client:
    """Tells the process what to submit, and reads its answers."""

    def __init__(self, process):
        self._process = process

    def submit(self, jobs):
        """`jobs` maps keys to the fields of a description, or to a list of them for `submit_many`."""
        self._process.stdin.write(json.dumps(jobs, default=str).encode() + b"\n")

    async def job_ids(self):
        return json.loads(await self._process.stdout.readline())

    async def kill(self):
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()
        await self._process.communicate()


@contextlib.asynccontextmanager
async def client_process(url, options):
    """A `Client` that has connected to the cluster, and is killed at the end of the block."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", __name__, url, json.dumps(options, default=str)),
        cwd=Path(__file__).parents[2],
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    client = Client(process)
    try:
        assert await process.stdout.readline() == b"ready\n"
        yield client
    finally:
        await client.kill()


async def submit_all(scheduler, jobs):
    def submit(key, fields):
        if isinstance(fields, list):
            return scheduler.submit_many([JobDescription(**each) for each in fields], key=key)
        return scheduler.submit(JobDescription(**fields), key=key)

    return dict(zip(jobs, await asyncio.gather(*map(submit, jobs, jobs.values())), strict=True))


async def _serve(url, options):
    async with connect(url, **json.loads(options)) as scheduler:
        await scheduler.describe()
        print("ready", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps(await submit_all(scheduler, json.loads(line))), flush=True)


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
