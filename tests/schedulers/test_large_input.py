"""Large descriptions work, or a stated limit refuses them."""

import pytest

from cerulean_async import InvalidInputError, JobDescription, Outcome, connect


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("arguments", lambda: ["a"] * 250_000),
        ("arguments", lambda: ["\N{SNOWMAN}" * 1000] * 1000),
        ("environment", lambda: {f"V{number}": "" for number in range(127_000)}),
        ("exclude_nodes", lambda: [f"node{number}" for number in range(20_000)]),
    ],
    ids=["many arguments", "wide characters", "many variables", "many nodes"],
)
async def test_more_than_a_program_can_be_given_is_refused_before_any_contact(field, value):
    async with connect("slurm", prefix="false") as scheduler:
        with pytest.raises(InvalidInputError, match=f"{field}: .* (2 MiB|127 KiB)"):
            await scheduler.submit(JobDescription(command="true", **{field: value()}))


@pytest.mark.on("direct")
async def test_input_near_the_limits_runs(cluster, scheduler):
    jobs = {
        "200000\n": cluster.job("bash -c 'echo $#' bash", *["a"] * 200_000),
        "5000\n": cluster.job("env | grep -c ^MANY", environment={f"MANY{number}": "x" for number in range(5000)}),
        "900000\n": cluster.job("echo ${#a}", setup="a=" + "x" * 900_000),
        "800000\n": cluster.job("a=" + "x" * 800_000 + "; echo ${#a}"),
    }
    for expected, job in jobs.items():
        info = await scheduler.run(job)
        assert (info.outcome, await cluster.read(info.stdout_file)) == (Outcome.SUCCEEDED, expected)


@pytest.mark.on("slurm+ssh")
async def test_twenty_thousand_parents_work_as_a_whole_array_and_are_refused_one_by_one(cluster, scheduler):
    parents = await scheduler.submit_many([cluster.job("true", extra_scheduler_options="--hold")] * 20_000)
    array = parents[0].partition("_")[0]
    try:
        with pytest.raises(InvalidInputError, match=r"after: names 19,999 unfinished jobs.* 127 KiB"):
            await scheduler.submit(cluster.job("true", after=parents[1:]))
        child = await scheduler.submit(cluster.job("true", after=parents))
        assert f"Dependency=afterok:{array}_*" in await cluster.shell("scontrol show job", child)
    finally:
        await cluster.shell(f"scancel {array}; rm -r state")
