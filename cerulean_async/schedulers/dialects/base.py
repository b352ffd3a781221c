"""The contract between the engine and a dialect."""

import abc
import enum
import functools
import re
from collections.abc import Sequence
from typing import ClassVar, Self

import attrs

from cerulean_async.errors import InvalidInputError, SchedulerUnavailableError, SetupError
from cerulean_async.jobs.info import JobStatus, Outcome
from cerulean_async.jobs.spec import JobSpec, ResourceSpec, check_passable
from cerulean_async.schedulers.dialects.options.directives import Syntax, split
from cerulean_async.schedulers.dialects.options.pasted import Pasted

WHOLE = -1
"""The index that stands for all tasks of an array."""


@attrs.frozen(cache_hash=True)
class JobId:
    number: str
    index: int | None = None
    server: str = attrs.field(default="", eq=False)
    """What the scheduler writes behind the number, such as `.head01`."""


@attrs.frozen
class Reply:
    """What one command did."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def words(self) -> str:
        return " ".join((self.stderr.strip() or self.stdout).split())[:1000] or f"exit code {self.exit_code}"

    def checked(self, command: str) -> str:
        if self.exit_code:
            raise self.unusable(command)
        return self.stdout

    def unusable(self, command: str) -> SchedulerUnavailableError:
        return SchedulerUnavailableError(f"{command} gave no usable answer ({self.words}); ask again later")


class Phase(enum.Enum):
    QUEUED = enum.auto()
    HELD = enum.auto()
    """By somebody, a dependency or a throttle."""
    RUNNING = enum.auto()
    """Also suspended, being wound up, or in a state that we do not know."""
    STUCK = enum.auto()
    """In the queue, but it never will run. It has the outcome with which the engine should end it."""
    ENDED = enum.auto()


@attrs.frozen(kw_only=True)
class Row:
    """What the scheduler says of a job, or of several tasks of an array. Times are seconds since the epoch."""

    number: str
    indices: Sequence[int | None] = (None,)
    tag: str | None = None
    """The submission that it belongs to; empty for a job that is not ours; `None` if the source cannot tell."""
    phase: Phase
    state: str
    outcome: Outcome | None = None
    exit_code: int | None = None
    reason: str | None = None
    name: str | None = None
    server: str = ""
    submitted_at: int | None = None
    started_at: int | None = None
    ended_at: int | None = None
    nodes: tuple[str, ...] = ()
    time_reserved: int | None = None
    memory: int | None = None
    from_log: bool = False
    """It was read from the job's log, and so may concern an earlier run."""

    @property
    def alive(self) -> bool:
        return self.phase is not Phase.ENDED and self.phase is not Phase.STUCK

    @property
    def status(self) -> JobStatus:
        """Of a job that has not ended."""
        return JobStatus.RUNNING if self.phase is Phase.RUNNING else JobStatus.WAITING

    @property
    def refused(self) -> bool:
        """Whether it failed before it got a node. Slurm keeps such a row for some of the jobs that it refuses."""
        return self.phase is Phase.ENDED and self.outcome is Outcome.FAILED and not (self.nodes or self.started_at)

    @property
    def for_whole_array(self) -> bool:
        return WHOLE in self.indices[:1]


@attrs.frozen
class Answer:
    rows: Sequence[Row]
    flaw: SchedulerUnavailableError | None = None
    """Set if part of the answer is missing. The rows are true, but the lack of one means nothing."""
    doubted: frozenset[str] | None = None
    """The numbers of the only jobs that the flaw concerns. `None` if it concerns all."""

    def flaw_for(self, number: str) -> SchedulerUnavailableError | None:
        return self.flaw if self.doubted is None or number in self.doubted else None


@attrs.frozen
class ProbeResult:
    cluster: str
    """The scheduler's own name for the cluster."""
    version: str
    max_array_size: int
    user: str = ""
    """Needed only where output files can be named after the user."""
    file_system_domain: str | None = None
    """If only some nodes share the submit host's files: the scheduler's name for those."""
    default_options: tuple[str, ...] = ()
    """What the environment asks of every job, if the engine must know it. A job's own options come after these."""
    warnings: tuple[str, ...] = ()
    obstacle: str | None = None
    """Why nothing can be submitted, though jobs can be asked about."""


@attrs.frozen(kw_only=True)
class Submission:
    """One job or array. Its command runs in `folder`, beside job.sh and, if `gated`, gate.sh."""

    site: ProbeResult
    tag: str
    folder: str
    name: str
    resources: ResourceSpec
    count: int
    max_running: int | None = None
    after: Sequence[JobId] = ()
    """These must succeed first."""
    behind: Sequence[JobId] = ()
    """These must end first, in whichever way."""
    gated: bool = False
    stdout: str
    """Where the scheduler's own output goes: an absolute path that may hold placeholders, like `stderr`."""
    stderr: str


