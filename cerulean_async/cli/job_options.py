"""The options that describe a job, for `run` and `submit`. Each has the name of its field in `JobDescription`."""

import os
import posixpath
import re
from typing import Any

import click

from cerulean_async.cli.options import parse_duration, together
from cerulean_async.jobs import Fallback, JobDescription, units
from cerulean_async.schedulers.scheduler import Scheduler
from cerulean_async.terminals import LocalTerminal


def _parse_memory(text: str) -> str:
    """Refuse a bare number. The library would read it as megabytes, which `--memory 4` hardly means."""
    size = text.strip()
    if re.fullmatch(units.NUMBER, size):
        raise click.BadParameter(f"{size} needs a unit, as in {size}M or {size}G")
    return size


def _parse_variables(context: click.Context, option: click.Parameter, settings: tuple[str, ...]) -> dict[str, str]:
    """Read each `NAME=VALUE`. A `NAME` alone takes its value from this process."""
    variables = {}
    for name, equals, value in (setting.partition("=") for setting in settings):
        if not equals and name not in os.environ:
            raise click.BadParameter(f"{name!r} is not set here; export it, or write NAME=VALUE")
        variables[name] = value if equals else os.environ[name]
    return variables


def _parse_list(context: click.Context, option: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    """Split at commas. Empty items stay, to be refused: `--after "$ID"` with no ID must not start the job at once."""
    return [item.strip() for items in lists for item in items.split(",")]


_COUNT: dict[str, Any] = {"type": int, "metavar": "N"}
_LIST: dict[str, Any] = {"multiple": True, "callback": _parse_list}

OPTIONS_END_AT_THE_COMMAND = {"allow_interspersed_args": False}
"""Click's `context_settings` by which all that follows the job's program belongs to that program."""

queue_options = together(
    click.option("-q", "--queue", "queue_name", metavar="NAME", help="The queue or partition."),
    click.option("-A", "--account", metavar="NAME", help="The account to charge."),
    click.option(
        "--extra",
        "extra_scheduler_options",
        multiple=True,
        metavar="CODE",
        help="The scheduler's own options, or a submit line.",
    ),
)
"""The options without which a site may refuse any job. `doctor` takes them too."""

job_options = together(
    click.argument("words", nargs=-1, required=True, metavar="-- COMMAND [ARGUMENT]..."),
    click.option("-k", "--key", metavar="KEY", help="The same key gives the same job, never a second."),
    click.option("-n", "--name", metavar="NAME", help="A label. Default: the program's name."),
    click.option(
        "-t", "--time", "time_reserved", type=parse_duration, metavar="DURATION", help="Such as 90s, 2h or 1:30:00."
    ),
    click.option("-m", "--memory", type=_parse_memory, metavar="SIZE", help="For each node, such as 512M or 4G."),
    click.option("-c", "--cpus", "cpus_per_process", **_COUNT, help="CPUs for each process."),
    click.option("--gpus", "gpus_per_node", **_COUNT, help="GPUs on each node."),
    click.option("--nodes", "num_nodes", **_COUNT, help="How many nodes."),
    click.option("--processes", "mpi_processes_per_node", **_COUNT, help="MPI processes on each node."),
    click.option("--launcher", metavar="NAME", help="Start it on all slots, with mpirun or srun."),
    queue_options,
    click.option("--include-nodes", **_LIST, metavar="HOSTS", help="Run only on these."),
    click.option("--exclude-nodes", **_LIST, metavar="HOSTS", help="Never run on these."),
    click.option("--after", **_LIST, metavar="JOBS", help="Jobs that must succeed first."),
    click.option(
        "-e",
        "--env",
        "environment",
        multiple=True,
        callback=_parse_variables,
        metavar="NAME[=VALUE]",
        help="Set a variable, or pass on its value from here.",
    ),
    click.option("--setup", multiple=True, metavar="CODE", help="Bash to run first, such as `module load`."),
    click.option("-C", "--directory", "working_directory", metavar="DIR", help="Where it runs, on the cluster."),
    click.option("--stdin", "stdin_file", metavar="FILE", help="Its input, a file on the cluster."),
    click.option("--stdout", "stdout_file", metavar="FILE", help="Its output. Default: in the job's record."),
    click.option("--stderr", "stderr_file", metavar="FILE", help="Its errors. Default: in the job's record."),
    click.option("--system-out", "system_out_file", metavar="FILE", help="The scheduler's own output."),
    click.option("--system-err", "system_err_file", metavar="FILE", help="The scheduler's own errors."),
    click.option("--rerunnable", is_flag=True, help="It may start again after a node failure."),
    click.option("--email", "notify_email", metavar="ADDRESS", help="Where the scheduler mails a failure."),
)


def describe_job(scheduler: Scheduler, words: tuple[str, ...], fields: dict[str, Any]) -> JobDescription:
    """Build the description from the command's `words` and the values of `job_options`."""
    program, *arguments = words
    if not program:
        raise click.UsageError("The command is empty.")
    description = JobDescription(command=_quote_program(program), arguments=arguments, **fields)
    description.name = description.name or Fallback(posixpath.basename(program))
    directory = description.working_directory
    # On this machine, a relative path means what it does to any other command. An empty one stays, to be refused.
    if isinstance(scheduler.terminal, LocalTerminal) and directory != "":
        path = os.path.abspath(os.path.expanduser(directory or "."))
        description.working_directory = path if directory else Fallback(path)
    return description


def _quote_program(program: str) -> str:
    """Quote all but a leading `~/`. `shlex.quote` would leave `time` a keyword, and `a=b` an assignment."""
    home = "~/" if program.startswith("~/") else ""
    escaped = program.removeprefix(home).replace("'", "'\\''")
    return f"{home}'{escaped}'"
