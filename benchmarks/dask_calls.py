"""Trivial calls, one after the other, on a Dask worker that has done some before."""

import contextlib
import importlib.metadata
import itertools
import json
import operator
import shutil
import statistics
import time
import warnings

from distributed import Client, LocalCluster
from distributed.versions import VersionMismatchWarning
from packaging.requirements import Requirement

from benchmarks.bench import URL
from benchmarks.functions import PYTHON
from cerulean_async import JobDescription
from cerulean_async.dask import DaskCluster

CALLS = 50
_numbers = itertools.count()  # Dask would not run a call again that it still has the result of.

JOBQUEUE_CALLS = """
import json, operator, statistics, sys, time
from dask_jobqueue import SLURMCluster

options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
cluster = SLURMCluster(cores=1, memory="1GB", walltime="10", scheduler_options=options, log_directory="jobqueue-logs")
with cluster, cluster.get_client() as client:
    cluster.scale(1)
    client.wait_for_workers(1, timeout=120)
    seconds = []
    for number in range(int(sys.argv[1])):
        began = time.perf_counter()
        assert client.submit(operator.neg, number).result() == -number
        seconds.append(time.perf_counter() - began)
print(json.dumps(statistics.median(seconds)))
"""


def one_call(client):
    """The median seconds."""
    seconds = []
    for number in itertools.islice(_numbers, CALLS):
        began = time.perf_counter()
        assert client.submit(operator.neg, number).result() == -number
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


async def round_trip(bare_shell):
    """The median seconds of a line that does nothing."""
    seconds = []
    for _ in range(CALLS // 5):
        began = time.perf_counter()
        await bare_shell("true")
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def dask_for_the_nodes(folder):
    """Copy dask-jobqueue and all that it needs to where the testbed's user can read it. Return that for PYTHONPATH."""
    target, wanted, seen = folder / "dask-packages", ["dask-jobqueue"], set()
    while wanted:
        package = importlib.metadata.distribution(wanted.pop())
        if package.name not in seen:
            seen.add(package.name)
            for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                source = package.locate_file(name)
                target.mkdir(exist_ok=True)
                (shutil.copytree if source.is_dir() else shutil.copy2)(source, target / name)
            needs = map(Requirement, package.requires or [])
            wanted += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return target


@contextlib.contextmanager
def our_clients(bench, packages):
    """The cluster's own client and Dask's plain one, with one worker."""
    warnings.simplefilter("ignore", VersionMismatchWarning)  # The nodes have the system's Python, and no NumPy.
    job = JobDescription(memory="1G", working_directory=bench.folder, environment={"PYTHONPATH": packages})
    with DaskCluster(URL, job=job, python=PYTHON, connect_options=bench.options) as cluster:
        cluster.scale(1)
        cluster.wait_for_workers(1)
        with cluster.get_client() as own, Client(cluster) as plain:
            yield own, plain


@contextlib.contextmanager
def local_client():
    with LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster) as client:
        yield client


async def on_jobqueue(bench, terminal, packages):
    """The median seconds. dask-jobqueue has no SSH, so it runs on the login node, where it pays for no round trip."""
    command = f"{bench.prefix} PYTHONPATH={packages} {PYTHON} -c"
    result = await terminal.run(command, [JOBQUEUE_CALLS, 3 * CALLS], working_directory=bench.folder, timeout=300)
    if result.exit_code:
        raise RuntimeError(result.stderr)
    return json.loads(result.stdout.splitlines()[-1])
