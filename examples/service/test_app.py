"""Unit tests of the service, on a `FakeScheduler`. They need no cluster, and start no process.

Install starlette, httpx and pytest-asyncio, and run `pytest examples/service`.
"""

import asyncio
import json

import httpx
import pytest
from app import create_app

from cerulean_async import Outcome, SubmitRefusedError, SubmitUnsettledError
from cerulean_async.testing import FakeScheduler


@pytest.fixture
def fake():
    return FakeScheduler()


@pytest.fixture
async def client(fake):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(create_app(fake)), base_url="http://service") as client:
        yield client


def post(client, seconds=5):
    return client.post("/jobs", json={"seconds": seconds}, headers={"Idempotency-Key": "first"})


async def open_changes(fake):
    """Request the job's changes, and return a queue of the events. httpx would hand them over only at the end."""
    events = asyncio.Queue()

    async def send(message):
        if body := message.get("body"):
            events.put_nowait(json.loads(body.removeprefix(b"data: ")))

    request = {"type": "http", "method": "GET", "path": "/jobs/first/changes", "headers": []}
    return events, asyncio.create_task(create_app(fake)(request, asyncio.Event().wait, send))


async def test_a_repeated_request_makes_one_job(fake, client):
    (job_id,) = {(await post(client)).json()["job_id"] for _ in range(3)}
    assert list(fake.submitted) == [job_id]
    assert fake.submitted[job_id].environment == {"SECONDS_LEFT": 5}
    assert (await post(client, seconds=6)).status_code == 409


async def test_the_ending_and_the_log_are_passed_on(fake, client):
    job_id = (await post(client)).json()["job_id"]
    fake.finish(job_id, Outcome.TIMEOUT, stdout="5\n4\n")
    assert (await client.get("/jobs/first")).json()["outcome"] == "TIMEOUT"
    assert (await client.get("/jobs/first/log")).text == "5\n4\n"


async def test_changes_are_streamed_as_they_happen_and_outlast_an_outage(fake, client):
    job_id = (await post(client)).json()["job_id"]
    events, stream = await open_changes(fake)
    assert (await events.get())["status"] == "WAITING"
    fake.start(job_id)
    assert (await events.get())["status"] == "RUNNING"
    with fake.outage():
        fake.finish(job_id, exit_code=3)
        assert (await client.get("/jobs/first")).status_code == 503
        assert events.empty()
    assert (await events.get())["exit_code"] == 3
    await stream


async def test_a_request_in_an_outage_can_be_repeated(fake, client):
    with fake.outage():
        assert (await post(client)).status_code == 503
    assert (await post(client)).status_code == 202
    assert len(fake.submitted) == 1


async def test_a_request_whose_answer_was_lost_can_be_repeated(fake, client):
    fake.fail_next_submit(SubmitUnsettledError("the link was cut", key=""), job_exists=True)
    assert (await post(client)).status_code == 503
    assert [(await post(client)).json()["job_id"]] == list(fake.submitted)


async def test_a_refusal_is_explained(fake, client):
    fake.fail_next_submit(SubmitRefusedError("the account has no hours left"))
    reply = await post(client)
    assert (reply.status_code, reply.json()) == (502, {"error": "the account has no hours left"})
    assert (await client.get("/jobs/first")).status_code == 404
