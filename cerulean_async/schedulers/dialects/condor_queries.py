"""Asking HTCondor about jobs."""

import codecs
import functools
import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import attrs

from cerulean_async.jobs.info import Outcome
from cerulean_async.schedulers.dialects.base import WHOLE, Answer, HistoryQuery, JobId, Phase, Reply, Row
from cerulean_async.schedulers.dialects.documents import JobElements, merge
from cerulean_async.schedulers.dialects.text import in_chunks, tag_in, whole_number
from cerulean_async.schedulers.dialects.usage import check_usage
from cerulean_async.terminals.quoting import quote

WILLED_HOLDS = (1, 15, 16)
"""The hold codes for: by the user, from the start, and while spooling."""
OVERRUN = "it went over its time limit"
"""The reason for a hold by our own policy, on a version that has no time limit."""

_ATTRIBUTES = (
    "ClusterId,ProcId,JobStatus,Cmd,JobBatchName,QDate,JobCurrentStartDate,EnteredCurrentStatus,RemoteHost,"
    "LastRemoteHost,ExitCode,ExitSignal,HoldReason,HoldReasonCode,HoldReasonSubCode,LastHoldReason,LastHoldReasonCode,"
    "LastHoldReasonSubCode,RemoveReason,RequestMemory,AllowedJobDuration,PeriodicRelease"
)
_FORMAT = f"-xml -attributes {_ATTRIBUTES}"  # With -json, an empty queue and no answer would look the same.
_FACTORY_ATTRIBUTES = "TotalSubmitProcs,JobMaterializeNextProcId,JobMaterializePaused,JobMaterializePauseReason"
_NEXT_DOCUMENT = "<!-- jobs -->"
_NO_ADS = "echo '<classads></classads>'"

_STATES = {1: "Idle", 2: "Running", 3: "Removed", 4: "Completed", 5: "Held", 6: "TransferringOutput", 7: "Suspended"}
_FACTORY_PHASES = {-1: Phase.STUCK, 1: Phase.HELD}  # By JobMaterializePaused.
_FACTORY_FINISHED = (2, 3)  # It has no more items, or was removed.
_START_HOLDS = {6, 7, 8, 9, 10, 11, 13, 14, 19, 20, 22, 23, 24, 25, 32, 35, 43, 45, 48, 49}
_TIME_HOLDS = (46, 47)
_POLICY_HOLDS = (3, 21, 26)  # The job's, the node's and the pool's.
_OUT_OF_RESOURCES, _DISK = 34, 104

_HISTORY_SCAN_LIMIT = 10_000
_MAX_LOG_BYTES = 2**27
_MAX_NAMED_TASKS = 100_000


def format_id(job: JobId) -> str:
    return job.number if job.index == WHOLE else f"{job.number}.{job.index}"


def list_command() -> str:
    """With `max_idle` or `max_materialize`, a factory makes an array's jobs a few at a time.

    Factories are listed first, so that a job which is made in between is in both answers, and not in neither.
    """
    condor_q = 'condor_q "$(id -un)"'
    return f"{condor_q} -factory {_FORMAT},{_FACTORY_ATTRIBUTES} && echo '{_NEXT_DOCUMENT}' && {condor_q} {_FORMAT}"


def parse_listing(reply: Reply) -> Answer:
    check_usage(reply, "condor_q")
    reply.checked("condor_q")
    return _parse_ads(reply, "condor_q", in_queue=True)


@attrs.frozen
class _Query:
    command: str
    jobs: Sequence[JobId]
    in_queue: bool = False


def history_commands(inquiries: Sequence[HistoryQuery]) -> list[str]:
    return [query.command for query in _queries(inquiries)]


def _queries(inquiries: Sequence[HistoryQuery]) -> Iterator[_Query]:
    by_folder: dict[str | None, list[HistoryQuery]] = {}
    for inquiry in inquiries:
        by_folder.setdefault(inquiry.folder, []).append(inquiry)
    for folder, asked in by_folder.items():
        yield from _ask_log(folder, asked) if folder else _ask_pool([inquiry.job for inquiry in asked])


