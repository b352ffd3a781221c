"""`follow`: a job's output arrives whole while it is written."""

import asyncio

import pytest

from tests.kit.clusters import CHEAPEST_ROUTE, EXTERNAL_URL
from tests.kit.relay import DOWN, Relay


async def gathered(texts):
    return "".join([text async for text in texts])


async def test_output_comes_as_it_is_written_with_characters_whole(cluster, scheduler):
    await cluster.shell("echo 'from an older job' >out")
    parent = await scheduler.submit(cluster.gated_job("start"))
    job = cluster.gated_job(then=r"printf '\251 after\377'; echo problem >&2", stdout_file="out", after=[parent])
    job.setup = r"printf 'before \303'"
    job_id = await scheduler.submit(job)
    errors = asyncio.create_task(gathered(scheduler.follow(job_id, "stderr")))
    texts = scheduler.follow(job_id)
    first = asyncio.create_task(anext(texts))
    await cluster.open_gate("start")
    assert await first == "before "
    await cluster.open_gate()
    assert await gathered(texts) == "é after\ufffd"
    assert await errors == "problem\n"
    assert await gathered(scheduler.follow(job_id, offset=10)) == "after\ufffd"


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_tasks_of_an_array_are_followed_side_by_side(cluster, scheduler):
    job_ids = await scheduler.submit_many([cluster.job("seq", count) for count in (0, 3, 400_000)])
    outputs = await asyncio.gather(*(gathered(scheduler.follow(job_id)) for job_id in job_ids))
    assert outputs == ["", "1\n2\n3\n", "".join(f"{number}\n" for number in range(1, 400_001))]


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_following_a_job_that_never_starts_ends_with_it(cluster, scheduler):
    job_id = await scheduler.submit(cluster.job("echo never", **await cluster.parked(scheduler)))
    output = asyncio.create_task(gathered(scheduler.follow(job_id)))
    await scheduler.cancel(job_id)
    assert await output == ""


@pytest.mark.on("direct+ssh")
async def test_output_that_cannot_be_read_is_an_error_and_not_empty(cluster, scheduler):
    info = await scheduler.run(cluster.job("echo text; chmod 0 out", stdout_file="out"))
    with pytest.raises(PermissionError, match="out cannot be read"):
        await gathered(scheduler.follow(info.job_id))


@pytest.mark.on("direct+ssh")
@pytest.mark.skipif(bool(EXTERNAL_URL), reason="the relay leads to the testbed")
async def test_nothing_is_lost_or_repeated_across_reconnects(cluster):
    with Relay() as relay:
        scheduler = cluster.connect(f"{cluster.kind}+ssh://{relay.alias}", ssh_config=relay.ssh_config)
        job_id = await scheduler.submit(cluster.gated_job(then="seq 300001 400000", setup="seq 300000"))
        output = ""
        # This falls within the 2 MB that come before the gate, and after the first read, which takes at most 1 MiB.
        relay.cut_after(1_500_000, DOWN)
        async for text in scheduler.follow(job_id):
            if relay.cuts == 1:
                relay.cut()
                await cluster.open_gate()
            output += text
        assert relay.cuts >= 2
        await scheduler.aclose()
    assert output == "".join(f"{number}\n" for number in range(1, 400_001))
