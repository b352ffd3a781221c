"""Tasks that need others: when they start, and when they are blocked or stale. The jobs are scripted."""

import os

import attrs
import pytest

from cerulean_async import InvalidInputError, Outcome, RecordError
from cerulean_async.campaigns import Need, Stage, TaskState
from cerulean_async.campaigns.reports import describe_status
from tests.campaigns.kit import campaign, detach_after, here, kinds, query, running, stage
from tests.campaigns.scripted import ScriptedJob, stay_queued
from tests.files.trees import make_tree
from tests.kit.waiting import until

pytestmark = pytest.mark.usefixtures("schedulers")


def study(groups=2, seeds=2, needs=True, **keys):
    """Simulations in groups, a reduce for each group, and a plot. `keys` are the simulations'."""
    by_group = [Need("simulate", by="g")] if needs else None
    return (
        Stage(name="simulate", command="s", params={"g": range(groups), "i": range(seeds)}, **keys),
        Stage(name="reduce", command="r", params={"g": range(groups)}, needs=by_group),
        Stage(name="plot", command="p", needs=["reduce"] if needs else None),
    )


def name_of(job):
    return job.stage + "".join(map(str, job.params.values()))


@pytest.fixture
def run(folder, scripted):
    """Runs stages to their end, and returns the names of the jobs that this took."""

    async def run(*stages, **choices):
        before = len(scripted.jobs)
        run.status = await campaign(folder, *stages).run(**choices)
        return sorted(map(name_of, scripted.jobs[before:]))

    return run


def failing(*names):
    return lambda job: job.exit(name_of(job) in names)


async def states_by_name(sweep):
    return {name_of(task): task.state for task in await sweep.tasks() if task.state is not TaskState.SUCCEEDED}


async def test_a_group_goes_on_while_another_is_still_running(folder, scripted):
    scripted.on_submit = lambda job: job.start() if name_of(job) == "simulate10" else job.end()
    async with running(sweep := campaign(folder, *study())) as (events, task):
        await until(lambda: kinds(events)["succeeded"] == 4 and kinds(events)["started"])
        assert await states_by_name(sweep) == {"simulate10": "RUNNING", "reduce1": "PENDING", "plot": "PENDING"}
        assert [(group.stage, group.count, group.reason) for group in (await sweep.status()).waiting] == [
            ("reduce", 1, "waits for the tasks of simulate that it needs"),
            ("plot", 1, "waits for the tasks of reduce that it needs"),
        ]
        scripted.end_all()
        await task
    assert list(map(name_of, scripted.jobs[4:])) == ["reduce0", "reduce1", "plot"]


async def test_a_failure_blocks_only_what_needs_it_and_a_retry_runs_exactly_that(folder, scripted, run):
    scripted.on_submit = failing("simulate10")
    await run(*study())
    sweep = campaign(folder, *study())
    assert await states_by_name(sweep) == {"simulate10": "FAILED", "reduce1": "BLOCKED", "plot": "BLOCKED"}
    assert (await sweep.tasks())[-1].reason == "needs #3 of simulate, which failed"
    assert describe_status(run.status).startswith("1 of 7 tasks failed, which blocks 2 more.")
    scripted.end_all()
    assert await run(*study()) == []
    assert await run(*study(), retry_failed=True) == ["plot", "reduce1", "simulate10"]
    assert describe_status(run.status) == "Every task is done."


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"groups": 3}, ["plot", "reduce2", "simulate20", "simulate21"]),
        ({"seeds": 3}, ["plot", "reduce0", "reduce1", "simulate02", "simulate12"]),
        ({"seeds": 1}, ["plot", "reduce0", "reduce1"]),
        ({"groups": 1}, ["plot"]),
        ({"resources": {"cpus": 2}}, []),
    ],
)
async def test_an_edit_runs_exactly_the_stale_tasks_as_the_preview_says(folder, run, edit, expected):
    await run(*study())
    previews = await campaign(folder, *study(**edit)).preview()
    assert sum(each.counts[TaskState.PENDING] + len(each.stale) for each in previews) == len(expected)
    assert await run(*study(**edit)) == expected
    assert await run(*study(**edit)) == []


