"""How a task is prepared: its setup and its files."""

import asyncio
import os

import pytest

from cerulean_async import Outcome
from tests.kit.tools import every_bash, use_bash

# As Environment Modules and Lmod define it.
MODULE = """
modulecmd() { echo 'test 0 = 1;'; }
module() { eval "$(modulecmd "$@")"; local status=$?; return $status; }
"""


@pytest.fixture
def chosen_bash(bash, tmp_path, monkeypatch):
    use_bash(bash, tmp_path, monkeypatch)


@every_bash
@pytest.mark.on("direct")
async def test_reason_of_a_failed_setup_quotes_the_line_that_failed(chosen_bash, cluster, scheduler):
    await cluster.shell("cat >profile", stdin=f"false\n{MODULE}")
    lines = [
        "module load absent",
        "ls /absent",
        "no-such-tool 'with\nlines'",
        "source absent",
        'eval "$(modulecmd load absent)"',
    ]
    jobs = [cluster.job("true", setup=f"source profile\nset -u\n{line}\ntrue") for line in lines]

    for line, info in zip(lines, await asyncio.gather(*map(scheduler.run, jobs)), strict=True):
        assert info.outcome is Outcome.START_FAILURE
        assert f" at `{' '.join(line.split())}`" in info.reason


@every_bash
@pytest.mark.on("direct")
async def test_each_line_of_setup_sees_what_the_one_before_left(chosen_bash, cluster, scheduler):
    setup = 'mkdir made; cd "$_"; (exit 3) || echo $?; (exit 4) | true; echo "${PIPESTATUS[0]}"'

    info = await scheduler.run(cluster.job("basename $PWD", setup=setup))

    assert await cluster.read(info.stdout_file) == "3\n4\nmade\n"


@pytest.mark.on("direct")
async def test_a_users_variables_keep_their_values_whatever_they_are_called(cluster):
    names = ["tag", "key", "item", "command", "folder", "file", "text", "line", "kind", "signal", "output", "code"]
    scheduler = cluster.connect(prefix=" ".join(f"{name}=mine" for name in names))

    info = await scheduler.run(cluster.job("printenv", *names, setup=f"readonly {' '.join(names)}; true"))

    assert (info.outcome, await cluster.read(info.stdout_file)) == (Outcome.SUCCEEDED, "mine\n" * len(names))


@pytest.mark.on("direct")
async def test_reason_blames_no_earlier_line_for_a_subshell_or_a_syntax_error(cluster, scheduler):
    subshell, syntax = await asyncio.gather(
        *(scheduler.run(cluster.job("true", setup=f"cd .\n{line}\ntrue")) for line in ("(exit 3)", "if then"))
    )

    assert "exit code 3 at `(exit 3)`" in subshell.reason
    assert "syntax error" in syntax.reason
    assert " at `" not in syntax.reason


@pytest.mark.on("direct")
async def test_reason_quotes_only_the_end_of_a_long_error_output(cluster, scheduler):
    info = await scheduler.run(cluster.job("true", setup="seq 1000000 >&2; false"))

    assert info.reason.endswith("1000000")
    assert len(info.reason) < 1000


@pytest.mark.on("direct", "slurm")
async def test_fifos_as_input_and_output_are_opened_once(cluster, scheduler):
    await cluster.shell("mkfifo in out err")
    job = cluster.job("tr a-z A-Z; echo oops >&2", stdin_file="in", stdout_file="out", stderr_file="err")
    job_id = await scheduler.submit(job)

    await cluster.shell("timeout 60 cat out >got & timeout 60 cat err >errors & timeout 60 tee in; wait", stdin="text")

    assert (await cluster.read("got"), await cluster.read("errors")) == ("TEXT", "oops\n")
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED


@pytest.mark.on("direct")
async def test_direct_submit_does_not_wait_for_the_reader_of_a_system_file(cluster):
    os.mkfifo(cluster.folder / "out")
    scheduler = cluster.connect(command_timeout=10, submit_timeout=1)
    try:
        job_id = await scheduler.submit(cluster.job("echo text", system_out_file="out"))
        assert (await scheduler.get_info(job_id)).outcome is None
    finally:
        output = await cluster.shell("timeout 60 cat out")

    assert output == "text\n"
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED
