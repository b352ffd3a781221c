"""The values that pass between the engine and a dialect."""

import enum
import re
from collections.abc import Mapping, Sequence

import attrs

from cerulean_async.errors import SchedulerUnavailableError, SetupError
from cerulean_async.jobs import JobStatus, Outcome, ResourceSpec

WHOLE = -1
"""The index that stands for all tasks of an array."""

_USAGE = re.compile(
    r"^\s*usage:|(invalid|illegal|unknown|unrecognized) (option|argument)", re.IGNORECASE | re.MULTILINE
)


@attrs.frozen(cache_hash=True)
class JobId:
    """The parts of a scheduler's id for a job, or for one task of an array."""

    number: str
    index: int | None = None
    server: str = attrs.field(default="", eq=False)
    """What the scheduler writes behind the number, such as `.head01`."""


@attrs.frozen
class Reply:
    """What one command printed, and its exit code."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def words(self) -> str:
        """What the command said, on one short line, to be quoted in an error."""
        return " ".join((self.stderr.strip() or self.stdout).split())[:1000] or f"exit code {self.exit_code}"

    @property
    def is_usage_error(self) -> bool:
        """Whether the command does not know the options that it was given."""
        return bool(self.exit_code and _USAGE.search(self.stderr or self.stdout[:200]))

    def check_usage(self, command: str) -> None:
        """Raise `SetupError` for a usage error. Asking again would not help, so it must not pass for an outage."""
        if self.is_usage_error:
            raise SetupError(
                f"{command} does not take the options that it was given ({self.words[:200]}); "
                "check its version, and that the prefix puts the scheduler's own command first on PATH"
            )

    def fails_only_with(self, harmless: str) -> bool:
        """Whether the command succeeded, or else each line that it printed matches this pattern."""
        lines = [line for line in f"{self.stdout}\n{self.stderr}".splitlines() if line.strip()]
        return not self.exit_code or bool(lines and all(re.search(harmless, line) for line in lines))

    def checked(self, command: str) -> str:
        """Return the output, or raise if the command failed."""
        if self.exit_code:
            raise self.unusable(command)
        return self.stdout

    def unusable(self, command: str) -> SchedulerUnavailableError:
        """Return the error for a reply that cannot be trusted."""
        return SchedulerUnavailableError(f"{command} gave no usable answer ({self.words}); ask again later")


class Phase(enum.Enum):
    """Where the scheduler says that a job stands. Each dialect sorts its native states into these."""

    QUEUED = enum.auto()
    HELD = enum.auto()
    """Somebody, a dependency or a throttle keeps it from starting."""
    RUNNING = enum.auto()
    """This includes a job that is suspended, is being wound up, or is in a state that we do not know."""
    STUCK = enum.auto()
    """It is in the queue, but never will run. Its row has the outcome with which the engine should end it."""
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
    """The scheduler's own word for the state."""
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
    queue_name: str | None = None
    expected_start: int | None = None
    from_log: bool = False
    """Whether it was read from the job's log, and so may concern an earlier run."""
    stranded: bool = False
    """Whether it awaits a job that has left the queue. That need not mean that the job failed."""
    needs_receipt: bool = False
    """Whether it tells of a success that the scheduler also reports of some jobs that were killed, or never ran."""

    @property
    def alive(self) -> bool:
        """Whether the job runs, or still may."""
        return self.phase is not Phase.ENDED and self.phase is not Phase.STUCK

    @property
    def status(self) -> JobStatus:
        """The status of a job that has not ended."""
        return JobStatus.RUNNING if self.phase is Phase.RUNNING else JobStatus.WAITING

    @property
    def refused(self) -> bool:
        """Whether it failed before it got a node. A scheduler may keep such a row for a job that it has refused."""
        return self.phase is Phase.ENDED and self.outcome is Outcome.FAILED and not (self.nodes or self.started_at)

    @property
    def for_whole_array(self) -> bool:
        return WHOLE in self.indices[:1]


@attrs.frozen
class Answer:
    """The rows of a listing or of a history, and whether any may be missing."""

    rows: Sequence[Row]
    flaw: SchedulerUnavailableError | None = None
    """Set if part of the answer is missing. The rows are true, but the lack of one means nothing."""
    doubted: frozenset[str] | None = None
    """The numbers of the only jobs that the flaw concerns. `None` if it concerns all."""

    def flaw_for(self, number: str) -> SchedulerUnavailableError | None:
        """Return the reason why this job's row may be missing, if there is one."""
        return self.flaw if self.doubted is None or number in self.doubted else None


@attrs.frozen
class ProbeResult:
    """What the first request finds out about a cluster. A dialect may extend it with what `configured` needs."""

    cluster: str
    """The scheduler's own name for the cluster. It names the folder of the cluster's records."""
    version: str
    max_array_size: int
    user: str = ""
    """The user's name. It is needed only where output files can be named after it."""
    default_options: tuple[str, ...] = ()
    """What the environment asks of every job, if the engine must know it. A job's own options come after these."""
    warnings: tuple[str, ...] = ()
    obstacle: str | None = None
    """Why nothing can be submitted, though jobs can be asked about."""
    refused_fields: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    """The fields that this site cannot honour, though the scheduler can elsewhere, each with the cause."""
    accounts_cpu_time: bool = False


@attrs.frozen(kw_only=True)
class TaskFiles:
    """What a scheduler that transfers files must know of one task. Paths are absolute, or start at `directory`."""

    directory: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    stdout: str
    """It may hold placeholders, like `stderr`."""
    stderr: str


@attrs.frozen(kw_only=True)
class Submission:
    """One job or array to submit. Its submit command runs in `folder`, beside job.sh and, if `gated`, gate.sh."""

    tag: str
    """Our name for the submission, and that of its folder. A listing must show it, so that a lost id can be found."""
    folder: str
    name: str
    resources: ResourceSpec
    count: int
    max_running: int | None = None
    after: Sequence[JobId] = ()
    """The jobs that must succeed first."""
    behind: Sequence[JobId] = ()
    """The jobs that must end first, in whichever way."""
    gated: bool = False
    """Whether gate.sh is to hold the tasks back, as the scheduler cannot."""
    stdout: str
    """Where the scheduler's own output goes: an absolute path that may hold placeholders, like `stderr`."""
    stderr: str
    tasks: Sequence[TaskFiles] = ()
    """Empty unless the dialect `transfers_files`."""

    @property
    def index_range(self) -> str | None:
        """An array's indices with its throttle, as in `0-9%2`, which several schedulers read alike."""
        if self.resources.from_script:  # Its own options say that.
            return None
        throttle = f"%{self.max_running}" if self.max_running else ""
        return f"0-{self.count - 1}{throttle}" if self.count > 1 else None


@attrs.frozen
class HistoryQuery:
    """A question about a job whose ending the queue and the record do not settle."""

    job: JobId
    folder: str | None = None
    """The folder of the job's record, if it is ours."""
    log: str | None = None
    """The file that got the scheduler's own errors."""
    alias: str | None = None
    """The id that the job gave itself when it started."""
    log_only: bool = False
    """Whether the job is known to have ended, so that the only question is whether its log names a cause."""
    stuck: bool = False
    """Whether the job is listed as `STUCK`, so that the question is why."""


class SubmitFailure(enum.Enum):
    """What a submit that printed no id means."""

    REFUSED = enum.auto()
    QUEUE_FULL = enum.auto()
    TRANSIENT = enum.auto()
    """No job was made, and another try may work."""
    UNKNOWN = enum.auto()
    """A job may have been made."""