async def test_inputs_count_by_their_content(folder, run):
    make_tree(folder, {"model/a.py": "1", "model/notes.log": ""})
    stages = study(1, 1, inputs="model/", upload={"source": "model", "exclude": "*.log"})
    await run(*stages)
    make_tree(folder, {"model/a.py": "1", "model/notes.log": "more", "model/__pycache__/a.pyc": ""})
    assert await run(*stages) == []

    times = (folder / "model/a.py").stat()
    (folder / "model/a.py").write_text("2")
    os.utime(folder / "model/a.py", ns=(times.st_atime_ns, times.st_mtime_ns))
    sweep = campaign(folder, *stages)
    assert describe_status(await sweep.status()).startswith("3 of 3 tasks are stale.")
    assert [task.reason for each in await sweep.preview() for task in each.stale] == [
        "its input model has changed",
        "it needs tasks of simulate that get new results",
        "it needs tasks of reduce that get new results",
    ]
    assert await run(*stages) == ["plot", "reduce0", "simulate00"]


async def test_an_input_with_a_parameter_makes_only_its_own_tasks_stale(folder, run):
    make_tree(folder, {"0.csv": "a", "1.csv": "b"})
    await run(*(stages := study(seeds=1, inputs="{{g}}.csv")))
    (folder / "1.csv").write_text("c")
    assert await run(*stages) == ["plot", "reduce1", "simulate10"]


async def test_an_edit_that_is_undone_runs_nothing(folder, scripted, run):
    await run(*study())
    scripted.on_submit = failing("simulate02", "simulate12")
    assert await run(*study(seeds=3)) == ["simulate02", "simulate12"]
    assert await run(*study()) == []
    assert run.status.succeeded


async def test_a_failure_from_before_a_change_of_the_inputs_is_run_again(folder, scripted, run):
    (folder / "model").write_text("broken")
    scripted.on_submit = failing("work0")
    await run(work := stage(1, inputs="model"))
    (folder / "model").write_text("mended")
    scripted.end_all()
    assert (await run(work), run.status.succeeded) == (["work0"], True)


async def test_an_input_that_is_edited_during_the_run_is_not_called_done(folder, scripted, run):
    (folder / "model").write_text("1")
    scripted.on_submit = lambda job: ((folder / "model").write_text("2"), job.end())
    assert (await run(work := stage(1, inputs="model")), run.status.succeeded) == (["work0"], False)
    assert (await run(work), run.status.succeeded) == (["work0"], True)


async def test_of_the_jobs_that_an_edit_makes_stale_the_queued_are_withdrawn_and_the_others_repeated(folder, scripted):
    (folder / "model").write_text("1")
    scripted.on_submit = lambda job: job.start() if job.params["i"] else None
    await detach_after(sweep := campaign(folder, stage(2, inputs="model")), "started")
    (folder / "model").write_text("2")
    scripted.on_submit = ScriptedJob.end
    async with running(sweep) as (events, task):
        await until(lambda: kinds(events)["succeeded"])
        scripted.jobs[1].end()
        await task
    assert scripted.ran() == [1, 0, 1]
    assert (await sweep.status()).succeeded


async def test_a_skipped_task_counts_as_succeeded_and_staleness_overrides_both_kinds_of_skipping(folder, run):
    async def plot_is_done(task):
        return task.stage == "plot"

    simulate, reduce, plot = study(1, 1, skip_if_exists="exists")
    reduce = attrs.evolve(reduce, skip_if_exists="exists")
    (folder / "exists").touch()
    assert (await run(simulate, reduce, plot, already_done=plot_is_done), run.status.succeeded) == ([], True)
    again = await run(simulate, reduce, plot, already_done=plot_is_done, rerun="simulate")
    assert again == ["plot", "reduce0", "simulate00"]


async def test_adding_needs_and_inputs_to_finished_tasks_only_sets_the_baseline(folder, run):
    make_tree(folder, {"model": "1", "mesh": "1", "other": "2"})
    await run(*study(1, 1, needs=False))
    assert await run(*study(1, 1, inputs="model")) == []
    assert await run(*study(1, 1, inputs=["model", "mesh"])) == []
    assert describe_status(run.status) == "Every task is done."
    (folder / "mesh").write_text("3")
    assert len(await run(*study(1, 1, inputs=["model", "mesh"]))) == 3
    assert len(await run(*study(1, 1, inputs=["model", "other"]))) == 3
    assert await run(*study(1, 1, inputs="model")) == []


