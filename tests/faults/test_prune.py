"""`forget` and `prune` among many records: what they cost, and what an interruption or a second client does to them."""

import asyncio
from pathlib import Path

import pytest

from cerulean_async import JobStatus, Outcome, RecordError, UnknownJobError
from cerulean_async.schedulers.engine.prune import pruner
from tests.kit.old_records import OldRecords
from tests.kit.shims import Shims, local_tools
from tests.kit.tools import every_bash, use_bash, use_busybox
from tests.kit.waiting import until
from tests.kit.watching import in_background, start_gated

pytestmark = pytest.mark.on("direct")


async def test_prune_forks_and_lists_the_queue_for_each_step_and_not_for_each_record(cluster, monkeypatch):
    shims = local_tools(cluster, monkeypatch)
    tools = ("rm", "ps", "awk", "find", "ls", "date", "touch", "cat")
    shims.restore(*tools)
    scheduler = cluster.connect()
    records = await OldRecords.like_a_new_job(scheduler)
    copies = await records.add(300)
    before = {name: shims.calls(name) for name in tools}
    reports = []

    forgotten = await scheduler.prune(0, progress=lambda *report: reports.append(report))

    calls = {name: shims.calls(name) - before[name] for name in tools}
    assert forgotten == [copy.job_id for copy in copies]
    assert await records.count_names() == 0
    assert (reports[:2], reports[-1]) == ([(0, 300), (100, 300)], (300, 300))
    assert calls["ps"] == 1
    assert sum(calls.values()) < 10 * len(reports) + 10, calls


async def test_prune_that_is_interrupted_leaves_whole_records_and_the_next_takes_the_rest(cluster, scheduler):
    running = await start_gated(cluster, scheduler)
    records = await OldRecords.like_a_new_job(scheduler)
    copies = await records.add(130)

    async def stop(done, total):
        if done:
            assert await scheduler.get_status(running) is JobStatus.RUNNING
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await scheduler.prune(0, progress=stop)

    found = await asyncio.gather(*(scheduler.find(copy.key) for copy in copies))
    left = [info.job_id for info in found if info]
    assert len(left) in (30, 31)
    assert await records.count_names() == 3 * (len(left) + 1)
    assert await scheduler.prune(0) == left
    assert [info.job_id for info in await scheduler.list_jobs()] == [running]


async def test_records_that_one_client_is_removing_are_left_to_it(cluster, monkeypatch):
    shims = local_tools(cluster, monkeypatch)
    shims.restore("rm")
    slow, quick = cluster.connect(), cluster.connect()
    records = await OldRecords.like_a_new_job(slow)
    first, _ = await records.add(2)
    shims.block("rm", times=1)

    async with in_background(slow.prune(0)) as pruning:
        await shims.blocked("rm")
        await quick.prune(0)
        assert await quick.find(first.key)  # The key is not free until the slow client has done with it.
        shims.release("rm")
        await pruning

    assert await records.count_names() == 0


async def test_cancelled_prune_finishes_the_removal_that_it_has_begun(cluster, monkeypatch):
    shims = local_tools(cluster, monkeypatch)
    shims.restore("rm")
    scheduler = cluster.connect()
    records = await OldRecords.like_a_new_job(scheduler)
    await records.add(3)
    shims.block("rm", after=True, times=1)

    async with in_background(scheduler.prune(0)):
        await shims.blocked("rm")
    shims.release("rm")

    await until(records.count_names, lambda names: names == 0)


async def test_key_and_id_that_have_passed_to_another_job_stay(scheduler):
    records = await OldRecords.like_a_new_job(scheduler)
    [old] = await records.add(1)
    _, *pointers = (Path(records.root, name) for name in old.files)
    for pointer in pointers:
        pointer.write_text("f" * 20 + "\n")

    assert await scheduler.prune(0) == [old.job_id]
    assert all(pointer.exists() for pointer in pointers)


async def test_record_whose_key_cannot_be_removed_stays_and_keeps_no_other(cluster, monkeypatch, caplog):
    shims = local_tools(cluster, monkeypatch)
    shims.restore("rm")
    scheduler = cluster.connect()
    records = await OldRecords.like_a_new_job(scheduler)
    stuck, other = await records.add(2)
    spare_key = (
        f'for word; do [[ $word == {stuck.files[2]} ]] && refused=1 || rest+=("$word"); done; real "${{rest[@]}}"'
    )
    shims.replace("rm", f'{spare_key}; [[ -z $refused ]] || {{ echo "rm: Permission denied" >&2; exit 1; }}')

    assert await scheduler.prune(0) == [other.job_id]

    assert (await scheduler.find(stuck.key)).job_id == stuck.job_id
    assert f"Could not remove the record {stuck.tag}" in caplog.text
    with pytest.raises(RecordError, match="Permission denied"):
        await scheduler.prune(0)


