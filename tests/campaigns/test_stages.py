"""What a run does with a stage's tasks: resuming, retrying, stopping and skipping. The jobs are scripted."""

import shutil

import attrs
import pytest

from cerulean_async import InvalidInputError, Outcome, RecordError
from cerulean_async.campaigns import Resources, Stage, TaskState
from tests.campaigns.kit import (
    FAILED,
    SKIPPED,
    SUCCEEDED,
    campaign,
    detach_after,
    here,
    kinds,
    query,
    running,
    several,
    stage,
    states,
)
from tests.campaigns.scripted import ScriptedJob, stay_queued
from tests.kit.waiting import until

pytestmark = pytest.mark.usefixtures("schedulers")


async def test_running_again_does_only_what_is_new(folder, scripted):
    await campaign(folder, stage(2)).run()
    assert [event async for event in campaign(folder, stage(2, resources=Resources(cpus=2))).events()] == []
    assert (await campaign(folder, stage(1)).run()).stages[0].total == 1
    assert (await campaign(folder, stage(4)).run()).succeeded
    assert scripted.ran() == [0, 1, 2, 3]
    await campaign(folder, stage(1, "another command")).run()
    assert scripted.ran() == [0, 1, 2, 3, 0]


async def test_a_copied_or_restarted_campaign_shares_neither_keys_nor_logs_with_the_original(folder, scripted):
    await campaign(folder, stage(1)).run()
    shutil.copy(folder / "campaign.db", folder / "copy.db")
    await (original := campaign(folder, stage(2))).run()
    await attrs.evolve(original, state_file=folder / "copy.db").run()
    original.state_file.unlink()
    await campaign(folder, stage(1)).run()
    assert scripted.ran() == [0, 1, 1, 0]
    assert len({job.info.key for job in scripted.jobs}) == 4
    assert len({job.description.stdout_file for job in scripted.jobs}) == 4


async def test_detaching_leaves_the_jobs_for_the_next_run(folder, scripted):
    scripted.on_submit = ScriptedJob.start
    await detach_after(sweep := campaign(folder, stage(3)), "started", 3)
    status = await sweep.status()
    assert (status.owner, status.stages[0].counts) == (None, {TaskState.RUNNING: 3})
    scripted.end_all()
    assert (await sweep.run()).succeeded
    assert scripted.ran() == [0, 1, 2]


async def test_the_jobs_of_tasks_and_stages_that_have_left_are_warned_of(folder, scripted):
    scripted.on_submit = stay_queued
    await detach_after(campaign(folder, stage(2)), "submitted", 2)
    scripted.on_submit = ScriptedJob.end
    events = [event async for event in campaign(folder, stage(1, name="other")).events()]
    assert events[0].message.startswith("work has left the campaign with jobs under way")
    async with running(sweep := campaign(folder, stage(1))) as (events, run):
        await until(lambda: kinds(events)["warning"])
        scripted.jobs[0].end()
        scripted.jobs[1].end(Outcome.PREEMPTED)
        await run
    assert events[1].message.startswith("waiting for 1 jobs of tasks that have left the campaign")
    assert (await sweep.status()).succeeded
    assert [job.params["i"] for job in scripted.jobs if job.stage == "work"] == [0, 1]


async def test_an_id_that_has_gone_to_another_job_is_neither_believed_nor_forgotten(folder, scripted):
    scripted.on_submit = stay_queued
    await detach_after(sweep := campaign(folder, stage(1)), "submitted")
    (ours,) = scripted.jobs
    newer = ScriptedJob("1", "somebody else's key", ours.description)
    ours.end()
    newer.exit(3)
    scripted.records = {"1": newer, "only listed": ours}
    assert (await sweep.run()).succeeded
    assert scripted.records["1"] is newer


async def test_a_plain_failure_is_run_again_only_on_request(folder, scripted):
    scripted.on_submit = lambda job: job.exit(3 if job.params["i"] else 0)
    status = await (sweep := campaign(folder, stage(4))).run()
    assert [(failure.reason, failure.tasks) for failure in status.failures] == [("exit code 3", (2, 3, 4))]
    scripted.end_all()
    assert not (await sweep.run()).succeeded
    assert scripted.ran() == [0, 1, 2, 3]
    assert (await sweep.run(retry_failed=True)).succeeded
    assert scripted.ran() == [0, 1, 2, 3, 1, 2, 3]


