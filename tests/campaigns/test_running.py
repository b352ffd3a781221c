"""Campaigns on this machine, with no batch system."""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

import attrs
import pytest

from cerulean_async import InvalidInputError, Outcome, connect
from cerulean_async.campaigns import CampaignBusyError, CampaignStateError, Resources, Stage, TaskState
from tests.campaigns.kit import (
    FAILED,
    GATED,
    RECORD,
    SKIPPED,
    SUCCEEDED,
    campaign,
    detach_after,
    here,
    kinds,
    once,
    query,
    running,
    runs,
    stage,
    states,
)
from tests.kit.waiting import until


async def test_stages_run_in_order_and_report_each_step(folder):
    sweep = campaign(folder, stage(3), stage(1, "wc -l <ran", name="count"))
    events = [event async for event in sweep.events()]
    assert runs(folder) == once(3)
    assert (kinds(events)["submitted"], kinds(events)["succeeded"]) == (4, 4)
    assert [e.stage for e in events if e.kind.startswith("stage_")] == ["work", "work", "count", "count"]
    last = (await sweep.tasks())[-1]
    assert (last.number, last.state, last.outcome, last.exit_code, last.attempts) == (4, SUCCEEDED, "SUCCEEDED", 0, 1)
    assert last.started_at <= last.ended_at
    assert Path(last.stdout_file).read_text() == "3\n"
    assert (await sweep.status()).succeeded


async def test_running_again_does_only_what_is_new(folder):
    await campaign(folder, stage(2)).run()
    assert [event async for event in campaign(folder, stage(2, resources=Resources(cpus=2))).events()] == []
    assert (await campaign(folder, stage(1)).run()).stages[0].total == 1
    assert (await campaign(folder, stage(4)).run()).succeeded
    assert runs(folder) == once(4)
    await campaign(folder, stage(1, f"{RECORD} # another command")).run()
    assert runs(folder)[0] == 2


async def test_a_campaign_started_afresh_meets_neither_the_old_jobs_nor_their_logs(folder):
    sweep = campaign(folder, stage(1), keep_work_dir=True)
    await sweep.run()
    (before,) = await sweep.tasks()
    sweep.state_file.unlink()
    await sweep.run()
    assert runs(folder) == {0: 2}
    assert (await sweep.tasks())[0].stdout_file != before.stdout_file


async def test_a_copy_of_a_campaign_shares_neither_new_jobs_nor_logs_with_the_original(folder):
    await campaign(folder, stage(1)).run()
    shutil.copy(folder / "campaign.db", folder / "copy.db")
    original = campaign(folder, stage(1, "echo original; false"))
    copy = attrs.evolve(campaign(folder, stage(1, "echo copy")), state_file=folder / "copy.db")
    await original.run()
    assert (await copy.run()).succeeded
    for sweep, output in ((original, "original\n"), (copy, "copy\n")):
        assert Path((await sweep.tasks())[0].stdout_file).read_text() == output


async def test_parameters_reach_the_command_its_input_and_its_environment_as_data(folder):
    value = 'it\'s "$(touch oops)" `touch oops` * é\n\\'
    command = 'cat >stdin; printf %s {{v}} >bare; printf %s "$V" >variable'
    work = Stage(name="a/b c", command=command, params=[{"v": value, "n": [1, None]}], environment={"V": "{{v}}"})
    assert (await campaign(folder, work).run()).succeeded
    assert json.loads((folder / "stdin").read_text()) == {"v": value, "n": [1, None]}
    assert (folder / "bare").read_text() == (folder / "variable").read_text() == value
    assert not (folder / "oops").exists()


async def test_a_script_reads_its_parameters_from_standard_input_in_the_conda_environment(folder):
    (folder / "env/bin").mkdir(parents=True)
    (folder / "env/bin/python").symlink_to(os.path.realpath(sys.executable))
    (folder / "my job.py").write_text("import json, sys\nprint(sys.executable, json.load(sys.stdin))")
    work = Stage(name="a", script="my job.py", params={"x": [0.5]}, log_dir="logs", setup="PATH=/usr/bin:/bin")
    sweep = campaign(folder, work, conda_env=folder / "env")
    await sweep.run()
    (log,) = folder.glob("logs/a-*/1.1.stdout")
    assert log.read_text() == f"{folder}/env/bin/python {{'x': 0.5}}\n"


async def test_a_missing_conda_environment_fails_the_task_before_its_command(folder):
    sweep = campaign(folder, stage(1), conda_env=folder / "nothing")
    await sweep.run()
    assert [task.outcome for task in await sweep.tasks()] == [Outcome.START_FAILURE]
    assert not runs(folder)


async def test_a_plain_failure_is_run_again_only_on_request(folder):
    sweep = campaign(folder, stage(4, f"{RECORD}; [[ -e mended ]] || exit $(( {{{{i}}}} ? 3 : 0 ))"))
    status = await sweep.run()
    assert [(f.reason, f.tasks) for f in status.failures] == [("exit code 3", (2, 3, 4))]
    (folder / "mended").touch()
    assert not (await sweep.run()).succeeded
    assert runs(folder) == once(4)
    assert (await sweep.run(retry_failed=True)).succeeded
    assert runs(folder) == {0: 1, 1: 2, 2: 2, 3: 2}


