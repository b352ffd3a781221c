"""Uploads, downloads and the sizes of inputs. The files are real, and the jobs scripted, but for one run over SSH."""

import os

import pytest

from cerulean_async import SetupError
from cerulean_async.campaigns import Need, Stage, TaskState, Transfer
from tests.campaigns.kit import campaign, kinds, query, running, several, site, stage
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
