"""Uploads, downloads and the sizes of inputs. The files are real, and the jobs scripted, but for one run over SSH."""

import pytest

from cerulean_async import SetupError
from cerulean_async.campaigns import Stage, Transfer
from tests.campaigns.kit import campaign, query, running, several, site, stage
from tests.files.trees import make_tree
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
