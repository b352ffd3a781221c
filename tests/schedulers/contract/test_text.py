"""The one quoting rule: code is code, and everything else arrives byte for byte."""

import asyncio
import base64
from pathlib import PurePosixPath

import pytest

from cerulean_async import JobDescription, Outcome
from tests.kit.clusters import CHEAPEST_ROUTE, CHEAPEST_SSH_ROUTE, EVERY_WAY_TO_START

AWKWARD = [
    "",
    " two  words ",
    'it\'s "quoted"',
    "a,b:c;d=e",
    "line\nbreak\r\n",
    "$(touch injected) `touch injected` $HOME ${HOME} !!",
    "$(Process) $$(OpSys) %j %% $JOB_ID",
    "back\\slash\\",
    "\n#SBATCH --hold\n#PBS -h\n#$ -h\nqueue 2\n",
    "* ? [a] ~ {a,b} # -n",
    "é漢🙂\t\x01\x1b\x7f",
    "\udcff\udcfe",
]


async def read_words(cluster, path):
    data = base64.b64decode(await cluster.shell("base64 <", path))
    return data.decode(errors="surrogateescape").split("\0")[:-1]


@pytest.mark.on(*EVERY_WAY_TO_START)
async def test_awkward_text_arrives_byte_for_byte(cluster, scheduler):
    odd = "".join(AWKWARD[1:]).replace("/", "")[:200]
    directory = cluster.folder / odd
    await cluster.shell("mkdir --", directory)
    await cluster.shell("cat >", directory / "in put$x", stdin="from stdin\0")
    variables = {f"VALUE_{number}": value for number, value in enumerate(AWKWARD)}
    script = "cat; printf '%s\\0' \"$PWD\" " + " ".join(f'"${name}"' for name in variables)
    info = await scheduler.run(
        JobDescription(
            name=odd,
            command=script,
            arguments=[*AWKWARD, 7, 1.5, PurePosixPath("a b")],
            environment=variables,
            working_directory=directory,
            stdin_file="in put$x",
            stdout_file=f"new %j/{odd}",
            stderr_file="-err\n",
        ),
        key=odd,
    )
    assert (info.outcome, info.name, info.key) == (Outcome.SUCCEEDED, odd, odd)
    assert (info.stdout_file, info.stderr_file) == (f"{directory}/new %j/{odd}", f"{directory}/-err\n")
    words = await read_words(cluster, info.stdout_file)
    assert words == ["from stdin", str(directory), *AWKWARD, *AWKWARD, "7", "1.5", "a b"]
    assert await cluster.shell("find . -name injected") == ""


async def test_any_name_will_do(cluster, scheduler):
    names = ["1st", "-a", "NONE", "a/b c", "é", "x" * 2000, "\n1|RUNNING|\n", "<&>"]
    infos = await asyncio.gather(*(scheduler.run(cluster.job("true", name=name)) for name in names))
    assert [(info.name, info.outcome) for info in infos] == [(name, Outcome.SUCCEEDED) for name in names]


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_a_path_as_command_is_one_word(cluster, scheduler):
    await cluster.shell("cat >'my $tool'; chmod +x 'my $tool'", stdin='#!/bin/sh\necho "ran with $1"\n')
    info = await scheduler.run(cluster.job(PurePosixPath("./my $tool"), "a b"))
    assert await cluster.read(info.stdout_file) == "ran with a b\n"


async def test_a_job_starts_from_the_login_then_setup_then_environment(cluster, scheduler):
    await cluster.shell("cat >lenient.sh", stdin="false\ndeclare -x SOURCED=yes\n")
    job = JobDescription(
        command='greet; echo "$A $B $SOURCED $PWD $HOME $(umask)"; type -P ls >/dev/null',
        setup=f"set -u\nexport A=setup B=setup\ngreet() {{ echo hello; }}\n. {cluster.folder}/lenient.sh",
        environment={"B": "environment"},
    )
    home, umask = (await cluster.shell("echo ~; umask")).split()
    info = await scheduler.run(job)
    assert info.outcome is Outcome.SUCCEEDED
    assert await cluster.read(info.stdout_file) == f"hello\nsetup environment yes {home} {home} {umask}\n"


@pytest.mark.on(CHEAPEST_SSH_ROUTE)
async def test_a_leading_tilde_is_the_remote_home(cluster, scheduler):
    home = (await cluster.shell("echo ~")).strip()
    way_back = "/".join([".."] * home.count("/")) + str(cluster.folder)
    info = await scheduler.run(JobDescription(command="pwd", working_directory="~", stdout_file=f"~/{way_back}/out"))
    assert info.outcome is Outcome.SUCCEEDED
    assert await cluster.read("out") == f"{home}\n"


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_output_replaces_an_older_file_and_both_streams_can_share_one(cluster, scheduler):
    await cluster.shell("echo older >both")
    await scheduler.run(cluster.job("echo 1; echo 2 >&2; echo 3", stdout_file="both", stderr_file="both"))
    assert await cluster.read("both") == "1\n2\n3\n"


async def test_the_system_files_get_the_streams_that_have_no_file(cluster, scheduler):
    job = cluster.job("echo out; echo err >&2", stderr_file="err", system_out_file="new/o%j", system_err_file="new/e")
    info = await scheduler.run(job)
    assert (info.stdout_file, info.stderr_file) == (f"{cluster.folder}/new/o%j", f"{cluster.folder}/err")
    output = await cluster.read("new/o%j")
    if cluster.kind == "lsf":  # It adds its report on the job to that file.
        output = "".join(line for line in output.splitlines(keepends=True) if line in ("out\n", "err\n"))
    assert (output, await cluster.read("err")) == ("out\n", "err\n")
    assert "err" not in (await cluster.read("new/e")).splitlines()


@pytest.mark.on("direct+ssh", "slurm+ssh", "condor+ssh", "gridengine+ssh")
async def test_the_state_directory_may_have_an_awkward_name(cluster):
    scheduler = cluster.connect(state_directory=cluster.folder / "it's %j é:#")
    parent = await scheduler.submit(cluster.job("true"))
    info = await scheduler.run(cluster.job("echo fine", after=[parent]))
    assert await cluster.read(info.stdout_file) == "fine\n"
