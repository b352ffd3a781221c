"""Programs that end in the middle of a map."""

import subprocess
import sys
from pathlib import Path

import pytest

from cerulean_async import Outcome
from tests.functions.kit import BARE_PYTHON

PROGRAM = """
import asyncio, contextlib, os, signal, sys, time
from cerulean_async import FunctionPool, JobDescription, connect

scheduler = connect({url!r}, **{options!r})
pool = FunctionPool(scheduler, python={python!r}, job=JobDescription(working_directory={folder!r}), max_running=2)

def work(name):
    if name:
        open(name, "w").close()
        time.sleep(60)

async def interrupt():
    while not all(os.path.exists(os.path.join({folder!r}, name)) for name in "ab"):
        await asyncio.sleep(0.05)
    signal.raise_signal(signal.SIGINT)
    await asyncio.Future()

async def interrupted():
    await asyncio.gather(pool.map(work, ["a"]), pool.run(work, "b"), interrupt())

async def breaks():
    async for _ in pool.map_unordered(work, ["", "a"], chunk_size=2):
        break

async def breaks_and_closes():
    async with scheduler:
        await breaks()

signal.signal(signal.SIGINT, signal.default_int_handler)
with contextlib.suppress(KeyboardInterrupt):
    asyncio.run(globals()[sys.argv[1]]())
assert not scheduler.terminal._transport._pools._held and not scheduler._backend._engines._held
"""


@pytest.mark.on("direct", "direct+ssh")
@pytest.mark.parametrize("how", ["interrupted", "breaks", "breaks_and_closes"])
async def test_a_program_that_ends_during_a_map_cancels_its_jobs_and_exits_quietly(cluster, scheduler, how):
    options = {name: str(value) if isinstance(value, Path) else value for name, value in cluster.options.items()}
    text = PROGRAM.format(url=cluster.url, options=options, python=BARE_PYTHON, folder=str(cluster.folder))
    result = subprocess.run([sys.executable, "-W", "error", "-c", text, how], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    ids = [job.job_id for job in await scheduler.list_jobs()]
    assert {(await scheduler.wait(job_id, timeout=30)).outcome for job_id in ids} == {Outcome.CANCELLED}
