"""Jobs that say when they run, and ways to catch a submit half-way."""

import asyncio
import collections
import contextlib
from pathlib import Path

from tests.kit.relay import Relay
from tests.kit.waiting import until

SUBMIT_COMMANDS = {"slurm": "sbatch", "condor": "condor_submit", "gridengine": "qsub", "torque": "qsub"}
BATCH_SYSTEMS = [f"{kind}+ssh" for kind in SUBMIT_COMMANDS]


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
    records = Path(cluster.folder).glob("state/*/*/jobs/*/record")
    return {line.split()[1] for path in records for line in path.read_text().splitlines() if line.startswith("id ")}


@contextlib.contextmanager
def relayed(cluster):
    """A relay, and the arguments of `connect` that reach the cluster through it."""
    with Relay() as relay:
        yield relay, f"{cluster.url.partition('://')[0]}://{relay.alias}", {"ssh_config": relay.ssh_config}


class HeldSubmit:
    """A shim that stops the scheduler's submit command, before or after it has made the job, until `release`."""

    def __init__(self, cluster, when):
        self._folder = folder = Path(cluster.folder, "held")
        folder.mkdir()
        folder.chmod(0o777)
        name = SUBMIT_COMMANDS[cluster.kind]
        hold = f"echo >>{folder}/reached; while [[ -d {folder} && ! -e {folder}/released ]]; do sleep 0.1; done"
        real = f'answer=$(PATH=${{PATH#*:}} {name} "$@"); code=$?'
        steps = [hold, real] if when == "before" else [real, hold]
        (folder / name).write_text("\n".join(["#!/bin/bash", *steps, 'echo "$answer"; exit $code\n']))
        (folder / name).chmod(0o755)
        self.prefix = f"{cluster.options['prefix']} echo >>{folder}/requests; PATH={folder}:$PATH"

    @property
    def calls(self):
        return len((self._folder / "reached").read_text())

    async def reached(self):
        await until((self._folder / "reached").exists)

    async def more_requests(self, count, call):
        """Wait while `call` comes back so many times, unless it ends or runs the command again."""
        requests = self._folder / "requests"
        enough = requests.stat().st_size + count
        await until(lambda: requests.stat().st_size >= enough or call.done() or self.calls > 1)

    def release(self):
        (self._folder / "released").touch()
