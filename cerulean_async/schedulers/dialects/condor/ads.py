"""The job ads that condor_q and condor_history print, and what HTCondor's states and hold codes mean."""

import codecs
import functools
import re
from xml.etree.ElementTree import Element

import attrs

from cerulean_async.jobs import Outcome
from cerulean_async.schedulers.dialects import (
    WHOLE,
    Answer,
    JobId,
    Phase,
    Reply,
    Row,
    read_xml_jobs,
    tag_in,
    whole_number,
)

DELIBERATE_HOLDS = (1, 15, 16)
"""The codes of the holds that are no errors: by the user, from the start, and while spooling."""
OVERRUN = "it went over its time limit"
"""The reason for a hold by our own policy, on a version that has no time limit."""
EVICTED = "it was evicted from its node, and it is not rerunnable"
DISCONNECTED = "its node failed it or was lost, and it is not rerunnable"
"""These two begin the reasons for the hold that ends a job which must not start again, if it transfers files."""

# XML is asked for because, with -json, an empty queue and no answer would look the same.
FORMAT = (
    "-xml -attributes "
    "ClusterId,ProcId,JobStatus,Cmd,JobBatchName,QDate,JobCurrentStartDate,EnteredCurrentStatus,RemoteHost,"
    "LastRemoteHost,ExitCode,ExitSignal,HoldReason,HoldReasonCode,HoldReasonSubCode,LastHoldReason,LastHoldReasonCode,"
    "LastHoldReasonSubCode,RemoveReason,RequestMemory,AllowedJobDuration,PeriodicRelease,DeferralTime,"
    "LastRejMatchReason,CeruleanGated,CeruleanHeld"
)
_FACTORY_ATTRIBUTES = "TotalSubmitProcs,JobMaterializeNextProcId,JobMaterializePaused,JobMaterializePauseReason"
_NEXT_DOCUMENT = "<!-- jobs -->"

# The values of JobStatus.
_STATES = {1: "Idle", 2: "Running", 3: "Removed", 4: "Completed", 5: "Held", 6: "TransferringOutput", 7: "Suspended"}

# The values of JobMaterializePaused. A factory has finished if it has no more items, or has been removed.
_FACTORY_PHASES = {-1: Phase.STUCK, 1: Phase.HELD}
_FACTORY_FINISHED = (2, 3)

# The values of HoldReasonCode.
_START_HOLDS = {6, 7, 8, 9, 10, 11, 13, 14, 19, 20, 22, 23, 24, 25, 32, 35, 43, 45, 48, 49}
_OUTPUT_TRANSFER_FAILED = 12
_SUBMITTED_ON_HOLD = 15
_TIME_HOLDS = (46, 47)
_POLICY_HOLDS = (3, 21, 26)  # The policy is the job's, the node's or the pool's.
_OUT_OF_RESOURCES = 34
_DISK_SUBCODE = 104

_MAX_NAMED_TASKS = 100_000
_OWN_FILES_MISSING = re.compile(r"reading from file \S*/\.cerulean/(out/|cerulean-events): \(errno 2\)")
_GATE = re.compile(r"/jobs/[0-9a-f]{20}/gate\.sh$")


def format_id(job: JobId) -> str:
    return job.number if job.index == WHOLE else f"{job.number}.{job.index}"


def list_command() -> str:
    """Return bash that lists the user's job factories, and then the jobs.

    With `max_idle` or `max_materialize`, a factory makes an array's jobs a few at a time.
    Factories are listed first, so that a job which is made in between is in both answers, and not in neither.
    """
    condor_q = 'condor_q "$(id -un)"'
    return f"{condor_q} -factory {FORMAT},{_FACTORY_ATTRIBUTES} && echo '{_NEXT_DOCUMENT}' && {condor_q} {FORMAT}"


