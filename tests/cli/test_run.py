"""`cerulean run` and `cerulean submit`."""

import asyncio
import os
import signal

import pytest

from cerulean_async import Outcome
from tests.cli.shell import GATED, finish
from tests.kit.relay import Relay
from tests.kit.waiting import until

AWKWARD = ["", "two words", "$(touch hacked)", "it's", "*", "~", "a\nb", "--on", "--", "-h", "Lübeck", "\udcff\udcfe"]


async def only_outcome(scheduler):
    (job,) = await scheduler.list_jobs()
    return (await scheduler.wait(job.job_id)).outcome


@pytest.mark.on("direct+ssh")  # The contract suite shows that every scheduler passes words and output on unchanged.
async def test_words_and_output_pass_byte_for_byte_and_the_code_is_the_jobs(cerulean):
    script = 'printf "%s\\0" "$@"; echo trouble >&2; exit 7'
    result = await cerulean.as_a_process("run", "--", "bash", "-c", script, "bash", *AWKWARD, code=7)
    assert result == ("".join(f"{word}\0" for word in AWKWARD), "trouble\n")


@pytest.mark.on("direct")
async def test_the_program_is_data_too_and_on_this_machine_is_found_from_here(cerulean, cluster):
    (program := cluster.folder / "it's a $program").write_text('#!/bin/sh\necho "$1"\n')
    program.chmod(0o755)
    assert (await cerulean("run", f"./{program.name}", "--time")).stdout == "--time\n"
    assert "bash -c" in (await cerulean("run", "--", "touch made; true", code=127)).stderr
    await cerulean("run", "--", "a=b", "touch", "made", code=127)
    assert not (cluster.folder / "made").exists()


@pytest.mark.on("slurm+ssh")
async def test_options_reach_the_scheduler_and_the_job(cerulean, cluster):
    (cluster.folder / "input").write_text("fed\n")
    script = 'echo "$SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $A $SECRET $B $PWD"; cat >&2'
    options = ["-t", "1h30m", "-m", "64M", "-c", "2", "-n", "sized", "-k", "k", "-C", cluster.folder]
    options += ["-e", "A=x=y,z", "-e", "SECRET", "--setup", "B=1", "--setup", "export B", "--stdin", "input"]
    options += ["--stdout", "log", "--stderr", "log", "--extra=--comment=one", "--extra=--nice=1"]
    result = await cerulean("run", *options, "--", "bash", "-c", script, env={"SECRET": "s3"})
    assert result == (f"2 64 x=y,z s3 1 {cluster.folder}\nfed\n", "")
    (job,) = await cerulean.json("status", "--key", "k")
    assert (job["name"], job["time_reserved"], job["stdout_file"]) == ("sized", 5400, f"{cluster.folder}/log")
    assert "It used <1% of its time" in (await cerulean("status", "--key", "k")).stdout


@pytest.mark.on("gridengine+ssh")
async def test_settings_reach_the_scheduler_and_a_typed_one_beats_the_variable(cerulean, cluster):
    env = {"CERULEAN_SET": "command_timeout=90 parallel_environment=threads"}
    assert '"threads" does not exist' in (await cerulean("submit", "--cpus", "2", "true", env=env, code=1)).stderr
    await cerulean("--set", "parallel_environment=smp", "run", "--cpus", "2", "true", env=env)

    stage = "{name: a, command: 'true', params: {i: [1]}, resources: {cpus: 2}}"
    (cluster.folder / "sweep.yaml").write_text(f"jobs: [{stage}]")
    assert '"threads" does not exist' in (await cerulean("campaign", "run", "sweep.yaml", env=env, code=1)).stdout


