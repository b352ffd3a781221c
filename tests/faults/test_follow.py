"""A follower gets all of a job's output, or an error."""

import asyncio

import pytest

from cerulean_async import RecordError
from tests.kit.shims import local_tools
from tests.kit.waiting import until
from tests.kit.watching import in_background, start_gated

pytestmark = pytest.mark.on("direct")

NINE_MB = "seq 1300000"
NUMBERS = "".join(f"{number}\n" for number in range(1, 1_300_001))


async def collect(scheduler, job_id, pieces):
    async for text in scheduler.follow(job_id):
        pieces.append(text)
    return "".join(pieces)


async def test_job_that_another_process_forgets_meanwhile_is_an_error(cluster, scheduler):
    job_id = (await scheduler.run(cluster.job(NINE_MB))).job_id
    output = scheduler.follow(job_id)
    assert len(await anext(output)) < len(NUMBERS)

    await cluster.connect().forget(job_id)

    with pytest.raises(RecordError, match="forgotten"):
        async for _ in output:
            pass


@pytest.mark.parametrize("fault", ["exit 1", 'real "$@" | head -c 1000; kill -KILL $$'], ids=["at once", "midway"])
async def test_read_that_fails_is_repeated(cluster, monkeypatch, fault):
    shims = local_tools(cluster, monkeypatch)
    shims.restore("tail")
    scheduler = cluster.connect()
    job_id = (await scheduler.run(cluster.job(NINE_MB))).job_id
    output = scheduler.follow(job_id)
    first = await anext(output)

    # Two reads fail, so that one of them comes after the follower has learnt that the job is over.
    shims.replace(
        "tail",
        f'[[ $* == *0.out ]] && for n in 1 2; do mkdir "$here/fail$n" 2>/dev/null && {{ {fault}; }}; done; real "$@"',
    )

    is_whole = first + "".join([text async for text in output]) == NUMBERS
    assert is_whole
    assert (shims.folder / "fail2").exists()


@pytest.mark.parametrize("new", ["new", "new, and longer than the old"])
async def test_file_that_is_truncated_is_read_afresh(cluster, scheduler, new):
    job_id = await start_gated(
        cluster, scheduler, then=f"echo {new} >out", setup="echo the old text", stdout_file="out"
    )
    pieces = []

    async with in_background(collect(scheduler, job_id, pieces)) as following:
        await until(lambda: pieces)
        await cluster.open_gate()
        assert await following == f"the old text\n{new}\n"


async def test_output_that_is_a_fifo_fails_its_own_follower_alone(cluster, scheduler):
    odd = await start_gated(cluster, scheduler, "odd", setup="rm pipe; mkfifo pipe", stdout_file="pipe")
    other = await start_gated(cluster, scheduler, then="echo second", setup="echo first")
    pieces = []

    async with in_background(collect(scheduler, odd, [])) as failing, asyncio.timeout(30):
        async with in_background(collect(scheduler, other, pieces)) as following:
            await until(lambda: pieces)
            await cluster.open_gate()
            assert await following == "first\nsecond\n"
        with pytest.raises(RecordError, match="not a regular file"):
            await failing