async def test_a_time_out_multiplies_the_limit_up_to_the_ceiling(folder):
    work = stage(1, "sleep 60", resources=Resources(time="0:01"))
    sweep = campaign(
        folder, work, clusters={"here": here(folder, max_time="0:03")}, exp_backoff_factor=2, max_retries=9
    )
    (failure,) = (await sweep.run()).failures
    assert query(sweep.state_file, "SELECT time_reserved, outcome FROM attempts") == [(s, "TIMEOUT") for s in (1, 2, 3)]
    assert "max_time allows no more" in failure.reason


async def test_a_failed_canary_stops_the_campaign_until_it_is_retried(folder):
    sweep = campaign(folder, stage(5, f"{RECORD}; test -e mended"), stage(1, name="later"), canary_count=1)
    for _ in range(2):
        assert "canary #1" in (await sweep.run()).stopped
        assert runs(folder) == once(1)
    (folder / "mended").touch()
    assert (await sweep.run(retry_failed=True)).succeeded


async def test_the_rest_wait_for_the_canaries(folder):
    sweep = campaign(folder, stage(6), canary_count=2, canary_selector="random")
    order = [event.kind async for event in sweep.events() if event.kind in ("submitted", "succeeded")]
    assert order[:5] == ["submitted", "submitted", "succeeded", "succeeded", "submitted"]
    assert runs(folder) == once(6)


async def test_the_rest_go_on_when_the_canary_has_had_its_time(folder):
    async with running(campaign(folder, stage(3, GATED), canary_count=1, canary_wait_time=1)) as (_, run):
        await until(lambda: runs(folder) == once(3))
        (folder / "gate").touch()
        await run


async def test_detaching_leaves_the_jobs_for_the_next_run(folder):
    sweep = campaign(folder, stage(3, GATED))
    await detach_after(sweep, "started", 3)
    status = await sweep.status()
    assert (status.owner, status.stages[0].counts) == (None, {TaskState.RUNNING: 3})
    (folder / "gate").touch()
    assert (await sweep.run()).succeeded
    assert runs(folder) == once(3)


async def test_a_task_whose_record_was_pruned_meanwhile_is_not_run_again(folder):
    sweep = campaign(folder, stage(1, GATED))
    await detach_after(sweep, "started")
    (folder / "gate").touch()
    async with connect("direct", state_directory=folder / "state") as scheduler:
        await scheduler.wait(job_id := (await sweep.tasks())[0].job_id)
        assert await scheduler.forget(job_id)
    (failure,) = (await sweep.run()).failures
    assert "record has been removed" in failure.reason
    assert runs(folder) == once(1)


async def test_a_name_that_now_leads_elsewhere_is_refused_while_it_has_tasks(folder):
    sweep = campaign(folder, stage(1, GATED))
    await detach_after(sweep, "started")
    moved = campaign(folder, stage(1, GATED), clusters={"here": here(folder, state_directory=folder / "other")})
    with pytest.raises(CampaignStateError, match="has tasks under way"):
        await moved.run()
    (folder / "gate").touch()
    renamed = campaign(folder, stage(1, GATED), clusters={"new": here(folder, state_directory=folder / "other")})
    assert (await renamed.run()).succeeded
    assert runs(folder) == once(1)


async def test_a_second_run_is_told_who_holds_the_campaign_and_a_cancel_ends_the_first(folder):
    sweep = campaign(folder, stage(3, GATED), clusters={"here": here(folder, max_active=2)})
    async with running(sweep) as (events, run):
        await until(lambda: kinds(events)["started"] == 2)
        with pytest.raises(CampaignBusyError, match=f"process {os.getpid()} "):
            await sweep.run()
        assert str(os.getpid()) in (await sweep.status()).owner
        status = await sweep.cancel()
        await run
    assert status.stages[0].counts == {TaskState.CANCELLED: 2, TaskState.PENDING: 1}
    (folder / "gate").touch()
    assert (await sweep.run()).succeeded


async def test_a_result_that_exists_on_any_cluster_skips_the_task(folder):
    for path in ("a/out 0", "b/out 2"):
        (folder / path).parent.mkdir()
        (folder / path).touch()
    clusters = {name: here(folder, working_directory=name) for name in ("a", "b", "not made yet")}
    sweep = campaign(folder, stage(3, "echo {{i}} >>../ran", skip_if_exists="out {{i}}"), clusters=clusters)
    assert (await sweep.run()).succeeded
    assert runs(folder) == {1: 1}
    assert await states(sweep) == {SKIPPED: 2, SUCCEEDED: 1}


async def test_what_a_failed_attempt_left_behind_does_not_skip_its_retry(folder):
    sweep = campaign(folder, stage(1, "touch out; false", skip_if_exists="out"))
    await sweep.run()
    await sweep.run(retry_failed=True)
    assert await states(sweep) == {FAILED: 1}


