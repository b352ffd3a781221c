"""A cluster that cannot start, or that ends by itself, says why and leaves no job."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import CancelledError

import pytest
from distributed import Client

from cerulean_async import InvalidInputError, JobDescription, Outcome, SetupError, SubmitRefusedError
from cerulean_async.dask import ClusterEndedError, DaskCluster, options, plan, scheduler_job, workers
from cerulean_async.dask.errors import log_of
from cerulean_async.schedulers.urls import connect
from tests.kit import testbed
from tests.kit.sshd import private_sshd
from tests.kit.waiting import until

on_direct = pytest.mark.on("direct")
PLAIN_SCHEDULER = {"scheduler_job": JobDescription(setup="true")}


@pytest.fixture
async def new_cluster(new_cluster, scheduler):
    yield new_cluster
    assert await scheduler.list_jobs(active=True) == []


@on_direct
async def test_python_without_dask_says_what_to_do(new_cluster):
    with pytest.raises(SetupError, match=r"(?s)scheduler, job .*cannot import Dask.*pass `requirements`"):
        await new_cluster(python=f"{testbed.bare_python()} -S")


@on_direct
async def test_missing_python_says_what_to_do(new_cluster):
    with pytest.raises(SetupError, match=r"(?s)Name another with `python`.*python2.9: command not found"):
        await new_cluster(python="python2.9")


@on_direct
async def test_tasks_on_a_cluster_that_was_never_scaled_cause_a_warning(new_cluster, caplog):
    async with new_cluster() as dask, Client(dask, asynchronous=True) as client:
        future = client.submit(pow, 2, 10)
        await until(lambda: "call its `scale` or `adapt`" in caplog.text)
        assert not future.done()


@on_direct
async def test_python_of_another_version_says_what_to_do(new_cluster, monkeypatch):
    monkeypatch.setattr("platform.python_implementation", lambda: "PyPy")
    with pytest.raises(SetupError, match=r"is CPython 3\.\d+, but your program runs on PyPy 3\.\d+\. Point `python`"):
        await new_cluster()


@on_direct
async def test_workers_that_cannot_start_raise_their_log_from_futures_and_from_the_block(new_cluster):
    async def work():
        async with (
            new_cluster(job={"setup": "echo no licence >&2; false"}, **PLAIN_SCHEDULER) as dask,
            Client(dask, asynchronous=True) as client,
        ):
            future = client.submit(pow, 2, 10)
            await until(lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
            dask.scale(2)
            with pytest.raises(CancelledError, match="no licence"):
                await future

    with pytest.raises(SetupError, match=r"(?s)worker, job .*START_FAILURE.*before it had connected.*no licence"):
        await work()


@on_direct
async def test_worker_that_cannot_connect_raises_its_log(new_cluster):
    async with new_cluster(worker_options={"death_timeout": 2}) as dask:
        dask._workers._dask.address_for_workers = "tls://127.0.0.1:1"
        dask.scale(1)
        with pytest.raises(SetupError, match=r"(?s)before it had connected.*Its log.*not connected to .*127.0.0.1:1"):
            await dask.wait_for_workers(1)


@on_direct
async def test_worker_that_hangs_is_ended_and_raises_its_log(new_cluster, monkeypatch):
    async def over_a_slow_link(*arguments):
        await asyncio.sleep(2)  # The cluster checks in meanwhile.
        return await log_of(*arguments)

    monkeypatch.setattr(plan, "START_TIMEOUT", 10)
    monkeypatch.setattr(workers, "log_of", over_a_slow_link)
    async with new_cluster(job={"setup": "echo mounting >&2; sleep 200"}, **PLAIN_SCHEDULER) as dask:
        dask.scale(1)
        with pytest.raises(SetupError, match=r"(?s)has not connected after running.*mounting"):
            await dask.wait_for_workers(1)


@on_direct
async def test_scheduler_that_hangs_is_ended_and_raises_its_log(new_cluster, monkeypatch):
    monkeypatch.setattr(scheduler_job, "START_TIMEOUT", 15)
    with pytest.raises(SetupError, match=r"(?s)has not begun to listen.*mounting"):
        await new_cluster(job={"setup": "echo mounting >&2; sleep 200"})


@pytest.mark.on("slurm")
async def test_workers_that_slurm_refuses_raise_its_words(new_cluster):
    async with new_cluster(job={"queue_name": "nowhere"}) as dask:
        dask.scale(2)
        with pytest.raises(SubmitRefusedError, match="partition"):
            await dask.wait_for_workers(1)


@pytest.mark.slow
@on_direct
async def test_time_limit_of_the_scheduler_ends_the_cluster_with_a_clear_error(new_cluster):
    async with (
        new_cluster(scheduler_job=JobDescription(time_reserved=90)) as dask,
        Client(dask, asynchronous=True) as client,
    ):
        with pytest.raises(CancelledError, match="time limit"):
            await client.submit(pow, 2, 10)
        with pytest.raises(ClusterEndedError, match=r"TIMEOUT.*longer `time_reserved`"):
            await dask.wait_for_workers(1)


@on_direct
async def test_busy_client_still_learns_why_its_future_is_cancelled(new_cluster):
    async with new_cluster() as dask, Client(dask, asynchronous=True) as client:

        async def call():
            with pytest.raises(CancelledError, match="time limit"):
                await client.submit(pow, 2, 10)

        waiter = asyncio.create_task(call())
        await until(lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
        os.kill(await client.run_on_scheduler(os.getpid), signal.SIGTERM)
        time.sleep(0.3)
        await waiter
        with pytest.raises(ClusterEndedError):
            await dask.wait_for_workers(1)


@pytest.mark.on("slurm")
async def test_start_that_is_cancelled_cancels_the_job(scheduler, new_cluster):
    starting = asyncio.ensure_future(new_cluster(scheduler_job=JobDescription(hold=True)))
    (job,) = await until(scheduler.list_jobs)
    starting.cancel()
    await asyncio.wait([starting])
    assert (await scheduler.get_info(job.job_id)).outcome is Outcome.CANCELLED


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"job": JobDescription(command="dask worker")}, "job.command: must be left out"),
        ({"job": JobDescription(num_nodes=2)}, "job.num_nodes: must be 1"),
        ({"job": JobDescription(memory="lots")}, "job.memory"),
        ({"job": {"memory": "4G"}}, "job: expected a JobDescription"),
        ({"scheduler_job": JobDescription(rerunnable=True)}, "scheduler_job.rerunnable"),
        ({"client_timeout": 0}, "client_timeout"),
        ({"dashboard": ":8787"}, "dashboard"),
        ({"python": "python3;"}, "python"),
        ({"requirements": "numpy"}, "requirements"),
        ({"connect_options": "x"}, "connect_options"),
        ({"worker_options": {"security": None}}, "worker_options.security"),
        ({"worker_options": {"preload": object()}}, "worker_options: must hold only what JSON can"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_sent(arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        DaskCluster("slurm+ssh://127.0.0.1:1", **arguments)


def test_scheduler_asks_for_one_cpu_and_no_gpu_whatever_the_workers_and_the_defaults_ask_for():
    scheduler = connect(
        "slurm", job_defaults={"gpus_per_node": 4, "gpu_type": "a100", "cpus_per_process": 32, "num_nodes": 2}
    )
    job = JobDescription(account="lab", setup="module load python", memory="64G", time_reserved=600, queue_name="gpu")
    each = options.checked_worker_job(scheduler, job)
    own = options.checked_scheduler_job(scheduler, None, each)
    assert (each.resources.gpus_per_node, each.resources.cpus_per_node, each.resources.nodes) == (4, 32, 1)
    assert (own.resources.gpus_per_node, own.resources.cpus_per_node, own.resources.nodes) == (None, 1, 1)
    assert (own.setup, own.resources.account) == ("module load python", "lab")
    assert (own.resources.memory, own.resources.time_reserved, own.resources.queue_name) == (None, None, None)


@pytest.mark.daemon("sshd")
def test_login_can_ask_a_plain_prompt():
    with private_sshd(one_time_code=True) as sshd:
        options = {"ssh_config": sshd.ssh_config, "prompt": lambda question: sshd.next_code()}
        with pytest.raises(SetupError, match="exited with code 7"):
            DaskCluster(f"direct+ssh://{sshd.alias}", python="bash -c 'exit 7'", connect_options=options)
        assert sshd.logins == 1


def test_missing_extra_names_its_install_command():
    code = "import sys; sys.modules['distributed'] = None; import cerulean_async.dask"
    assert (
        "pip install 'cerulean-async[dask]'"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
