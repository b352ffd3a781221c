"""How a run deals with clusters that refuse tasks, fill up, stall or go down. The jobs are scripted."""

import pytest

from cerulean_async import (
    ConnectionLostError,
    LoginError,
    Outcome,
    PartialSubmitError,
    QueueFullError,
    SubmitRefusedError,
)
from cerulean_async.campaigns import CampaignStateError, Resources, TaskState
from tests.campaigns.kit import campaign, detach_after, here, kinds, running, several, stage, states
from tests.campaigns.scripted import ScriptedJob, stay_queued
from tests.kit.waiting import until


async def test_what_one_cluster_refuses_goes_to_another_and_fails_only_if_all_do(folder, schedulers):
    schedulers["wrong"].submit_errors = [SubmitRefusedError("invalid partition")] * 2
    (failure,) = (await campaign(folder, stage(4), clusters=several(folder, "wrong", max_active=2)).run()).failures
    assert (failure.reason, len(failure.tasks)) == ("refused (wrong: invalid partition)", 4)
    sweep = campaign(folder, stage(4), clusters=several(folder, "wrong", "right"))
    assert (await sweep.run()).succeeded
    assert {(task.cluster, task.attempts) for task in await sweep.tasks()} == {("right", 1)}


async def test_a_retry_that_is_refused_says_how_to_limit_it(folder, scripted):
    def run_out_of_memory(job):
        scripted.submit_errors = [SubmitRefusedError("too large")]
        job.end(Outcome.OUT_OF_MEMORY)

    scripted.on_submit = run_out_of_memory
    (failure,) = (await campaign(folder, stage(1, resources=Resources(mem=10))).run()).failures
    assert "too large; a retry asked for more, which the cluster's max_time and max_mem can limit" in failure.reason


async def test_of_a_submit_that_stops_half_way_only_the_rest_is_submitted_again(folder, scripted):
    submit_many = scripted.submit_many

    async def submit_only_the_first(descriptions, key):
        job_ids = await submit_many(descriptions[:1], key) + [None] * (len(descriptions) - 1)
        if len(job_ids) > 1:
            raise PartialSubmitError("it stopped", key, job_ids) from QueueFullError("the queue is full")
        return job_ids

    scripted.submit_many = submit_only_the_first
    sweep = campaign(folder, stage(4), max_retries=0, poll_interval=0.1)
    assert kinds([event async for event in sweep.events()])["queue_full"] == 1
    assert {(task.state, task.attempts) for task in await sweep.tasks()} == {("SUCCEEDED", 1)}
    assert sorted(scripted.ran()) == [0, 1, 2, 3]


async def test_a_job_that_starts_just_as_it_is_to_be_moved_stays(folder, schedulers):
    slow = schedulers["slow"]
    slow.on_submit = stay_queued

    async def start_first(job_id):
        slow.records[job_id].start()
        return False

    slow.withdraw = start_first
    await detach_after(campaign(folder, stage(1), clusters=several(folder, "slow")), "submitted")
    sweep = campaign(folder, stage(1), clusters=several(folder, "slow", "idle"), poll_interval=0.1)
    async with running(sweep) as (events, run):
        await until(lambda: slow.jobs[0].info.status == "RUNNING")
        slow.end_all()
        await run
    assert (kinds(events)["moved"], kinds(events)["succeeded"], schedulers["idle"].jobs) == (0, 1, [])


async def test_an_unreachable_cluster_keeps_its_tasks_while_the_others_go_on(folder, schedulers):
    far = schedulers["far"]
    near = schedulers["near"]
    far.on_submit = near.on_submit = stay_queued
    clusters = several(folder, "far", "near", max_active=2)
    sweep = campaign(folder, stage(8), clusters=clusters, max_retries=0, poll_interval=0.1)
    async with running(sweep) as (events, run):
        await until(lambda: kinds(events)["submitted"] == 4)
        far.error = ConnectionLostError("the link is down")
        await until(lambda: kinds(events)["cluster_down"])
        near.end_all()
        await until(lambda: kinds(events)["succeeded"] == 6)
        assert (await states(sweep))[TaskState.QUEUED] == 2
        assert (await sweep.status()).cluster_problems == {"far": "the link is down"}
        far.end_all()
        far.error = None
        await run
    assert (await sweep.status()).succeeded
    assert (len(far.jobs), sorted(far.ran() + near.ran())) == (2, list(range(8)))


async def test_a_cluster_that_holds_tasks_and_refuses_the_login_ends_the_run_after_the_others(folder, schedulers):
    locked = schedulers["locked"]
    locked.on_submit = stay_queued
    await detach_after(campaign(folder, stage(1), clusters=several(folder, "locked")), "submitted")
    locked.error = LoginError("the key was refused")
    sweep = campaign(folder, stage(3), clusters=several(folder, "locked", "open"))
    with pytest.raises(LoginError):
        await sweep.run()
    assert await states(sweep) == {TaskState.QUEUED: 1, TaskState.SUCCEEDED: 2}
    assert (locked.ran(), schedulers["open"].ran()) == ([0], [1, 2])


async def test_a_name_that_now_leads_elsewhere_is_refused_while_it_has_tasks(folder, schedulers, scripted):
    scripted.on_submit = ScriptedJob.start
    await detach_after(campaign(folder, stage(1)), "submitted")
    elsewhere = here(folder, state_directory=folder / "other")
    with pytest.raises(CampaignStateError, match="has tasks under way"):
        await campaign(folder, stage(1), clusters={"here": elsewhere}).run()
    scripted.end_all()
    assert (await campaign(folder, stage(1), clusters={"new": elsewhere}).run()).succeeded
    assert (await campaign(folder, stage(2), clusters={"here": elsewhere}).run()).succeeded
    assert (scripted.ran(), schedulers["other"].ran()) == ([0], [1])
