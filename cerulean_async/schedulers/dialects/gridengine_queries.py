"""Asking Grid Engine about jobs."""

import calendar
import functools
import re
import time
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from cerulean_async.jobs.info import Outcome
from cerulean_async.schedulers.dialects import gridengine_accounting as accounting
from cerulean_async.schedulers.dialects.base import Answer, HistoryQuery, Phase, Reply, Row
from cerulean_async.schedulers.dialects.documents import JobElements, merge
from cerulean_async.schedulers.dialects.text import in_chunks, parse_clock_time, parse_indices
from cerulean_async.schedulers.dialects.usage import check_usage
from cerulean_async.terminals.quoting import quote

_QSTAT = "TZ=UTC0 qstat -xml -r -s a -u"  # Its times carry no zone, and ~/.sge_qstat may narrow the states.
_ERROR_LINES = "grep -aE '^(job_number:|error reason)' | cut -b 1-500 | head -n 20000"
# Leaves out the elements of the jobs whose numbers are not in `numbers`.
_PICK_JOBS = """
/<job_list[ >]/ { in_job = 1; wanted = 1 }
/<JB_job_number>/ { number = $0; gsub(/[^0-9]/, "", number); wanted = index(numbers, " " number " ") }
{ text = text $0 "\\n" }
/<\\/job_list>/ { in_job = 0; if (!wanted) text = "" }
!in_job { printf "%s", text; text = "" }
"""


def list_command() -> str:
    return f'{_QSTAT} "$(id -un)"'


def parse_listing(reply: Reply, memory_resource: str) -> Answer:
    check_usage(reply, "qstat")
    # The document's own end is not indented, unlike that of the job_info within it.
    complete = reply.checked("qstat").rstrip().endswith("\n</job_info>")
    parse = functools.partial(_parse_job, memory_resource=memory_resource)
    return JobElements("job_list", r"<JB_job_number>(\d+)<", parse).read(reply, "qstat", complete=complete)


# <job_list state="running"> <JB_job_number>15</JB_job_number> <JB_name>sim</JB_name> <state>hr</state>
#   <JAT_start_time>2026-12-25T10:47:52</JAT_start_time> <queue_name>all.q@localhost</queue_name> <slots>1</slots>
#   <tasks>3,4,6-10:2</tasks> <hard_request name="h_rt">5</hard_request> </job_list>
def _parse_job(job: Element, memory_resource: str) -> Row | None:
    number, state, tasks = job.findtext("JB_job_number"), job.findtext("state"), job.findtext("tasks")
    try:
        indices: Sequence[int | None] = parse_indices(tasks) if tasks else (None,)
    except ValueError:
        return None
    if not number or not number.isdecimal() or not state:
        return None
    phase, reason = Phase.RUNNING, None  # hr, too, keeps running.
    if "q" in state and "E" in state:
        phase, reason = Phase.STUCK, "Grid Engine put it in the error state"
    elif "q" in state:
        phase, reason = (Phase.HELD, "held, or behind another job") if "h" in state else (Phase.QUEUED, None)
    requests = {request.get("name", ""): request.text or "" for request in job.iter("hard_request")}
    name, tag = accounting.untag(job.findtext("JB_name", ""))
    host = job.findtext("queue_name", "").partition("@")[2]
    return Row(
        number=number,
        indices=indices,
        tag=tag,
        phase=phase,
        state=state,
        outcome=Outcome.START_FAILURE if phase is Phase.STUCK else None,
        reason=reason,
        name=name,
        submitted_at=_epoch(job.findtext("JB_submission_time", "")),
        started_at=_epoch(job.findtext("JAT_start_time", "")),
        nodes=(host,) if host else (),
        time_reserved=parse_clock_time(requests.get("h_rt")),
        memory=accounting.megabytes(requests.get(memory_resource), job.findtext("slots")),
    )


def _epoch(text: str) -> int | None:
    try:
        return calendar.timegm(time.strptime(text[:19], "%Y-%m-%dT%H:%M:%S"))
    except ValueError:
        return None


def history_commands(inquiries: Sequence[HistoryQuery]) -> list[str]:
    stuck = [inquiry.job.number for inquiry in inquiries if inquiry.stuck]
    details = (f"qstat -j {','.join(numbers)} | {_ERROR_LINES}" for numbers in in_chunks(stuck))
    commands = [accounting.command([inquiry.job for inquiry in inquiries]), "\n".join([*details, "true"])]
    for numbers in _strangers(inquiries):
        pick = f"LC_ALL=C awk -v numbers=' {' '.join(numbers)} ' {quote(_PICK_JOBS)}"
        commands.append(f"set -o pipefail; {_QSTAT} '*' | {pick}")
    return commands


def _strangers(inquiries: Sequence[HistoryQuery]) -> list[list[str]]:
    """The numbers that have no record, and so may be other users' jobs."""
    return list(in_chunks((inquiry.job.number for inquiry in inquiries if inquiry.folder is None), 8000))


def parse_history(replies: Sequence[Reply], inquiries: Sequence[HistoryQuery], memory_resource: str) -> Answer:
    accounts, details, *listings = replies
    answers: list[tuple[Answer, Sequence[str]]] = [(Answer(_parse_errors(details.stdout, inquiries)), ())]
    for reply, numbers in zip(listings, _strangers(inquiries), strict=True):
        check_usage(reply, "qstat")
        answer = Answer([], reply.unusable("qstat")) if reply.exit_code else parse_listing(reply, memory_resource)
        answers.append((answer, numbers))
    answers.append((accounting.parse(accounts, memory_resource), [inquiry.job.number for inquiry in inquiries]))
    return merge(answers)


# job_number:                 138
# error reason          1:      12/25/2026 10:47:52 [1001:6151]: error: can't open output file "/nodir/x"
def _parse_errors(details: str, inquiries: Sequence[HistoryQuery]) -> list[Row]:
    reasons = {
        (number, int(task)): reason
        for number, text in re.findall(r"^job_number: +(\d+)\n(.*?)(?=^job_number:|\Z)", details, re.M | re.DOTALL)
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
        for job in (inquiry.job for inquiry in inquiries if inquiry.stuck)
        if (reason := reasons.get((job.number, job.index or 1)))
    ]
