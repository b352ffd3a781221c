"""Descriptions as people really write them."""

import numpy as np
import pytest

from cerulean_async import FunctionPool, InvalidInputError, JobDescription, LocalTerminal, connect
from cerulean_async.jobs.spec import snapshot
from cerulean_async.schedulers.dialects.options.directives import split
from cerulean_async.schedulers.dialects.slurm.dialect import Slurm


@pytest.mark.parametrize(
    "command", ["echo;", "echo &", "echo |", "echo &&\n", "echo # why", "echo\n# done", "echo \\\n", "cat <<'E'\nx\nE"]
)
async def test_a_command_that_would_run_or_drop_its_arguments_is_refused(command):
    assert snapshot(JobDescription(command=command)).command == command.strip()
    with pytest.raises(InvalidInputError, match=r"^command: ends in"):
        snapshot(JobDescription(command=command, arguments=["true"]))
    with pytest.raises(InvalidInputError, match=r"^command: ends in"):
        await LocalTerminal().run(command, ["true"])
    with pytest.raises(InvalidInputError, match=r"^python: ends in"):
        FunctionPool(connect("direct"), python=command)


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("echo \\;", ";"),
        ("echo ' # ;'", " # ;"),
        ('echo "\\" #" a#b ${#BASH_SUBSHELL}', '" # a#b 1'),
        ("echo $'\\' #'", "' #"),
        ("# it's first\ntrue; echo a", "a"),
        ("cat <<E >/dev/null\nx\nE\necho a", "a"),
    ],
)
async def test_what_only_looks_like_an_ending_takes_arguments(command, output):
    async with LocalTerminal() as terminal:
        assert (await terminal.run(command, ["last"])).stdout == f"{output} last\n"


async def test_crlf_ends_a_line_of_code_and_stays_in_data(tmp_path):
    job = JobDescription(
        setup="A=1\r\nB=2\r\n", command="true\r\nprintf '%s|' $A $B\r\n", arguments=["\r\n"], working_directory=tmp_path
    )
    async with connect("direct", prefix="true\r\ntrue\r\n", state_directory=tmp_path) as scheduler:
        job_id = await scheduler.submit(job)
        assert "".join([text async for text in scheduler.follow(job_id, offset=np.int64(0))]) == "1|2|\r\n|"


def test_numpy_numbers_are_numbers():
    resources = snapshot(JobDescription(command="true", time_reserved=np.int64(60), memory=np.float32(1.5))).resources
    assert (resources.time_reserved, resources.memory) == (60, 2)
    with pytest.raises(InvalidInputError, match="time_reserved"):
        snapshot(JobDescription(command="true", time_reserved=np.timedelta64(5, "m")))


def test_an_iterator_serves_every_submit():
    job = JobDescription(command="echo", arguments=map(str, range(2)))
    assert snapshot(job).arguments == snapshot(job).arguments == ("0", "1")


def test_a_set_is_sorted_or_where_order_matters_refused():
    assert snapshot(JobDescription(command="true", exclude_nodes=set("hgfedcba"))).resources.exclude_nodes == (
        *"abcdefgh",
    )
    with pytest.raises(InvalidInputError, match="arguments: is a set"):
        snapshot(JobDescription(command="echo", arguments={"a", "b"}))


def test_native_options_may_be_pasted_from_a_job_script():
    head = "#!/bin/bash\n#SBATCH --qos=long # it's slow\n##SBATCH --hold\n  #SBATCH -L a:1\n#SBATCH -A 'x #1'"
    assert split(head, Slurm.syntax).texts == ("--qos=long", "-L", "a:1", "-A", "x #1")
