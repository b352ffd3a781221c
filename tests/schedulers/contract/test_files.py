"""`input_files` and `output_files`: one description gives the same files, whether or not the nodes share them."""

import asyncio

import pytest

from cerulean_async import InvalidInputError, JobDescription, Outcome
from tests.kit.clusters import CHEAPEST_ROUTE


def job(cluster, command, **fields):
    """Unlike `cluster.job`, it reaches only its own files if the nodes share none."""
    return JobDescription(command=command, working_directory=cluster.folder, **fields)


async def test_inputs_and_outputs_keep_their_relative_paths(cluster, scheduler):
    await cluster.shell("mkdir -p data/deep tables results; echo 1 >data/deep/a; echo 2 >tables/b; echo 3 >job.sh")
    await cluster.shell("echo kept >results/old")
    command = "cat data/deep/a tables/b job.sh >results/sum; mkdir new; mkdir new/deep; echo made >new/deep/c"
    files = {"input_files": ["data/deep/a", "tables/", "job.sh"], "output_files": ["results/sum", "new"]}

    info = await scheduler.run(job(cluster, command, **files))

    assert (info.outcome, await cluster.read(info.stderr_file)) == (Outcome.SUCCEEDED, "")
    assert [await cluster.read(path) for path in ("results/sum", "results/old", "new/deep/c")] == [
        *("1\n2\n3\n", "kept\n", "made\n")
    ]


async def test_an_output_that_was_not_made_fails_the_job_and_its_children(cluster, scheduler):
    outputs = ["made", "sub/not made"]
    parent = await scheduler.submit(job(cluster, "echo 1 >made", output_files=outputs))
    child = await scheduler.submit(job(cluster, "true", after=[parent]))
    failing = await scheduler.submit(job(cluster, "echo 2 >partial; exit 3", output_files=["absent", "partial"]))

    # The child first, so that nothing depends on its parent having been looked at.
    assert (await scheduler.wait(child)).outcome is Outcome.DEPENDENCY_FAILED
    info, failed = await asyncio.gather(scheduler.wait(parent), scheduler.wait(failing))
    assert (info.outcome, info.exit_code) == (Outcome.FAILED, 1)
    assert info.reason.endswith("did not make its output sub/not made")
    assert (failed.outcome, failed.exit_code, failed.reason) == (Outcome.FAILED, 3, "it exited with code 3")
    assert (await cluster.read("made"), await cluster.read("partial")) == ("1\n", "2\n")
    assert await scheduler.list_jobs(active=True) == []


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_a_missing_input_is_refused_before_anything_is_sent(cluster, scheduler):
    await cluster.shell("touch here")
    good, bad = (job(cluster, "true", input_files=["here", name]) for name in ("./here", "not here"))

    with pytest.raises(InvalidInputError, match=rf"^input_files: {cluster.folder}/not here is missing"):
        await scheduler.submit(bad, key="k")
    with pytest.raises(InvalidInputError, match=r"^descriptions\[1\]\.input_files: .*not here is missing"):
        await scheduler.submit_many([good, bad])
    assert not await cluster.exists("state")

    info = await scheduler.run(good, key="k")
    await cluster.shell("rm here")
    assert await scheduler.submit(good, key="k") == info.job_id


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_a_child_may_read_what_its_parent_has_yet_to_make(cluster, scheduler):
    parent = await scheduler.submit(job(cluster, "echo 1 >first", output_files=["first"], hold=True))
    child, starved = await scheduler.submit_many(
        job(cluster, f"cat {name} {name} >second", input_files=[name], output_files=["second"], after=[parent])
        for name in ("first", "never made")
    )
    await scheduler.release(parent)

    assert (await scheduler.wait(child)).outcome is Outcome.SUCCEEDED
    assert await cluster.read("second") == "1\n1\n"
    info = await scheduler.wait(starved)
    assert (info.outcome, info.exit_code) == (Outcome.START_FAILURE, None)
    assert "never made" in info.reason
