"""The options that describe a job, for `run` and `submit`. Each has the name of its field in `JobDescription`."""

import contextlib
import os
import posixpath
import re
from pathlib import Path
from typing import Any

import attrs
import click
from click.core import ParameterSource

from cerulean_async.cli import output
from cerulean_async.cli.options import parse_duration, together
from cerulean_async.errors import InvalidInputError
from cerulean_async.files.path import RemotePath
from cerulean_async.jobs import Fallback, JobDescription, units
from cerulean_async.schedulers.dialects.options.directives import prefix_of
from cerulean_async.schedulers.scheduler import Scheduler
from cerulean_async.terminals import LocalTerminal

_SCRIPT_HEAD = 8192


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


def _parse_codes(context: click.Context, option: click.Parameter, lists: tuple[str, ...]) -> list[int]:
    return [click.INT(item, option, context) for item in _parse_list(context, option, lists)]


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
    click.argument("words", nargs=-1, metavar="-- COMMAND [ARGUMENT]..."),
    click.option(
        "--script",
        type=click.Path(readable=False),
        metavar="FILE",
        help="Submit this batch script, with the words after -- as its arguments.",
    ),
    click.option("--remote-script", metavar="FILE", help="The same, for a script that is on the cluster."),
    click.option("-k", "--key", metavar="KEY", help="The same key gives the same job, never a second."),
    click.option("-n", "--name", metavar="NAME", help="A label. Default: the program's name."),
    click.option(
        "-t", "--time", "time_reserved", type=parse_duration, metavar="DURATION", help="Such as 90s, 2h or 1:30:00."
    ),
    click.option("-m", "--memory", type=_parse_memory, metavar="SIZE", help="For each node, such as 512M or 4G."),
    click.option("--memory-per-cpu", type=_parse_memory, metavar="SIZE", help="In place of --memory."),
    click.option("-c", "--cpus", "cpus_per_process", **_COUNT, help="CPUs for each process."),
    click.option("--gpus", "gpus_per_node", **_COUNT, help="GPUs on each node."),
    click.option("--gpu-type", metavar="NAME", help="Their model, such as a100."),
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
    click.option(
        "-C", "--directory", "working_directory", metavar="DIR", help="Where it runs, on the cluster. Quote a ~/."
    ),
    click.option("--stdin", "stdin_file", metavar="FILE", help="Its input, a file on the cluster."),
    click.option("--stdout", "stdout_file", metavar="FILE", help="Its output. Default: in the job's record."),
    click.option("--stderr", "stderr_file", metavar="FILE", help="Its errors. Default: in the job's record."),
    click.option("--input-file", "input_files", multiple=True, metavar="PATH", help="A file or folder that it reads."),
    click.option("--output-file", "output_files", multiple=True, metavar="PATH", help="One that it must make."),
    click.option("--system-out", "system_out_file", metavar="FILE", help="The scheduler's own output."),
    click.option("--system-err", "system_err_file", metavar="FILE", help="The scheduler's own errors."),
    click.option("--rerunnable", is_flag=True, help="It may start again after a node failure."),
    click.option("--hold", is_flag=True, help="It waits for `cerulean release`."),
    click.option(
        "--warn-before", type=parse_duration, metavar="DURATION", help="Send SIGUSR1 so long before --time is up."
    ),
    click.option(
        "--requeue-on",
        multiple=True,
        callback=_parse_codes,
        metavar="CODES",
        help="Exit codes that put it back in the queue.",
    ),
    click.option("--max-requeues", **_COUNT, help="How often they may. Default: 100."),
    click.option("--email", "notify_email", metavar="ADDRESS", help="Where the scheduler mails a failure."),
)


@attrs.frozen
class JobRequest:
    """What `job_options` ask for: a command with its fields, or a batch script."""

    words: tuple[str, ...]
    key: str | None
    script: str | None
    remote_script: str | None
    fields: dict[str, Any]

    @classmethod
    def from_options(cls, given: dict[str, Any]) -> "JobRequest":
        """Take the values of `job_options`, and refuse those that do not go together."""
        fields = dict(given)
        request = cls(fields.pop("words"), fields.pop("key"), fields.pop("script"), fields.pop("remote_script"), fields)
        if request.is_script:
            request._check_script_options()
        elif not request.words:
            raise click.UsageError("Missing argument: give a command after --, or a batch script with --script.")
        elif not request.words[0]:
            raise click.UsageError("The command is empty.")
        else:
            _note_batch_script(request.words[0])
        return request

    @property
    def is_script(self) -> bool:
        return self.script is not None or self.remote_script is not None

    def _check_script_options(self) -> None:
        if self.script is not None and self.remote_script is not None:
            raise click.UsageError("Pass either --script or --remote-script.")
        if not (self.script or self.remote_script):
            raise click.UsageError("The script's name is empty.")
        context = click.get_current_context()
        for option in context.command.params:
            is_field = option.name in self.fields and option.name != "working_directory"
            if is_field and context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE:
                raise click.UsageError(
                    f"{option.opts[-1]} does not go with a batch script, which says what it needs in its own lines. "
                    "Arguments for the script go after --."
                )

    async def submit(self, scheduler: Scheduler) -> list[str]:
        """Submit it, and return the id of each job that it makes."""
        directory = _working_directory(scheduler, self.fields["working_directory"])
        if not self.is_script:
            program, *arguments = self.words
            description = JobDescription(command=_quote_program(program), arguments=list(arguments), **self.fields)
            description.name = description.name or Fallback(posixpath.basename(program))
            description.working_directory = directory
            return [await scheduler.submit(description, key=self.key)]
        script: Path | RemotePath = Path(self.script or "")
        if remote := self.remote_script:
            start = "" if remote.startswith("~/") else directory or ""
            script = RemotePath(scheduler.terminal, posixpath.join(start, remote))
        try:
            return await scheduler.submit_script(script, self.words, working_directory=directory, key=self.key)
        except InvalidInputError as error:
            if remote and error.field == "script":
                raise InvalidInputError("remote_script", error.problem) from None
            raise


def _note_batch_script(program: str) -> None:
    """Users of sbatch leave out `--script`. It is only a note, as the cluster may have a program of that name."""
    if not os.path.isfile(program):
        return
    with contextlib.suppress(OSError), open(program, encoding="utf-8", errors="replace") as file:
        if prefix := next(filter(None, map(prefix_of, file.read(_SCRIPT_HEAD).splitlines())), None):
            output.note(
                f"{program} is taken as a command, so it is not sent and its {prefix} lines have no "
                "effect. To submit it as a batch script, put --script before it."
            )


def _working_directory(scheduler: Scheduler, given: str | None) -> str | None:
    """On this machine, a relative path means what it does to any other command. An empty one stays, to be refused."""
    if not isinstance(scheduler.terminal, LocalTerminal) or given == "":
        return given
    path = os.path.abspath(os.path.expanduser(given or "."))
    return path if given else Fallback(path)


def _quote_program(program: str) -> str:
    """Quote all but a leading `~/`. `shlex.quote` would leave `time` a keyword, and `a=b` an assignment."""
    home = "~/" if program.startswith("~/") else ""
    escaped = program.removeprefix(home).replace("'", "'\\''")
    return f"{home}'{escaped}'"
