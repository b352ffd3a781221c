"""A caller's program with a keyed map. Both an earlier release and today's code run it, so it uses only the API."""

import asyncio
import dataclasses
import time
from pathlib import Path

from cerulean_async import FunctionPool, InvalidInputError, JobDescription, Outcome, connect, current_job
from tests.kit.waiting import until

ITEMS = range(10)
FIRST_GATED = 5


@dataclasses.dataclass
class Square:
    value: int
    scheduler: str
    outcome: Outcome


class OwnError(Exception):
    def __init__(self, item):
        super().__init__(f"{item} will not do")
        self.item = item


def square(item):
    """Leave a line for each run. It uses the package's names because keys and pickles hold their modules' paths."""
    with open("ran", "a") as file:
        file.write(f"{item}\n")
    ran = Path("ran").absolute()
    while item >= FIRST_GATED and ran.exists() and not Path("gate").exists():
        time.sleep(0.05)
    if item in (1, 8):
        raise OwnError(item)
    if item == 2:
        raise InvalidInputError("item", "is two")
    return Square(item * item, current_job().scheduler, Outcome.SUCCEEDED)


def connect_in(folder):
    return connect("direct", state_directory=Path(folder, "state"))


def pool_in(folder, scheduler):
    return FunctionPool(scheduler, job=JobDescription(working_directory=folder), max_running=1)


async def run_map(folder, progress=None):
    """Five jobs take two items each, one job at a time."""
    async with connect_in(folder) as scheduler:
        pool = pool_in(folder, scheduler)
        return await pool.map(square, ITEMS, chunk_size=2, key="squares", return_exceptions=True, progress=progress)


async def store_finished(folder):
    Path(folder, "gate").touch()
    await run_map(folder)


async def store_half_done(folder):
    """Leave two jobs done, one at the gate with one of its two results saved, and two waiting."""
    reports = []
    mapping = asyncio.create_task(run_map(folder, reports.append))
    await until(lambda: mapping.done() or any(report.done == FIRST_GATED for report in reports))
    assert mapping.cancel(), mapping.result()
    await asyncio.wait([mapping])
