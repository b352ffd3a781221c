"""A Dask cluster at work, on real jobs."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
from distributed import Client, Security

from cerulean_async import JobDescription, JobStatus, Outcome, python_environment
from cerulean_async.dask import ClusterEndedError, DaskCluster, workers
from cerulean_async.dask.certificate import new_certificate
from tests.kit.tls import is_served
from tests.kit.waiting import is_empty, until

pytestmark = pytest.mark.on("direct")


def http_status(port, path):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}{path}"
        ) as page:
            return page.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def folders(cluster):
    return list(Path(cluster.options["state_directory"]).glob("dask/*"))


@pytest.mark.on("direct", "slurm")
async def test_tasks_run_in_jobs_of_the_given_shape_and_none_is_left(cluster, scheduler, new_cluster):
    Path(cluster.folder, "only_in_the_project.py").write_text("ANSWER = 42")
    # Keys that the user has set up for other Dask clusters must not be mixed with this one's certificate.
    keys = {f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY": "/other.pem" for role in ("SCHEDULER", "WORKER", "CLIENT")}
    job = {"mpi_processes_per_node": 2, "environment": {"COLOUR": "it's $blue", **keys}}
    if cluster.kind == "slurm":
        job["memory"] = "1000M"

    def look():
        import only_in_the_project
        from distributed import get_client

        nested = get_client().scheduler_info()["n_workers"]
        return only_in_the_project.ANSWER, nested, os.environ["COLOUR"], os.environ["CERULEAN_JOB_ID"]

    async with new_cluster(job=job, worker_options={"resources": {"licence": 1}}) as dask:
        dask.scale(jobs=1)
        await dask.wait_for_workers(2)
        async with Client(dask, asynchronous=True) as client:
            answer = await client.submit(look, resources={"licence": 1})
        own, worker = await scheduler.list_jobs()
        shapes = list(dask.scheduler_info["workers"].values())

    assert answer == (42, 2, "it's $blue", worker.job_id)
    assert (own.name, worker.name) == ("dask-scheduler", "dask-worker")
    assert [each["nthreads"] for each in shapes] == [1, 1]
    assert cluster.kind == "direct" or [each["memory_limit"] for each in shapes] == [500 * 2**20] * 2
    assert await scheduler.list_jobs(active=True) == folders(cluster) == []
    assert "workers=0" in repr(dask)
    for call in (lambda: dask.scale(1), dask.adapt):
        with pytest.raises(ClusterEndedError, match="closed"):
            call()


async def test_no_port_serves_anybody_without_the_certificate(cluster, new_cluster):
    async with new_cluster() as dask, Client(dask, asynchronous=True) as client:
        dask.scale(1)
        await dask.wait_for_workers(1)
        ((address, worker),) = dask.scheduler_info["workers"].items()
        other = new_certificate("another cluster")
        stranger = Security(
            tls_ca_file=dask.security.tls_ca_file, tls_client_cert=other.public, tls_client_key=other.key
        )
        for target in (dask.scheduler_address, address, worker["nanny"]):
            assert [await is_served(target, each) for each in (dask.security, stranger, None)] == [True, False, False]

        servers = [
            await client.run_on_scheduler(
                lambda dask_scheduler: (dask_scheduler.http_server.address, dask_scheduler.http_server.port)
            ),
            *(
                await client.run(lambda dask_worker: (dask_worker.http_server.address, dask_worker.http_server.port))
            ).values(),
        ]
        for host, port in servers:
            pages = [
                await asyncio.to_thread(http_status, port, path)
                for path in ("/health", "/metrics", "/status", "/info/main/logs.html")
            ]
            assert (host, pages) == ("127.0.0.1", [404] * 4)
        assert dask.dashboard_link == ""
        assert [folder.stat().st_mode & 0o777 for folder in folders(cluster)] == [0o700]


async def test_dashboard_is_forwarded_if_asked_for_with_a_warning(new_cluster):
    with pytest.warns(UserWarning, match="other accounts"):
        dask = new_cluster(dashboard=True)
    async with dask:
        port = urllib.parse.urlsplit(dask.dashboard_link).port
        assert await asyncio.to_thread(http_status, port, "/status") == 200


async def test_killed_worker_and_cancelled_job_are_replaced_and_scaling_down_keeps_results(
    scheduler, new_cluster, monkeypatch
):
    def where():
        return os.environ["CERULEAN_JOB_ID"], os.getpid()

    async with new_cluster() as dask, Client(dask, asynchronous=True) as client:
        dask.scale(1)
        job_id, process = await client.submit(where, pure=False)
        await dask.wait_for_workers(1)
        with monkeypatch.context() as patch:  # The cluster misses the moment at which the worker is away.
            patch.setattr(workers, "_CHECK_IN_INTERVAL", 100)
            await dask.scale(1)
            os.kill(process, signal.SIGKILL)
            same_job, other_process = await client.submit(where, pure=False)
        assert (same_job, other_process != process) == (job_id, True)
        await dask.scale(1)
        addresses = set(await client.nthreads())
        await until(lambda: set(dask.scheduler_info["workers"]) == addresses)

        await scheduler.cancel(job_id)
        await scheduler.wait(job_id)
        second_job, _ = await client.submit(where, pure=False)
        assert second_job != job_id

        await dask.scale(2)
        await dask.wait_for_workers(2)
        only_copy = await client.scatter("cannot be computed again", workers=["3-0"])
        dask.scale(1)
        await until(lambda: scheduler.list_jobs(active=True), lambda jobs: len(jobs) == 2)
        assert await only_copy == "cannot be computed again"
        assert (await scheduler.get_status(second_job), dask.workers) == (JobStatus.RUNNING, {"2-0"})


async def test_adapt_starts_workers_for_work_and_ends_them_afterwards(scheduler, new_cluster):
    async with new_cluster(job={"mpi_processes_per_node": 2}) as dask, Client(dask, asynchronous=True) as client:
        dask.adapt(maximum_jobs=1, interval="200ms")
        futures = client.map(abs, range(50))
        await dask.wait_for_workers(2)
        assert await client.gather(futures) == list(range(50))
        await client.retire_workers(names=["1-1"], close_workers=True)  # What is left of the job must end too.
        del futures
        await until(lambda: scheduler.list_jobs(active=True), lambda jobs: len(jobs) == 1)
        assert (len(await scheduler.list_jobs()), dask.workers) == (2, set())


@pytest.mark.slow
async def test_worker_hands_over_to_its_successor_before_its_time_limit(scheduler, new_cluster):
    # The successor has a third of the limit to start, which can take 40 s on a loaded machine.
    async with new_cluster(job={"time_reserved": 180}) as dask, Client(dask, asynchronous=True) as client:
        dask.scale(1)
        await dask.wait_for_workers(1)
        only_copy = await client.scatter("cannot be computed again")
        _, first, *_ = await scheduler.list_jobs()
        assert (await scheduler.wait(first.job_id)).outcome is not Outcome.TIMEOUT
        assert await only_copy == "cannot be computed again"


PROGRAM = """
import json, sys
from pathlib import Path
from distributed import Client
from cerulean_async import JobDescription
from cerulean_async.dask import DaskCluster

def new_cluster(**options):
    return DaskCluster(sys.argv[1], python=Path(sys.executable), connect_options=json.loads(sys.argv[2]), **options)
"""


async def start_program(cluster, code):
    program = PROGRAM + textwrap.dedent(code)
    arguments = ["-W", "error::ResourceWarning", "-c", program, cluster.url, json.dumps(cluster.options)]
    return await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


PLAIN_PROGRAMS = {
    "with": """
        with new_cluster() as cluster, Client(cluster) as client:
            cluster.scale(1)
            print(client.get_executor().submit(pow, 2, 10).result())
        """,
    "in a notebook's cell, and never closed": """
        import asyncio
        async def cell():
            client = Client(cluster := new_cluster())
            cluster.scale(1)
            client.wait_for_workers(1)
            print(client.submit(pow, 2, 10).result())
        asyncio.run(cell())
        """,
}


@pytest.mark.on("direct", shape=list(PLAIN_PROGRAMS))
async def test_program_without_async_ends_quietly_and_leaves_no_job(cluster, scheduler, shape):
    program = await start_program(cluster, PLAIN_PROGRAMS[shape])
    assert await program.communicate() == (b"1024\n", b"")
    assert [job.status for job in await scheduler.list_jobs()] == [JobStatus.DONE] * 2
    assert folders(cluster) == []


@pytest.mark.on("slurm+ssh")
async def test_loop_that_shuts_down_cancels_the_jobs_of_a_cluster_that_was_not_closed(cluster, scheduler):
    async def main():
        held = JobDescription(hold=True)
        dask = DaskCluster(cluster.url, scheduler_job=held, python="unused", connect_options=cluster.options)
        starting = asyncio.ensure_future(dask)
        await asyncio.to_thread(is_queued.wait)
        return starting

    is_queued = threading.Event()
    program = asyncio.create_task(asyncio.to_thread(asyncio.run, main()))
    try:
        (job,) = await until(scheduler.list_jobs)
    finally:
        is_queued.set()
        await program
    assert (await until(lambda: scheduler.get_info(job.job_id), lambda info: info.outcome)).outcome is Outcome.CANCELLED


@pytest.mark.on("slurm")
async def test_ctrl_c_while_the_scheduler_is_queued_cancels_it(cluster, scheduler):
    program = await start_program(cluster, "new_cluster(scheduler_job=JobDescription(hold=True))")
    (job,) = await until(scheduler.list_jobs)
    program.send_signal(signal.SIGINT)
    assert (await program.communicate())[1].endswith(b"KeyboardInterrupt\n")
    assert (await scheduler.get_info(job.job_id)).outcome is Outcome.CANCELLED
    assert folders(cluster) == []


@pytest.mark.on("slurm")
async def test_running_and_queued_jobs_end_after_the_client_is_killed(cluster, scheduler):
    program = await start_program(
        cluster,
        """
        cluster = new_cluster(job=JobDescription(hold=True), client_timeout=20)
        cluster.scale(2)
        cluster.wait_for_workers(1)
        print("working", flush=True)
        input()
        """,
    )
    try:
        own, running, queued = await until(scheduler.list_jobs, lambda jobs: len(jobs) == 3)
        await scheduler.release(running.job_id)
        assert await program.stdout.readline() == b"working\n"
    finally:
        program.kill()
        await program.communicate()

    await until(lambda: scheduler.list_jobs(active=True), is_empty)
    assert (await scheduler.get_info(queued.job_id)).outcome is Outcome.CANCELLED
    assert "No client has been heard from for 20 s" in await cluster.read(own.stderr_file)
    assert folders(cluster) == []


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.filterwarnings("ignore::distributed.versions.VersionMismatchWarning")  # Python's micro version differs.
@pytest.mark.on("condor+ssh", "gridengine+ssh", "torque+ssh")
async def test_other_schedulers_run_it_over_ssh(cluster, scheduler, new_cluster):
    # The account's own state directory outlasts the test, so the three share one build.
    python = await python_environment(cluster.connect(state_directory="~/.cerulean"), ["distributed", "numpy"])
    # HTCondor gives a job that names no memory only 128 MB.
    memory = "1G" if cluster.kind == "condor" else None
    jobs = {"job": {"memory": memory}, "scheduler_job": JobDescription(memory=memory)}
    async with new_cluster(python=python, **jobs) as dask, Client(dask, asynchronous=True) as client:
        dask.scale(1)
        job_id = await client.submit(os.getenv, "CERULEAN_JOB_ID")
        assert (await scheduler.get_info(job_id)).name == "dask-worker"
    assert await scheduler.list_jobs(active=True) == folders(cluster) == []
