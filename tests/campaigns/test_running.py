"""Campaigns with real jobs on this machine: what a task's command gets, and what comes back."""

import asyncio
import json
import os
import sys
from pathlib import Path

from cerulean_async import Outcome, connect
from cerulean_async.campaigns import Resources, Stage
from tests.campaigns.kit import (
    GATED,
    SUCCEEDED,
    campaign,
    detach_after,
    kinds,
    once,
    query,
    runs,
    stage,
)


async def test_stages_run_in_order_and_report_each_step_and_nothing_is_left_running(folder):
    before = asyncio.all_tasks()
    sweep = campaign(folder, stage(3), stage(1, "wc -l <ran", name="count"))
    events = [event async for event in sweep.events()]
    assert asyncio.all_tasks() == before
    assert runs(folder) == once(3)
    assert (kinds(events)["submitted"], kinds(events)["succeeded"]) == (4, 4)
    assert [e.stage for e in events if e.kind.startswith("stage_")] == ["work", "work", "count", "count"]
    last = (await sweep.tasks())[-1]
    assert (last.number, last.state, last.outcome, last.exit_code, last.attempts) == (4, SUCCEEDED, "SUCCEEDED", 0, 1)
    assert last.started_at <= last.ended_at
    assert Path(last.stdout_file).read_text() == "3\n"
    assert (await sweep.status()).succeeded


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


async def test_a_task_that_runs_out_of_time_succeeds_with_more(folder):
    # Only the second attempt ends in time. It knows itself by its log, as the first may not get to leave a mark.
    work = stage(1, "[[ $(readlink /proc/$$/fd/2) = *.2.stderr ]] || sleep 60", resources=Resources(time="1s"))
    assert (await (sweep := campaign(folder, work, exp_backoff_factor=100)).run()).succeeded
    assert query(sweep.state_file, "SELECT time_reserved, outcome FROM attempts") == [
        (1, "TIMEOUT"),
        (100, "SUCCEEDED"),
    ]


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