@pytest.mark.parametrize(
    ("outcome", "column", "ceiling"),
    [(Outcome.TIMEOUT, "time_reserved", "max_time"), (Outcome.OUT_OF_MEMORY, "memory", "max_mem")],
)
async def test_a_limit_is_multiplied_up_to_the_ceiling_and_a_retry_starts_afresh(
    folder, scripted, outcome, column, ceiling
):
    scripted.on_submit = lambda job: job.end(outcome)
    work = stage(1, resources=Resources(time="10s", mem=10))
    clusters = {"here": here(folder, max_time="30s", max_mem=30)}
    sweep = campaign(folder, work, clusters=clusters, exp_backoff_factor=2, max_retries=9)
    (failure,) = (await sweep.run()).failures
    assert f"{ceiling} allows no more" in failure.reason
    scripted.end_all()
    await sweep.run(retry_failed=True)
    attempts = query(sweep.state_file, f"SELECT {column}, outcome FROM attempts")
    assert attempts == [(10, outcome), (20, outcome), (30, outcome), (10, "SUCCEEDED")]


async def test_what_earlier_attempts_have_shown_survives_a_restart(folder, scripted):
    scripted.on_submit = stay_queued
    sweep = campaign(folder, stage(1, resources=Resources(mem=10)), max_retries=2)
    for outcome in (Outcome.NODE_FAILURE, Outcome.OUT_OF_MEMORY, Outcome.PREEMPTED):
        await detach_after(sweep, "submitted")
        scripted.jobs[-1].end(outcome, nodes=("n1",))
    (failure,) = (await sweep.run()).failures
    assert failure.reason == "preempted (no retries are left)"
    asked = [(job.description.exclude_nodes, job.description.memory) for job in scripted.jobs]
    assert asked == [([], 10), (["n1"], 10), (["n1"], 40)]


async def test_at_the_threshold_the_stages_jobs_are_cancelled_and_the_campaign_stops(folder, scripted):
    scripted.on_submit = lambda job: job.exit(1) if job.params["i"] % 5 else job.start()
    sweep = campaign(folder, stage(100), stage(1, name="later"), failure_threshold_activation=6)
    status = await sweep.run()
    first, later = status.stages
    assert "failure threshold of 0.25" in status.stopped
    assert 6 <= first.counts[FAILED] < 20
    assert first.counts[TaskState.CANCELLED] >= 2
    assert later.counts == {TaskState.PENDING: 1}
    assert all(job.info.outcome for job in scripted.jobs)
    assert [event.kind async for event in sweep.events()] == ["stopped"]


async def test_a_failed_canary_stops_the_campaign_until_it_is_retried(folder, scripted):
    scripted.on_submit = lambda job: job.exit(1)
    sweep = campaign(folder, stage(5), stage(1, name="later"), canary_count=1)
    for _ in range(2):
        assert "canary #1" in (await sweep.run()).stopped
        assert scripted.ran() == [0]
    scripted.end_all()
    assert (await sweep.run(retry_failed=True)).succeeded


async def test_the_rest_wait_for_the_canaries(folder, scripted):
    sweep = campaign(folder, stage(6), canary_count=2, canary_selector="random")
    order = [event.kind async for event in sweep.events() if event.kind in ("submitted", "succeeded")]
    assert order[:5] == ["submitted", "submitted", "succeeded", "succeeded", "submitted"]
    assert sorted(scripted.ran()) == list(range(6))


async def test_the_rest_go_on_when_the_canary_has_had_its_time(folder, scripted):
    scripted.on_submit = ScriptedJob.start
    await detach_after(campaign(folder, stage(3), canary_count=1, canary_wait_time=0.01), "submitted", 3)
    assert scripted.ran() == [0, 1, 2]