# <classads>
# <c>
#     <a n="ClusterId"><i>2</i></a>
#     <a n="JobBatchName"><s>caf\303\251</s></a>
#     <a n="RequestMemory"><e>ifthenelse(MemoryUsage isnt undefined,MemoryUsage,(ImageSize + 1023) / 1024)</e></a>
# </c>
# </classads>
def parse_ads(reply: Reply, command: str, *, in_queue: bool) -> Answer:
    """Read the XML of one or two commands. `in_queue` says whether the ads come from the queue, or from a history."""
    documents = reply.stdout.split(_NEXT_DOCUMENT)
    complete = not reply.exit_code and all(document.rstrip().endswith("</classads>") for document in documents)
    parse = functools.partial(_parse_ad, in_queue=in_queue)
    answer = read_xml_jobs(reply, command, parse, element="c", number=r'"ClusterId"><i>(\d+)<', complete=complete)
    return attrs.evolve(answer, rows=[row for row in answer.rows if row.indices])


def _parse_ad(element: Element, *, in_queue: bool) -> Row | None:
    # A release leaves HoldReasonCode undefined. A boolean has no text, but "t" or "f" as its value.
    ad = {a.get("n", ""): a[0].get("v") or "".join(a.itertext()) for a in element if len(a) and a[0].tag != "un"}
    if whole_number(ad.get("ClusterId")) is None:
        return None
    return _parse_job(ad, in_queue=in_queue) if "ProcId" in ad else _parse_factory(ad)


def _parse_factory(ad: dict[str, str]) -> Row | None:
    """Return a row for the tasks that are yet to be made, which may be none."""
    total = whole_number(ad.get("TotalSubmitProcs"))
    made = whole_number(ad.get("JobMaterializeNextProcId", "0"))
    if total is None or made is None:
        return None
    paused = whole_number(ad.get("JobMaterializePaused")) or 0
    phase = _FACTORY_PHASES.get(paused, Phase.QUEUED)
    why_paused = _unescaped(ad.get("JobMaterializePauseReason")) if paused else None
    tasks = range(made, made if paused in _FACTORY_FINISHED else total)
    return Row(
        number=ad["ClusterId"],
        indices=tasks if len(tasks) <= _MAX_NAMED_TASKS else (WHOLE,),
        tag=tag_in(ad.get("Cmd", "")),
        phase=phase,
        state="Unmaterialized",
        outcome=Outcome.START_FAILURE if phase is Phase.STUCK else None,
        reason=why_paused or "its job factory has not made it yet",
        name=_unescaped(ad.get("JobBatchName")),
        submitted_at=whole_number(ad.get("QDate")),
        time_reserved=whole_number(ad.get("AllowedJobDuration")),
        memory=whole_number(ad.get("RequestMemory")),
    )


def _parse_job(ad: dict[str, str], *, in_queue: bool) -> Row | None:
    index = whole_number(ad["ProcId"])
    status = whole_number(ad.get("JobStatus"))
    if index is None or status is None:
        return None
    state = _STATES.get(status, str(status))
    phase, outcome, reason = _meaning_of(state, ad, in_queue=in_queue)
    host = ad.get("RemoteHost", ad.get("LastRemoteHost", "")).partition("@")[2]
    return Row(
        number=ad["ClusterId"],
        indices=(index,),
        tag=_tag(ad.get("Cmd", "")),
        phase=phase,
        state=state,
        outcome=outcome,
        exit_code=_exit_code(ad) if phase is Phase.ENDED else None,
        reason=_unescaped(reason),
        name=_unescaped(ad.get("JobBatchName")),
        submitted_at=whole_number(ad.get("QDate")),
        started_at=whole_number(ad.get("JobCurrentStartDate")),
        ended_at=whole_number(ad.get("EnteredCurrentStatus")) if outcome else None,
        nodes=(host,) if host else (),
        time_reserved=whole_number(ad.get("AllowedJobDuration")),
        memory=whole_number(ad.get("RequestMemory")),
        expected_start=whole_number(ad.get("DeferralTime")) if state == "Idle" else None,
    )