async def test_the_callers_own_test_skips_tasks_and_its_errors_are_its_own(folder):
    async def broken(task):
        raise KeyError("no such experiment")

    async def is_even(task):
        return task.params["i"] % 2 == 0

    sweep = campaign(folder, stage(4))
    with pytest.raises(KeyError, match="no such experiment"):
        await sweep.run(already_done=broken)
    assert (await sweep.run(already_done=is_even)).succeeded
    assert runs(folder) == {1: 1, 3: 1}


async def test_the_first_special_case_that_fits_the_input_sets_the_resources(folder):
    for path, size in {
        "big/a.csv": 60,
        "big/deep/b.csv": 60,
        "big/c.txt": 999,
        "small/a.csv": 10,
        "*[x] \\/a.csv": 50,
    }.items():
        (folder / "in" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "in" / path).write_bytes(bytes(size))
    cases = [
        {"files": {"path": "in/{{city}}/**/*.csv", "size_min": 120, "size_max": 120}, "resources": {"mem": 900}},
        {"files": {"path": "in/{{city}}", "size_min": 1, "size_max": 10}, "resources": {"time": 2}},
        {"files": {"path": "in/{{city}}/a.csv", "size_min": 1, "size_max": 50}, "resources": {"mem": 300}},
    ]
    params = {"city": ["big", "small", "*[x] \\", "missing"]}
    work = Stage(name="a", command="true", params=params, resources={"mem": 100, "time": 1}, special_cases=cases)
    await (sweep := campaign(folder, work)).run()
    asked = query(sweep.state_file, "SELECT memory, time_reserved FROM attempts ORDER BY task")
    assert asked == [(900, 60), (100, 120), (300, 60), (100, 60)]


@pytest.mark.parametrize(("keep", "records"), [(False, 1), (True, 2)])
async def test_only_a_successful_job_has_its_record_removed(folder, keep, records):
    await campaign(folder, stage(2, "exit {{i}}"), keep_work_dir=keep).run()
    async with connect("direct", state_directory=folder / "state") as scheduler:
        assert len(await scheduler.list_jobs()) == records


async def test_a_mistake_in_a_later_stage_is_found_before_any_submit(folder):
    with pytest.raises(InvalidInputError, match=r"stages\[1\]\.command"):
        await campaign(folder, stage(1), stage(1, "echo {{j}}", name="later")).run()
    assert not list(folder.iterdir())


async def test_an_earlier_stage_may_write_the_parameters_of_a_later_one(folder):
    first = stage(1, "printf 'i\\n5\\n6\\n' >rows.csv", name="list", download="rows.csv")
    assert (await campaign(folder, first, Stage(name="use", command=RECORD, param_files="rows.csv")).run()).succeeded
    assert runs(folder) == {5: 1, 6: 1}


async def test_parameters_that_a_failed_task_did_not_write_stop_the_campaign_until_it_is_retried(folder):
    first = stage(1, "[[ -e mended ]] && printf 'i\\n5\\n' >rows.csv", name="list", download="rows.csv")
    sweep = campaign(folder, first, Stage(name="use", command=RECORD, param_files="rows.csv"))
    status = await sweep.run()
    assert status.stopped.startswith(f"use needs {folder}/rows.csv")
    assert [failure.stage for failure in status.failures] == ["list"]
    (folder / "mended").touch()
    assert (await sweep.run(retry_failed=True)).succeeded
    assert runs(folder) == {5: 1}


async def test_parameters_that_no_stage_writes_are_a_mistake_in_the_campaign(folder):
    first = stage(1, "touch other.csv", name="list", download="other.csv")
    with pytest.raises(InvalidInputError, match=r"stages\[1\].*rows\.csv"):
        await campaign(folder, first, Stage(name="use", command=RECORD, param_files="rows.csv")).run()


async def test_the_database_is_private_versioned_and_has_no_write_ahead_log(folder):
    await (sweep := campaign(folder, stage(1, environment={"TOKEN": "hunter2"}))).run()
    assert sweep.state_file.stat().st_mode & 0o077 == 0
    assert b"hunter2" not in sweep.state_file.read_bytes()
    assert query(sweep.state_file, "PRAGMA journal_mode") == [("delete",)]
    query(sweep.state_file, "PRAGMA user_version = 2")
    for call in (sweep.run, sweep.status):
        with pytest.raises(CampaignStateError, match="has format 2"):
            await call()


async def test_a_file_that_is_no_database_is_left_alone(folder):
    (sweep := campaign(folder, stage(1))).state_file.write_text("my notes")
    with pytest.raises(CampaignStateError, match="not a database"):
        await sweep.run()
    assert sweep.state_file.read_text() == "my notes"


async def test_nothing_is_left_running_after_a_run(folder):
    before = asyncio.all_tasks()
    await campaign(folder, stage(1)).run()
    assert asyncio.all_tasks() == before