async def test_a_canary_that_cannot_be_followed_holds_up_the_rest_without_hanging_the_run(folder, scripted):
    scripted.on_submit = lambda job: setattr(job, "error", RecordError("it is damaged"))
    sweep = campaign(folder, stage(3), stage(1, name="later"), canary_count=1)
    assert (await sweep.run()).stopped.startswith("how #1 of work ends is not known")
    assert scripted.ran() == [0]
    scripted.jobs[0].error = None
    scripted.end_all()
    assert (await sweep.run()).succeeded
    assert scripted.ran() == [0, 1, 2, 0]


@pytest.mark.parametrize(("keep", "records"), [(False, ["2"]), (True, ["1", "2"])])
async def test_only_a_successful_job_has_its_record_removed(folder, scripted, keep, records):
    scripted.on_submit = lambda job: job.exit(job.params["i"])
    await campaign(folder, stage(2), keep_work_dir=keep).run()
    assert list(scripted.records) == records


async def test_a_result_that_exists_on_any_cluster_skips_the_task(folder, schedulers):
    for path in ("a/out 0", "b/out 2"):
        (folder / path).parent.mkdir()
        (folder / path).touch()
    clusters = several(folder, "a", "b", "not made yet")
    sweep = campaign(folder, stage(3, skip_if_exists="out {{i}}"), clusters=clusters)
    assert (await sweep.run()).succeeded
    assert [i for scheduler in schedulers.values() for i in scheduler.ran()] == [1]
    assert await states(sweep) == {SKIPPED: 2, SUCCEEDED: 1}


async def test_what_a_failed_attempt_left_behind_does_not_skip_its_retry(folder, scripted):
    scripted.on_submit = lambda job: job.exit(1)
    await (sweep := campaign(folder, stage(1, skip_if_exists="out"))).run()
    (folder / "out").touch()
    await sweep.run(retry_failed=True)
    assert (await states(sweep), scripted.ran()) == ({FAILED: 1}, [0, 0])


async def test_the_callers_own_test_skips_tasks_and_its_errors_are_its_own(folder, scripted):
    async def broken(task):
        raise KeyError("no such experiment")

    async def is_even(task):
        return task.params["i"] % 2 == 0

    sweep = campaign(folder, stage(4))
    with pytest.raises(KeyError, match="no such experiment"):
        await sweep.run(already_done=broken)
    assert (await sweep.run(already_done=is_even)).succeeded
    assert scripted.ran() == [1, 3]


async def test_a_mistake_in_a_later_stage_is_found_before_any_submit(folder, scripted):
    with pytest.raises(InvalidInputError, match=r"stages\[1\]\.command"):
        await campaign(folder, stage(1), stage(1, "echo {{j}}", name="later")).run()
    assert (list(folder.iterdir()), scripted.jobs) == ([], [])


def listing_then_using(folder, download="rows.csv"):
    """A campaign whose second stage takes its parameters from `rows.csv`."""
    first = stage(1, name="list", download=download)
    return campaign(folder, first, Stage(name="use", command="true", param_files="rows.csv"))


async def test_a_stage_whose_parameters_a_failed_task_did_not_write_waits_until_it_is_retried(folder, scripted):
    def write_rows(job):
        (folder / "rows.csv").write_text("i\n5\n6\n")
        job.end()

    scripted.on_submit = lambda job: job.exit(1)
    status = await (sweep := listing_then_using(folder)).run()
    assert status.stopped.startswith(f"use needs {folder}/rows.csv")
    assert [failure.stage for failure in status.failures] == ["list"]
    scripted.on_submit = write_rows
    assert (await sweep.run(retry_failed=True)).succeeded
    assert scripted.ran() == [0, 0, "5", "6"]


async def test_parameters_that_no_stage_writes_are_a_mistake_in_the_campaign(folder):
    (folder / "other.csv").touch()
    with pytest.raises(InvalidInputError, match=r"stages\[1\].*rows\.csv"):
        await listing_then_using(folder, download="other.csv").run()


async def test_only_the_listed_exit_codes_are_retried_and_only_so_often(folder, scripted):
    scripted.on_submit = lambda job: job.exit(74 + job.params["i"])
    status = await campaign(folder, stage(2, retry_on_exit_codes=[75]), max_retries=2).run()
    assert scripted.ran() == [0, 1, 1, 1]
    assert [failure.reason for failure in status.failures] == ["exit code 74", "exit code 75 (no retries are left)"]
