"""`Dialect`: what the engine needs of one scheduler. `messages.py` has the values that pass between the two."""

import abc
import functools
import re
from collections.abc import Collection, Sequence
from typing import ClassVar, Self

import attrs

from cerulean_async.errors import InvalidInputError, SchedulerUnavailableError, SetupError
from cerulean_async.jobs import BatchScript, JobSpec, QueueInfo, ResourceSpec, check_passable
from cerulean_async.jobs.environments import JobEnvironment
from cerulean_async.schedulers.dialects.commands import with_each
from cerulean_async.schedulers.dialects.messages import (
    WHOLE,
    Answer,
    HistoryQuery,
    JobId,
    ProbeResult,
    Reply,
    Submission,
    SubmitFailure,
)
from cerulean_async.schedulers.dialects.options.directives import FIELD, Syntax, split
from cerulean_async.schedulers.dialects.options.pasted import PastedOptions


class Dialect(abc.ABC):
    """All that is particular to one scheduler: its traits, and pairs of a command builder and its parser.

    Commands are bash text, and get one `Reply` each. A parser raises `SchedulerUnavailableError` for an answer that it
    cannot trust, and never guesses.
    """

    # Names and versions.

    name: ClassVar[str]
    """The name in URLs, in `CERULEAN_SCHEDULER` and in the folder of the records."""
    title: ClassVar[str]
    """The name in messages."""
    cluster_setting: ClassVar[str | None] = None
    """The setting that picks one of several clusters, if any. A URL may give it too, as `?SETTING=NAME`."""
    commands: ClassVar[Sequence[str]]
    """The programs that must be on `PATH`."""
    least_version: ClassVar[str] = "0"
    first_warning: ClassVar[str | None] = None
    """What every user must be told, which is logged at the first contact."""
    preamble: str = ""
    """Bash that runs after the user's prefix, before every command."""

    # Ids.

    id_pattern: ClassVar[str]
    """A pattern for an id, with the groups `number`, `index` and, optionally, `server`."""
    id_example: ClassVar[str]
    index_separator: ClassVar[str] = "_"
    """What `format_id` writes between the number of an array and the index of a task."""
    first_index: ClassVar[int] = 0
    lone_index: ClassVar[int | None] = None
    """The index of a job that is no array."""

    # Submitting.

    accepted: ClassVar[str]
    """A POSIX expression for the line that a successful submit prints. Its first group is the id."""
    failures: ClassVar[Sequence[tuple[SubmitFailure, str]]] = ()
    """Patterns in the words of a failed submit, tried in order. If none matches, it was refused."""
    own_limits: ClassVar[str] = "(?!)"
    """Among the words for a full queue, a pattern for the limits that only the user's own jobs count towards."""
    syntax: ClassVar[Syntax | None] = None
    """How it reads directive lines, if its native options are the words of a command line."""
    launchers: ClassVar[Sequence[str]] = ("mpirun",)
    index_outside_arrays: ClassVar[str] = "0"
    """What it puts for a task's index in the name of an output file, if the job is no array."""
    names_files_in_folders: ClassVar[bool] = False
    """Whether a native option for an output file may name a folder, in which the file gets a default name."""
    empties_files_on_restart: ClassVar[bool] = False
    """Whether it cannot append to its output files. For a job with several runs, job.sh then opens them instead."""
    appended_to_task_files: ClassVar[str] = ""
    """What it adds to the names of the output files of an array's task, even to a name that it was given."""
    unsafe_in_paths: ClassVar[str] = ""
    """The body of a character class: what the scheduler would misread in the paths that it is given."""

    # Cancelling.

    cancel_program: ClassVar[str]
    """The command that cancels the jobs whose ids follow it."""
    harmless_cancel_errors: ClassVar[str] = "(?!)"
    """A pattern for each line that it may print when it fails only because a job has ended, or is unknown."""

    # Holding and signalling.

    hold_program: ClassVar[str]
    """The command that puts the user's hold on the jobs whose ids follow it."""
    release_program: ClassVar[str]
    signal_program: ClassVar[str | None] = None
    """The command that signals their batch scripts, if there is one. `{}` stands for the signal's name."""
    harmless_control_errors: ClassVar[str] = "(?!)"
    """A pattern for each line that these may print when they fail only because a job has moved on, or has no hold."""
    holds_tasks: ClassVar[bool] = True
    """If not, `hold_command` and `release_command` act on a task's whole array, and held jobs are submitted singly."""
    site_holds: ClassVar[str] = "(?!)"
    """A pattern for the reason of a hold that is not the user's, if `release_program` would try to lift it."""

    # Bash that runs inside the job.

    identity: ClassVar[str]
    """Sets `cr_native` to the submission's id, `cr_task` to the task's place from 0, and `CERULEAN_JOB_ID`.

    It also sets `cr_alias` if the scheduler's log calls the job by another id.
    """
    environment: ClassVar[JobEnvironment] = JobEnvironment("")
    """Reads a job's variables for `current_job`, once `known.py` lists it. The default knows only our own jobs."""
    hooks: ClassVar[str] = ""
    """Replaces those traits and hooks of shell/job/hooks.sh that do not fit this scheduler."""
    gate: ClassVar[str | None] = None
    """For a scheduler without dependencies: defines what shell/job/gate.sh asks for."""
    inherits_environment: ClassVar[bool] = False
    """Whether jobs get the submitter's environment. Otherwise they run the login profile."""

    # What the engine may rely on.

    is_batch_system: ClassVar[bool] = True
    """If not, the `gate` starts the tasks of an array, the `hooks` keep their time, and no job is ever run again."""
    transfers_files: ClassVar[bool] = False
    """Whether its jobs see neither the record nor the working directory, so that it carries their files."""
    unshared_advice: ClassVar[str] = ""
    """What a user can do if the nodes turn out not to see the state directory."""
    bound_to_host: ClassVar[bool] = False
    """Whether the queue can be seen only from the host that was submitted to."""
    trusts_receipts: ClassVar[bool] = True
    """False if the scheduler can fail a job whose command exited normally."""
    trusts_dependencies: ClassVar[bool] = False
    """Whether a child is sure not to run after a failed parent, so that parents need no record."""
    waits_for_whole_arrays: ClassVar[bool] = False
    """Whether a dependency on tasks names only their array."""
    accounts_cpu_time: bool = False
    """Whether `cpu_time_commands` can tell the CPU time of all of a job's nodes and steps."""
    query_pause: ClassVar[float] = 1.0
    """The least time between the queries of waiters, in the long run."""

    # Checking a job, before anything is sent.

    def unsupported(self) -> dict[str, str]:
        """Return the fields and the methods that it can never honour, each with advice."""
        return {}

    def interpret(self, spec: JobSpec) -> JobSpec:
        """Return the job with what its native options mean for its fields. `set_fields` stays as it was written."""
        options = spec.resources.extra_scheduler_options
        if not options or not self.syntax:
            return spec
        words = split(options, self.syntax).texts
        return attrs.evolve(spec, unexpanded=True) if words is None else self.interpret_words(spec, words)

    def interpret_words(self, spec: JobSpec, words: tuple[str, ...]) -> JobSpec:
        """Like `interpret`, for options that have been split into words, and expanded on the cluster if need be."""
        assert self.syntax
        warnings = split(spec.resources.extra_scheduler_options or "", self.syntax).warnings
        return _read_once(self, words).apply(attrs.evolve(spec, unexpanded=False, warnings=warnings))

    def interpret_script(self, spec: JobSpec, default_options: tuple[str, ...]) -> JobSpec:
        """Like `interpret`, for a job that `read_script` has made."""
        assert spec.script
        job = _read_once(self, (*default_options, *spec.script.options)).apply(spec)
        options = (*job.resources.options, *spec.script.passed_options)
        return attrs.evolve(job, resources=attrs.evolve(job.resources, options=options, from_script=True))

    def read_script(self, script: BatchScript) -> JobSpec:
        """Return the job that the scheduler's own command would make of a batch script."""
        raise InvalidInputError("script", f"{self.title} has no batch scripts; describe the job, and use submit")

    def default_requests_command(self, script: BatchScript) -> str | None:
        """Return bash that prints a script's `default_requests`, if `read_script` needs any."""
        return None

    def fields_in_options(self, resources: ResourceSpec) -> Collection[str]:
        """Return the fields on which the job's native options have a say, and which therefore take no default."""
        return ()

    def time_limit(self, resources: ResourceSpec) -> int | None:
        """Return the seconds that the job asks for, by its field or else by a native option."""
        return resources.time_reserved

    def queue_name(self, resources: ResourceSpec) -> str | None:
        """Return the queue that the job asks for, by its field or else by a native option."""
        return resources.queue_name

    def read_options(self, words: Sequence[str]) -> PastedOptions:
        """Read the words of native options. Raise `InvalidInputError` for one that cannot be honoured."""
        return PastedOptions(options=tuple(words))

    def check(self, spec: JobSpec) -> None:
        """Raise `InvalidInputError` for a job that this scheduler cannot run as described."""
        for field, advice in self.unsupported().items():
            if field in spec.set_fields or getattr(spec.resources, field, None):
                raise InvalidInputError(field, f"{self.title} cannot honour this; {advice}")
        if spec.launcher and spec.launcher not in self.launchers:
            raise InvalidInputError("launcher", f'{self.title} has no {spec.launcher}; use "mpirun"')
        for job_id in spec.resources.after:
            self.parse_id(job_id, "after")
        for field in ("system_out_file", "system_err_file"):
            if path := getattr(spec.resources, field):
                folder = "" if path.startswith(("/", "~/")) else spec.working_directory or ""
                self.check_path(f"{folder}/{path}", field if field in spec.set_fields else FIELD)

    def check_path(self, path: str, field: str) -> None:
        if character := re.search(f"[\\n{self.unsafe_in_paths}]", path):
            raise InvalidInputError(field, f"{self.title} cannot use a path with {character[0]!r} in it")

    # Reading and writing ids.

    def parse_id(self, text: str, field: str = "job_id") -> JobId:
        match = re.fullmatch(self.id_pattern, text, re.ASCII)
        if not match:
            raise InvalidInputError(field, f"{text[:80]!r} is not a {self.title} job id, such as {self.id_example}")
        index = self.lone_index if match["index"] is None else int(match["index"])
        return JobId(str(int(match["number"])), index, match.groupdict().get("server") or "")

    def format_id(self, job: JobId) -> str:
        return job.number if job.index in (None, WHOLE) else f"{job.number}{self.index_separator}{job.index}"

    # The probe, which is the first request to a cluster.

    @abc.abstractmethod
    def probe_commands(self) -> list[str]:
        """Return the commands that show the cluster's name, version and limits."""

    @abc.abstractmethod
    def parse_probe(self, replies: Sequence[Reply]) -> ProbeResult:
        """Read their replies. Raise `SetupError` if this is not the scheduler that was meant, or is too old."""

    def check_version(self, version: str) -> None:
        """Refuse a version below `least_version`. `parse_probe` calls this. A version with no number in it passes."""
        found = version_numbers(version)
        if found and found < version_numbers(self.least_version):
            raise SetupError(f"{self.title} {version} is too old; cerulean_async needs {self.least_version} or later")

    def configured(self, probe: ProbeResult) -> Self:
        """Return the dialect that builds and parses every command after the probe, such as one for this version.

        Return a copy, as one dialect can serve several clusters. Its traits, ids and job scripts must stay the same.
        """
        return self

    # Submitting.

    @abc.abstractmethod
    def submit_command(self, submission: Submission) -> str:
        """Return bash that submits job.sh. Whatever talks to the scheduler goes behind `cr_bounded`, for a deadline."""

    def classify(self, exit_code: int, words: str) -> SubmitFailure:
        """Say what a submit means that printed no id. One that was killed or said nothing may have made a job."""
        for failure, pattern in self.failures:
            if re.search(pattern, words, re.IGNORECASE):
                return failure
        # 124 comes from `timeout`, and the others from ABRT, KILL, SEGV and TERM, unless the command chose them.
        killed = exit_code == 124 or (exit_code in (134, 137, 139, 143) and "error" not in words.lower())
        return SubmitFailure.UNKNOWN if exit_code == 0 or killed or not words.strip() else SubmitFailure.REFUSED

    def launcher_command(self, spec: JobSpec) -> str:
        """Return the words in front of the command of a job that has a `launcher`."""
        # With no count, mpirun fills all the slots that the native options have asked for.
        return "mpirun" if spec.resources.sized_by_options else f"mpirun -np {spec.resources.processes}"

    def file_in_folder(self, folder: str, stream: str, name: str | None) -> str:
        """Return the file that a job of this name gets for its `stream`, `o` or `e`, if `names_files_in_folders`."""
        raise NotImplementedError

    def array_log(self, folder: str, rerunnable: bool) -> str | None:
        """Return where the scheduler's own output for an array goes, if its tasks must not share `log` in `folder`."""
        return None

    # Jobs that were submitted with `transfers_files`. Any dialect of their scheduler may meet them.

    confirm: ClassVar[str] = ""
    """Defines `cr_confirm TAG ID`, which lets the owner start if the submit command left a file `unconfirmed`."""

    def withdraw_command(self, queries: Sequence[HistoryQuery]) -> str:
        """Return bash that removes those of the jobs that have not started."""
        raise NotImplementedError

    def parse_withdrawn(self, reply: Reply, queries: Sequence[HistoryQuery]) -> set[JobId]:
        """Return the jobs that have gone, and that certainly never ran."""
        raise NotImplementedError

    def job_in_journal(self, line: str) -> JobId | None:
        """Return the job whose ending the scheduler itself has written to the journal, in this line."""
        return None

    # Asking where jobs stand.

    @abc.abstractmethod
    def list_command(self) -> str:
        """Return bash that lists all of the user's jobs."""

    @abc.abstractmethod
    def parse_listing(self, reply: Reply) -> Answer:
        """Read its reply. The answer must have a `flaw` unless it is certain to be whole."""

    def history_commands(self, queries: Sequence[HistoryQuery]) -> list[str]:
        """Return the commands that find out what became of these jobs."""
        return []

    def parse_history(self, replies: Sequence[Reply], queries: Sequence[HistoryQuery]) -> Answer:
        """Read their replies. Where there are several rows on one job, the most reliable comes first."""
        return Answer([])

    def cpu_time_commands(self, queries: Sequence[HistoryQuery]) -> list[str]:
        """Return the commands that ask the accounts for the CPU time of these jobs, which have ended."""
        return []

    def parse_cpu_times(self, replies: Sequence[Reply], queries: Sequence[HistoryQuery]) -> dict[JobId, float]:
        """Read their replies. A job whose sum is not final is left out."""
        return {}

    def log_file(self, query: HistoryQuery) -> str | None:
        """Return the file in which `history_commands` look for the job's ending, so that the engine can refresh it."""
        return query.log

    # Asking what the cluster has.

    def queues_commands(self) -> list[str]:
        """Return the commands that show the queues, their limits and their load."""
        return []

    def parse_queues(self, replies: Sequence[Reply]) -> list[QueueInfo]:
        """Read their replies."""
        return []

    def host_command(self, node: str) -> str | None:
        """Return the command that shows a node's host, if a node's name need not be its host's."""
        return None

    def parse_host(self, reply: Reply) -> tuple[str, str] | None:
        """Return the host's name and address. Without an answer, the node's name is tried."""
        return None

    # Cancelling.

    def cancel_command(self, jobs: Sequence[JobId]) -> str:
        return with_each(self.cancel_program, map(self.format_id, jobs))

    def check_cancel(self, reply: Reply) -> None:
        """Raise if the cancel may not have worked. The exit code alone does not tell a dead server from a done job."""
        if not reply.fails_only_with(self.harmless_cancel_errors):
            raise reply.unusable(self.cancel_program.split()[0])

    # Holding and signalling. These commands may use `$cr_root`, the cluster's folder in the state directory.

    def hold_command(self, jobs: Sequence[JobId]) -> str:
        """Return bash that holds those of the jobs that wait. It must do no harm to one that has just started."""
        return with_each(self.hold_program, map(self.format_id, jobs))

    def release_command(self, jobs: Sequence[JobId]) -> str:
        return with_each(self.release_program, map(self.format_id, jobs))

    def signal_command(self, jobs: Sequence[JobId], name: str) -> str | None:
        return self.signal_program and with_each(self.signal_program.format(name), map(self.format_id, jobs))

    def error_of_control(self, reply: Reply) -> SchedulerUnavailableError | None:
        """Return an error if one of these commands may not have worked."""
        return None if reply.fails_only_with(self.harmless_control_errors) else reply.unusable(self.title)


@functools.lru_cache(maxsize=16)  # The jobs of a large call mostly share their options.
def _read_once(dialect: Dialect, words: tuple[str, ...]) -> PastedOptions:
    for word in words:
        check_passable(word, FIELD)
    return dialect.read_options(words)


def version_numbers(version: str) -> list[int]:
    """Return the numbers in a version such as `23.9.6` or `6.2u5`, in a form that can be compared."""
    match = re.search(r"[0-9]+([.u][0-9]+)*", version)
    return [int(part) for part in re.split("[.u]", match[0])] if match else []
