"""Asking Torque about jobs, by qstat and in their error files, and what its exit statuses mean."""

import math
import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from cerulean_async.jobs import Outcome
from cerulean_async.schedulers.dialects import (
    Answer,
    HistoryQuery,
    Phase,
    Reply,
    Row,
    in_chunks,
    merge,
    parse_clock_time,
    read_xml_jobs,
    tag_in,
    whole_number,
)
from cerulean_async.schedulers.dialects.pbs_family import (
    ID_PATTERN,
    format_id,
    hosts_in,
    parse_logs,
    search_logs,
    why_held,
)
from cerulean_async.terminals import join, shell_file

_PHASES = {"Q": Phase.QUEUED, "W": Phase.QUEUED, "T": Phase.QUEUED, "H": Phase.HELD, "C": Phase.ENDED}
_NEGATIVE_STATUSES = {
    -4: (Outcome.NODE_FAILURE, "its node restarted"),
    -5: (Outcome.NODE_FAILURE, "its node restarted"),
    -6: (Outcome.NODE_FAILURE, "its node restarted"),
    -10: (Outcome.OUT_OF_MEMORY, "it went over its memory limit"),
    -11: (Outcome.TIMEOUT, "it went over its time limit"),
    -12: (Outcome.TIMEOUT, "it went over its limit on CPU time"),
    **dict.fromkeys((-1, -2, -3, -7, -8, -9, -13, -14), (Outcome.START_FAILURE, "its node could not start it")),
}
_OVER_A_LIMIT, _OVER_WALLTIME = -10, -11
_UNKNOWN_JOB = 153  # qstat exits with this if it does not know one of the ids.
# What a deletion leaves as the exit status: the top process died of TERM or of the later KILL, or passed the TERM on.
_DELETED, _KILLED, _TERMINATED = 271, 265, 143
_USAGE_LAG = 60  # A node reports the time used every 45 s.


def qstat_command(arguments: str) -> str:
    """Return bash that calls the function in qstat.sh with these words."""
    return f"{shell_file(__package__, 'qstat.sh')}cr_qstat {arguments}"


# <?xml version="1.0"?>
# <Data><Job><Job_Id>6.vm</Job_Id><Job_Name>sim</Job_Name><job_state>C</job_state><exec_host>vm/4-5</exec_host>
# <exit_status>0</exit_status><init_work_dir>/home/me</init_work_dir></Job></Data>
def parse_listing(reply: Reply) -> Answer:
    """Read qstat's XML, of which there is one document for each id that it was given."""
    reply.check_usage("qstat")
    text = reply.stdout if reply.exit_code == _UNKNOWN_JOB else reply.checked("qstat")
    if text:
        complete = text.rstrip().endswith(("</Data>", "<Data/>"))
    else:  # Some idle servers print nothing, which is a whole answer unless qstat complains of more than an id.
        complete = not reply.stderr or reply.exit_code == _UNKNOWN_JOB
    return read_xml_jobs(reply, "qstat", _parse_job, element="Job", number=r"<Job_Id>(\d+)", complete=complete)


def history_commands(queries: Sequence[HistoryQuery]) -> list[str]:
    """Return a search of the jobs' error files, which are all that keep_completed=0 leaves, and qstats by id."""
    return [search_logs(queries, log_of), *(qstat_command(join(["", *ids])) for ids in _to_confirm(queries))]


def log_of(query: HistoryQuery) -> str | None:
    """Return a job's error file. Torque appends each task's index to the name."""
    return f"{query.log}-{query.job.index}" if query.log and query.job.index is not None else query.log


def _to_confirm(queries: Sequence[HistoryQuery]) -> list[list[str]]:
    """Return the ids to ask for, in chunks. An empty listing is believed, so each absence is confirmed by id."""
    return list(in_chunks(format_id(query.job) for query in queries if not query.log_only))


def parse_history(replies: Sequence[Reply], queries: Sequence[HistoryQuery]) -> Answer:
    logs, *confirmations = replies
    answers = [
        (_parse_confirmation(reply), [re.split(r"\D", job_id)[0] for job_id in ids])
        for reply, ids in zip(confirmations, _to_confirm(queries), strict=True)
    ]
    return merge([*answers, (Answer(list(parse_logs(logs, queries, "C"))), ())])