def _ask_log(folder: str, inquiries: Sequence[HistoryQuery]) -> Iterator[_Query]:
    """Each submission has its own log, so the pool's history is seldom needed, and only its end."""
    path, jobs = quote(f"{folder}/userlog"), [inquiry.job for inquiry in inquiries]
    # condor_history opens it for writing.
    usable = f"[[ -f {path} && -s {path} && -w {path} ]] && (($(wc -c <{path}) <= {_MAX_LOG_BYTES}))"
    ids = " ".join(map(format_id, jobs)) if len(jobs) <= 200 else ""  # Each is a clause that is tried on every job.
    yield _Query(f"if {usable}; then condor_history -userlog {path} {ids} {_FORMAT}; else {_NO_ADS}; fi", jobs)
    # On a full disk, the log lacks the events for "terminated" and "aborted".
    if gone := [inquiry.job for inquiry in inquiries if not inquiry.stuck][:200]:
        events = "\n".join(f"{event} ({job.number:0>3}.{job.index:03}." for job in gone for event in ("005", "009"))
        logged = f"{usable} && (($(grep -cF -e {quote(events)} {path}) >= {len(gone)}))"
        yield _Query(f"if {logged}; then {_NO_ADS}; else {_search_history([*map(format_id, gone)])}; fi", gone)


def _ask_pool(jobs: Sequence[JobId]) -> Iterator[_Query]:
    by_id = {format_id(job): job for job in jobs}
    for ids in in_chunks(by_id, 200):
        asked = [by_id[job_id] for job_id in ids]
        yield _Query(f"condor_q -allusers {' '.join(ids)} {_FORMAT}", asked, in_queue=True)
        yield _Query(_search_history(ids), asked)


def _search_history(ids: Sequence[str]) -> str:
    return f"condor_history {' '.join(ids)} -limit {len(ids)} -scanlimit {_HISTORY_SCAN_LIMIT} {_FORMAT}"


def parse_history(replies: Sequence[Reply], inquiries: Sequence[HistoryQuery]) -> Answer:
    answers = []
    for reply, query in zip(replies, _queries(inquiries), strict=True):
        command = "condor_q" if query.in_queue else "condor_history"
        check_usage(reply, command)
        answer = _parse_ads(reply, command, in_queue=query.in_queue)
        rows = [row for row in answer.rows if query.in_queue or row.outcome]  # A log can stop short of the end.
        answers.append((attrs.evolve(answer, rows=rows), [job.number for job in query.jobs]))
    return merge(answers)


# <classads>
# <c>
#     <a n="ClusterId"><i>2</i></a>
#     <a n="JobBatchName"><s>caf\303\251</s></a>
#     <a n="RequestMemory"><e>ifthenelse(MemoryUsage isnt undefined,MemoryUsage,(ImageSize + 1023) / 1024)</e></a>
# </c>
# </classads>
def _parse_ads(reply: Reply, command: str, *, in_queue: bool) -> Answer:
    documents = reply.stdout.split(_NEXT_DOCUMENT)
    complete = not reply.exit_code and all(document.rstrip().endswith("</classads>") for document in documents)
    ads = JobElements("c", r'"ClusterId"><i>(\d+)<', functools.partial(_parse_ad, in_queue=in_queue))
    answer = ads.read(reply, command, complete=complete)
    return attrs.evolve(answer, rows=[row for row in answer.rows if row.indices])


def _parse_ad(element: Element, *, in_queue: bool) -> Row | None:
    # A release leaves HoldReasonCode undefined. A boolean has no text, but "t" or "f" as its value.
    ad = {a.get("n", ""): a[0].get("v") or "".join(a.itertext()) for a in element if len(a) and a[0].tag != "un"}
    if whole_number(ad.get("ClusterId")) is None:
        return None
    return _parse_job(ad, in_queue=in_queue) if "ProcId" in ad else _parse_factory(ad)


