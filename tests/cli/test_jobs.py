"""`cerulean status`, `wait`, `logs`, `cancel` and `prune`."""

import json
import subprocess
from datetime import datetime

import pytest

from tests.cli.shell import GATED, finish
from tests.kit.waiting import until


@pytest.mark.on("direct")  # The examples of docs/command.md take the same steps on Slurm.
async def test_a_job_from_submit_to_prune(cerulean, cluster):
    job = await cerulean.submit("-C", cluster.folder, "--", *GATED)
    assert job.isdigit()
    async with cerulean.start("logs", "-f", job) as follower:
        assert await follower.stdout.readline() == b"begun\n"
        assert await cerulean("logs", job) == ("begun\n", "")
        assert job in (await cerulean("wait", job, "--timeout", "0.5s", code=1)).stderr
        assert f"spared {job}" in (await cerulean("prune", job, code=1)).stderr
        await cluster.open_gate()
        assert await finish(follower, 0) == ("over\n", "")
    assert (await cerulean("wait", job)).stdout == f"{job} SUCCEEDED\n"
    assert "State       SUCCEEDED\n" in (await cerulean("status", job)).stdout
    assert await cerulean.json("prune", "--older-than", "7d") == []
    assert await cerulean.json("prune", "--older-than", "0") == [job]
    assert await cerulean("status") == ("", "cerulean: No jobs are on record.\n")


@pytest.mark.on("direct")
async def test_prune_shows_its_progress_on_a_terminal_and_not_in_its_json(cerulean, cluster, scheduler):
    info = await scheduler.run(cluster.job("true"))

    async with cerulean.on_a_terminal("prune", "--older-than", "0", "--json", stdout=subprocess.PIPE) as screen:
        await until(lambda: "1 of 1 records" in screen.text)
        assert json.loads(await screen.process.stdout.read()) == [info.job_id]


@pytest.mark.on("direct")
async def test_wait_reports_every_job_and_fails_if_one_did(cerulean, cluster, scheduler):
    good, bad = [await scheduler.submit(cluster.job(command)) for command in ("true", "exit 3")]
    lines = (await cerulean("wait", good, bad, good, code=1)).stdout.splitlines()
    assert sorted(lines) == sorted([f"{good} SUCCEEDED", f"{bad} FAILED: it exited with code 3"])
    jobs = await cerulean.json("wait", bad, good, "--timeout", "0", code=1)
    assert [(job["job_id"], job["outcome"], job["exit_code"]) for job in jobs] == [
        (bad, "FAILED", 3),
        (good, "SUCCEEDED", 0),
    ]
    assert datetime.fromisoformat(jobs[0]["ended_at"]) == (await scheduler.get_info(bad)).ended_at


@pytest.mark.on("direct")
async def test_an_unknown_id_does_not_keep_the_others_from_being_cancelled(cerulean, cluster, scheduler):
    done = await scheduler.run(cluster.job("true"))
    running = await scheduler.submit(cluster.gated_job(), key="k")
    result = await cerulean("cancel", "999999999", done.job_id, "--key", "k", code=2)
    assert result.stdout == f"{done.job_id} had ended: SUCCEEDED\n{running} is being cancelled\n"
    assert "999999999" in result.stderr
    assert (await scheduler.wait(running)).outcome == "CANCELLED"
    assert await cerulean.json("cancel", running) == [{"job_id": running, "had_ended": True}]


@pytest.mark.on("direct")
async def test_logs_keeps_the_streams_apart_and_says_why_there_are_none(cerulean, cluster, scheduler):
    job = await scheduler.run(cluster.job(r"printf 'caf\351'; echo err >&2", stdout_file="out"))
    assert await cerulean("logs", job.job_id) == ("caf\udce9", "err\n")
    assert await cerulean("logs", job.job_id, "--stderr") == ("err\n", "")
    await cluster.shell("rm out")
    assert "is missing" in (await cerulean("logs", job.job_id, code=1)).stderr
    parked = await scheduler.submit(cluster.job("true", **await cluster.parked(scheduler)))
    assert "has not started" in (await cerulean("logs", parked)).stderr


@pytest.mark.on("direct")
async def test_names_stay_text_and_the_list_fits_a_terminal(cerulean, cluster, scheduler):
    name = "\x1b[2J[bold]雪\n" + "long" * 20
    await scheduler.run(cluster.job("true", name=name, working_directory=cluster.folder / "missing"))
    _, line = (await cerulean("status")).stdout.splitlines()
    assert "\\x1b[2J[bold]雪\\n" + "long" * 20 in line
    assert "\\u96ea" in (await cerulean.as_a_process("status", env={"PYTHONIOENCODING": "latin-1"})).stdout
    assert [job["name"] for job in await cerulean.json("status")] == [name]
    async with cerulean.on_a_terminal("status") as screen:
        assert await screen.process.wait() == 0
        await until(lambda: screen.text.count("\n") == 2)
        line = screen.text.splitlines()[1]
    assert "START_FAILURE" in line
    assert len(line) + line.count("雪") == 80