async def test_needs_that_are_added_over_a_failure_take_effect_at_its_retry(scripted, run):
    scripted.on_submit = failing("simulate10")
    await run(*study(needs=False))
    scripted.end_all()
    assert await run(*study()) == []
    assert await run(*study(), retry_failed=True) == ["plot", "reduce1", "simulate10"]


async def test_a_stage_without_needs_is_never_run_again_unasked_but_is_said_to_be_in_doubt(folder, scripted, run):
    scripted.on_submit = failing("simulate10")
    assert len(await run(*(stages := study(needs=False)))) == 7
    scripted.end_all()
    assert await run(*stages, retry_failed=True) == ["simulate10"]
    assert describe_status(await campaign(folder, *stages).status()) == (
        "reduce, plot may be stale, as an earlier stage has new results. "
        "`campaign run` with `--rerun reduce --rerun plot` runs them again."
    )
    assert await run(*stages, rerun=["reduce", "plot"]) == ["plot", "reduce0", "reduce1"]
    assert describe_status(run.status) == "Every task is done."


async def test_adding_needs_does_not_hide_that_doubt(scripted, run):
    scripted.on_submit = failing("simulate10")
    await run(*study(needs=False))
    scripted.end_all()
    await run(*study(needs=False), retry_failed=True)
    assert (await run(*study()), run.status.maybe_stale) == ([], ("reduce",))
    assert await run(*study(), rerun="reduce", rerun_params={"g": 1}) == ["plot", "reduce1"]
    assert run.status.maybe_stale == ()


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"rerun": "simulat"}, "rerun: there is no stage 'simulat'; did you mean 'simulate'"),
        ({"rerun": "reduce", "rerun_params": {"g": 7}}, "rerun: no task of reduce has g=7"),
        ({"rerun_params": {"g": 1}}, "rerun_params: needs rerun"),
    ],
)
async def test_a_rerun_of_nothing_is_refused(scripted, run, choices, message):
    with pytest.raises(InvalidInputError, match=message):
        await run(*study(), **choices)
    assert scripted.jobs == []


async def test_empty_needs_start_at_once_and_a_stage_without_needs_follows_all_before_it(folder, scripted):
    scripted.on_submit = lambda job: job.start() if job.stage == "slow" else job.end()
    stages = stage(1, name="slow"), stage(1, name="quick", needs=[]), stage(1, name="last")
    async with running(campaign(folder, *stages)) as (events, task):
        await until(lambda: kinds(events)["stage_ended"] and kinds(events)["started"])
        assert sorted(job.stage for job in scripted.jobs) == ["quick", "slow"]
        scripted.end_all()
        await task
    assert scripted.jobs[-1].stage == "last"


async def test_a_stage_is_reported_to_end_once_and_before_the_start_of_one_that_needs_all_of_it(folder, scripted):
    stages = stage(2, name="a"), stage(1, name="b", needs=["a"]), stage(1, name="c", needs=["a", "b"])
    events = [event async for event in campaign(folder, *stages).events() if event.kind.startswith("stage_")]
    assert [(event.stage, event.kind) for event in events] == [
        (name, kind) for name in "abc" for kind in ("stage_started", "stage_ended")
    ]
    assert events[1].message == "2 succeeded"


async def test_stages_that_overlap_share_the_clusters_limit(folder, scripted):
    def note_load(job):
        loads.append(sum(not each.info.outcome for each in scripted.jobs))

    loads = []
    scripted.on_submit = note_load
    stages = stage(20, name="a", needs=[]), stage(20, name="b", needs=[])
    async with running(campaign(folder, *stages, clusters={"here": here(folder, max_active=4)})) as (_, task):
        for index in range(40):
            await until(lambda index=index: scripted.jobs[min(index + 3, 39) :])
            scripted.jobs[index].end()
        await task
    assert max(loads) == 4


async def test_a_job_that_cannot_be_followed_holds_up_only_what_needs_it(folder, scripted, run):
    def damage_one(job):
        job.error = RecordError("it is damaged") if name_of(job) == "simulate10" else job.end()

    scripted.on_submit = damage_one
    assert [name for name in await run(*study()) if "simulate" not in name] == ["reduce0"]
    assert run.status.stopped.startswith("how #3 of simulate ends is not known")
    scripted.jobs[2].error = None
    scripted.end_all()
    assert await run(*study()) == ["plot", "reduce1"]


