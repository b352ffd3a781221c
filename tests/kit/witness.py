"""Jobs that say when they run, and ways to catch a submit half-way."""

import asyncio
import collections
import contextlib
from pathlib import Path

from tests.kit.relay import Relay
from tests.kit.shims import SUBMIT, Shims
from tests.kit.waiting import until

BATCH_SYSTEMS = [f"{kind}+ssh" for kind in SUBMIT]


def witness_fields(cluster, name):
    return {"command": f"echo {name} >>ran", "working_directory": str(cluster.folder), "name": name}


def witness(cluster, name):
    """A job that appends its name to a file, which is the judge of how often it ran."""
    return cluster.job(**witness_fields(cluster, name))


def runs(cluster):
    path = Path(cluster.folder, "ran")
    return collections.Counter(path.read_text().split() if path.exists() else [])


async def final_runs(cluster):
    """How often each witness ran, once every job on record has ended."""
    scheduler = cluster.connect()
    await asyncio.gather(*(scheduler.wait(job.job_id) for job in await scheduler.list_jobs()))
    return runs(cluster)


def submissions(cluster):
    """The ids that the scheduler has given out, by the record."""
    return {path.read_text().split()[0] for path in Path(cluster.folder).glob("state/*/*/jobs/*/owner")}


@contextlib.contextmanager
def relayed(cluster):
    """A relay, and the arguments of `connect` that reach the cluster through it."""
    with Relay() as relay:
        yield relay, f"{cluster.url.partition('://')[0]}://{relay.alias}", {"ssh_config": relay.ssh_config}


class HeldSubmit:
    """Stops the scheduler's submit command, before or after it has made the job, until `release`."""

    def __init__(self, cluster, when):
        self._shims, self._name = Shims(cluster), SUBMIT[cluster.kind]
        self._shims.block(self._name, after=when == "after")
        self._requests = self._shims.folder / "requests"
        self.prefix = f"{self._shims.prefix} echo >>{self._requests}"

    @property
    def calls(self):
        return self._shims.calls(self._name)

    async def reached(self):
        await self._shims.blocked(self._name)

    async def more_requests(self, count, call):
        """Wait while `call` comes back so many times, unless it ends or runs the command again."""
        enough = self._requests.stat().st_size + count
        await until(lambda: self._requests.stat().st_size >= enough or call.done() or self.calls > 1)

    def release(self):
        self._shims.release(self._name)