@attrs.frozen
class HistoryQuery:
    """A question about a job whose ending the queue and the record do not settle."""

    job: JobId
    folder: str | None = None
    """That of its record, if it is ours."""
    log: str | None = None
    """The file that got the scheduler's own errors."""
    alias: str | None = None
    """What the job called itself when it started."""
    log_only: bool = False
    """The job has ended, and the question is only whether its log names a cause."""
    stuck: bool = False


class SubmitFailure(enum.Enum):
    """What a submit that printed no id means."""

    REFUSED = enum.auto()
    QUEUE_FULL = enum.auto()
    TRANSIENT = enum.auto()
    """No job was made, and another try may work."""
    UNKNOWN = enum.auto()
    """A job may have been made."""


class Dialect(abc.ABC):
    """Pairs of a command builder and its parser. Commands are bash text, and get one `Reply` each.

    A parser raises `SchedulerUnavailableError` for an answer that it cannot trust, and never guesses.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    commands: ClassVar[Sequence[str]]
    """Those that must be on `PATH`."""
    least_version: ClassVar[str] = "0"
    preamble: str = ""
    """Runs after the user's prefix, before every command."""

    id_pattern: ClassVar[str]
    """With the groups `number`, `index` and, optionally, `server`."""
    id_example: ClassVar[str]
    first_index: ClassVar[int] = 0
    lone_index: ClassVar[int | None] = None
    """The index of a job that is no array."""
    accepted: ClassVar[str]
    """A POSIX expression for the line that a successful submit prints. Its first group is the id."""
    identity: ClassVar[str]
    """Bash that sets, inside a job, `cr_native`, `cr_task` and `CERULEAN_JOB_ID`."""
    failures: ClassVar[Sequence[tuple[SubmitFailure, str]]] = ()
    """Patterns in the words of a failed submit. If none matches, it was refused."""
    own_limits: ClassVar[str] = "(?!)"
    """Among the words for a full queue, those for a limit that only the user's own jobs count towards."""
    syntax: ClassVar[Syntax | None] = None
    """That of its directive lines, if its native options are the words of a command line."""
    index_outside_arrays: ClassVar[str] = "0"
    """What it puts for a task's index in the name of an output file, if the job is no array."""
    names_files_in_folders: ClassVar[bool] = False
    """Whether a native option for an output file may name a folder, in which the file gets a default name."""
    unsafe_in_paths: ClassVar[str] = ""
    """The body of a character class: what the scheduler would misread in the paths that it is given."""

    is_batch_system: ClassVar[bool] = True
    """If not, our own scripts start the tasks and keep their time, and no job is ever run again."""
    launchers: ClassVar[Sequence[str]] = ("mpirun",)
    gate: ClassVar[str | None] = None
    """For a scheduler without dependencies: the shell file that completes gate.sh."""
    inherits_environment: ClassVar[bool] = False
    """Whether jobs get the submitter's environment. Otherwise they run the login profile."""
    bound_to_host: ClassVar[bool] = False
    """Whether the queue can be seen only from the host that was submitted to."""
    trusts_receipts: ClassVar[bool] = True
    """False if the scheduler can fail a job whose command exited normally."""
    trusts_dependencies: ClassVar[bool] = False
    """Whether a child is sure not to run after a failed parent, so that parents need no record."""
    waits_for_whole_arrays: ClassVar[bool] = False
    """Whether a dependency on tasks names only their array."""
    query_pause: ClassVar[float] = 1.0
    """The least time between the queries of waiters, in the long run."""

    def unsupported(self) -> dict[str, str]:
        """The fields that it can never honour, each with advice."""
        return {}

    def interpret(self, spec: JobSpec) -> JobSpec:
        """The job with what its native options mean for its fields. `set_fields` stays as the caller wrote it."""
        options = spec.resources.extra_scheduler_options
        if not options or not self.syntax:
            return spec
        words = split(options, self.syntax).texts
        return attrs.evolve(spec, unexpanded=True) if words is None else self.interpret_words(spec, words)

    def interpret_words(self, spec: JobSpec, words: tuple[str, ...]) -> JobSpec:
        assert self.syntax
        warnings = split(spec.resources.extra_scheduler_options or "", self.syntax).warnings
        return _read_once(self, words).apply(attrs.evolve(spec, unexpanded=False, warnings=warnings))

    def read_options(self, words: Sequence[str]) -> Pasted:
        """Raises `InvalidInputError` for an option that cannot be honoured."""
        return Pasted(options=tuple(words))

    def check_version(self, version: str, least: str | None = None) -> None:
        """For `parse_probe` to call. A version with no number in it passes."""
        least = least or self.least_version
        if (found := version_numbers(version)) and found < version_numbers(least):
            raise SetupError(f"{self.title} {version} is too old; cerulean_async needs {least} or later")

    def check(self, spec: JobSpec) -> None:
        for field, advice in self.unsupported().items():
            if field in spec.set_fields:
                raise InvalidInputError(field, f"{self.title} cannot honour this; {advice}")
        if spec.launcher and spec.launcher not in self.launchers:
            raise InvalidInputError("launcher", f'{self.title} has no {spec.launcher}; use "mpirun"')
        for job_id in spec.resources.after:
            self.parse_id(job_id, "after")
        for field in ("system_out_file", "system_err_file"):
            if path := getattr(spec.resources, field):
                folder = "" if path.startswith(("/", "~/")) else spec.working_directory or ""
                self.check_path(f"{folder}/{path}", field if field in spec.set_fields else "extra_scheduler_options")

    def check_path(self, path: str, field: str) -> None:
        if character := re.search(f"[\\n{self.unsafe_in_paths}]", path):
            raise InvalidInputError(field, f"{self.title} cannot use a path with {character[0]!r} in it")

    @functools.cached_property
    def _id_form(self) -> re.Pattern[str]:
        return re.compile(self.id_pattern, re.ASCII)

    def parse_id(self, text: str, field: str = "job_id") -> JobId:
        match = self._id_form.fullmatch(text)
        if not match:
            raise InvalidInputError(field, f"{text[:80]!r} is not a {self.title} job id, such as {self.id_example}")
        index = self.lone_index if match["index"] is None else int(match["index"])
        return JobId(str(int(match["number"])), index, match.groupdict().get("server") or "")

    def classify(self, exit_code: int, words: str) -> SubmitFailure:
        for failure, pattern in self.failures:
            if re.search(pattern, words, re.IGNORECASE):
                return failure
        killed = exit_code == 124 or (exit_code in (134, 137, 139, 143) and "error" not in words.lower())
        return SubmitFailure.UNKNOWN if exit_code == 0 or killed or not words.strip() else SubmitFailure.REFUSED

    @abc.abstractmethod
    def format_id(self, job: JobId) -> str: ...

    @abc.abstractmethod
    def probe_commands(self) -> list[str]: ...

    @abc.abstractmethod
    def parse_probe(self, replies: Sequence[Reply]) -> ProbeResult: ...

    def configured(self, probe: ProbeResult) -> Self:
        """The dialect that builds and parses every command after the probe, such as one for this version's options.

        Return a copy: one dialect can serve several clusters.
        """
        return self

    @abc.abstractmethod
    def submit_command(self, submission: Submission) -> str:
        """Whatever talks to the scheduler goes behind `cr_bounded`, which gives it a deadline."""

    @abc.abstractmethod
    def list_command(self) -> str:
        """For all of the user's jobs."""

    @abc.abstractmethod
    def parse_listing(self, reply: Reply) -> Answer: ...

    def array_log(self, folder: str, rerunnable: bool) -> str | None:
        """Where the scheduler's own output for an array goes, if its tasks must not share `log` in the folder."""
        return None

    def log_file(self, inquiry: HistoryQuery) -> str | None:
        """The file in which `history_commands` look for the job's ending."""
        return inquiry.log

    def history_commands(self, inquiries: Sequence[HistoryQuery]) -> list[str]:
        return []

    def parse_history(self, replies: Sequence[Reply], inquiries: Sequence[HistoryQuery]) -> Answer:
        """The rows on one job come in order of authority."""
        return Answer([])

    @abc.abstractmethod
    def cancel_command(self, jobs: Sequence[JobId]) -> str: ...

    @abc.abstractmethod
    def check_cancel(self, reply: Reply) -> None:
        """A job that had ended already is no failure."""


@functools.lru_cache(maxsize=16)  # The jobs of a large call mostly share their options.
def _read_once(dialect: Dialect, words: tuple[str, ...]) -> Pasted:
    for word in words:
        check_passable(word, "extra_scheduler_options")
    return dialect.read_options(words)


def version_numbers(version: str) -> list[int]:
    """Of `23.9.6`, or of Sun's `6.2u5`."""
    match = re.search(r"[0-9]+([.u][0-9]+)*", version)
    return [int(part) for part in re.split("[.u]", match[0])] if match else []