@pytest.mark.on("direct")
async def test_an_ending_that_the_command_did_not_choose_is_explained(cerulean):
    parent = await cerulean.submit("false")
    orphan = await cerulean("run", "--after", parent, "true", code=1)
    late = await cerulean("run", "--time", "1s", "sleep", "100", code=143)
    unready = await cerulean("run", "--setup", "false", "true", code=1)
    assert f"DEPENDENCY_FAILED: job {parent} did not succeed" in orphan.stderr
    assert "TIMEOUT: it went over its time limit" in late.stderr
    assert "START_FAILURE" in unready.stderr


@pytest.mark.on("direct")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_a_signal_cancels_the_job(cerulean, scheduler, number):
    async with cerulean.start("run", *GATED) as process:
        assert await process.stdout.readline() == b"begun\n"
        process.send_signal(number)
        assert "Cancelled job" in (await finish(process, 128 + number)).stderr
    assert await only_outcome(scheduler) is Outcome.CANCELLED


@pytest.mark.on("slurm+ssh")
async def test_a_terminal_is_told_why_the_job_waits_and_ctrl_c_takes_it_out_of_the_queue(cerulean, scheduler):
    async with cerulean.on_a_terminal("run", "--extra=--hold", "true") as screen:
        await screen.answer("is WAITING: JobHeldUser", "\x03")
        assert await screen.process.wait() == 130
    assert await only_outcome(scheduler) is Outcome.CANCELLED


@pytest.mark.on("direct")
async def test_a_job_with_a_key_outlives_ctrl_c_and_is_picked_up_again(cerulean, cluster):
    async with cerulean.start("run", "--key", "k", *GATED) as process:
        assert await process.stdout.readline() == b"begun\n"
        process.send_signal(signal.SIGINT)
        assert "goes on" in (await finish(process, 130)).stderr
    await cluster.open_gate()
    assert (await cerulean("run", "--key", "k", *GATED)).stdout == "begun\nover\n"
    assert await cluster.read("reached") == "\n"
    assert "prune --key" in (await cerulean("submit", "--key", "k", "true", code=2)).stderr


@pytest.mark.on("direct")
async def test_a_closed_pipe_ends_the_command_quietly_and_cancels_the_job(cerulean, scheduler):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        for words in (["run", *GATED], ["status"]):
            async with cerulean.start(*words, stdout=closed) as process:
                complaints = await process.stderr.read()
                assert await process.wait() == 141
            assert complaints == b"" or complaints.startswith(b"cerulean: Cancelled job")
            assert complaints.count(b"\n") <= 1
    assert await only_outcome(scheduler) is Outcome.CANCELLED


@pytest.mark.on("direct")
async def test_a_reader_that_never_reads_does_not_keep_a_signal_from_working(cerulean, cluster, scheduler):
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as pager, open(writer, "wb") as pipe:
        job = ["bash", "-c", 'head -c 500000 /dev/zero; exec "$@"', "bash", *GATED]
        async with cerulean.start("run", *job, stdout=pipe) as process:
            await until((cluster.folder / "reached").exists)
            await asyncio.to_thread(pager.read, 1)
            process.terminate()
            assert await process.wait() == 143
    assert await only_outcome(scheduler) is Outcome.CANCELLED


@pytest.mark.on("direct+ssh")
async def test_an_outage_is_one_plain_line_and_loses_no_output(cerulean, cluster):
    with Relay() as relay:
        route = ["--on", f"direct+ssh://{relay.alias}", "--ssh-config", relay.ssh_config]
        async with cerulean.start(*route, "run", "-C", cluster.folder, *GATED) as process:
            assert await process.stdout.readline() == b"begun\n"
            relay.refuse()
            relay.cut()
            await until(lambda: relay.refused >= 2)
            await cluster.open_gate()
            relay.refuse(False)
            result = await finish(process, 0)
    assert result.stdout == "over\n"
    (warning,) = result.stderr.splitlines()
    assert warning.startswith("cerulean: Still ")


@pytest.mark.on("direct")
async def test_an_output_that_was_not_made_is_named(cerulean):
    result = await cerulean("run", "--input-file", ".", "--output-file", "result", "--", "true", code=1)
    assert "did not make its output result" in result.stderr
