"""Campaigns on the real daemons, over SSH."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

import pytest

from cerulean_async import LoginError
from cerulean_async.campaigns import Resources, Stage, TaskState, Transfer
from tests.campaigns.kit import (
    FAILED,
    RECORD,
    campaign,
    detach_after,
    here,
    kinds,
    once,
    query,
    running,
    runs,
    shim,
    site,
    stage,
    states,
)
from tests.kit import testbed
from tests.kit.relay import Relay
from tests.kit.sshd import private_sshd
from tests.kit.waiting import until

on_slurm = pytest.mark.on("slurm+ssh")
without_queue = pytest.mark.on("direct+ssh")


async def test_every_scheduler_runs_a_stage_and_reports_its_failures(cluster):
    value = 'it\'s "$(Process)" `a`, * é\n\\'
    work = Stage(name="a b", command="printf %s {{v}}; exit {{code}}", params={"v": [value], "code": [0, 3]})
    sweep = campaign(cluster.folder, work, clusters={"only": site(cluster)})
    assert [(failure.reason, failure.tasks) for failure in (await sweep.run()).failures] == [("exit code 3", (2,))]
    assert [Path(task.stdout_file).read_text() for task in await sweep.tasks()] == [value, value]


@on_slurm
async def test_a_task_that_runs_out_of_memory_succeeds_with_more(cluster):
    work = stage(1, "/usr/bin/python3 -c 'x = b\"x\" * (120 << 20)'", resources=Resources(mem=60))
    sweep = campaign(cluster.folder, work, clusters={"slurm": site(cluster)})
    assert (await sweep.run()).succeeded
    attempts = query(sweep.state_file, "SELECT memory, outcome, stdout_file FROM attempts")
    assert [attempt[:2] for attempt in attempts] == [(60, "OUT_OF_MEMORY"), (240, "SUCCEEDED")]
    assert attempts[0][2] != attempts[1][2]


@on_slurm
async def test_where_no_memory_was_asked_for_the_retry_multiplies_what_slurm_gave(cluster):
    work = stage(1, "/usr/bin/python3 -c 'x = b\"x\" * (250 << 20)'")
    sweep = campaign(cluster.folder, work, clusters={"slurm": site(cluster)}, exp_backoff_factor=2)
    assert (await sweep.run()).succeeded
    assert query(sweep.state_file, "SELECT memory FROM attempts") == [(None,), (400,)]


@on_slurm
async def test_a_stage_that_mostly_fails_stops_at_the_threshold(cluster):
    work = stage(100, f"{RECORD}; (( {{{{i}}}} % 5 )) && exit 1; sleep 600")
    clusters = {"slurm": site(cluster, max_active=8)}
    sweep = campaign(cluster.folder, work, stage(1, name="later"), clusters=clusters, failure_threshold_activation=6)
    status = await sweep.run()
    first, later = status.stages
    assert "failure threshold of 0.25" in status.stopped
    assert 6 <= first.counts[FAILED] < 20
    assert first.counts[TaskState.CANCELLED] >= 2
    assert later.counts == {TaskState.PENDING: 1}
    assert all(job.outcome for job in await cluster.connect().list_jobs())


@on_slurm
async def test_with_one_cluster_parked_the_other_does_all_the_work(cluster):
    clusters = {"parked": site(cluster, partition="parked"), "open": site(cluster, max_active=6)}
    sweep = campaign(cluster.folder, stage(12), clusters=clusters)
    events = [event async for event in sweep.events()]
    assert kinds(events)["moved"] >= 1
    assert {(task.cluster, task.attempts) for task in await sweep.tasks()} == {("open", 1)}
    assert runs(cluster.folder) == once(12)
    assert await cluster.connect().list_jobs() == []


@on_slurm
async def test_a_move_that_a_crash_cut_short_is_completed(cluster):
    parked = {"slurm": site(cluster, partition="parked")}
    await detach_after(sweep := campaign(cluster.folder, stage(2), clusters=parked), "submitted", 2)
    with contextlib.closing(sqlite3.connect(sweep.state_file)) as db, db:
        db.execute("UPDATE attempts SET moving_to = 'slurm'")
    assert await cluster.connect().withdraw((await sweep.tasks())[0].job_id)
    assert (await campaign(cluster.folder, stage(2), clusters={"slurm": site(cluster)}).run()).succeeded
    assert runs(cluster.folder) == once(2)


@on_slurm
async def test_a_submit_whose_answer_was_lost_can_be_cancelled_and_then_runs_once(cluster):
    slow = 'id=$(/usr/bin/sbatch "$@"); touch submitted; until [[ -e answer ]]; do sleep 0.1; done; echo $id'
    parked = site(cluster, partition="parked", prefix=shim(cluster.folder, "sbatch", slow))
    sweep = campaign(cluster.folder, stage(3), clusters={"slurm": parked})
    async with running(sweep):
        await until((cluster.folder / "submitted").exists)
    (cluster.folder / "answer").touch()
    assert query(sweep.state_file, "SELECT DISTINCT job_id FROM attempts") == [(None,)]
    assert (await sweep.cancel()).stages[0].counts == {TaskState.CANCELLED: 3}
    assert (await campaign(cluster.folder, stage(3), clusters={"slurm": site(cluster)}).run()).succeeded
    assert runs(cluster.folder) == once(3)


@on_slurm
async def test_a_cancelled_submit_that_never_arrived_is_not_made_for_tasks_that_have_left(cluster):
    full = 'touch tried; until [[ -e answer ]]; do sleep 0.1; done; echo "sbatch: error: no such luck" >&2; exit 1'
    slow = {"slurm": site(cluster, prefix=shim(cluster.folder, "sbatch", full))}
    before = stage(2, f"{RECORD}; touch old")
    async with running(sweep := campaign(cluster.folder, before, clusters=slow)):
        await until((cluster.folder / "tried").exists)
    (cluster.folder / "answer").touch()
    await sweep.cancel()
    assert (await campaign(cluster.folder, stage(2), clusters={"slurm": site(cluster)}).run()).succeeded
    assert (runs(cluster.folder), (cluster.folder / "old").exists()) == (once(2), False)
    assert (await campaign(cluster.folder, before, clusters={"slurm": site(cluster)}).run()).succeeded
    assert runs(cluster.folder) == once(2) + once(2)


@on_slurm
async def test_a_full_queue_is_waited_out_and_uses_no_retries(cluster):
    limit = """
        if [[ ! -e room || $* =~ --array=[0-9]+-([3-9]|[0-9][0-9]) ]]; then
            echo >>turned-down
            echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2
            echo "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy" \\
                "(job submit limit, user's size and/or time limits)" >&2
            exit 1
        fi
        exec /usr/bin/sbatch "$@"
    """
    clusters = {"slurm": site(cluster, prefix=shim(cluster.folder, "sbatch", limit))}
    sweep = campaign(cluster.folder, stage(8), clusters=clusters, max_retries=0)
    async with running(sweep) as (events, run):
        await until(lambda: kinds(events)["queue_full"])
        (cluster.folder / "room").touch()
        await run
    assert {task.attempts for task in await sweep.tasks()} == {1}
    assert runs(cluster.folder) == once(8)


@on_slurm
async def test_what_one_cluster_refuses_goes_to_another_and_fails_only_if_all_do(cluster):
    wrong = {"wrong": site(cluster, partition="nosuch")}
    (failure,) = (await campaign(cluster.folder, stage(4), clusters=wrong).run()).failures
    assert "nvalid partition" in failure.reason
    assert len(failure.tasks) == 4
    assert (await campaign(cluster.folder, stage(4), clusters={**wrong, "right": site(cluster)}).run()).succeeded
    assert runs(cluster.folder) == once(4)


@pytest.mark.daemon("sshd", "slurm")
async def test_a_retry_avoids_the_node_that_failed(folder):
    with testbed.private_slurm() as slurm:
        cluster = {"url": f"slurm+ssh://{testbed.SSH_HOST}", "ssh_config": testbed.SSH_CONFIG, "prefix": slurm.prefix}
        cluster |= {"state_directory": folder / "state", "working_directory": folder}
        command = "[[ -e first ]] || { echo $SLURMD_NODENAME >first; sleep 600; }; scontrol show job $SLURM_JOB_ID"
        sweep = campaign(folder, stage(1, command, setup=slurm.prefix), clusters={"slurm": cluster})
        async with running(sweep) as (_, run):
            node = await until(lambda: (folder / "first").exists() and (folder / "first").read_text().strip())
            await asyncio.to_thread(slurm.admin, "scontrol", "update", f"nodename={node}", "state=down", "reason=test")
            await run
    assert query(sweep.state_file, "SELECT outcome FROM attempts") == [("NODE_FAILURE",), ("SUCCEEDED",)]
    assert f"ExcNodeList={node}" in Path((await sweep.tasks())[0].stdout_file).read_text()


@without_queue
async def test_files_are_uploaded_once_and_downloaded_after_each_success(cluster, tmp_path):
    (tmp_path / "inputs").mkdir()
    (tmp_path / "inputs/base").write_text("base ")
    transfers = {"upload": "inputs", "download": ["out/{{v}}.txt", Transfer("out/{{v}}.txt", "copies/{{v}}")]}

    async def run(*values):
        command = "mkdir -p out; { cat inputs/base; echo {{v}}; } >out/{{v}}.txt"
        work = Stage(name="a", command=command, params={"v": values}, **transfers)
        assert (await campaign(tmp_path, work, clusters={"far": site(cluster)}).run()).succeeded
        return (tmp_path / f"out/{values[-1]}.txt").read_text()

    assert await run("a", "$b *") == (tmp_path / "copies/$b *").read_text() == "base $b *\n"
    (cluster.folder / "inputs/base").write_text("not sent again ")
    assert await run("c") == "not sent again c\n"
    (tmp_path / "inputs/base").write_text("changed ")
    assert await run("d") == "changed d\n"


@without_queue
async def test_an_output_file_that_appears_late_is_waited_for(cluster, tmp_path):
    sweep = campaign(tmp_path, stage(1, download="out"), clusters={"far": site(cluster)})
    async with running(sweep) as (events, run):
        await until(lambda: kinds(events)["submitted"])
        await until(lambda: query(sweep.state_file, "SELECT 1 FROM tasks WHERE state = 'FETCHING'"))
        (cluster.folder / "out").write_text("late")
        await run
    assert (tmp_path / "out").read_text() == "late"


@without_queue
async def test_a_download_that_fails_is_made_up_without_running_the_task_again(cluster, tmp_path):
    sweep = campaign(tmp_path, stage(1, download="sub/out"), clusters={"far": site(cluster)}, download_wait_time=0.3)
    (failure,) = (await sweep.run()).failures
    assert failure.reason == "output missing (the job succeeded, but there is no sub/out)"
    await cluster.shell("mkdir sub; echo found >sub/out")
    (tmp_path / "sub").write_text("a file in the folder's way")
    await sweep.run()
    assert [task.outcome for task in await sweep.tasks()] == ["DOWNLOAD_FAILED"]
    (tmp_path / "sub").unlink()
    assert (await sweep.run(retry_failed=True)).succeeded
    assert runs(cluster.folder) == once(1)


@without_queue
async def test_an_unreachable_cluster_keeps_its_tasks_while_the_others_go_on(cluster):
    folder = cluster.folder
    (folder / "ran").touch()
    (folder / "ran").chmod(0o666)
    with Relay() as relay:
        far = site(cluster, url=f"direct+ssh://{relay.alias}", ssh_config=relay.ssh_config, max_active=2)
        clusters = {"far": far, "near": here(folder, state_directory=folder / "near", max_active=2)}
        command = f"{RECORD}; while [[ -e ran && ! -e gate ]]; do sleep 0.1; done"
        sweep = campaign(folder, stage(8, command), clusters=clusters, max_retries=0)
        async with running(sweep) as (events, run):
            await until(lambda: kinds(events)["started"] == 4)
            relay.refuse()
            relay.cut()
            await until(lambda: kinds(events)["cluster_down"])
            (folder / "gate").touch()
            await until(lambda: kinds(events)["succeeded"] == 6)
            assert (await states(sweep))[TaskState.RUNNING] == 2
            assert list((await sweep.status()).cluster_problems) == ["far"]
            relay.refuse(False)
            await run
    assert (await sweep.status()).succeeded
    assert runs(folder) == once(8)


async def test_a_refused_login_takes_out_only_that_cluster(folder):
    with private_sshd() as sshd:
        sshd.authorized_keys.write_text("")
        locked = {"locked": {"url": f"direct+ssh://{sshd.alias}", "ssh_config": sshd.ssh_config}}
        with pytest.raises(LoginError):
            await campaign(folder, stage(4), clusters=locked).run()
        assert (await campaign(folder, stage(4), clusters={**locked, "here": here(folder)}).run()).succeeded
    assert runs(folder) == once(4)