async def test_folder_without_a_record_goes_after_an_hour_unless_its_job_is_in_the_queue(cluster, scheduler):
    await start_gated(cluster, scheduler)
    records = await OldRecords.like_a_new_job(scheduler)
    running = (await records.shell("ls jobs")).strip()
    _, recent = await records.add(2)
    await records.shell(f"rm jobs/*/record && touch -d '2 hours ago' jobs/* && touch jobs/{recent.tag}")

    assert await scheduler.prune(0) == []

    assert sorted((await records.shell("ls jobs")).split()) == sorted([running, recent.tag])
    await cluster.open_gate()


@pytest.mark.on("slurm+ssh")
async def test_prune_takes_a_withdrawn_job_out_of_the_queue_before_its_record_goes(cluster):
    shims = Shims(cluster)
    scheduler = shims.connect()
    job_id = await scheduler.submit(cluster.job("true", hold=True))
    shims.fail("scancel")
    assert await scheduler.withdraw(job_id)
    assert (await scheduler.get_info(job_id)).outcome is Outcome.CANCELLED
    shims.restore("scancel")

    assert await scheduler.prune(0) == [job_id]
    assert await cluster.shell(f"squeue -h -j {job_id}") == ""


async def test_large_array_is_not_counted_for_each_task_and_goes_with_its_last(cluster, monkeypatch):
    shims = local_tools(cluster, monkeypatch)
    shims.replace("awk", '[[ $* != *forgotten* ]] || echo >>"$here/counts.calls"; real "$@"')
    one, another = cluster.connect(), cluster.connect()
    records = await OldRecords.like_a_new_job(one, tasks=2)
    job_ids = await records.add_array(200)
    before = shims.calls("counts")

    for job_id in job_ids[:6]:
        assert await one.forget(job_id)
    assert shims.calls("counts") == before + 1

    assert all(await asyncio.gather(*map(another.forget, job_ids[6:-1])))
    assert await records.count_names() == 3
    assert await one.forget(job_ids[-1])
    assert await records.count_names() == 0


@pytest.mark.parametrize("tools", ["usual", "busybox", "failing"])
async def test_one_task_of_a_large_array_reads_as_it_does_among_many(cluster, monkeypatch, tools):
    if tools == "busybox":
        (use_busybox(cluster.folder, monkeypatch) / "ps").unlink()
    shims = local_tools(cluster, monkeypatch)
    shims.restore("sed", "grep")
    scheduler = cluster.connect()
    records = await OldRecords.like_a_new_job(scheduler, tasks=2)
    job_ids = await records.add_array(1030)
    await records.shell("""cd jobs/* && awk '{ sub(/^[^\\t]*/, "{\\"name\\": \\"n" NR - 1 "\\"}") } 1' tasks >new""")
    await records.shell("cd jobs/* && mv new tasks")
    if tools == "failing":
        shims.replace("sed", 'real "$@" | head -n 1; exit 1')
        shims.replace("grep", 'real "$@" | head -n 1; exit 1')
    assert await scheduler.forget(job_ids[1029])
    among_many = await asyncio.gather(*map(scheduler.get_info, job_ids[990:1029]))
    before = shims.calls("sed"), shims.calls("grep")

    few = await asyncio.gather(*map(scheduler.get_info, [job_ids[1020], job_ids[1002]]))

    assert few == [among_many[30], among_many[12]]
    assert [info.name for info in few] == ["n1020", "n1002"]
    assert shims.calls("sed") > before[0]
    assert shims.calls("grep") > before[1]
    assert (await scheduler.get_info(job_ids[102])).name == "n102"
    with pytest.raises(UnknownJobError):
        await scheduler.get_info(job_ids[1029])


@every_bash
async def test_arrays_are_checked_in_parts_and_removed_whole(cluster, monkeypatch, bash):
    use_bash(bash, cluster.folder, monkeypatch)
    monkeypatch.setattr(pruner, "_TASKS_PER_CHECK", 7)
    monkeypatch.setattr(pruner, "_TASKS_PER_REMOVAL", 15)
    scheduler = cluster.connect()
    records = await OldRecords.like_a_new_job(scheduler, tasks=2)
    job_ids = [job_id for _ in range(3) for job_id in await records.add_array(10)]
    assert await scheduler.forget(job_ids[0])

    assert await scheduler.prune(0) == job_ids[1:]
    assert await records.count_names() == 0


async def test_steps_shrink_where_the_cluster_is_slow(cluster, monkeypatch):
    monkeypatch.setattr(pruner, "_STEP_SECONDS", 1e-6)
    scheduler = cluster.connect()
    await (await OldRecords.like_a_new_job(scheduler)).add(140)
    reports = []

    await scheduler.prune(3600, progress=lambda done, total: reports.append(done))

    assert reports == [0, 100, 125, 140]
