"""`cerulean hold`, `release`, `signal`, `forward` and `queues`, and the options for long runs."""

import asyncio
import json
import os
import signal

import pytest

from tests.cli.shell import finish
from tests.kit.sshd import private_sshd
from tests.kit.waiting import until

TRAPPING = 'trap "echo caught; exit 0" USR1; echo >>reached; while [[ -e reached ]]; do sleep 0.1; done'
SERVER = """
import pathlib, socket
server = socket.create_server(("127.0.0.1", 0))
pathlib.Path("port").write_text(f"{server.getsockname()[1]}")
while True:
    with server.accept()[0] as connection:
        connection.sendall(b"hello")
"""


@pytest.mark.on("slurm+ssh")
async def test_a_job_is_held_released_and_signalled(cerulean, cluster, scheduler):
    (job,) = json.loads(
        (await cerulean("submit", "--json", "--hold", "-k", "k", "-C", cluster.folder, "bash", "-c", TRAPPING)).stdout
    )
    assert (await cerulean("hold", "-k", "k")).stdout == f"{job['job_id']} is on hold\n"
    assert (job["status"], job["reason"]) == ("WAITING", "JobHeldUser")
    job_id = job["job_id"]
    refused = await cerulean("signal", job_id, "USR1", code=2)
    assert (refused.stdout, f"job {job_id} " in refused.stderr) == ("", True)

    assert [job["job_id"] for job in await cerulean.json("release", job_id)] == [job_id]
    await until((cluster.folder / "reached").exists)
    assert f"job {job_id} " in (await cerulean("hold", job_id, code=2)).stderr
    assert (await cerulean("signal", "-k", "k", "sigusr1")).stdout == f"{job_id} was sent SIGUSR1\n"
    assert await cerulean.json("logs", "-f", job_id) == [{"job_id": job_id, "stdout": "caught\n", "stderr": ""}]
    assert await cerulean.json("status", job_id) == [(await scheduler.get_info(job_id)).to_dict()]


@pytest.mark.on("direct")
async def test_run_follows_a_job_through_its_requeues(cerulean):
    legs = "echo leg; echo >>legs; (($(wc -l <legs) == 3)) || exit 99"
    options = ["--requeue-on", "98,99", "--max-requeues", "2", "--time", "10m", "--warn-before", "1m"]
    result = await cerulean("run", "--json", *options, "bash", "-c", legs)
    assert result.stderr == "leg\n" * 3
    assert [job["outcome"] for job in json.loads(result.stdout)] == ["SUCCEEDED"]


@pytest.mark.on("slurm+ssh")
async def test_logs_of_a_waiting_job_are_those_of_its_earlier_runs_and_of_no_other_job(cerulean, cluster, scheduler):
    async def is_waiting():
        return (old.read_text(), await scheduler.get_status(job)) == ("leg\n", "WAITING")

    (old := cluster.folder / "out").write_text("another job's\n")
    old.chmod(0o666)
    os.utime(old, (0, 0))
    job = await scheduler.submit(cluster.job("echo leg; exit 99", requeue_on=[99], hold=True, stdout_file="out"))
    assert (await cerulean("logs", job)).stdout == ""
    await scheduler.release(job)
    await until(is_waiting)  # Slurm lets two minutes pass before it starts a requeued job again.
    result = await cerulean("logs", job)
    assert (result.stdout, "has not started" in result.stderr) == ("leg\n", False)


@pytest.mark.on("slurm+ssh")
async def test_a_forward_waits_for_its_job_and_ends_with_it(cerulean, cluster, scheduler):
    async def greeting(port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            return await reader.read()
        finally:
            writer.close()
            await writer.wait_closed()

    job = await scheduler.submit(cluster.job("/usr/bin/python3 -c", SERVER))
    port = await until(lambda: (cluster.folder / "port").exists() and (cluster.folder / "port").read_text())
    async with cerulean.start("forward", job, port) as process:
        host, local_port = (await process.stdout.readline()).decode().split(":")
        assert (host, await greeting(int(local_port))) == ("127.0.0.1", b"hello")
        process.send_signal(signal.SIGINT)
        await finish(process, 130)
    async with cerulean.start("forward", job, port, "--json") as process:
        (found,) = json.loads(await process.stdout.readline())
        assert await greeting(found["local_port"]) == b"hello"
        await scheduler.cancel(job)
        assert "ended as CANCELLED" in (await finish(process, 0)).stderr
    assert "has ended" in (await cerulean("forward", job, port, code=2)).stderr

    parked = await scheduler.submit(cluster.job("true", **await cluster.parked(scheduler)))
    async with cerulean.start("forward", parked, port) as process:
        assert b"The port opens when it starts" in await process.stderr.readline()


async def test_a_forward_that_the_server_forbids_fails_with_the_cause(folder, shell_in):
    with private_sshd(AllowTcpForwarding="no") as sshd:
        shell = shell_in(folder, f"direct+ssh://{sshd.alias}", ssh_config=sshd.ssh_config)
        job = await shell.submit("sleep", "600")
        try:
            result = await shell("forward", job, str(sshd.port), code=1)
        finally:
            await shell("cancel", job)
    assert "forbids a forward" in result.stderr
    assert result.stdout == ""


@pytest.mark.on("slurm+ssh")
async def test_queues_shows_what_the_library_does(cerulean, scheduler):
    queues = await scheduler.queues()
    assert [(queue["name"], queue["max_memory"], queue["cpus"]) for queue in await cerulean.json("queues")] == [
        (queue.name, 4000, queue.cpus) for queue in queues
    ]
    heading, *rows = (line.split() for line in (await cerulean("queues")).stdout.splitlines())
    assert heading[:2] == ["QUEUE", "STATE"]
    assert [(row[0], row[1], row[3], row[4]) for row in rows] == [
        (queue.name + "*" * queue.default, "up" if queue.up else "down", "4000M", str(queue.cpus)) for queue in queues
    ]
