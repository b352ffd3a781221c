"""Detaching from a campaign, and cancelling its jobs."""

import asyncio
import contextlib
import os

import pytest

from cerulean_async import Outcome, RecordError
from cerulean_async.campaigns import CampaignBusyError, TaskState
from tests.campaigns.kit import (
    GATED,
    campaign,
    detach_after,
    here,
    kinds,
    once,
    running,
    runs,
    stage,
    states,
)
from tests.campaigns.scripted import ScriptedJob, stay_queued
from tests.kit.cancelling import Call, both_ways
from tests.kit.waiting import until


@both_ways
async def test_a_cancelled_run_has_let_go_of_everything_and_leaves_its_jobs(folder, way):
    sweep = campaign(folder, stage(2, GATED))
    before = asyncio.all_tasks()
    call = Call(way, sweep.run())
    await until(lambda: runs(folder) == once(2))
    await call.cancelled()
    assert asyncio.all_tasks() == before
    assert (await sweep.status()).owner is None
    (folder / "gate").touch()
    assert (await sweep.run()).succeeded
    assert runs(folder) == once(2)


@both_ways
async def test_a_cancelled_reader_of_events_has_let_go_of_everything_and_leaves_its_jobs(folder, scripted, way):
    scripted.on_submit = ScriptedJob.start
    sweep = campaign(folder, stage(2))
    seen = []

    async def follow():
        async with contextlib.aclosing(sweep.events()) as events:
            async for event in events:
                seen.append(event)

    before = asyncio.all_tasks()
    call = Call(way, follow())
    await until(lambda: kinds(seen)["submitted"] == 2)
    await call.cancelled()
    assert asyncio.all_tasks() == before
    assert (await sweep.status()).owner is None
    scripted.end_all()
    assert (await sweep.run()).succeeded
    assert scripted.ran() == [0, 1]


@both_ways
async def test_a_cancel_that_is_itself_cancelled_lets_go_of_everything(folder, way):
    hold = f"if [[ -e {folder}/hold ]]; then touch {folder}/held; sleep 300; fi;"
    sweep = campaign(folder, stage(1, GATED), clusters={"here": here(folder, prefix=hold)})
    await detach_after(sweep, "submitted")
    (folder / "hold").touch()
    before = asyncio.all_tasks()
    call = Call(way, sweep.cancel())
    await until((folder / "held").exists)
    await call.cancelled()
    assert asyncio.all_tasks() == before
    (folder / "hold").unlink()
    assert (await sweep.cancel()).stages[0].counts == {TaskState.CANCELLED: 1}


async def test_a_second_run_is_told_who_holds_the_campaign_and_a_cancel_ends_the_first(folder, scripted):
    scripted.on_submit = ScriptedJob.start
    sweep = campaign(folder, stage(3), clusters={"here": here(folder, max_active=2)})
    async with running(sweep) as (events, run):
        await until(lambda: kinds(events)["submitted"] == 2)
        with pytest.raises(CampaignBusyError, match=f"process {os.getpid()} "):
            await sweep.run()
        assert str(os.getpid()) in (await sweep.status()).owner
        status = await sweep.cancel()
        await run
    assert status.stages[0].counts == {TaskState.CANCELLED: 2, TaskState.PENDING: 1}
    assert [job.info.outcome for job in scripted.jobs] == [Outcome.CANCELLED] * 2
    scripted.end_all()
    assert (await sweep.run()).succeeded


@pytest.mark.parametrize(("download", "success"), [((), TaskState.SUCCEEDED), ("out", TaskState.FETCHING)])
async def test_jobs_that_ended_before_the_cancel_keep_their_endings(folder, scripted, download, success):
    scripted.on_submit = stay_queued
    await detach_after(sweep := campaign(folder, stage(3, download=download)), "submitted", 3)
    for job, outcome in zip(scripted.jobs, [Outcome.SUCCEEDED, Outcome.FAILED, Outcome.TIMEOUT], strict=True):
        job.end(outcome)
    await sweep.cancel()
    assert [task.state for task in await sweep.tasks()] == [success, TaskState.FAILED, TaskState.CANCELLED]


async def test_a_damaged_record_does_not_keep_other_jobs_from_being_cancelled(folder, scripted):
    scripted.on_submit = stay_queued
    await detach_after(sweep := campaign(folder, stage(3), stage(1, name="later")), "submitted", 3)
    scripted.jobs[0].error = RecordError("it is damaged")
    with pytest.raises(RecordError):
        await sweep.cancel()
    assert await states(sweep) == {TaskState.QUEUED: 1, TaskState.CANCELLED: 2, TaskState.PENDING: 1}
    scripted.jobs[0].error = None
    await sweep.cancel()
    assert [job.info.outcome for job in scripted.jobs] == [Outcome.CANCELLED] * 3
