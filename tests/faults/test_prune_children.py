"""How `forget` and `prune` find the unfinished children that keep a job on record."""

import asyncio
import shutil
from pathlib import Path

import pytest

from cerulean_async import RecordError
from cerulean_async.schedulers.engine.prune import children
from tests.kit.old_records import OldRecords
from tests.kit.tools import every_bash, use_bash

pytestmark = pytest.mark.on("direct")


def folder_of(info):
    return Path(info.stdout_file).parent


@pytest.mark.on("direct+ssh")  # Its user is not root, and so is bound by modes.
async def test_forget_lists_none_of_the_folders_that_grow(cluster, scheduler):
    parent = await scheduler.run(cluster.job("true"))
    child = await scheduler.submit(cluster.gated_job(after=[parent.job_id]))
    await cluster.shell("chmod 300 state/v1/*/{jobs,ids,keys}")

    assert not await scheduler.forget(parent.job_id)
    await cluster.open_gate()
    await scheduler.wait(child)
    assert await scheduler.forget(parent.job_id)
    assert await scheduler.forget(child)

    assert await cluster.shell("chmod 700 state/v1/*/{jobs,ids,keys}; find state -type f ! -name journal") == ""


@every_bash
async def test_child_keeps_its_own_parents_alone_and_is_not_asked_about_once_it_has_ended(cluster, monkeypatch, bash):
    use_bash(bash, cluster.folder, monkeypatch)
    scheduler = cluster.connect()
    tasks = await scheduler.submit_many([cluster.job("true")] * 4)
    first, *_ = await asyncio.gather(*map(scheduler.wait, tasks))
    single = (await scheduler.run(cluster.job("true"))).job_id
    child = await scheduler.submit(cluster.gated_job(after=[tasks[0], single, tasks[1]]))
    names = folder_of(first) / "children"
    (names / ("0" * 20)).touch()  # As from a child that has been forgotten.

    assert [await scheduler.forget(each) for each in (single, *tasks[:3])] == [False, False, False, True]
    assert len(list(names.iterdir())) == 1
    await cluster.open_gate()
    await scheduler.wait(child)
    assert await scheduler.forget(tasks[0])
    assert list(names.iterdir()) == []


@pytest.mark.parametrize("is_listed", [True, False])
async def test_child_that_is_submitted_during_a_prune_keeps_its_parent(cluster, scheduler, monkeypatch, is_listed):
    monkeypatch.setattr(children, "_SEARCH_LASTS", 0)
    records = await OldRecords.like_a_new_job(scheduler)
    *_, parent = sorted(await records.add(101))
    if not is_listed:  # As if an earlier release had made all records.
        await records.shell("""sed -i 's/, "lists_children": true//' jobs/*/record""")

    async def add_child(done, total):
        if done == 100:
            await scheduler.submit(cluster.gated_job(after=[parent.job_id]))
            if not is_listed:
                shutil.rmtree(Path(records.root, "jobs", parent.tag, "children"))

    assert len(await scheduler.prune(0, progress=add_child)) == 100
    assert await scheduler.find(parent.key)


@pytest.mark.on("direct+ssh")
async def test_child_that_cannot_tell_its_parent_is_not_submitted(cluster, scheduler):
    parent = await scheduler.run(cluster.job("true"))
    child = cluster.job("true", after=[parent.job_id])
    await cluster.shell("chmod 500", folder_of(parent))

    with pytest.raises(RecordError, match="Permission denied"):
        await scheduler.submit(child, key="k")

    await cluster.shell("chmod 700", folder_of(parent))
    assert await scheduler.find("k") is None
    assert (await scheduler.run(child, key="k")).exit_code == 0
