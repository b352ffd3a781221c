"""Asking Grid Engine about jobs by qstat, and joining that with what its accounting file says."""

import calendar
import functools
import re
import time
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
    parse_indices,
    read_xml_jobs,
)
from cerulean_async.schedulers.dialects.gridengine import accounting
from cerulean_async.terminals import quote

# It sets the zone as qstat's times carry none, and asks for all states as ~/.sge_qstat may narrow them.
QSTAT_OF_USER = "TZ=UTC0 qstat -xml -r -s a -u"
_MAX_NAMED_PARENTS = 5
_ERROR_LINES = "grep -aE '^(job_number:|error reason)' | cut -b 1-500 | head -n 20000"
# An awk program that leaves out the elements of the jobs whose numbers are not in `numbers`.
_PICK_JOBS = """
/<job_list[ >]/ { in_job = 1; wanted = 1 }
/<JB_job_number>/ { number = $0; gsub(/[^0-9]/, "", number); wanted = index(numbers, " " number " ") }
{ text = text $0 "\\n" }
/<\\/job_list>/ { in_job = 0; if (!wanted) text = "" }
!in_job { printf "%s", text; text = "" }
"""


def parse_listing(reply: Reply, memory_resource: str) -> Answer:
    reply.check_usage("qstat")
    # The document's own end is not indented, unlike that of the job_info within it.
    complete = reply.checked("qstat").rstrip().endswith("\n</job_info>")
    parse = functools.partial(_parse_job, memory_resource=memory_resource)
    return read_xml_jobs(reply, "qstat", parse, element="job_list", number=r"<JB_job_number>(\d+)<", complete=complete)


# <job_list state="running"> <JB_job_number>15</JB_job_number> <JB_name>sim</JB_name> <state>hr</state>
#   <JAT_start_time>2026-12-25T10:47:52</JAT_start_time> <queue_name>all.q@localhost</queue_name> <slots>1</slots>
#   <tasks>3,4,6-10:2</tasks> <hard_request name="h_rt">5</hard_request> </job_list>
def _parse_job(job: Element, memory_resource: str) -> Row | None:
    number, state, tasks = map(job.findtext, ("JB_job_number", "state", "tasks"))
    try:
        indices: Sequence[int | None] = parse_indices(tasks) if tasks else (None,)
    except ValueError:
        return None
    if not number or not number.isdecimal() or not state:
        return None
    phase = _phase_of(state)
    requests = {request.get("name", ""): request.text or "" for request in job.iter("hard_request")}
    name, tag = accounting.untag(job.findtext("JB_name", ""))
    queue, _, host = job.findtext("queue_name", "").partition("@")
    return Row(
        number=number,
        indices=indices,
        tag=tag,
        phase=phase,
        state=state,
        outcome=Outcome.START_FAILURE if phase is Phase.STUCK else None,
        reason=_reason(job, phase),
        name=name,
        submitted_at=_epoch(job.findtext("JB_submission_time", "")),
        started_at=_epoch(job.findtext("JAT_start_time", "")),
        nodes=(host,) if host else (),
        time_reserved=parse_clock_time(requests.get("h_rt")),
        memory=accounting.megabytes(requests.get(memory_resource), job.findtext("slots")),
        queue_name=queue or _wanted_queues(job),
    )


def requested_queue(request: str) -> str:
    """Return the queue in a request such as `all.q` or `all.q@host`. It may be a pattern, as in `*@host`."""
    return request.partition("@")[0]


def _wanted_queues(job: Element) -> str | None:
    """A waiting job is in no queue yet, so this gives those that it asked for by name."""
    names = dict.fromkeys(requested_queue(request.text or "") for request in job.iter("hard_req_queue"))
    return ",".join(names) if names and all(re.fullmatch(r"[\w.+-]+", name) for name in names) else None


def _reason(job: Element, phase: Phase) -> str | None:
    if phase is Phase.STUCK:
        return "Grid Engine put it in the error state"
    if phase is not Phase.HELD:
        return None
    # These are the parents that have not ended yet. Their hold looks like any other, and so hides a user's.
    parents = [parent.text or "" for kind in ("predecessor_jobs", "ad_predecessor_jobs") for parent in job.iter(kind)]
    if len(parents) > _MAX_NAMED_PARENTS:
        return "it waits for other jobs"
    return f"it waits for job {', '.join(parents)}" if parents else "it is held"


def _phase_of(state: str) -> Phase:
    """Read a state such as `Eqw`. Only `q` means waiting: a job that is held while it runs, `hr`, keeps running."""
    if "q" not in state:
        return Phase.RUNNING
    if "E" in state:
        return Phase.STUCK
    return Phase.HELD if "h" in state else Phase.QUEUED


def _epoch(text: str) -> int | None:
    try:
        return calendar.timegm(time.strptime(text[:19], "%Y-%m-%dT%H:%M:%S"))
    except ValueError:
        return None


def history_commands(queries: Sequence[HistoryQuery]) -> list[str]:
    """Return a search of the accounts, a question on why jobs are stuck, and listings for the jobs of others."""
    stuck = [query.job.number for query in queries if query.stuck]
    details = (f"qstat -j {','.join(numbers)} | {_ERROR_LINES}" for numbers in in_chunks(stuck))
    commands = [accounting.command([query.job for query in queries]), "\n".join([*details, "true"])]
    for numbers in _numbers_without_record(queries):
        pick = f"LC_ALL=C awk -v numbers=' {' '.join(numbers)} ' {quote(_PICK_JOBS)}"
        commands.append(f"set -o pipefail; {QSTAT_OF_USER} '*' | {pick}")
    return commands


def _numbers_without_record(queries: Sequence[HistoryQuery]) -> list[list[str]]:
    """Return, in chunks, the numbers that have no record and so may be other users' jobs."""
    return list(in_chunks((query.job.number for query in queries if query.folder is None), 8000))


def parse_history(replies: Sequence[Reply], queries: Sequence[HistoryQuery], memory_resource: str) -> Answer:
    accounts, details, *listings = replies
    answers: list[tuple[Answer, Sequence[str]]] = [(Answer(_parse_errors(details.stdout, queries)), ())]
    for reply, numbers in zip(listings, _numbers_without_record(queries), strict=True):
        reply.check_usage("qstat")
        answer = Answer([], reply.unusable("qstat")) if reply.exit_code else parse_listing(reply, memory_resource)
        answers.append((answer, numbers))
    answers.append((accounting.parse(accounts, memory_resource), [query.job.number for query in queries]))
    return merge(answers)


# job_number:                 138
# error reason          1:      12/25/2026 10:47:52 [1001:6151]: error: can't open output file "/nodir/x"
def _parse_errors(details: str, queries: Sequence[HistoryQuery]) -> list[Row]:
    """Return a row with the reason for each job that is in the error state."""
    reasons = {
        (number, int(task)): reason
        for number, text in re.findall(
            r"^job_number: +(\d+)\n(.*?)(?=^job_number:|\Z)", details, re.MULTILINE | re.DOTALL
        )
        for task, reason in re.findall(r"^error reason +(\d+): +(?:.*?\]: )?(.*)", text, re.MULTILINE)
    }
    return [
        Row(
            number=job.number,
            indices=(job.index,),
            phase=Phase.STUCK,
            state="Eqw",
            outcome=Outcome.START_FAILURE,
            reason=reason,
        )
        for job in (query.job for query in queries if query.stuck)
        if (reason := reasons.get((job.number, job.index or 1)))
    ]
