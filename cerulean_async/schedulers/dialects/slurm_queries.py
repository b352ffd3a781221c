"""Asking Slurm where jobs stand: squeue, sacct, and the lines that it leaves in a job's log."""

import functools
import math
import re
import secrets
from collections.abc import Callable, Iterator, Sequence

from cerulean_async.errors import SchedulerUnavailableError
from cerulean_async.jobs.hostlist import expand_hostlist
from cerulean_async.jobs.info import Outcome
from cerulean_async.schedulers.dialects.base import (
    Answer,
    Inquiry,
    Phase,
    Reply,
    Row,
)
from cerulean_async.schedulers.dialects.text import (
    in_chunks,
    parse_clock_time,
    parse_indices,
    tag_in,
    whole_number,
)
from cerulean_async.terminals.quoting import join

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
_WAITING = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
_HELD = re.compile("Dependency|[Hh]eld")
_HOPELESS = {
    "DependencyNeverSatisfied": Outcome.DEPENDENCY_FAILED,
    "launch failed requeued held": Outcome.START_FAILURE,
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


def history_commands(inquiries: Sequence[Inquiry]) -> list[str]:
    logs = dict.fromkeys(inquiry.log for inquiry in inquiries if inquiry.log)
    greps = (f"grep -ahE '^(\\[.*] )?(slurmstepd|error)[^ ]* ' {join(files)}" for files in in_chunks(logs, 200))
    commands = ["\n".join([*greps, "true"])]
    for numbers in in_chunks(inquiry.job.number for inquiry in inquiries if not inquiry.has_receipt):
        # By id, as the job may be another user's, or cut from a listing. A single unknown id would be an error.
        commands.append(_squeue(f"-j {','.join([*numbers, numbers[0]])}"))
        commands.append(f"{_FORMATS} sacct -pX --delimiter={_delimiter()} -j {','.join(numbers)} -o {_SACCT_FIELDS}")
    return commands


def parse_history(replies: Sequence[Reply], inquiries: Sequence[Inquiry]) -> Answer:
    rows: list[Row] = []
    flaw = None
    for squeue, sacct in zip(replies[1::2], replies[2::2], strict=True):
        try:
            queue = parse_listing(squeue)
            rows += queue.rows
            flaw = queue.flaw or flaw
            if sacct.exit_code != 127 and "storage is disabled" not in sacct.stderr:
                accounts = _parse_table(sacct, "sacct", _accounted_code)
                rows += [row for row in accounts.rows if row.phase is Phase.ENDED]  # The others are out of date.
                flaw = accounts.flaw or flaw
        except SchedulerUnavailableError as error:
            flaw = error
    return Answer([*rows, *_parse_traces(replies[0].stdout, inquiries)], flaw)


def _delimiter() -> str:
    """Names are printed raw, newlines and all, so only what no name can foresee keeps the fields apart."""
    return "@" + secrets.token_hex(4)


def _squeue(selection: str) -> str:
    delimiter = _delimiter()
    fields = ",".join(f"{field}:{delimiter}" for field in _SQUEUE_FIELDS.split())
    # Times come in seconds whatever the zone. Naming one spares squeue a look at /etc/localtime for each.
    return f"TZ=UTC0 {_FORMATS} squeue --all -t all {selection} -O {fields}"


# JOBID|STATE|REASON|EXIT_CODE|SUBMIT_TIME|START_TIME|END_TIME|TIME_LIMIT|TRES_ALLOC|NODELIST|WORK_DIR|NAME|
# 2|RUNNING|None|0|1798210423|1798210424|1798210544|2:00|cpu=1,mem=200M,node=1,billing=1|n1|/home/me|a b|
# 1_[0-9%2]|PENDING|PartitionDown|0|1798210423|N/A|N/A|UNLIMITED|cpu=1,mem=100M,node=1,billing=1||/home/me|j.sh|
def _parse_table(reply: Reply, command: str, read_code: Callable[[str], int | None]) -> Answer:
    """The header tells an empty queue from an empty answer, and gives the delimiter."""
    header = re.search(r"^JOBID(@[0-9a-f]{8}).*\1\n", reply.checked(command), re.MULTILINE | re.IGNORECASE)
    if not header or header[0].count(header[1]) != _SHARED_FIELDS:
        raise reply.unusable(command)
    *lines, rest = reply.stdout[header.end() :].split(f"{header[1]}\n")
    rows: list[Row] = []
    pending = ""
    for line in lines:
        cells = (pending + line).split(header[1])
        if len(cells) < _SHARED_FIELDS:  # A name that begins with a newline.
            pending += f"{line}{header[1]}\n"
            continue
        pending = ""
        if len(cells) > _SHARED_FIELDS:
            return Answer(rows, reply.unusable(command))
        if row := _parse_row(cells, read_code):
            rows.append(row)
    return Answer(rows, reply.unusable(command) if rest.strip() or pending else None)


def _parse_row(cells: Sequence[str], read_code: Callable[[str], int | None]) -> Row | None:
    job_id, state, reason, code, submitted, started, ended, limit, granted, nodes, folder, name = cells
    number, _, tasks = job_id.partition("_")
    try:
        indices: Sequence[int | None] = parse_indices(tasks.strip("[]")) if tasks else (None,)
        hosts = tuple(expand_hostlist(nodes)) if nodes and " " not in nodes and nodes != "(null)" else ()
    except ValueError:
        return None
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


def _parse_traces(lines: str, inquiries: Sequence[Inquiry]) -> Iterator[Row]:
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
