"""Uploads, downloads and the sizes of inputs. The files are real, and the jobs scripted, but for one run over SSH."""

import asyncio
import functools
import os

import pytest

from cerulean_async import SetupError
from cerulean_async.campaigns import Need, Stage, TaskState, Transfer
from tests.campaigns.kit import campaign, detach_after, kinds, query, running, several, site, stage
from tests.campaigns.scripted import ScriptedJob
from tests.files.trees import make_tree, texts
from tests.kit.waiting import until


@pytest.mark.on("direct+ssh")
async def test_files_are_uploaded_before_the_tasks_and_downloaded_after_each_success(cluster, tmp_path):
    make_tree(tmp_path, {"inputs/base": "base "})
    work = Stage(
        name="a",
        command="mkdir -p out; { cat inputs/base; echo {{v}}; } >out/{{v}}.txt",
        params={"v": ["a", "$b *"]},
        upload="inputs",
        download=["out/{{v}}.txt", Transfer("out/{{v}}.txt", "copies/{{v}}")],
    )
    assert (await campaign(tmp_path, work, clusters={"far": site(cluster)}).run()).succeeded
    assert (tmp_path / "out/$b *.txt").read_text() == (tmp_path / "copies/$b *").read_text() == "base $b *\n"


async def test_an_upload_is_sent_again_only_if_it_has_changed(folder, schedulers):
    async def uploaded_for(count):
        await campaign(folder, stage(count, upload="inputs"), clusters=several(folder, "far")).run()
        return (folder / "far/inputs/base").read_text()

    make_tree(folder, {"inputs/base": "base"})
    assert await uploaded_for(1) == "base"
    (folder / "far/inputs/base").write_text("not sent again")
    assert await uploaded_for(2) == "not sent again"
    (folder / "inputs/base").write_text("changed")
    assert await uploaded_for(3) == "changed"


async def test_a_working_directory_that_cannot_be_made_ends_the_run(folder, schedulers):
    (folder / "far").write_text("a file in the folder's way")
    with pytest.raises(SetupError, match=f"cannot prepare {folder}/far: "):
        await campaign(folder, stage(1), clusters=several(folder, "far")).run()


async def test_an_output_file_that_appears_late_is_waited_for(folder, schedulers):
    sweep = campaign(folder, stage(1, download="out"), clusters=several(folder, "far"))
    async with running(sweep) as (_, run):
        await until(lambda: schedulers["far"].jobs)
        await until(lambda: query(sweep.state_file, "SELECT 1 FROM tasks WHERE state = 'FETCHING'"))
        (folder / "far/out").write_text("late")
        await run
    assert (folder / "out").read_text() == "late"


async def test_a_download_that_fails_is_made_up_without_running_the_task_again(folder, schedulers):
    sweep = campaign(folder, stage(1, download="sub/out"), clusters=several(folder, "far"), download_wait_time=0.05)
    (failure,) = (await sweep.run()).failures
    assert failure.reason == "output missing (the job succeeded, but there is no sub/out)"
    make_tree(folder, {"far/sub/out": "found", "sub": "a file in the folder's way"})
    await sweep.run()
    assert [task.outcome for task in await sweep.tasks()] == ["DOWNLOAD_FAILED"]
    (folder / "sub").unlink()
    assert (await sweep.run(retry_failed=True)).succeeded
    assert ((folder / "sub/out").read_text(), schedulers["far"].ran()) == ("found", [0])


async def test_the_first_special_case_that_fits_the_input_sets_the_resources(folder, scripted):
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


async def test_an_upload_leaves_out_what_is_excluded_and_sends_only_the_files_that_have_changed(folder, schedulers):
    async def run(count):
        work = stage(count, upload=Transfer("model", exclude=["*.log"]))
        await campaign(folder, work, clusters=several(folder, "far")).run()
        return (folder / "far/model/same").stat().st_ino

    make_tree(folder, {"model/same": "same", "model/edited": "1", "model/run.log": "log"})
    inode = await run(1)
    (folder / "model/edited").write_text("2")
    assert await run(2) == inode
    assert texts(folder / "far/model") == {"same": "same", "edited": "2"}


async def test_an_input_that_changes_but_keeps_its_size_and_time_lands_before_the_stale_task_runs(folder, schedulers):
    seen = []
    schedulers["far"].on_submit = lambda job: (seen.append((folder / "far/model").read_text()), job.end())
    sweep = campaign(folder, stage(1, upload="model", inputs="model"), clusters=several(folder, "far"))
    for content in "12":
        (folder / "model").write_text(content)
        os.utime(folder / "model", (1000, 1000))
        await sweep.run()
    assert seen == ["1", "2"]


