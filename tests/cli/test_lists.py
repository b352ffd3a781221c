"""Choosing many jobs at once, in `cerulean status` and `cancel`."""

import json
import socket

import pytest

from cerulean_async import JobInfo, JobStatus
from cerulean_async.cli import job_selection


def ids(jobs):
    return {job["job_id"] for job in jobs}


def test_only_a_star_is_special_in_a_name():
    jobs = [JobInfo(job_id="1", status=JobStatus.DONE, name=name) for name in ("a[1]", "a1", "a?", "A1", None)]

    def named(*names):
        return [job.name for job in job_selection.named(jobs, names)]

    assert (named("a[1]"), named("a?"), named("a")) == (["a[1]"], ["a?"], [])
    assert (named("a*"), named("a1", "A1")) == (["a[1]", "a1", "a?"], ["a1", "A1"])


@pytest.mark.on("direct")
async def test_status_and_cancel_choose_by_name_and_cancel_asks_on_a_terminal(cerulean, cluster, scheduler):
    done = (await scheduler.run(cluster.job("true", name="fit-0"))).job_id
    fit, other = [await scheduler.submit(cluster.gated_job(name=name)) for name in ("fit-1", "other")]
    assert ids(await cerulean.json("status", "--active")) == {fit, other}
    assert ids(await cerulean.json("status", "--name", "fit-*")) == {done, fit}

    for keys, code in [("\n", 1), ("\x03", 130)]:
        async with cerulean.on_a_terminal("cancel", "--all") as screen:
            await screen.answer("Cancel 2 jobs on ", keys)
            assert await screen.process.wait() == code
            assert "fit-1" in screen.text
    assert ids(await cerulean.json("status", "--active")) == {fit, other}

    assert await cerulean.json("cancel", "--name", "fit-*") == [{"job_id": fit, "had_ended": False}]
    await scheduler.wait(fit)
    async with cerulean.on_a_terminal("cancel", "--all") as screen:
        await screen.answer("Cancel 1 job on ", "y\n")
        assert await screen.process.wait() == 0
    assert (await scheduler.wait(other)).outcome == "CANCELLED"
    assert await cerulean("cancel", "--all", "--json") == ("[]\n", "cerulean: No jobs are active.\n")


@pytest.mark.on("slurm+ssh")
async def test_a_job_submitted_by_other_means_counts_only_with_foreign(cerulean, cluster):
    name = cluster.folder.name  # The user's other jobs are those of other tests.
    job = (await cluster.shell("sbatch --parsable --hold -o /dev/null --wrap true -J", name)).strip()
    try:
        assert await cerulean.json("cancel", "--name", name) == []
        _, line = (await cerulean("status", "--foreign", "--name", name)).stdout.splitlines()
        queue = (await cluster.shell("squeue -h -o %P -j", job)).strip()
        assert (line.split()[0], line.split()[-2:]) == (job, [queue, "JobHeldUser"])
        async with cerulean.on_a_terminal("cancel", "--foreign", "--name", name, "--yes") as screen:
            assert await screen.process.wait() == 0
        assert await cluster.shell("squeue -h -j", job) == ""
    finally:
        await cluster.shell("scancel", job)


async def test_all_clusters_are_asked_side_by_side_and_one_that_fails_stops_no_other(folder, shell_in):
    shell = shell_in(folder)
    assert "no cluster is saved" in (await shell("status", "--all-clusters", code=2)).stderr

    def save(closed_port, **prefixes):
        text = f'[clusters.down]\nurl = "slurm+ssh://127.0.0.1:{closed_port}"\nssh_config = "/dev/null"\n'
        text += '[clusters.faulty]\nurl = "direct"\nprefx = ""\n'
        for name, prefix in prefixes.items():
            text += f'[clusters.{name}]\nurl = "direct"\nstate_directory = "{folder / name}"\nprefix = "{prefix}"\n'
        shell.cluster_file.write_text(text)

    def meeting(own, other):
        return f"touch {folder}/{own}.asked; until [[ -e {folder}/{other}.asked ]]; do sleep 0.05; done"

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        save(port := unused.getsockname()[1], one="", two="")
        for name in ("one", "two"):
            await shell("run", "--on", name, "--name", f"on-{name}", "true")
        save(port, one=meeting("one", "two"), two=meeting("two", "one"))  # Neither answers until both are asked.
        variables = {"CERULEAN_ON": "one", "CERULEAN_STATE_DIRECTORY": str(folder / "one")}
        result = await shell("status", "--all-clusters", code=1, env=variables)
        as_json = json.loads((await shell("status", "--all-clusters", "--json", "-n", "on-two", code=1)).stdout)
        queues = await shell("queues", "--all-clusters", "--json", code=1)
    rows = [line.split() for line in result.stdout.splitlines()]
    assert [(row[0], row[2]) for row in rows] == [("CLUSTER", "NAME"), ("one", "on-one"), ("two", "on-two")]
    down, faulty = result.stderr.splitlines()
    assert down.startswith("cerulean: No answer from down: ")
    assert faulty.endswith("did you mean 'prefix'?")
    assert [(job["cluster"], job["name"]) for job in as_json] == [("two", "on-two")]
    assert [queue["cluster"] for queue in json.loads(queues.stdout)] == ["one", "two"]
