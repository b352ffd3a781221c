"""`watch` gives a job now, at each change, and at its end."""

import asyncio
import itertools

import pytest

from cerulean_async import JobStatus, Outcome, UnknownJobError
from cerulean_async.errors import ClosedError
from tests.kit.clusters import CHEAPEST_ROUTE


async def collect(changes):
    return [info async for info in changes]


async def test_a_job_is_seen_waiting_then_running_then_done(cluster, scheduler):
    parent = await scheduler.submit(cluster.gated_job("first"))
    job_id = await scheduler.submit(cluster.gated_job("second", "exit 3", after=[parent], name="watched"), key="k")

    seen = []
    async for info in scheduler.watch(job_id):
        seen.append(info)
        await cluster.open_gate("first" if info.status is JobStatus.WAITING else "second")

    assert [status for status, _ in itertools.groupby(info.status for info in seen)] == list(JobStatus)
    assert all((a.status, a.reason) != (b.status, b.reason) for a, b in itertools.pairwise(seen))
    assert {(info.job_id, info.name, info.key) for info in seen} == {(job_id, "watched", "k")}
    assert (seen[-1].outcome, seen[-1].exit_code) == (Outcome.FAILED, 3)
    assert await collect(scheduler.watch(job_id)) == [seen[-1]]


async def test_watchers_that_leave_or_lag_harm_neither_the_job_nor_the_others(cluster, scheduler):
    job_id = await scheduler.submit(cluster.job("true", **await cluster.parked(scheduler)))
    closed, cancelled, lagging, keen = (scheduler.watch(job_id) for _ in range(4))
    firsts = await asyncio.gather(*map(anext, (closed, cancelled, lagging, keen)))
    assert [info.status for info in firsts] == [JobStatus.WAITING] * 4

    await closed.aclose()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(collect(cancelled), 0.01)
    assert await scheduler.get_status(job_id) is JobStatus.WAITING

    await scheduler.cancel(job_id)
    assert (await collect(keen))[-1].outcome is Outcome.CANCELLED
    assert (await collect(lagging))[-1].outcome is Outcome.CANCELLED


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_an_unknown_job_and_a_closed_scheduler_raise(cluster, scheduler):
    with pytest.raises(UnknownJobError):
        await anext(scheduler.watch("60000000"))

    changes = scheduler.watch(await scheduler.submit(cluster.job("true", **await cluster.parked(scheduler))))
    await anext(changes)
    await scheduler.aclose()
    with pytest.raises(ClosedError):
        await collect(changes)
