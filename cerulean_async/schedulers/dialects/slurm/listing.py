"""The tables that squeue and sacct print, and what Slurm's states and exit codes mean."""

import collections
import functools
import math
import re
import secrets
from collections.abc import Callable, Sequence

import attrs

from cerulean_async.errors import SchedulerUnavailableError
from cerulean_async.jobs import Outcome, expand_hostlist
from cerulean_async.schedulers.dialects import (
    Answer,
    Phase,
    Reply,
    Row,
    parse_clock_time,
    parse_indices,
    tag_in,
    whole_number,
)

_ENDED_STATES = {
    "COMPLETED": Outcome.SUCCEEDED,
    "FAILED": Outcome.FAILED,
    "CANCELLED": Outcome.CANCELLED,
    "TIMEOUT": Outcome.TIMEOUT,
    "DEADLINE": Outcome.TIMEOUT,
    "OUT_OF_MEMORY": Outcome.OUT_OF_MEMORY,
    "NODE_FAIL": Outcome.NODE_FAILURE,
    "BOOT_FAIL": Outcome.NODE_FAILURE,
    "PREEMPTED": Outcome.PREEMPTED,
}
_WAITING_STATES = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT", "EXPEDITING"}
_HELD_REASONS = re.compile("Dependency|[Hh]eld")
_STUCK_REASONS = {
    "DependencyNeverSatisfied": Outcome.DEPENDENCY_FAILED,
    "launch failed requeued held": Outcome.START_FAILURE,
    "launch failure limit exceeded requeued held": Outcome.START_FAILURE,
    "user env retrieval failed requeued held": Outcome.START_FAILURE,
    "JobHoldMaxRequeue": Outcome.START_FAILURE,
}
# A job, tasks of an array, or one component of a heterogeneous job: 7, 7_2, 7_[0-9%2] or 7+1.
_JOB_ID = re.compile(r"([0-9]+)(?:_(.+)|\+([0-9]+))?")
# Both commands print the same columns, under names of their own.
_COLUMN_COUNT = 13
_SQUEUE_COLUMNS = (
    "JobArrayID State Reason exit_code SubmitTime StartTime EndTime TimeLimit tres-alloc NodeList Partition "
    "WorkDir Name"
)
_SACCT_COLUMNS = "JobID,State,Reason,ExitCode,Submit,Start,End,Timelimit,AllocTRES,NodeList,Partition,WorkDir,JobName"
# These ask for times in seconds since the epoch, and for lists of indices that are not cut short.
_FORMATS = "SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0"


def squeue_command(selection: str) -> str:
    delimiter = _delimiter()
    columns = ",".join(f"{column}:{delimiter}" for column in _SQUEUE_COLUMNS.split())
    # Times come in seconds whatever the zone. Naming one spares squeue a look at /etc/localtime for each.
    return f"TZ=UTC0 {_FORMATS} squeue $cr_cluster --all -t all {selection} -O {columns}"


def sacct_command(numbers: Sequence[str]) -> str:
    selection = f"-j {','.join(numbers)}"
    return f"{_FORMATS} cr_bounded sacct $cr_cluster -pX --delimiter={_delimiter()} {selection} -o {_SACCT_COLUMNS}"


def _delimiter() -> str:
    """Return a random delimiter. Names are printed raw, newlines and all, so any fixed one could stand in a name."""
    return "@" + secrets.token_hex(4)


# JOBID|STATE|REASON|EXIT_CODE|SUBMIT_TIME|START_TIME|END_TIME|TIME_LIMIT|TRES_ALLOC|NODELIST|PARTITION|WORK_DIR|NAME|
# 2|RUNNING|None|0|1798210423|1798210424|1798210544|2:00|cpu=1,mem=200M,node=1,billing=1|n1|batch|/home/me|a b|
# 1_[0-9%2]|PENDING|PartitionDown|0|1798210423|N/A|N/A|UNLIMITED|cpu=1,mem=100M,node=1,billing=1||parked|/home/me|j.sh|
def parse_table(reply: Reply, command: str) -> Answer:
    """Read what squeue or sacct printed. The header tells an empty queue from no answer, and gives the delimiter."""
    header = re.search(r"^JOBID(@[0-9a-f]{8}).*\1\n", reply.checked(command), re.MULTILINE | re.IGNORECASE)
    if not header or header[0].count(header[1]) != _COLUMN_COUNT:
        raise reply.unusable(command)
    delimiter = header[1]
    *lines, rest = reply.stdout[header.end() :].split(f"{delimiter}\n")
    table = _JobTable(_sacct_exit_code if command == "sacct" else _squeue_exit_code)
    unfinished_row = ""
    for line in lines:
        cells = (unfinished_row + line).split(delimiter)
        if len(cells) < _COLUMN_COUNT:  # The job's name begins with a newline, so the row goes on in the next line.
            unfinished_row += f"{line}{delimiter}\n"
            continue
        unfinished_row = ""
        if len(cells) > _COLUMN_COUNT:
            return Answer(table.rows(), reply.unusable(command))
        table.add(cells)
    if rest.strip() or unfinished_row:
        return Answer(table.rows(), reply.unusable(command))
    return table.answer(command)