def _parse_confirmation(reply: Reply) -> Answer:
    reply.check_usage("qstat")
    if reply.exit_code not in (0, _UNKNOWN_JOB) or not (reply.stdout or "Unknown Job Id" in reply.stderr):
        return Answer([], reply.unusable("qstat"))
    return parse_listing(reply)


def _parse_job(job: Element) -> Row | None:
    identity = re.fullmatch(ID_PATTERN, job.findtext("Job_Id", "").replace("[]", ""), re.ASCII)
    state = job.findtext("job_state")
    if not identity or not state:
        return None
    phase = _PHASES.get(state, Phase.RUNNING)
    outcome = exit_code = None
    reason = None if phase is Phase.RUNNING else job.findtext("comment")
    if phase is Phase.ENDED:
        outcome, exit_code, reason = _ending(job)
    elif phase is Phase.HELD:
        has_parents = job.find("depend") is not None
        reason = why_held(job.findtext("Hold_Types", ""), job.findtext("comment"), has_parents=has_parents)
    elif state == "W":
        reason = "it waits for its begin time" if job.findtext("Execution_Time") else reason
    hosts = hosts_in(job.findtext("exec_host", ""))
    memory = re.fullmatch(r"(\d+)([kmgt])b", job.findtext("Resource_List/mem", ""))
    nodes = whole_number(job.findtext("Resource_List/nodect")) or len(hosts) or 1
    return Row(
        number=identity["number"],
        indices=(whole_number(identity["index"]),),
        server=identity["server"] or "",
        tag=tag_in(job.findtext("init_work_dir", "")),
        phase=phase,
        state=state,
        outcome=outcome,
        exit_code=exit_code,
        reason=reason,
        name=job.findtext("Job_Name"),
        submitted_at=whole_number(job.findtext("ctime")),
        started_at=whole_number(job.findtext("start_time")),
        ended_at=whole_number(job.findtext("comp_time")),
        nodes=hosts,
        time_reserved=parse_clock_time(job.findtext("Resource_List/walltime")),
        memory=math.ceil(int(memory[1]) * 1024 ** "kmgt".index(memory[2]) / 1024 / nodes) if memory else None,
        queue_name=job.findtext("queue") or None,
        expected_start=whole_number(job.findtext("Execution_Time")) if state == "W" else None,
    )


def _ending(job: Element) -> tuple[Outcome, int | None, str | None]:
    """Return the outcome, the exit code and the reason of a job that has ended."""
    status = whole_number(job.findtext("exit_status"))
    comment = job.findtext("comment", "")
    started = whole_number(job.findtext("start_time"))
    if not started and "result of dependency" in comment:
        return Outcome.DEPENDENCY_FAILED, None, comment
    if status is None:
        return (Outcome.LOST, None, "Torque gives no exit status") if started else (Outcome.CANCELLED, None, None)
    if status == _OVER_A_LIMIT and started and _overran(job, started):
        status = _OVER_WALLTIME  # Early releases of 4.2 have one status for all limits.
    if status < 0:
        outcome, reason = _NEGATIVE_STATUSES.get(status, (Outcome.FAILED, "it was aborted"))
        return outcome, None, f"{reason} (exit_status {status})"
    exit_code = status - 128 if status > 256 else status  # Torque adds 256 to a signal, where bash adds 128.
    if status in (_DELETED, _KILLED, _TERMINATED) and started and _overran(job, started):
        return Outcome.TIMEOUT, exit_code, "it was deleted after it went over its time limit"
    if status == _DELETED:
        return Outcome.CANCELLED, exit_code if started else None, None
    return Outcome.FAILED if status else Outcome.SUCCEEDED, exit_code, None


def _overran(job: Element, started: int) -> bool:
    """Whether the job had used up its time when it ended.

    Maui and Moab end an overrun by deleting the job, and their message goes only to the mail and the server's log.
    They count from the server's start time. The node's count lags, but leaves out any time spent suspended.
    """
    limit = parse_clock_time(job.findtext("Resource_List/walltime"))
    elapsed = (whole_number(job.findtext("comp_time")) or started) - started
    used = parse_clock_time(job.findtext("resources_used/walltime"))
    counted = elapsed if used is None else max(used, min(elapsed, used + _USAGE_LAG))
    return bool(limit and counted >= limit)
