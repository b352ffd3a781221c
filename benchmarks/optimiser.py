"""An Optuna study on the NFS site, on Dask workers that stay and with a job for each trial.

    python -m benchmarks.optimiser

It needs the site that `make test-site` starts, and exits with 1 if Dask's trials take long enough to have queued again.
"""

import asyncio
import sys
import time

import optuna
from distributed import Client

from cerulean_async import ClusterExecutor, JobDescription
from cerulean_async.dask import DaskCluster
from tests.kit import testbed
from tests.kit.site import HOMES, Site

TRIALS = 32
AT_ONCE = 4
QUEUE_WAIT = 5
JOB = JobDescription(memory="700M", extra_scheduler_options=f"--begin=now+{QUEUE_WAIT}")


def time_study(submit):
    def simulate(x):
        time.sleep(1)
        return (x - 2) ** 2

    started = time.monotonic()
    optuna.create_study().optimize(
        lambda trial: submit(simulate, trial.suggest_float("x", -10, 10)).result(), n_trials=TRIALS, n_jobs=AT_ONCE
    )
    return time.monotonic() - started


def on_dask(cluster):
    """The seconds until the workers are there, and those of the study."""
    started = time.monotonic()
    with (
        DaskCluster(cluster.url, job=JOB, scheduler_job=JOB, connect_options=cluster.options) as dask,
        Client(dask) as client,
    ):
        dask.scale(AT_ONCE)
        dask.wait_for_workers(AT_ONCE)
        return time.monotonic() - started, time_study(client.submit)


def on_jobs(cluster):
    with ClusterExecutor(cluster.url, job=JOB, connect_options=cluster.options) as executor:
        return time_study(executor.submit)


async def main():
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    async with Site().open_cluster(HOMES["home"]) as cluster:
        print("| Trials run on | Start | Study |\n|---|---|---|")
        for label in ("`DaskCluster`, building its environment", "`DaskCluster`, again"):
            start, study = await asyncio.to_thread(on_dask, cluster)
            print(f"| {label} | {start:.0f} s | {study:.1f} s |", flush=True)
        print(f"| `ClusterExecutor` | | {await asyncio.to_thread(on_jobs, cluster):.0f} s |")
    return 0 if study < TRIALS / AT_ONCE + QUEUE_WAIT else 1


if __name__ == "__main__":
    if not testbed.is_up("site"):
        sys.exit("The site is not running; `tests/testbed/site.sh up` as root starts it.")
    sys.exit(asyncio.run(main()))