@pytest.mark.parametrize("upload", ["out", "out/{{i}}"])
async def test_a_task_gets_the_files_of_those_that_it_needs_on_another_cluster(folder, schedulers, upload):
    def make(job):
        make_tree(folder, {f"a/out/{job.params['i']}": f"result {job.params['i']}"})
        job.start() if job.params["i"] else job.end()

    seen = []
    schedulers["a"].on_submit = make
    schedulers["b"].on_submit = lambda job: (seen.append(texts(folder / "b/out")), job.end())
    first = stage(2, name="make", download="out/{{i}}", clusters="a")
    second = stage(2, needs=Need("make", by="i"), upload=upload, clusters="b")
    sweep = campaign(folder, first, second, clusters=several(folder, "a", "b"))
    assert [(each.counts.total(), each.warnings) for each in await sweep.preview()] == [(2, []), (2, [])]
    async with running(sweep) as (events, run):
        await until(lambda: seen)
        schedulers["a"].end_all()
        await run
    assert seen == [{"0": "result 0"}, {"0": "result 0", "1": "result 1"}]
    assert not kinds(events)["warning"]


async def test_an_old_download_is_not_uploaded_over_the_result_that_replaces_it(folder, schedulers):
    def make(job):
        if job.stage == "make":
            make_tree(folder, {f"far/out/{job.params['i']}": "the new result"})
        job.start() if (job.stage, job.params["i"]) == ("make", 1) else job.end()

    make_tree(folder, {"out/0": "old", "out/1": "old"})
    schedulers["far"].on_submit = make
    stages = stage(2, name="make", download="out/{{i}}"), stage(2, needs=Need("make", by="i"), upload="out")
    async with running(campaign(folder, *stages, clusters=several(folder, "far"))) as (_, run):
        await until(lambda: any(job.stage == "work" for job in schedulers["far"].jobs))
        schedulers["far"].end_all()
        await run
    assert texts(folder / "out") == {"0": "the new result", "1": "the new result"}


@pytest.mark.parametrize("key", ["upload", "inputs"])
async def test_a_task_that_lacks_a_file_which_it_was_to_get_fails_until_that_is_there(folder, schedulers, key):
    make_tree(folder, {"far/out/0": "only this"})
    stages = stage(1, name="make", download="out"), stage(2, needs="make", **{key: "out/{{i}}"})
    sweep = campaign(folder, *stages, clusters=several(folder, "far"))
    await sweep.run()
    *_, last = tasks = await sweep.tasks()
    assert [task.state for task in tasks] == [TaskState.SUCCEEDED, TaskState.SUCCEEDED, TaskState.FAILED]
    assert (last.outcome, last.attempts, "out/1" in last.reason) == ("REFUSED", 0, True)
    (folder / "out/1").write_text("found")
    assert (await sweep.run()).succeeded


def reading(folder, scheduler, path):
    """Has each job note what it finds under a path of its cluster. Returns the list of those notes."""
    seen = []
    scheduler.on_submit = lambda job: (seen.append(texts(folder / path)), job.end())
    return seen


@pytest.mark.parametrize("suffix", ["", "/cfg"])
async def test_another_source_for_the_same_target_is_sent_though_size_and_second_are_the_same(
    folder, schedulers, suffix
):
    for number in (1, 2):
        make_tree(folder, {f"{number}/cfg": f"n={number}"})
        os.utime(folder / f"{number}/cfg", ns=(0, 10**12 + number))
    seen = reading(folder, schedulers["far"], "far/in")
    stages = [stage(1, name=name, upload=Transfer(name + suffix, "in" + suffix)) for name in "12"]
    await campaign(folder, *stages, clusters=several(folder, "far")).run()
    assert seen == [{"cfg": "n=1"}, {"cfg": "n=2"}]


async def test_the_cluster_gets_an_input_as_it_is_whatever_has_become_of_either_copy(folder, schedulers):
    make_tree(folder, {f"model/{name}": "1" for name in ("disguised", "edited", "deleted", "purged")})
    os.utime(folder / "model/disguised", (1000, 1000))
    seen = reading(folder, schedulers["far"], "far/model")
    work = stage(1, upload=Transfer("model", delete=True, exclude="built"), inputs="model")
    await (sweep := campaign(folder, work, clusters=several(folder, "far"))).run()

    make_tree(folder, {"model/disguised": "2", "model/edited": "22", "far/model/built": "there"})
    inode = (folder / "far/model/purged").stat().st_ino
    os.utime(folder / "model/disguised", (1000, 1000))
    (folder / "model/deleted").unlink()
    await sweep.run()
    assert (folder / "far/model/purged").stat().st_ino == inode
    (folder / "far/model/purged").unlink()
    await sweep.run(rerun="work")
    assert seen[1:] == [{"disguised": "2", "edited": "22", "purged": "1", "built": "there"}] * 2


