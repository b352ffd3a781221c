"""Waiters and followers of jobs that do nothing send no requests of their own, and still learn of each change."""

import asyncio

import pytest

from cerulean_async import Outcome, connect
from tests.kit import testbed
from tests.kit.requests import recorded_requests
from tests.kit.shims import LISTING, Shims
from tests.kit.sshd import private_sshd
from tests.kit.waiting import until
from tests.kit.watching import in_background, start_gated


async def collect(scheduler, job_id, pieces):
    async for text in scheduler.follow(job_id):
        pieces.append(text)
    return "".join(pieces)


def calls_of(function, scripts):
    return sum(f"\n{function} " in script for script in scripts)


@pytest.mark.on("direct")
async def test_followers_of_a_silent_and_a_waiting_job_read_only_when_there_is_something_new(cluster):
    scheduler = cluster.connect(poll_interval=1)
    silent = await start_gated(cluster, scheduler, then="echo second", setup="echo first")
    waiting = await scheduler.submit(cluster.gated_job("later", setup="echo begun", after=[silent]))
    silent_text, waiting_text = [], []

    with recorded_requests() as scripts:
        async with (
            in_background(collect(scheduler, silent, silent_text)) as following,
            in_background(collect(scheduler, waiting, waiting_text)),
        ):
            await until(lambda: silent_text and sum("/missed" in script for script in scripts) >= 8)  # Listings.
            # Each reads once, and again when its file's size is first known. The silent one's first read has text.
            assert 2 <= calls_of("cr_follow", scripts) <= 5

            await cluster.open_gate()
            assert await following == "first\nsecond\n"
            assert await until(lambda: waiting_text) == ["begun\n"]
    await cluster.open_gate("later")


@pytest.mark.on("slurm+ssh")
async def test_output_keeps_coming_while_the_scheduler_hangs(cluster, scheduler):
    job_id = await start_gated(cluster, scheduler, then="echo second; sleep 300", setup="echo first")
    shims = Shims(cluster)
    follower = shims.connect()
    output = follower.follow(job_id)
    assert await anext(output) == "first\n"
    shims.replace(LISTING["slurm"], "sleep 300")
    await shims.more_calls(LISTING["slurm"], 1)

    async with in_background(anext(output)) as second, asyncio.timeout(50):
        await cluster.open_gate()
        assert await second == "second\n"
    await output.aclose()


@pytest.mark.on("direct+ssh")
async def test_one_session_serves_a_waiter_a_follower_and_other_calls(cluster):
    with private_sshd(MaxSessions=1, user=testbed.USER) as sshd:
        options = cluster.options | {"ssh_config": sshd.ssh_config, "poll_interval": 300}
        async with connect(f"direct+ssh://{sshd.alias}", **options) as scheduler:
            job_id = await start_gated(cluster, scheduler, then="echo second", setup="echo first")
            pieces = []
            with recorded_requests() as scripts:
                async with in_background(collect(scheduler, job_id, pieces)) as following:
                    await until(lambda: pieces and calls_of("cr_watch_files", scripts))
                    assert (await scheduler.terminal.run("echo room")).stdout == "room\n"
                    assert (await scheduler.run(cluster.job("true"))).outcome is Outcome.SUCCEEDED
                    await cluster.open_gate()
                    assert await following == "first\nsecond\n"
        assert sshd.logins == 1
