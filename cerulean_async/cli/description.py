"""A `JobDescription` from the command line. Each option's parameter has the name of its field."""

import os
import posixpath
from collections.abc import Sequence
from typing import Any

import click

from cerulean_async.cli.options import together
from cerulean_async.cli.values import read_duration, read_list, read_size, read_variables
from cerulean_async.jobs.description import Fallback, JobDescription
from cerulean_async.schedulers.scheduler import Scheduler
from cerulean_async.terminals.local import LocalTerminal

_COUNT: dict[str, Any] = {"type": int, "metavar": "N"}
_LIST: dict[str, Any] = {"multiple": True, "callback": read_list}

placement_options = together(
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

job_options = together(
    click.argument("words", nargs=-1, required=True, metavar="-- COMMAND [ARGUMENT]..."),
    click.option("-k", "--key", metavar="KEY", help="The same key gives the same job, never a second."),
    click.option("-n", "--name", metavar="NAME", help="A label. Default: the program's name."),
    click.option(
        "-t", "--time", "time_reserved", type=read_duration, metavar="DURATION", help="Such as 90s, 2h or 1:30:00."
    ),
    click.option("-m", "--memory", type=read_size, metavar="SIZE", help="For each node, such as 512M or 4G."),
    click.option("-c", "--cpus", "cpus_per_process", **_COUNT, help="CPUs for each process."),
    click.option("--gpus", "gpus_per_node", **_COUNT, help="GPUs on each node."),
    click.option("--nodes", "num_nodes", **_COUNT, help="How many nodes."),
    click.option("--processes", "mpi_processes_per_node", **_COUNT, help="MPI processes on each node."),
    click.option("--launcher", metavar="NAME", help="Start it on all slots, with mpirun or srun."),
    placement_options,
    click.option("--include-nodes", **_LIST, metavar="HOSTS", help="Run only on these."),
    click.option("--exclude-nodes", **_LIST, metavar="HOSTS", help="Never run on these."),
    click.option("--after", **_LIST, metavar="JOBS", help="Jobs that must succeed first."),
    click.option(
        "-e",
        "--env",
        "environment",
        multiple=True,
        callback=read_variables,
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


def describe_job(scheduler: Scheduler, words: Sequence[str], fields: dict[str, Any]) -> JobDescription:
    program, *arguments = words
    if not program:
        raise click.UsageError("The command is empty.")
    description = JobDescription(command=_as_data(program), arguments=arguments, **fields)
    description.name = description.name or Fallback(posixpath.basename(program))
    directory = description.working_directory
    # On this machine, a relative path means what it does to any other command.
    if isinstance(scheduler.terminal, LocalTerminal) and directory != "":
        path = os.path.abspath(os.path.expanduser(directory or "."))
        description.working_directory = path if directory else Fallback(path)
    return description


def _as_data(program: str) -> str:
    """`shlex.quote` would leave `time` a keyword, and `a=b` an assignment."""
    home = "~/" * program.startswith("~/")
    return home + "'" + program.removeprefix(home).replace("'", "'\\''") + "'"
