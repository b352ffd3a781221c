"""A Dask cluster on the compute nodes, which can reach neither this machine nor an index."""

import asyncio
import collections
import os
import time
from concurrent.futures import CancelledError

import optuna
import pytest
from distributed import Client

from cerulean_async import JobDescription, JobStatus
from cerulean_async.dask import DaskCluster
from tests.kit.relay import Relay
from tests.kit.tls import is_served
from tests.kit.waiting import is_empty, until

pytestmark = [pytest.mark.parametrize("login1", ["home"], indirect=True), pytest.mark.usefixtures("same_python")]

JOB = JobDescription(memory="700M", extra_scheduler_options="--begin=now+5")


@pytest.fixture
def relay(site):
    with Relay(site.port, ssh_config=site.ssh_config, host="site") as relay:
        yield relay


@pytest.fixture
def new_cluster(login1, relay):
    options = login1.options | {"ssh_config": relay.ssh_config}
    return lambda **more: DaskCluster(
        f"slurm+ssh://{relay.alias}", job=JOB, scheduler_job=JOB, connect_options=options, **more
    )


async def study(client, *, halfway=None):
    """Run 32 trials of a second, four at a time, and return how many each job has done."""

    def simulate(x):
        time.sleep(1)
        return (x - 2) ** 2, os.environ["SLURM_JOB_ID"]

    trials, job_ids = optuna.create_study(), collections.Counter()

    async def run_trials():
        for _ in range(8):
            trial = trials.ask()
            if trial.number == 16 and halfway:
                await halfway()
            value, job_id = await client.submit(simulate, trial.suggest_float("x", -10, 10))
            trials.tell(trial, value)
            job_ids[job_id] += 1

    await asyncio.gather(*(run_trials() for _ in range(4)))
    assert [trial.value for trial in trials.trials] == [(trial.params["x"] - 2) ** 2 for trial in trials.trials]
    assert len(trials.trials) == 32
    return job_ids


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.filterwarnings("ignore::distributed.versions.VersionMismatchWarning")  # Only this machine has NumPy.
async def test_a_study_waits_in_the_queue_once_and_rides_out_a_killed_worker_and_a_cut_link(login1, relay, new_cluster):
    scheduler = login1.connect()

    async def running():
        return {job.job_id for job in await scheduler.list_jobs(active=True) if job.status is JobStatus.RUNNING}

    async with new_cluster() as dask:
        dask.scale(4)
        await dask.wait_for_workers(4)
        async with Client(dask, asynchronous=True) as client:
            done = await study(client)
            _, *workers = jobs = await scheduler.list_jobs()
            assert set(done) == {job.job_id for job in workers}
            assert [(job.started_at - job.submitted_at).total_seconds() >= 4 for job in jobs] == [True] * 5
            assert {node for job in jobs for node in job.nodes} == {"node1", "node2"}

            await study(client, halfway=lambda: login1.shell("scancel --full --signal=KILL", workers[0].job_id))
            await scheduler.wait(workers[0].job_id)
            await until(lambda: dask.observed, lambda names: "5-0" in names, timeout=280)
            before = await running()
            assert len(before) == 5

            pending = client.submit(time.sleep, 20)
            relay.cut()
            with pytest.raises(CancelledError, match="connection-lost"):
                await pending
            assert await client.submit(pow, 2, 10) == 1024
        async with Client(dask, asynchronous=True) as client:
            assert await client.submit(pow, 2, 11) == 2048
        assert (await running(), relay.connections) == (before, 2)

        assert [await is_served(dask.scheduler_address, each) for each in (dask.security, None)] == [True, False]
    assert await scheduler.list_jobs(active=True) == []

    # To the cluster, a client that never gets through again is the same as one that is killed.
    dask = await new_cluster(client_timeout=20)
    try:
        dask.scale(1)
        await dask.wait_for_workers(1)
        relay.refuse()
        relay.cut()
        await until(lambda: scheduler.list_jobs(active=True), is_empty)
    finally:
        relay.refuse(False)
        await dask.close()