class _JobTable:
    """Collects the rows of one answer. A job whose row cannot be read is in doubt, and never counts as absent."""

    def __init__(self, read_code: Callable[[str], int | None]) -> None:
        self._read_code = read_code
        self._rows: list[Row] = []
        self._components: dict[str, dict[int, Row]] = collections.defaultdict(dict)
        self._unreadable: list[str] = []
        self._texts: dict[str, str] = {}

    def add(self, cells: Sequence[str]) -> None:
        if not (match := _JOB_ID.fullmatch(cells[0])):
            self._unreadable.append(cells[0])
            return
        number, tasks, component = match.groups()
        try:
            indices = parse_indices(tasks.strip("[]")) if tasks else (None,)
        except ValueError:
            self._unreadable.append(cells[0])
            return
        # Rows share equal texts, which makes a long listing smaller, and garbage collections shorter.
        share = self._texts.setdefault
        row = _parse_row(share(number, number), indices, list(map(share, cells, cells)), self._read_code)
        if component:
            self._components[number][int(component)] = row
        else:
            self._rows.append(row)

    def rows(self) -> list[Row]:
        return [*self._rows, *(_join_components(parts) for parts in self._components.values() if 0 in parts)]

    def answer(self, command: str) -> Answer:
        """Return the rows of a whole table. A heterogeneous job that lacks its first component is in doubt too."""
        odd = self._unreadable + [f"{key}+{min(parts)}" for key, parts in self._components.items() if 0 not in parts]
        if not odd:
            return Answer(self.rows())
        flaw = SchedulerUnavailableError(f"{command} gave a row that cannot be read, for the job {odd[0][:80]!r}")
        numbers = frozenset(re.split("[^0-9]", job_id)[0] for job_id in odd)
        return Answer(self.rows(), flaw, None if "" in numbers else numbers)


def _join_components(components: dict[int, Row]) -> Row:
    """Return one row for a heterogeneous job.

    Its first component runs the script, and so has the verdict. But the job is stuck if any component is, and it has
    not ended while any still runs.
    """
    first = components[0]
    parts = [row for _, row in sorted(components.items())]
    overriding = Phase.RUNNING if first.phase is Phase.ENDED else Phase.STUCK
    deciding = next((row for row in parts if row.phase is overriding), first)
    nodes = tuple(dict.fromkeys(node for row in parts for node in row.nodes))
    return attrs.evolve(deciding, tag=first.tag, name=first.name, nodes=nodes)


def _parse_row(
    number: str, indices: Sequence[int | None], cells: Sequence[str], read_code: Callable[[str], int | None]
) -> Row:
    _, state, reason, code, submitted, started, ended, limit, granted, nodes, partition, folder, name = cells
    try:
        hosts = tuple(expand_hostlist(nodes)) if nodes and " " not in nodes and nodes != "(null)" else ()
    except ValueError:
        hosts = (nodes,)
    state = state.partition(" ")[0]  # sacct says "CANCELLED by 1001".
    phase, outcome, reason = _meaning_of(state, reason, code)
    return Row(
        number=number,
        indices=indices,
        tag=tag_in(folder),
        phase=phase,
        state=state,
        outcome=outcome,
        exit_code=read_code(code) if phase is Phase.ENDED else None,
        reason=None if reason == "None" else reason,
        name=name,
        submitted_at=whole_number(submitted),
        started_at=whole_number(started) if hosts else None,  # Otherwise it is a forecast, or the time of a cancel.
        ended_at=whole_number(ended) if phase is Phase.ENDED else None,
        nodes=hosts,
        time_reserved=parse_clock_time(limit),
        memory=_memory_per_node(granted),
        queue_name=partition or None,  # A job that waits for any of several has them all, with commas between.
        expected_start=whole_number(started) if phase is Phase.QUEUED else None,
    )


def _meaning_of(state: str, reason: str, code: str) -> tuple[Phase, Outcome | None, str]:
    """Return the phase, the outcome and the reason to report. A state that we do not know counts as running."""
    if state in _WAITING_STATES:
        if reason in _STUCK_REASONS:
            return Phase.STUCK, _STUCK_REASONS[reason], reason
        return Phase.HELD if _HELD_REASONS.search(reason) else Phase.QUEUED, None, reason
    outcome = _ENDED_STATES.get(state)
    if not outcome:
        return Phase.RUNNING, None, reason
    if outcome is Outcome.CANCELLED and reason == "DependencyNeverSatisfied":
        return Phase.ENDED, Outcome.DEPENDENCY_FAILED, reason
    if outcome is Outcome.FAILED and code in ("4021", "0:53"):
        return Phase.ENDED, Outcome.START_FAILURE, "it could not open its output file"
    # A cancelled job keeps the reason for which it had waited, and any death by a signal is called JobLaunchFailure.
    misleading = outcome is Outcome.CANCELLED or reason == "JobLaunchFailure"
    return Phase.ENDED, outcome, "None" if misleading else reason


def _squeue_exit_code(text: str) -> int | None:
    """Before 23.02 squeue prints the raw wait status of the script, and since then `CODE:SIGNAL`."""
    code, colon, signal = text.partition(":")
    if colon:
        return whole_number(code) if signal == "0" else _sacct_exit_code(text)
    status = whole_number(text)
    if status is None or status in (253, 4021):  # These are Slurm's own, for memory and for a failed launch.
        return None
    return 128 + (status & 0x7F) if status & 0x7F else status >> 8 & 0xFF


def _sacct_exit_code(text: str) -> int | None:
    """sacct loses the top bit of an exit code, so a failure's code is known only if it was a signal."""
    signal = whole_number(text.partition(":")[2])
    return 128 + signal if signal and signal < 53 else None  # From 53 on, they are Slurm's own codes.


@functools.lru_cache
def _memory_per_node(granted: str) -> int | None:
    """Return the megabytes for each node, from totals such as `cpu=1,mem=200M,node=1`."""
    memory = re.search(r"\bmem=(\d+\.?\d*)([MGT])", granted)
    nodes = re.search(r"\bnode=([1-9]\d*)", granted)
    if not memory or not nodes:
        return None
    return math.ceil(float(memory[1]) * {"M": 1, "G": 2**10, "T": 2**20}[memory[2]] / int(nodes[1]))