async def test_a_job_that_may_have_read_an_edit_stays_stale_when_that_is_undone(folder, schedulers):
    def sweep(count):
        return campaign(folder, stage(count, upload="model", inputs="model"), clusters=several(folder, "far"))

    (folder / "model").write_text("good")
    schedulers["far"].on_submit = ScriptedJob.start
    await detach_after(sweep(1), "started")
    (folder / "model").write_text("an experiment")
    await detach_after(sweep(2), "submitted")
    (folder / "model").write_text("good")
    schedulers["far"].end_all()
    assert (await sweep(1).run()).succeeded
    assert schedulers["far"].ran() == [0, 1, 0]


async def test_a_shared_folder_brings_back_no_old_result_from_another_cluster(folder, schedulers):
    def write_result(job, name):
        make_tree(folder, {f"{name}/out/{job.params['i']}": "new"})
        job.start()

    for place in ("a/out", "b/out", "out"):
        for number in "01":
            make_tree(folder, {f"{place}/{number}": "the old one"})
            os.utime(folder / place / number, (1000, 1000))
    for name in "ab":
        schedulers[name].on_submit = functools.partial(write_result, name=name)
    sweep = campaign(folder, stage(2, needs=[], download="out"), clusters=several(folder, "a", "b", max_active=1))
    async with running(sweep) as (events, run):
        await until(lambda: kinds(events)["started"] == 2)
        for name in "ab":
            schedulers[name].end_all()
        await run
    assert texts(folder / "out") == {"0": "new", "1": "new"}


async def test_a_part_of_a_result_that_came_with_a_shared_folder_is_not_uploaded_over_the_rest(folder, schedulers):
    far = schedulers["far"]
    make_tree(folder, {"out/1": "half", "far/out/0": "whole", "far/out/1": "half"})
    far.on_submit = lambda job: job.start() if (job.stage, job.params["i"]) == ("make", 1) else job.end()

    async def write_the_rest(task):
        if task.stage == "work":
            (folder / "far/out/1").write_text("half, and the rest")
        return False

    stages = stage(2, name="make", download="out"), stage(1, needs=Need("make", by="i"), upload="out")
    run = asyncio.create_task(
        campaign(folder, *stages, clusters=several(folder, "far")).run(already_done=write_the_rest)
    )
    await until(lambda: far.jobs[2:])
    far.end_all()
    await run
    assert (folder / "out/1").read_text() == "half, and the rest"


async def test_the_results_of_skipped_tasks_reach_the_tasks_that_need_them(folder, schedulers):
    make_tree(folder, {"a/out/0": "found"})
    seen = reading(folder, schedulers["b"], "b/out")
    first = stage(1, name="make", skip_if_exists="out/{{i}}", download="out/{{i}}", clusters="a")
    second = stage(1, needs="make", upload="out", clusters="b")
    await campaign(folder, first, second, clusters=several(folder, "a", "b")).run()
    assert (schedulers["a"].jobs, seen) == ([], [{"0": "found"}])


async def test_nothing_is_deleted_unasked_but_a_warning_names_what_an_input_has_lost(folder, schedulers):
    make_tree(folder, {"model/a": "", "model/b": ""})
    stages = stage(1, name="first", upload="model/"), stage(1, upload=Transfer("model", "."), inputs="model")
    sweep = campaign(folder, *stages, clusters=several(folder, "far"))
    assert not kinds([event async for event in sweep.events()])["warning"]
    (folder / "model/b").unlink()
    (warning,) = [event.message async for event in sweep.events() if event.kind == "warning"]
    assert warning.startswith("far still has what was deleted from model: b")
    assert set(texts(folder / "far")) == {"a", "b", "model/a", "model/b"}


async def test_a_skipped_tasks_result_that_cannot_be_saved_fails_only_that_task(folder, schedulers):
    make_tree(folder, {"far/out/0": "", "far/out/1": "", "out/1/in the way": ""})
    stages = (
        stage(2, name="make", skip_if_exists="out/{{i}}", download="out/{{i}}"),
        stage(2, needs=Need("make", by="i")),
    )
    await (sweep := campaign(folder, *stages, clusters=several(folder, "far"))).run()
    assert [task.state for task in await sweep.tasks()] == ["SKIPPED", "FAILED", "SUCCEEDED", "BLOCKED"]


async def test_one_stages_failed_upload_leaves_the_cluster_to_the_others(folder, schedulers):
    make_tree(folder, {"model/a": "", "b/model": "a file in the folder's way"})
    schedulers["a"].on_submit = schedulers["b"].on_submit = ScriptedJob.start
    stages = stage(2, name="first", upload="model"), stage(1, needs=[], clusters="b")
    async with running(sweep := campaign(folder, *stages, clusters=several(folder, "a", "b"))) as (events, run):
        await until(lambda: kinds(events)["warning"])
        for name in "ab":
            schedulers[name].end_all()
        await run
    assert (await sweep.status()).succeeded
