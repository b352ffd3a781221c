"""What the rows of `python -m benchmarks` share: a cluster of their own, the floor, and a line of the table."""

import asyncio
import contextlib
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import asyncssh
import attrs

from cerulean_async import JobDescription, connect
from tests.kit import testbed
from tests.kit.relay import ALIAS

URL = f"slurm+ssh://{ALIAS}"
DELAY = 0.025
MAX_MEGABYTES = 200
PARKED = "parked"
"""A partition that starts nothing, so that jobs do not compete with the clients for this machine."""


class Line(NamedTuple):
    work: str
    ours: str
    peers: str = ""
    floor: str = ""
    ratio: str = ""
    target: str = ""
    met: bool = True


@attrs.frozen
class Bench:
    """A Slurm cluster behind the relay, and an empty folder on it."""

    ssh_config: Path
    prefix: str
    folder: Path

    @property
    def options(self):
        state = self.folder / "state"
        return {"prefix": self.prefix, "ssh_config": str(self.ssh_config), "state_directory": str(state)}

    @contextlib.asynccontextmanager
    async def ours(self, **overrides):
        """A scheduler that has logged in."""
        async with connect(URL, **self.options | overrides) as scheduler:
            await scheduler.describe()
            yield scheduler

    @contextlib.asynccontextmanager
    async def bare_shell(self):
        """The floor: a function that runs one line in a bash that is open already, and returns the lines it prints."""
        async with asyncssh.connect(ALIAS, config=self.ssh_config) as link, link.create_process("bash") as shell:

            async def run(line):
                shell.stdin.write(f"{line}; echo .\n")
                return (await shell.stdout.readuntil(".\n")).splitlines()[:-1]

            await run(f"{self.prefix} cd {self.folder}; printf '#!/bin/bash\\ntrue\\n' >bare.sh")
            yield run


@contextlib.contextmanager
def new_bench(ssh_config, *, accounting=False):
    with testbed.shared_folder() as folder, testbed.private_slurm(accounting=accounting) as slurm:
        yield Bench(ssh_config, slurm.prefix, folder)


def parked_jobs(count):
    return [JobDescription(command="echo", arguments=[number], queue_name=PARKED) for number in range(count)]


async def timed(work, count):
    """Seconds. The work must give `count` different results, so that a failure cannot pass for speed."""
    began = time.perf_counter()
    results = await work
    seconds = time.perf_counter() - began
    if len(set(results)) != count:
        raise RuntimeError(f"expected {count} results, got {len(set(results))}")
    return seconds


async def medians(repeats, *runs):
    """Each run returns its seconds. They take turns, so that a growing queue and other load hit all alike."""
    seconds = [[] for _ in runs]
    for _ in range(repeats):
        for run, taken in zip(runs, seconds, strict=True):
            await asyncio.sleep(0.2)
            taken.append(await run())
    return [statistics.median(taken) for taken in seconds]


def span(seconds):
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"
