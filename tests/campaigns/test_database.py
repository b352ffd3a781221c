"""The database's file and its commits, and campaigns whose database is full or goes back in time."""

import asyncio
import contextlib
import itertools
import os
import shutil
import sqlite3

import attrs
import pytest

from cerulean_async import Outcome
from cerulean_async.campaigns import CampaignStateError, TaskState
from cerulean_async.campaigns.state.database import Database
from tests.campaigns.kit import GATED, RECORD, campaign, detach_after, kinds, once, query, running, runs, stage
from tests.campaigns.scripted import stay_queued
from tests.kit.disks import small_disk
from tests.kit.waiting import until


def add_cluster(db, name, settings="{}"):
    db.execute("INSERT INTO clusters (name, settings) VALUES (?, ?)", [name, settings])
    return name


def add_and_fail(db):
    add_cluster(db, "half made")
    add_cluster(db, "no settings", None)


def add_too_much(db):
    add_cluster(db, "large", "x" * 2**21)


@pytest.mark.parametrize("failing", [add_and_fail, add_too_much])
async def test_a_change_that_fails_fails_alone(folder, failing):
    with small_disk(folder / "disk") as disk:
        async with contextlib.aclosing(Database(disk / "db")) as database:
            await database.open()
            calls = database.call(add_cluster, "a"), database.call(failing), database.call(add_cluster, "b")
            first, failure, last = await asyncio.gather(*calls, return_exceptions=True)
        assert (first, type(failure), last) == ("a", CampaignStateError, "b")
        assert query(disk / "db", "SELECT name FROM clusters") == [("a",), ("b",)]


async def test_a_change_is_made_even_if_its_caller_is_cancelled(folder):
    async with contextlib.aclosing(Database(folder / "db")) as database:
        await database.open()
        call = asyncio.create_task(database.call(add_cluster, "a"))
        await asyncio.sleep(0)
        call.cancel()
    assert call.cancelled()
    assert query(folder / "db", "SELECT name FROM clusters") == [("a",)]


async def test_changes_share_a_commit_and_wait_only_once_for_another_programs_lock(folder):
    async with contextlib.aclosing(Database(folder / "db")) as database:
        await database.open()
        await database.call(lambda db: db.execute("PRAGMA busy_timeout = 0").close())
        statements = []
        await database.call(lambda db: db.set_trace_callback(statements.append))
        with contextlib.closing(sqlite3.connect(folder / "db")) as other:
            other.execute("BEGIN IMMEDIATE")
            errors = await asyncio.gather(
                *(database.call(add_cluster, name) for name in "abcd"), return_exceptions=True
            )
        assert [type(error) for error in errors] == [CampaignStateError] * 4
        assert await asyncio.gather(*(database.call(add_cluster, name) for name in "abcd")) == list("abcd")
    assert statements.count("BEGIN IMMEDIATE") == 2


async def test_the_database_is_private_versioned_and_has_no_write_ahead_log(folder, scripted):
    await (sweep := campaign(folder, stage(1, environment={"TOKEN": "hunter2"}))).run()
    assert sweep.state_file.stat().st_mode & 0o077 == 0
    assert b"hunter2" not in sweep.state_file.read_bytes()
    assert query(sweep.state_file, "PRAGMA journal_mode") == [("delete",)]
    query(sweep.state_file, "PRAGMA user_version = 3")
    for call in (sweep.run, sweep.status):
        with pytest.raises(CampaignStateError, match="has format 3"):
            await call()


async def test_a_file_that_is_no_database_is_left_alone(folder):
    (sweep := campaign(folder, stage(1))).state_file.write_text("my notes")
    with pytest.raises(CampaignStateError, match="not a database"):
        await sweep.run()
    assert sweep.state_file.read_text() == "my notes"


def use_up_space(disk):
    with contextlib.suppress(OSError):
        (disk / "filler").write_bytes(bytes(2**21))


def use_up_inodes(disk):
    with contextlib.suppress(OSError):
        for number in itertools.count():
            (disk / f"filler{number}").touch()


@pytest.mark.parametrize("fill", [use_up_space, use_up_inodes])
async def test_cancel_ends_the_jobs_although_the_disk_is_full(folder, scripted, fill, caplog):
    scripted.on_submit = stay_queued
    with small_disk(folder / "disk", "size=1m,nr_inodes=20") as disk:
        sweep = attrs.evolve(campaign(folder, stage(2)), state_file=disk / "db")
        await detach_after(sweep, "submitted", 2)
        fill(disk)
        assert (await sweep.cancel()).stages[0].counts == {TaskState.CANCELLED: 2}
        assert "only the next run can note it" in caplog.text
        assert [job.info.outcome for job in scripted.jobs] == [Outcome.CANCELLED] * 2
        for filler in disk.glob("filler*"):
            os.remove(filler)
        scripted.end_all()
        # Where not even an empty file fitted, the jobs look as if somebody else had cancelled them.
        assert (await sweep.run()).succeeded == (fill is use_up_space)


async def backed_up(folder):
    """Make a campaign's database, and return a function that takes it back to this moment."""

    async def always(task):
        return True

    await (sweep := campaign(folder, stage(1, "true"))).run(already_done=always)
    shutil.copy(sweep.state_file, folder / "backup")
    return lambda: shutil.copy(folder / "backup", sweep.state_file)


async def test_a_restored_database_goes_on_past_the_keys_that_were_used_since(folder):
    restore = await backed_up(folder)
    for count in (1, 3):
        await campaign(folder, stage(count, "false")).run()
    restore()
    sweep = campaign(folder, stage(2), max_retries=0)
    assert (await sweep.run()).succeeded
    assert runs(folder) == once(2)
    assert [task.attempts for task in await sweep.tasks()] == [1, 1]


async def test_a_restored_database_starts_no_task_beside_a_job_that_it_has_lost_track_of(folder):
    restore = await backed_up(folder)
    alone = f"mkdir busy{{{{i}}}} || touch overlap; {GATED}; rmdir busy{{{{i}}}}"
    await detach_after(campaign(folder, stage(2, alone)), "started", 2)
    restore()
    async with running(sweep := campaign(folder, stage(3, alone))) as (events, run):
        await until(lambda: kinds(events)["warning"] or kinds(events)["submitted"] or run.done())
        assert "waiting for 2 jobs on here" in events[-1].message
        (folder / "gate").touch()
        await run
    assert (await sweep.status()).succeeded
    assert not (folder / "overlap").exists()


async def test_a_restored_database_adopts_the_jobs_of_the_very_same_request(folder):
    restore = await backed_up(folder)
    await (sweep := campaign(folder, stage(2, RECORD), keep_work_dir=True)).run()
    restore()
    assert (await sweep.run()).succeeded
    assert runs(folder) == once(2)


async def test_a_backup_from_the_middle_of_a_run_guesses_no_ending_and_can_be_retried(folder, scripted):
    scripted.on_submit = stay_queued
    await detach_after(sweep := campaign(folder, stage(1)), "submitted")
    shutil.copy(sweep.state_file, folder / "backup")
    scripted.end_all()
    await sweep.run()
    shutil.copy(folder / "backup", sweep.state_file)
    (failure,) = (await sweep.run()).failures
    assert "its ending is not known" in failure.reason
    assert (await sweep.run(retry_failed=True)).succeeded