def _parse_factory(ad: dict[str, str]) -> Row | None:
    """A row for the tasks that are yet to be made, which may be none."""
    total, made = whole_number(ad.get("TotalSubmitProcs")), whole_number(ad.get("JobMaterializeNextProcId", "0"))
    if total is None or made is None:
        return None
    paused = whole_number(ad.get("JobMaterializePaused")) or 0
    phase = _FACTORY_PHASES.get(paused, Phase.QUEUED)
    tasks = range(made, made if paused in _FACTORY_FINISHED else total)
    return Row(
        number=ad["ClusterId"],
        indices=tasks if len(tasks) <= _MAX_NAMED_TASKS else (WHOLE,),
        tag=tag_in(ad.get("Cmd", "")),
        phase=phase,
        state="Unmaterialized",
        outcome=Outcome.START_FAILURE if phase is Phase.STUCK else None,
        reason=(paused and _unescaped(ad.get("JobMaterializePauseReason"))) or "its job factory has not made it yet",
        name=_unescaped(ad.get("JobBatchName")),
        submitted_at=whole_number(ad.get("QDate")),
        time_reserved=whole_number(ad.get("AllowedJobDuration")),
        memory=whole_number(ad.get("RequestMemory")),
    )


def _parse_job(ad: dict[str, str], *, in_queue: bool) -> Row | None:
    index, status = whole_number(ad["ProcId"]), whole_number(ad.get("JobStatus"))
    if index is None or status is None:
        return None
    held = "Hold" if "HoldReasonCode" in ad else "LastHold"
    hold_code, hold_reason = whole_number(ad.get(f"{held}ReasonCode")), ad.get(f"{held}Reason", "")
    hold_outcome = _outcome_of_hold(hold_code, whole_number(ad.get(f"{held}ReasonSubCode")), hold_reason)
    signal = whole_number(ad.get("ExitSignal"))
    exit_code = whole_number(ad.get("ExitCode")) if "ExitCode" in ad else signal and 128 + signal
    phase, outcome, reason = Phase.RUNNING, None, None
    if status == 1:
        phase = Phase.QUEUED
    elif status == 5 and (hold_code in WILLED_HOLDS or ad.get("PeriodicRelease", "f") != "f"):
        phase, reason = Phase.HELD, hold_reason
    elif status == 5:
        phase, outcome, reason = Phase.STUCK, hold_outcome, hold_reason
    elif status == 4:
        phase, outcome = Phase.ENDED, Outcome.SUCCEEDED if exit_code == 0 else Outcome.FAILED
    elif status == 3 and not in_queue:  # In the queue it is still being killed.
        phase, outcome, reason = Phase.ENDED, Outcome.CANCELLED, ad.get("RemoveReason", "")
        if "condor_rm" not in reason and hold_code is not None and hold_code not in WILLED_HOLDS:
            outcome, reason = hold_outcome, hold_reason
    host = ad.get("RemoteHost", ad.get("LastRemoteHost", "")).partition("@")[2]
    return Row(
        number=ad["ClusterId"],
        indices=(index,),
        tag=None if ad.get("Cmd") == "???" else tag_in(ad.get("Cmd", "")),  # A job's own log does not know.
        phase=phase,
        state=_STATES.get(status, str(status)),
        outcome=outcome,
        exit_code=exit_code if phase is Phase.ENDED else None,
        reason=_unescaped(reason),
        name=_unescaped(ad.get("JobBatchName")),
        submitted_at=whole_number(ad.get("QDate")),
        started_at=whole_number(ad.get("JobCurrentStartDate")),
        ended_at=whole_number(ad.get("EnteredCurrentStatus")) if outcome else None,
        nodes=(host,) if host else (),
        time_reserved=whole_number(ad.get("AllowedJobDuration")),
        memory=whole_number(ad.get("RequestMemory")),
    )


def _outcome_of_hold(code: int | None, subcode: int | None, reason: str) -> Outcome:
    if code in _TIME_HOLDS or reason == OVERRUN:
        return Outcome.TIMEOUT
    if code in _START_HOLDS:
        return Outcome.START_FAILURE
    if code == _OUT_OF_RESOURCES:  # Older versions give no subcode.
        disk = subcode == _DISK or (not subcode and re.search(r"\b(disk|scratch)\b", reason, re.IGNORECASE))
        return Outcome.FAILED if disk else Outcome.OUT_OF_MEMORY
    # Without cgroups, memory is a matter of policy, which has no code of its own.
    return Outcome.OUT_OF_MEMORY if code in _POLICY_HOLDS and "memory" in reason.lower() else Outcome.FAILED


def _unescaped(text: str | None) -> str | None:
    """Strings keep their ClassAd escapes inside the XML."""
    if not text:
        return None
    return (
        codecs.decode(text.encode(), "unicode_escape", "replace").encode("latin-1", "replace").decode(errors="replace")
    )
