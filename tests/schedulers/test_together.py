"""Schedulers beside one another, and beside their terminals and event loops."""

import asyncio
import contextlib
import subprocess
import sys

import pytest

from cerulean_async import DirectScheduler, JobDescription, LocalTerminal, Outcome, connect
from tests.kit.clusters import open_cluster
from tests.kit.waiting import until


@pytest.mark.daemon("sshd", "slurm", "condor", "gridengine")
async def test_one_program_runs_jobs_on_all_four_at_once():
    kinds = ["slurm", "torque", "condor", "gridengine"]
    async with contextlib.AsyncExitStack() as stack:
        clusters = [await stack.enter_async_context(open_cluster(f"{kind}+ssh")) for kind in kinds]
        jobs = [cluster.gated_job(then="echo $CERULEAN_SCHEDULER", time_reserved=600) for cluster in clusters]
        runs = asyncio.gather(*(cluster.connect().run(job) for cluster, job in zip(clusters, jobs, strict=True)))
        await until(lambda: all((cluster.folder / "gate.reached").exists() for cluster in clusters))
        await asyncio.gather(*(cluster.open_gate() for cluster in clusters))
        assert [(await clusters[0].read(info.stdout_file)).strip() for info in await runs] == kinds


async def test_a_scheduler_never_closes_a_terminal_that_it_was_given(tmp_path):
    async with LocalTerminal() as terminal:
        busy = asyncio.create_task(terminal.run("until [[ -e go ]]; do sleep 0.05; done", working_directory=tmp_path))
        async with DirectScheduler(terminal, state_directory=tmp_path) as scheduler:
            await scheduler.run(JobDescription(command="true", queue_name="any", memory="1T", num_nodes=9))
        (tmp_path / "go").touch()
        assert (await busy).exit_code == 0


def test_a_scheduler_works_under_one_asyncio_run_after_another(tmp_path):
    scheduler = connect("direct", state_directory=tmp_path)
    job_id = asyncio.run(scheduler.submit(JobDescription(command="exit 3")))
    assert asyncio.run(scheduler.wait(job_id)).exit_code == 3


async def test_what_a_direct_job_leaves_in_the_background_ends_with_it(tmp_path):
    async with connect("direct", state_directory=tmp_path) as scheduler:
        info = await scheduler.run(JobDescription(command="sleep 600 & echo $! >pid", working_directory=tmp_path))
    assert info.outcome is Outcome.SUCCEEDED
    process = (tmp_path / "pid").read_text().strip()
    await until(lambda: subprocess.run(["ps", "-o", "stat=", "-p", process], capture_output=True).stdout[:1] in b"Z")


def test_importing_the_package_is_silent_and_light():
    heavy = "{'asyncssh', 'click', 'rich', 'yaml', 'apprise', 'sqlite3', 'cloudpickle'} & set(sys.modules)"
    script = f"from cerulean_async import *; import logging, sys; print({heavy}, logging.root.handlers)"
    result = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("set() []\n", "")