async def test_a_stop_cancels_the_jobs_of_its_own_stage_only_and_a_cancel_those_of_all(folder, scripted):
    scripted.on_submit = stay_queued
    sweep = campaign(folder, stage(2, name="broken", properties={"canary_count": 1}), stage(1, needs=[]))
    async with running(sweep) as (events, task):
        await until(lambda: kinds(events)["submitted"] == 2)
        jobs = {job.stage: job for job in scripted.jobs}
        jobs["broken"].exit(1)
        await task
    assert (kinds(events)["stopped"], jobs["work"].info.outcome) == (1, None)
    async with running(attrs.evolve(sweep, stages=[stage(1, name="new"), sweep.stages[1]])) as (events, task):
        await until(lambda: kinds(events)["submitted"])
        await sweep.cancel()
        await task
    assert [job.info.outcome for job in (jobs["work"], scripted.jobs[-1])] == [Outcome.CANCELLED] * 2


async def test_canaries_are_chosen_among_the_first_tasks_that_have_what_they_need(folder, scripted, run):
    simulate, reduce, _ = study(3, 1)
    scripted.on_submit = failing("simulate00", "reduce1", "reduce2")
    ran = await run(simulate, attrs.evolve(reduce, properties={"canary_count": 1}))
    assert len([name for name in ran if "reduce" in name]) == 1
    assert "canary" in run.status.stopped


async def test_parameters_that_a_needed_stage_downloads_are_read_and_paired_when_it_has_ended(folder, scripted, run):
    def write_rows(job):
        if job.stage == "list":
            (folder / "rows.csv").write_text(rows)
        job.end()

    scripted.on_submit = write_rows
    stages = (
        Stage(name="list", command="l", download="rows.csv"),
        Stage(name="use", command="u", param_files="rows.csv", needs="list"),
        Stage(name="sum", command="s", params={"g": [5]}, needs=Need("use", by="g")),
    )
    assert [(each.counts.total(), each.warnings) for each in await campaign(folder, *stages).preview()] == [
        (1, []),
        (0, []),
        (1, []),
    ]
    rows = "g\n5\n6\n"
    assert await run(*stages) == ["list", "sum5", "use5", "use6"]
    rows = "g\n6\n"
    with pytest.raises(InvalidInputError, match=r"stages\[2\]\.needs\[0\]\.by: no task of use has g=5"):
        await run(*stages, rerun="list")
    assert not (await campaign(folder, *stages).status()).succeeded


async def test_no_row_is_stored_for_a_pair_of_tasks(folder, run):
    await run(stage(30, name="first"), stage(20, needs="first"))
    tables = [name for (name,) in query(folder / "campaign.db", "SELECT name FROM sqlite_master WHERE type = 'table'")]
    assert max(query(folder / "campaign.db", f"SELECT count(*) FROM {name}")[0][0] for name in tables) == 50
    assert query(folder / "campaign.db", "SELECT max(length(basis)) < 80 FROM tasks") == [(1,)]


async def test_a_command_that_is_changed_back_runs_again_as_the_other_has_replaced_its_files(run):
    async def run_with(command):
        return await run(stage(1, command), stage(1, name="later", needs="work"))

    assert [await run_with(command) for command in "aba"] == [["later0", "work0"]] * 3


async def test_what_an_earlier_command_has_written_skips_no_task(folder, run):
    await run(stage(1, "old", needs=[], skip_if_exists="out"))
    (folder / "out").touch()
    assert await run(stage(2, "new", needs=[], skip_if_exists="out")) == ["work0"]


async def test_a_changed_command_waits_for_the_old_ones_running_job_and_withdraws_its_queued_job(folder, scripted):
    scripted.on_submit = lambda job: job.start() if job.params["i"] else None
    await detach_after(campaign(folder, stage(2, "old", needs=[])), "started")
    scripted.on_submit = ScriptedJob.end
    async with running(sweep := campaign(folder, stage(2, "new", needs=[]))) as (events, task):
        await until(lambda: kinds(events)["succeeded"])
        assert scripted.ran() == [1, 0]
        scripted.jobs[1].end()
        await task
    assert (scripted.ran(), (await sweep.status()).succeeded) == ([1, 0, 1], True)


async def test_a_narrower_grid_warns_that_the_old_results_are_still_there(folder, run):
    await run(*study())
    simulate, reduce, _ = await campaign(folder, *study(seeds=1)).preview()
    assert (simulate.warnings[0].startswith("2 of its tasks have left the campaign"), reduce.warnings) == (True, [])