def _tag(command: str) -> str | None:
    """A job's own log lacks the command. A gate is not its submission's job, nor was it submitted by other means."""
    return None if command == "???" or _GATE.search(command) else tag_in(command)


def _why_idle(ad: dict[str, str]) -> str | None:
    """The negotiator says `no match found` of a job that no machine will take, but also of one that is deferred."""
    if "DeferralTime" in ad:
        return "it waits for its begin time"
    return ad.get("LastRejMatchReason", "").strip() or None


def _meaning_of(state: str, ad: dict[str, str], *, in_queue: bool) -> tuple[Phase, Outcome | None, str | None]:
    """Return the phase, the outcome and the reason. A state that we do not know counts as running."""
    if state == "Idle":
        return Phase.QUEUED, None, _why_idle(ad)
    if state == "Completed":
        return Phase.ENDED, Outcome.SUCCEEDED if _exit_code(ad) == 0 else Outcome.FAILED, None
    hold = "HoldReason" if "HoldReasonCode" in ad else "LastHoldReason"
    code = whole_number(ad.get(f"{hold}Code"))
    why_held = ad.get(hold, "")
    outcome = _outcome_of_hold(code, whole_number(ad.get(f"{hold}SubCode")), why_held)
    if code == _OUTPUT_TRANSFER_FAILED and _OWN_FILES_MISSING.search(why_held):
        why_held = "it could not start on its node, or removed .cerulean from its scratch folder; see its errors"
    if state == "Held":
        if code == _SUBMITTED_ON_HOLD and ad.get("CeruleanGated") == "t":  # holds.py explains these attributes.
            by_user = ad.get("CeruleanHeld") == "t"
            why_held = "it is held by its user" if by_user else "it waits for its parents, or for its turn"
        may_be_released = code in DELIBERATE_HOLDS or ad.get("PeriodicRelease", "f") != "f"
        return (Phase.HELD, None, why_held) if may_be_released else (Phase.STUCK, outcome, why_held)
    if state == "Removed" and not in_queue:  # In the queue it is still being killed.
        why_removed = ad.get("RemoveReason", "")
        if "condor_rm" in why_removed or code is None or code in DELIBERATE_HOLDS:
            return Phase.ENDED, Outcome.CANCELLED, why_removed
        return Phase.ENDED, outcome, why_held  # A policy removed it for its hold.
    return Phase.RUNNING, None, None


def _exit_code(ad: dict[str, str]) -> int | None:
    if "ExitCode" in ad:
        return whole_number(ad["ExitCode"])
    signal = whole_number(ad.get("ExitSignal"))
    return 128 + signal if signal else signal


def _outcome_of_hold(code: int | None, subcode: int | None, reason: str) -> Outcome:
    if code in _TIME_HOLDS or reason == OVERRUN:
        return Outcome.TIMEOUT
    if reason.startswith((EVICTED, DISCONNECTED)):
        return Outcome.PREEMPTED if reason.startswith(EVICTED) else Outcome.NODE_FAILURE
    if code in _START_HOLDS:
        return Outcome.START_FAILURE
    if code == _OUT_OF_RESOURCES:  # Older versions give no subcode.
        disk = subcode == _DISK_SUBCODE or (not subcode and re.search(r"\b(disk|scratch)\b", reason, re.IGNORECASE))
        return Outcome.FAILED if disk else Outcome.OUT_OF_MEMORY
    # Without cgroups, memory is a matter of policy, which has no code of its own.
    return Outcome.OUT_OF_MEMORY if code in _POLICY_HOLDS and "memory" in reason.lower() else Outcome.FAILED


def _unescaped(text: str | None) -> str | None:
    """Undo the ClassAd escapes, which strings keep inside the XML."""
    if not text:
        return None
    return (
        codecs.decode(text.encode(), "unicode_escape", "replace").encode("latin-1", "replace").decode(errors="replace")
    )
