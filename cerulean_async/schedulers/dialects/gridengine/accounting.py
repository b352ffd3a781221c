"""The endings in Grid Engine's accounting file, in the formats of all its variants."""

import math
import re
from collections.abc import Sequence

import attrs

from cerulean_async.errors import SchedulerUnavailableError
from cerulean_async.jobs import Outcome
from cerulean_async.schedulers.dialects import Answer, JobId, Phase, Reply, Row, parse_clock_time, whole_number
from cerulean_async.terminals import quote, shell_file

# A job's tag goes behind its name, as only the name is in both qstat and the accounts.
_TAGGED_NAME = re.compile(r"(.*)\.([0-9a-f]{20})", re.DOTALL)

# What the values of the field `failed` mean.
_RESCHEDULED = {24, 25}
_LIMIT, _SIGNAL = 37, 100
_CAUSES = {
    **dict.fromkeys((*range(1, 12), 23, 29, 31, 36, 38), (Outcome.START_FAILURE, "its node could not start it")),
    **dict.fromkeys(range(12, 17), (Outcome.FAILED, "the clean-up after it failed")),
    **dict.fromkeys(range(18, 23), (Outcome.NODE_FAILURE, "its node lost track of it")),
    8: (Outcome.START_FAILURE, "the queue's prolog failed"),
    10: (Outcome.START_FAILURE, "its parallel environment did not start"),
    17: (Outcome.FAILED, "it was killed by a signal"),
    26: (Outcome.START_FAILURE, "its input or output file could not be opened"),
    27: (Outcome.START_FAILURE, "its shell was not found"),
    28: (Outcome.START_FAILURE, "its working directory could not be entered"),
    30: (Outcome.FAILED, "it asked for the error state"),
    _LIMIT: (Outcome.FAILED, "it went over a limit on time, CPU time or memory"),
    _SIGNAL: (Outcome.FAILED, "it was killed by a signal, or by a qdel that left no trace"),
    # Only Univa names the limit.
    44: (Outcome.TIMEOUT, "it went over its time limit"),
    **dict.fromkeys((46, 47, 52), (Outcome.OUT_OF_MEMORY, "it went over its memory limit")),
}


@attrs.frozen
class _AccountedRun:
    """One run of a job, with the fields of the line that accounting.sh prints for it."""

    position: str
    """The number of its line in the accounting file."""
    number: str
    task: str
    name: str
    host: str
    submitted: str
    started: str
    ended: str
    failed: str
    exit_status: str
    wallclock: str
    slots: str
    maxvmem: str
    deleted_by: str
    category: str
    """The job's requests, such as `-l h_rt=5,h_vmem=100M`."""
    queue: str

    def request(self, resource: str) -> str | None:
        """Return how much of a resource the job asked for."""
        match = re.search(rf"(?<![^\s,]){re.escape(resource)}=([^,\s]+)", self.category)
        # Colons part the fields, so within one they have been replaced.
        return re.sub("[/\udcff]", ":", match[1]) if match else None


def command(jobs: Sequence[JobId]) -> str:
    """Return bash that prints the last run of each of these jobs."""
    wanted = "\n".join(dict.fromkeys(f"{job.number}.{job.index or 0}" for job in jobs))
    return f"{shell_file(__package__, 'accounting.sh')}cr_accounts {quote(wanted)}"


def parse(reply: Reply, memory_resource: str) -> Answer:
    reply.check_usage("tail or awk")
    *lines, last = reply.stdout.removesuffix("\n").split("\n")
    records = [line.split(":") for line in lines]
    if reply.exit_code or last != "end" or not all(len(fields) > 1 and whole_number(fields[0]) for fields in records):
        return Answer([], reply.unusable("the accounting file"))
    rows = []
    doubted = set()
    # The latest comes first, as an id may have been used before.
    for fields in sorted(records, key=lambda fields: -int(fields[0])):
        run = _AccountedRun(*fields) if len(fields) == len(attrs.fields(_AccountedRun)) else None
        if not run or (failed := whole_number(run.failed)) is None or whole_number(run.exit_status) is None:
            doubted.add(fields[1])
        elif failed not in _RESCHEDULED:
            rows.append(_row(run, failed, memory_resource))
    if not doubted:
        return Answer(rows)
    flaw = SchedulerUnavailableError(
        f"the accounting file's line on job {min(doubted)} cannot be read; ask again later"
    )
    return Answer(rows, flaw, frozenset(doubted))


def _row(run: _AccountedRun, failed: int, memory_resource: str) -> Row:
    outcome, reason = _ending(run, failed)
    name, tag = untag(run.name)
    started = _epoch(run.started)
    return Row(
        number=run.number,
        indices=(whole_number(run.task) or None,),
        tag=tag,
        phase=Phase.ENDED,
        state=f"failed {failed}" if failed else "finished",
        outcome=outcome,
        exit_code=whole_number(run.exit_status),
        reason=reason,
        name=name,
        submitted_at=_epoch(run.submitted),
        started_at=started,
        ended_at=_epoch(run.ended),
        nodes=(run.host,) if started else (),
        time_reserved=parse_clock_time(run.request("h_rt")),
        memory=megabytes(run.request(memory_resource), run.slots),
        queue_name=None if run.queue in ("", "UNKNOWN") else run.queue,
    )


def _ending(run: _AccountedRun, failed: int) -> tuple[Outcome, str | None]:
    if not failed:
        return Outcome.SUCCEEDED if run.exit_status == "0" else Outcome.FAILED, None
    if failed in (_LIMIT, _SIGNAL):  # Which of the two a limit gives depends on the variant.
        limit = parse_clock_time(run.request("h_rt"))
        used = whole_number(run.wallclock.partition(".")[0])
        if limit and used and used >= limit:
            return Outcome.TIMEOUT, "it went over its time limit"
        peak = megabytes(run.maxvmem, "1")
        allowed = megabytes(run.request("h_vmem"), run.slots)
        if peak and allowed and peak > allowed:
            return Outcome.OUT_OF_MEMORY, f"it used {peak} MB of memory"
        if "@" in run.deleted_by and not run.deleted_by.startswith(("execd@", "qmaster@")):
            return Outcome.CANCELLED, f"it was deleted by {run.deleted_by}"
    unknown = Outcome.FAILED if _epoch(run.started) else Outcome.START_FAILURE
    return _CAUSES.get(failed, (unknown, f"Grid Engine failed it with code {failed}"))


def _epoch(text: str) -> int | None:
    """Return a time in seconds. Sun counts seconds, Univa milliseconds, and Open Cluster Scheduler microseconds."""
    moment = whole_number(text) or 0
    while moment > 10**11:
        moment //= 1000
    return moment or None


def untag(name: str) -> tuple[str, str]:
    """Split a job's name into the caller's name and our tag, which is empty for a job that is not ours."""
    match = _TAGGED_NAME.fullmatch(name)
    return (match[1], match[2]) if match else (name, "")


def megabytes(per_slot: str | None, slots: str | None) -> int | None:
    """Return the megabytes of all slots together, from a size such as `100M`. Without a unit, it is in bytes."""
    size = re.fullmatch(r"(\d{1,20}\.?\d*)([KMGT]?)B?", (per_slot or "").upper())
    if not size:
        return None
    unit = {"": 2**-20, "K": 2**-10, "M": 1, "G": 2**10, "T": 2**20}[size[2]]
    return math.ceil(float(size[1]) * unit * (whole_number(slots) or 1))
