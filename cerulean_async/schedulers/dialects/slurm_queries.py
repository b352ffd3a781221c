"""Asking Slurm where jobs stand: squeue, sacct, and the lines that it leaves in a job's log."""

import collections
import functools
import math
import re
import secrets
from collections.abc import Callable, Iterator, Sequence

import attrs

from cerulean_async.errors import SchedulerUnavailableError
from cerulean_async.jobs.hostlist import expand_hostlist
from cerulean_async.jobs.info import Outcome
from cerulean_async.schedulers.dialects.base import Answer, HistoryQuery, Phase, Reply, Row
from cerulean_async.schedulers.dialects.logs import search_log
from cerulean_async.schedulers.dialects.text import in_chunks, parse_clock_time, parse_indices, tag_in, whole_number

_ENDINGS = {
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
_WAITING = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT", "EXPEDITING"}
_HELD = re.compile("Dependency|[Hh]eld")
_HOPELESS = {
    "DependencyNeverSatisfied": Outcome.DEPENDENCY_FAILED,
    "launch failed requeued held": Outcome.START_FAILURE,
    "launch failure limit exceeded requeued held": Outcome.START_FAILURE,
    "user env retrieval failed requeued held": Outcome.START_FAILURE,
    "JobHoldMaxRequeue": Outcome.START_FAILURE,
}
# slurmstepd-n1: error: *** JOB 1 ON n1 CANCELLED AT 2026-12-25T10:42:26 DUE TO TIME LIMIT ***
# slurmstepd-n1: error: Detected 1 oom-kill event(s) in StepId=34.batch. Some of your processes may have been killed...
_TRACES = [
    (r"oom.kill event.* StepId=(\d+)\.batch", Outcome.OUT_OF_MEMORY),
    (r"(?:Job |StepId=)(\d+)\S* exceeded (?:\w+ )?memory limit", Outcome.OUT_OF_MEMORY),
    (r"\*\*\* JOB (\d+) ON .* DUE TO TIME LIMIT", Outcome.TIMEOUT),
    (r"\*\*\* JOB (\d+) ON .* DUE TO NODE FAILURE", Outcome.NODE_FAILURE),
    (r"\*\*\* JOB (\d+) ON .* DUE TO (?:PREEMPTION|JOB REQUEUE)", Outcome.PREEMPTED),
    (r"\*\*\* JOB (\d+) ON \S+ CANCELLED AT \S+ (?:DUE to SIGNAL \w+ )?\*\*\*", Outcome.CANCELLED),
]
_TRACE_LINE = r"(slurmstepd|error)[^ ]* .*(oom.kill event|memory limit|\*\*\* JOB )"
# A job, tasks of an array, or one component of a heterogeneous job: 7, 7_2, 7_[0-9%2] or 7+1.
_JOB_ID = re.compile(r"([0-9]+)(?:_(.+)|\+([0-9]+))?")
_SHARED_FIELDS = 12
_SQUEUE_FIELDS = (
    "JobArrayID State Reason exit_code SubmitTime StartTime EndTime TimeLimit tres-alloc NodeList WorkDir Name"
)
_SACCT_FIELDS = "JobID,State,Reason,ExitCode,Submit,Start,End,Timelimit,AllocTRES,NodeList,WorkDir,JobName"
_FORMATS = "SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0"


def list_command() -> str:
    return _squeue('-u "$UID"')


def parse_listing(reply: Reply) -> Answer:
    return _parse_table(reply, "squeue", _wait_status)


def history_commands(inquiries: Sequence[HistoryQuery]) -> list[str]:
    logs = collections.defaultdict(list)
    for inquiry in inquiries:
        if inquiry.log and inquiry.alias:  # A job that never started has left no lines.
            logs[inquiry.log].append(inquiry.alias)
    commands = ["\n".join([*(search_log(log, _TRACE_LINE, aliases) for log, aliases in logs.items()), "true"])]
    for numbers in in_chunks(inquiry.job.number for inquiry in inquiries if not inquiry.log_only):
        # By id, as the job may be another user's, or cut from a listing. A single unknown id would be an error.
        commands.append(_squeue(f"-j {','.join([*numbers, numbers[0]])}"))
        commands.append(
            f"{_FORMATS} cr_bounded sacct $cr_cluster -pX --delimiter={_delimiter()} "
            f"-j {','.join(numbers)} -o {_SACCT_FIELDS}"
        )
    return commands


def parse_history(replies: Sequence[Reply], inquiries: Sequence[HistoryQuery]) -> Answer:
    answers = []
    for squeue, sacct in zip(replies[1::2], replies[2::2], strict=True):
        try:
            answers.append(parse_listing(squeue))
            if sacct.exit_code != 127 and "storage is disabled" not in sacct.stderr:
                accounts = _parse_table(sacct, "sacct", _accounted_code)
                ended = [row for row in accounts.rows if row.phase is Phase.ENDED]  # The others are out of date.
                answers.append(attrs.evolve(accounts, rows=ended))
        except SchedulerUnavailableError as error:
            answers.append(Answer([], error))
    rows = [*(row for answer in answers for row in answer.rows), *_parse_traces(replies[0].stdout, inquiries)]
    flawed = [answer for answer in answers if answer.flaw]
    doubts = [answer.doubted for answer in flawed if answer.doubted is not None]
    return Answer(
        rows, flawed[0].flaw if flawed else None, frozenset().union(*doubts) if len(doubts) == len(flawed) else None
    )


def _delimiter() -> str:
    """Names are printed raw, newlines and all, so only what no name can foresee keeps the fields apart."""
    return "@" + secrets.token_hex(4)


def _squeue(selection: str) -> str:
    delimiter = _delimiter()
    fields = ",".join(f"{field}:{delimiter}" for field in _SQUEUE_FIELDS.split())
    # Times come in seconds whatever the zone. Naming one spares squeue a look at /etc/localtime for each.
    return f"TZ=UTC0 {_FORMATS} squeue $cr_cluster --all -t all {selection} -O {fields}"


# JOBID|STATE|REASON|EXIT_CODE|SUBMIT_TIME|START_TIME|END_TIME|TIME_LIMIT|TRES_ALLOC|NODELIST|WORK_DIR|NAME|
# 2|RUNNING|None|0|1798210423|1798210424|1798210544|2:00|cpu=1,mem=200M,node=1,billing=1|n1|/home/me|a b|
# 1_[0-9%2]|PENDING|PartitionDown|0|1798210423|N/A|N/A|UNLIMITED|cpu=1,mem=100M,node=1,billing=1||/home/me|j.sh|
def _parse_table(reply: Reply, command: str, read_code: Callable[[str], int | None]) -> Answer:
    """The header tells an empty queue from an empty answer, and gives the delimiter."""
    header = re.search(r"^JOBID(@[0-9a-f]{8}).*\1\n", reply.checked(command), re.MULTILINE | re.IGNORECASE)
    if not header or header[0].count(header[1]) != _SHARED_FIELDS:
        raise reply.unusable(command)
    *lines, rest = reply.stdout[header.end() :].split(f"{header[1]}\n")
    table, pending = _Table(read_code), ""
    for line in lines:
        cells = (pending + line).split(header[1])
        if len(cells) < _SHARED_FIELDS:  # A name that begins with a newline.
            pending += f"{line}{header[1]}\n"
            continue
        pending = ""
        if len(cells) > _SHARED_FIELDS:
            return Answer(table.rows(), reply.unusable(command))
        table.add(cells)
    if rest.strip() or pending:
        return Answer(table.rows(), reply.unusable(command))
    return table.answer(command)


class _Table:
    """The rows of one answer. A job whose row cannot be read is in doubt, and never counts as absent."""

    def __init__(self, read_code: Callable[[str], int | None]) -> None:
        self._read_code = read_code
        self._rows: list[Row] = []
        self._components: dict[str, dict[int, Row]] = collections.defaultdict(dict)
        self._unreadable: list[str] = []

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
        row = _parse_row(number, indices, cells, self._read_code)
        if component:
            self._components[number][int(component)] = row
        else:
            self._rows.append(row)

    def rows(self) -> list[Row]:
        return [*self._rows, *(_whole_job(parts) for parts in self._components.values() if 0 in parts)]

    def answer(self, command: str) -> Answer:
        odd = self._unreadable + [f"{key}+{min(parts)}" for key, parts in self._components.items() if 0 not in parts]
        if not odd:
            return Answer(self.rows())
        flaw = SchedulerUnavailableError(f"{command} gave a row that cannot be read, for the job {odd[0][:80]!r}")
        numbers = frozenset(re.split("[^0-9]", job_id)[0] for job_id in odd)
        return Answer(self.rows(), flaw, None if "" in numbers else numbers)


def _whole_job(components: dict[int, Row]) -> Row:
    """A heterogeneous job. Its first component runs the script, and so has the verdict."""
    first, parts = components[0], [row for _, row in sorted(components.items())]
    speaker = next((row for row in parts if row.phase is Phase.STUCK), first)
    if first.phase is Phase.ENDED:
        speaker = next((row for row in parts if row.phase is Phase.RUNNING), first)
    nodes = tuple(dict.fromkeys(node for row in parts for node in row.nodes))
    return attrs.evolve(speaker, tag=first.tag, name=first.name, nodes=nodes)


def _parse_row(
    number: str, indices: Sequence[int | None], cells: Sequence[str], read_code: Callable[[str], int | None]
) -> Row:
    _, state, reason, code, submitted, started, ended, limit, granted, nodes, folder, name = cells
    try:
        hosts = tuple(expand_hostlist(nodes)) if nodes and " " not in nodes and nodes != "(null)" else ()
    except ValueError:
        hosts = (nodes,)
    state = state.partition(" ")[0]  # CANCELLED by 1001
    outcome, exit_code = _ENDINGS.get(state), read_code(code)
    if outcome:
        phase = Phase.ENDED
        if outcome is Outcome.CANCELLED and reason == "DependencyNeverSatisfied":
            outcome = Outcome.DEPENDENCY_FAILED
        elif outcome is Outcome.FAILED and code in ("4021", "0:53"):
            outcome, reason = Outcome.START_FAILURE, "it could not open its output file"
        elif outcome is Outcome.CANCELLED or reason == "JobLaunchFailure":  # Left over from earlier, or misleading.
            reason = "None"
    elif state in _WAITING:
        outcome = _HOPELESS.get(reason)
        phase = Phase.STUCK if outcome else Phase.HELD if _HELD.search(reason) else Phase.QUEUED
    else:
        phase = Phase.RUNNING
    return Row(
        number=number,
        indices=indices,
        tag=tag_in(folder),
        phase=phase,
        state=state,
        outcome=outcome,
        exit_code=exit_code if phase is Phase.ENDED else None,
        reason=None if reason == "None" else reason,
        name=name,
        submitted_at=whole_number(submitted),
        started_at=whole_number(started) if hosts else None,  # Otherwise it is a forecast, or the time of a cancel.
        ended_at=whole_number(ended) if phase is Phase.ENDED else None,
        nodes=hosts,
        time_reserved=parse_clock_time(limit),
        memory=_memory_per_node(granted),
    )


def _wait_status(text: str) -> int | None:
    """Before 23.02 squeue prints the raw status of the script, and since then `CODE:SIGNAL`."""
    code, colon, signal = text.partition(":")
    if colon:
        return whole_number(code) if signal == "0" else _accounted_code(text)
    status = whole_number(text)
    if status is None or status in (253, 4021):  # Slurm's own, for memory and for a failed launch.
        return None
    return 128 + (status & 0x7F) if status & 0x7F else status >> 8 & 0xFF


def _accounted_code(text: str) -> int | None:
    """sacct loses the top bit of an exit code, so a failure's code is known only if it was a signal."""
    signal = whole_number(text.partition(":")[2])
    return 128 + signal if signal and signal < 53 else None


@functools.lru_cache
def _memory_per_node(granted: str) -> int | None:
    memory, nodes = re.search(r"\bmem=(\d+\.?\d*)([MGT])", granted), re.search(r"\bnode=([1-9]\d*)", granted)
    if not memory or not nodes:
        return None
    return math.ceil(float(memory[1]) * (1 << 10 * "MGT".index(memory[2])) / int(nodes[1]))


def _parse_traces(lines: str, inquiries: Sequence[HistoryQuery]) -> Iterator[Row]:
    jobs = {inquiry.alias: inquiry.job for inquiry in inquiries}
    for pattern, outcome in _TRACES:
        for line in lines.splitlines():
            if (match := re.search(pattern, line)) and (job := jobs.get(match[1])):
                yield Row(
                    number=job.number,
                    indices=(job.index,),
                    phase=Phase.ENDED,
                    state=outcome.name,
                    outcome=outcome,
                    reason=line.partition("error: ")[2].strip("* "),
                    from_log=True,
                )
