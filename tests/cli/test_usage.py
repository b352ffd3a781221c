"""Options, their values, and wrong use."""

import importlib.metadata
import re
from pathlib import Path

import attrs
import click
import pytest

import cerulean_async
from cerulean_async import JobDescription
from cerulean_async.cli import main
from cerulean_async.cli.commands.run import run
from cerulean_async.cli.options import parse_duration


@pytest.fixture
def here(folder, shell_in):
    return shell_in(folder, "direct", state_directory=folder / "state")


async def test_help_and_version_load_nothing_heavy(here):
    assert (await here("--version")).stdout == f"cerulean {importlib.metadata.version('cerulean-async')}\n"
    assert cerulean_async.__version__ == importlib.metadata.version("cerulean-async")
    result = await here.as_a_process("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "  campaign " in result.stdout
    loaded = set(re.findall(r"\| +([\w.]+)$", result.stderr, re.MULTILINE))
    assert "click" in loaded
    assert not loaded & {"rich", "yaml", "asyncssh", "sqlite3", "cerulean_async.campaigns"}


async def test_connection_options_work_on_either_side_and_beat_the_environment(here, folder):
    options = ["--on", "direct", "--state-directory", folder / "chosen"]
    misleading = {"CERULEAN_ON": "nonsense"}
    await here(*options, "run", "true", env=misleading)
    assert len(await here.json("--on", "nonsense", "status", *options, env=misleading)) == 1
    assert await here.json("status") == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["stats"], "No such command"),
        (["status", "--on", "pbs://alpha"], "--on: must be SCHEDULER"),
        (["status", "--set", "command_timeout"], "write NAME=VALUE"),
        (["status", "--set", "command_timeout=0"], "command_timeout: must be more than 0"),
        (["status", "--set", "gpu_resource=gpu"], "is no setting of direct, which has poll_interval"),
        (["run"], "Missing argument"),
        (["run", "--time", "30", "true"], "30 needs a unit"),
        (["run", "--time", "0", "true"], "--time: must be more than 0"),
        (["run", "--memory", "4", "true"], "4 needs a unit"),
        (["run", "--env", "NOT_SET_HERE", "true"], "is not set here"),
        (["submit", "--after", "", "true"], "--after: "),
        (["submit", ""], "The command is empty"),
        (["submit", "--env", "A-B=1", "true"], "--env: 'A-B' is not a valid variable name"),
        (["status", "--on", "direct+ssh://ada:secret@localhost"], "it is asked for on the terminal"),
        (["status", "no id"], "Error: 'no id' is"),
        (["wait"], "Name a job"),
        (["logs", "1", "2"], "one job at a time"),
        (["prune", "1", "--older-than", "0"], "Either name jobs or"),
        (["logs", "--key", "none"], "no job has the key 'none'"),
        (["prune"], "--older-than"),
        (["run", "--memory-per-cpu", "4", "true"], "4 needs a unit"),
        (["run", "--memory-per-cpu", "1G", "--memory", "1G", "true"], "--memory"),
        (["run", "--time", "1m", "--warn-before", "2m", "true"], "--warn-before: "),
        (["run", "--requeue-on", "x", "true"], "'x' is not a valid integer"),
        (["run", "--requeue-on", "137", "true"], "--requeue-on: 137 cannot be told"),
        (["run", "--script", "job.sh", "--time", "1m"], "--time does not go with a batch script"),
        (["run", "--script", "a", "--remote-script", "b"], "either --script or"),
        (["run", "--script", ""], "name is empty"),
        (["status", "1", "--active"], "name no job"),
        (["status", "--all-clusters", "--on", "direct"], "contradict"),
        (["cancel"], "Name a job"),
        (["cancel", "1", "--all"], "Name a job"),
        (["cancel", "--all", "--name", "a"], "either --name or --all"),
        (["cancel", "--name", ""], "it is empty"),
        (["cancel", "1", "--foreign"], "--foreign goes with"),
        (["hold"], "Name a job"),
        (["signal", "1", "9"], "must be a signal's name: '9' is none of HUP"),
        (["signal", "USR1"], "Name a job"),
        (["forward", "80"], "Name one job"),
        (["forward", "1", "70000"], "not in the range"),
    ],
)
async def test_wrong_use_exits_with_2_and_names_the_cause(here, words, cause):
    result = await here(*words, code=2)
    assert cause in result.stderr
    assert result.stdout == ""


async def test_doctor_takes_a_bad_option_for_wrong_use_and_not_for_a_failed_check(here):
    result = await here("doctor", "--queue", "a b", code=2)
    assert "--queue: 'a b' is not" in result.stderr
    assert "FAILED" not in result.stdout


async def test_without_a_cluster_nothing_is_guessed(folder, shell_in):
    assert "CERULEAN_ON" in (await shell_in(folder)("run", "true", code=2)).stderr


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "90s": 90,
        "10m": 600,
        "2h": 7200,
        "7d": 604800,
        "1w": 604800,
        "1.5h": 5400,
        "1h30m": 5400,
        "0": 0,
        "1h 30min": 5400,
        " 2 Hours ": 7200,
        "7D": 604800,
        "1:30:00": 5400,
        "48:00:00": 172800,
        "2-12:00:00": 216000,
    }.items(),
)
def test_durations_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["30", "1.5", "1:30", "2-12", "1h30", "1M", "1mo", "1,5h", "-5m", "1:75:00", "", "h"])
def test_a_duration_that_is_ambiguous_or_malformed_is_refused(text):
    with pytest.raises(click.BadParameter):
        parse_duration(text)


@pytest.mark.parametrize("ending", ["s", ":00:00"])
def test_a_duration_too_long_for_a_float_is_refused(ending):
    with pytest.raises(click.BadParameter):
        parse_duration("9" * 400 + ending)


def test_every_field_of_a_description_has_an_option():
    assert attrs.fields_dict(JobDescription).keys() - {option.name for option in run.params} == {"command", "arguments"}


def test_the_reference_names_every_option():
    reference = (Path(__file__).parents[2] / "docs/command.md").read_text()
    context = click.Context(main)
    commands = [main.get_command(context, name) for name in main.list_commands(context) if name != "campaign"]
    commands += main.get_command(context, "clusters").commands.values()
    flags = {flag for command in commands for option in command.params for flag in option.opts if flag[0] == "-"}
    assert flags - set(re.findall(r"-[\w-]+", reference)) == set()
