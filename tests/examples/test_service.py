import asyncio
import contextlib
import json
import os
import re
import socket
import subprocess
import sys

import httpx
import pytest


@pytest.fixture
def service(environment, examples):
    """Starts the example under uvicorn, on loopback, and gives a client for it."""

    @contextlib.asynccontextmanager
    async def start():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            options = ["--app-dir", examples / "service", "--fd", str(listener.fileno())]
            command = [sys.executable, "-m", "uvicorn", *options, "app:app"]
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()]) as server:
                try:
                    async with httpx.AsyncClient(base_url=address, timeout=120, trust_env=False) as client:
                        yield client
                finally:
                    server.terminate()

    return start


def post(client, key, body):
    return client.post("/jobs", json=body, headers={"Idempotency-Key": key})


@pytest.mark.on("slurm+ssh")
async def test_a_key_gives_one_job_whose_log_streams_and_whose_ending_outlasts_the_service(service, scheduler):
    async with service() as client:
        replies = await asyncio.gather(*(post(client, "first", {"seconds": 2}) for _ in range(5)))
        assert {reply.status_code for reply in replies} == {202}
        (job_id,) = {reply.json()["job_id"] for reply in replies}
        assert (await post(client, "first", {"seconds": 3})).status_code == 409
        changes, log = await asyncio.gather(client.get("/jobs/first/changes"), client.get("/jobs/first/log"))
        assert log.text == "2\n1\nlift-off\n"
    assert [job.job_id for job in await scheduler.list_jobs()] == [job_id]
    async with service() as client:
        ending = (await client.get(replies[0].headers["Location"])).json()
    assert ending == {"job_id": job_id, "status": "DONE", "reason": None, "outcome": "SUCCEEDED", "exit_code": 0}
    events = [json.loads(event.removeprefix("data: ")) for event in changes.text.split("\n\n") if event]
    assert events[0]["status"] != "DONE"
    assert events[-1] == ending


@pytest.mark.on("direct")
async def test_the_log_arrives_while_the_job_runs_and_bad_requests_submit_nothing(service, scheduler):
    async with service() as client:
        for key, body in [("", {"seconds": 1}), ("a b", {"seconds": 1}), ("a", {"seconds": "1; id"}), ("a", [])]:
            assert (await post(client, key, body)).status_code == 400
        assert (await client.get("/jobs/a")).status_code == 404
        assert await scheduler.list_jobs() == []

        await post(client, "long", {"seconds": 600})
        async with client.stream("GET", "/jobs/long/log") as reply:
            assert await anext(reply.aiter_lines()) == "600"
        assert (await client.get("/jobs/long")).json()["status"] == "RUNNING"


def test_its_own_unit_tests_pass_with_no_cluster_and_leave_no_file(examples, tmp_path):
    command = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", "-W", "error", examples / "service"]
    environment = os.environ | {"HOME": str(tmp_path), "PATH": ""}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert re.search(r"=+ \d+ passed in", result.stdout), result.stdout + result.stderr
    assert list(tmp_path.iterdir()) == []
