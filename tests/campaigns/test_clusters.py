"""Campaigns on the real daemons, over SSH."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

import pytest

from cerulean_async import LoginError
from cerulean_async.campaigns import Resources, Stage, TaskState
from tests.campaigns.kit import (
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
)
from tests.kit import testbed
from tests.kit.sshd import private_sshd
from tests.kit.waiting import until

on_slurm = pytest.mark.on("slurm+ssh")


async def test_every_scheduler_runs_a_stage_and_reports_its_failures(cluster):
    value = 'it\'s "$(Process)" `a`, * é\n\\'
    work = Stage(name="a b", command="printf %s {{v}}; exit {{code}}", params={"v": [value], "code": [0, 3]})
    sweep = campaign(cluster.folder, work, clusters={"only": site(cluster)})
    assert [(failure.reason, failure.tasks) for failure in (await sweep.run()).failures] == [("exit code 3", (2,))]
    assert [Path(task.stdout_file).read_text() for task in await sweep.tasks()] == [value, value]


@on_slurm
async def test_where_no_memory_was_asked_for_the_retry_multiplies_what_slurm_gave(cluster):
    work = stage(1, "/usr/bin/python3 -c 'x = b\"x\" * (250 << 20)'")
    sweep = campaign(cluster.folder, work, clusters={"slurm": site(cluster)}, exp_backoff_factor=2)
    assert (await sweep.run()).succeeded
    attempts = query(sweep.state_file, "SELECT memory, outcome, stdout_file FROM attempts")
    assert [attempt[:2] for attempt in attempts] == [(None, "OUT_OF_MEMORY"), (400, "SUCCEEDED")]
    assert attempts[0][2] != attempts[1][2]


@on_slurm
async def test_with_one_cluster_parked_the_other_does_all_the_work(cluster):
    clusters = {"parked": site(cluster, partition="parked"), "open": site(cluster, max_active=2)}
    sweep = campaign(cluster.folder, stage(4), clusters=clusters)
    events = [event async for event in sweep.events()]
    assert kinds(events)["moved"] >= 1
    assert {(task.cluster, task.attempts) for task in await sweep.tasks()} == {("open", 1)}
    assert runs(cluster.folder) == once(4)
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
    sweep = campaign(cluster.folder, stage(5), clusters=clusters, max_retries=0)
    async with running(sweep) as (events, run):
        await until(lambda: kinds(events)["queue_full"])
        (cluster.folder / "room").touch()
        await run
    assert {task.attempts for task in await sweep.tasks()} == {1}
    assert runs(cluster.folder) == once(5)


@on_slurm
async def test_a_task_that_asks_for_more_memory_than_any_node_has_is_refused(cluster):
    work = stage(2, resources=Resources(mem="64G"))
    await (sweep := campaign(cluster.folder, work, clusters={"slurm": site(cluster)})).run()
    tasks = await sweep.tasks()
    assert [(task.outcome, task.attempts) for task in tasks] == [("REFUSED", 0)] * 2
    assert "node configuration is not available" in tasks[0].reason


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


async def test_a_refused_login_takes_out_only_that_cluster(folder):
    with private_sshd() as sshd:
        sshd.authorized_keys.write_text("")
        locked = {"locked": {"url": f"direct+ssh://{sshd.alias}", "ssh_config": sshd.ssh_config}}
        with pytest.raises(LoginError):
            await campaign(folder, stage(4), clusters=locked).run()
        assert (await campaign(folder, stage(4), clusters={**locked, "here": here(folder)}).run()).succeeded
    assert runs(folder) == once(4)
