"""HTCondor, on a pool with a shared file system."""

import codecs
import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from cerulean_async.errors import InvalidInputError, SetupError
from cerulean_async.jobs.info import Outcome
from cerulean_async.jobs.spec import JobSpec, Resources
from cerulean_async.schedulers.dialects.base import (
    WHOLE,
    Answer,
    Dialect,
    Failure,
    Inquiry,
    JobId,
    Phase,
    Reply,
    Row,
    Site,
    Submission,
)
from cerulean_async.schedulers.dialects.documents import elements
from cerulean_async.schedulers.dialects.text import check_complaints, in_chunks, tag_in, whole_number, with_each
from cerulean_async.terminals.quoting import quote

_ATTRIBUTES = (
    "ClusterId,ProcId,JobStatus,Cmd,JobBatchName,QDate,JobCurrentStartDate,EnteredCurrentStatus,RemoteHost,"
    "LastRemoteHost,ExitCode,ExitSignal,HoldReason,HoldReasonCode,HoldReasonSubCode,LastHoldReason,LastHoldReasonCode,"
    "LastHoldReasonSubCode,RemoveReason,RequestMemory,AllowedJobDuration"
)
_FORMAT = f"-xml -attributes {_ATTRIBUTES}"  # With -json, an empty queue and no answer would look the same.
_STATES = {1: "Idle", 2: "Running", 3: "Removed", 4: "Completed", 5: "Held", 6: "TransferringOutput", 7: "Suspended"}
_WILLED_HOLDS = (1, 15, 16)  # By the user, from the start, and while spooling.
_START_HOLDS = {6, 7, 8, 9, 10, 11, 13, 14, 35}
_HELD_BY_ERROR = " && ".join(["JobStatus == 5", *(f"HoldReasonCode =!= {code}" for code in _WILLED_HOLDS)])
_HISTORY_SCAN_LIMIT = 10_000
_NO_ADS = "echo '<classads></classads>'"


class Condor(Dialect):
    name = "condor"
    title = "HTCondor"
    commands = ("condor_submit", "condor_q", "condor_rm", "condor_history", "condor_config_val", "timeout")
    id_pattern = r"(?P<number>\d{1,10})(?:\.(?P<index>\d{1,9}))?"
    id_example = "12.0"
    lone_index = 0
    accepted = r"([0-9]+)\.0 - [0-9]+\.[0-9]+"
    identity = """
cr_native=$1 cr_task=$2 CERULEAN_JOB_ID=$1.$2
"""
    failures = (
        (Failure.QUEUE_FULL, r"would exceed MAX_JOBS_(PER_OWNER|SUBMITTED)"),
        (Failure.TRANSIENT, r"Can't find address of|Failed to connect to (local )?queue manager"),
        (Failure.UNKNOWN, r"SECMAN|CEDAR|timed? ?out|Failed to (create (cluster|proc)|set )[^:]*$"),
    )
    forbidden_options = r"(?im)^\s*(?:queue\b|(?:executable|arguments|initialdir|log)(?=\s*=))"
    unsafe_in_paths = r"$\r\\"
    gate = "condor_gate.sh"
    bound_to_host = True

    def unsupported(self) -> dict[str, str]:
        return {"queue_name": "it has no queues, so give requirements in extra_scheduler_options"}

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        if spec.resources.nodes > 1:
            raise InvalidInputError("num_nodes", "an HTCondor job runs on one node; ask for more CPUs on it")

    def format_id(self, job: JobId) -> str:
        return job.number if job.index == WHOLE else f"{job.number}.{job.index}"

    def probe_commands(self) -> list[str]:
        return ["condor_config_val CONDOR_VERSION COLLECTOR_HOST MAX_JOBS_PER_SUBMISSION"]

    def parse_probe(self, replies: Sequence[Reply]) -> Site:
        """Named after the pool, so that a key holds on all of its submit hosts."""
        if "CONDOR_CONFIG" in replies[0].stderr:
            raise SetupError(f"HTCondor finds no configuration; set CONDOR_CONFIG in the prefix ({replies[0].words})")
        values = replies[0].checked("condor_config_val").splitlines()
        if len(values) != 3:
            raise replies[0].unusable("condor_config_val")
        return Site(min(re.split(r"[\s,]+", values[1])), values[0], whole_number(values[2]) or 20_000)

    def submit_command(self, submission: Submission) -> str:
        submit = f"cr_bounded condor_submit -terse <<<{quote(_submit_file(submission))}"
        if not submission.gated:
            return f"chmod u+x job.sh && {submit}"
        gate = "universe = local\nexecutable = gate.sh\ngetenv = PATH,CONDOR_CONFIG,LD_LIBRARY_PATH\n"
        gate += "batch_name = cerulean-gate\nnotification = never\nqueue"
        return f"chmod u+x job.sh gate.sh && cr_bounded condor_submit -terse <<<{quote(gate)} >/dev/null && {submit}"

    def list_command(self) -> str:
        return f'condor_q "$(id -un)" {_FORMAT}'

    def parse_listing(self, reply: Reply) -> Answer:
        reply.checked("condor_q")
        return _parse_ads(reply, "condor_q", in_queue=True)

    def history_commands(self, inquiries: Sequence[Inquiry]) -> list[str]:
        """Each submission has its own log, so the pool's history is seldom needed, and only its end."""
        ours: dict[str, list[Inquiry]] = {}
        for inquiry in inquiries:
            if inquiry.folder:
                ours.setdefault(inquiry.folder, []).append(inquiry)
        commands = []
        for folder, asked in ours.items():
            path = quote(f"{folder}/userlog")
            usable = f"[[ -s {path} && -w {path} ]]"  # condor_history opens it for writing.
            commands.append(f"if {usable}; then condor_history -userlog {path} {_FORMAT}; else {_NO_ADS}; fi")
            # On a full disk, the log lacks the events for "terminated" and "aborted".
            gone = [inquiry.job for inquiry in asked if not inquiry.stuck][:200]
            events = "\n".join(f"{event} ({job.number:0>3}.{job.index:03}." for job in gone for event in ("005", "009"))
            logged = f"{usable} && (($(grep -cF -e {quote(events)} {path}) >= {len(gone)}))"
            search = _search_history([*map(self.format_id, gone)])
            commands.append(f"if {logged}; then {_NO_ADS}; else {search}; fi" if gone else _NO_ADS)
        for ids in in_chunks((self.format_id(inquiry.job) for inquiry in inquiries if not inquiry.folder), 200):
            commands += [f"condor_q -allusers {' '.join(ids)} {_FORMAT}", _search_history(ids)]
        return commands

    def parse_history(self, replies: Sequence[Reply], inquiries: Sequence[Inquiry]) -> Answer:
        logs = 2 * len({inquiry.folder for inquiry in inquiries if inquiry.folder})
        rows: list[Row] = []
        flaw = None
        for position, reply in enumerate(replies):
            in_queue = position >= logs and (position - logs) % 2 == 0
            answer = _parse_ads(reply, "condor_q" if in_queue else "condor_history", in_queue=in_queue)
            rows += (row for row in answer.rows if in_queue or row.outcome)  # A log can stop short of the end.
            flaw = answer.flaw or flaw
        return Answer(rows, flaw)

    def cancel_command(self, jobs: Sequence[JobId]) -> str:
        return with_each("condor_rm", map(self.format_id, jobs))

    def check_cancel(self, reply: Reply) -> None:
        check_complaints(reply, "condor_rm", r"marked for removal|Job \S+ not found|Couldn't find|no jobs in the queue")


def _search_history(ids: Sequence[str]) -> str:
    return f"condor_history {' '.join(ids)} -limit {len(ids)} -scanlimit {_HISTORY_SCAN_LIMIT} {_FORMAT}"


def _submit_file(submission: Submission) -> str:
    """It runs in the record's folder, so none of the caller's text is needed in it, where `$(...)` would be code."""
    wanted = submission.resources
    extra = wanted.extra_scheduler_options or ""
    settings = {
        "executable": "job.sh",
        "arguments": "$(Cluster) $(Process)",
        "batch_name": re.sub(r"[^\w .+-]", "_", submission.name, flags=re.ASCII)[:200],
        "output": submission.stdout if wanted.system_out_file else "/dev/null",
        "error": submission.stderr if wanted.system_err_file else "log",
        "log": "userlog",
        # With NO, a job would wait for ever on a pool without a shared file system. This way it starts, and says so.
        "should_transfer_files": "IF_NEEDED",
        "transfer_output_files": '""',
        "request_cpus": (wanted.cpus_per_process or wanted.mpi_processes_per_node) and wanted.cpus_per_node,
        "request_memory": wanted.memory,
        "request_gpus": wanted.gpus_per_node,
        "accounting_group": wanted.account,
        "allowed_job_duration": wanted.time_reserved,
        "notification": wanted.notify_email and "Error",
        "notify_user": wanted.notify_email,
        "MY.JobSuccessExitCode": wanted.notify_email and "0",
        "hold": submission.gated and "true",
        "requirements": _joined("requirements", "&&", _host_requirement(wanted), extra),
        "periodic_remove": _joined("periodic_remove", "||", _HELD_BY_ERROR, extra),
    }
    lines = [f"{name} = {value}" for name, value in settings.items() if value]
    return "\n".join([extra, "", *lines, f"queue {submission.count}"])


def _joined(name: str, operator: str, ours: str, extra: str) -> str:
    """A setting can refer to its own earlier value."""
    theirs = re.search(rf"^\s*{name}\s*=\s*\S", extra, re.IGNORECASE | re.MULTILINE)
    return f"($({name})) {operator} ({ours})" if theirs and ours else ours


def _host_requirement(wanted: Resources) -> str:
    hosts = wanted.include_nodes or wanted.exclude_nodes
    if not hosts:
        return ""
    names = "|".join(host.replace(".", "[.]") for host in hosts)
    return f'{"" if wanted.include_nodes else "!"}regexp("^({names})([.]|$)", TARGET.Machine, "i")'


# <classads>
# <c>
#     <a n="ClusterId"><i>2</i></a>
#     <a n="JobBatchName"><s>caf\303\251</s></a>
#     <a n="RequestMemory"><e>ifthenelse(MemoryUsage isnt undefined,MemoryUsage,(ImageSize + 1023) / 1024)</e></a>
# </c>
# </classads>
def _parse_ads(reply: Reply, command: str, *, in_queue: bool) -> Answer:
    rows = [
        ad if ad is None else _parse_ad(_attributes(ad), in_queue=in_queue)
        for ad in elements(reply.stdout, "c", command)
    ]
    whole = not reply.exit_code and reply.stdout.rstrip().endswith("</classads>") and all(rows)
    return Answer([row for row in rows if row], None if whole else reply.unusable(command))


def _attributes(ad: Element) -> dict[str, str]:
    """Less those that are undefined, as a release leaves HoldReasonCode."""
    return {a.get("n", ""): "".join(a.itertext()) for a in ad if a.find("un") is None}


def _parse_ad(ad: dict[str, str], *, in_queue: bool) -> Row | None:
    index, status = whole_number(ad.get("ProcId")), whole_number(ad.get("JobStatus"))
    if "ClusterId" not in ad or index is None or status is None:
        return None
    held = "Hold" if "HoldReasonCode" in ad else "LastHold"
    hold_code, hold_reason = whole_number(ad.get(f"{held}ReasonCode")), ad.get(f"{held}Reason", "")
    signal = whole_number(ad.get("ExitSignal"))
    exit_code = whole_number(ad.get("ExitCode")) if "ExitCode" in ad else signal and 128 + signal
    phase, outcome, reason = Phase.RUNNING, None, None
    if status == 1:
        phase = Phase.QUEUED
    elif status == 5 and hold_code in _WILLED_HOLDS:
        phase, reason = Phase.HELD, hold_reason
    elif status == 5:
        phase, outcome, reason = Phase.STUCK, _outcome_of_hold(hold_code, hold_reason), hold_reason
    elif status == 4:
        phase, outcome = Phase.ENDED, Outcome.SUCCEEDED if exit_code == 0 else Outcome.FAILED
    elif status == 3 and not in_queue:  # In the queue it is still being killed.
        phase, outcome, reason = Phase.ENDED, Outcome.CANCELLED, ad.get("RemoveReason", "")
        if "condor_rm" not in reason and hold_code is not None and hold_code not in _WILLED_HOLDS:
            outcome, reason = _outcome_of_hold(hold_code, hold_reason), hold_reason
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


def _outcome_of_hold(code: int | None, reason: str) -> Outcome:
    if code in (46, 47):
        return Outcome.TIMEOUT
    if code in _START_HOLDS:
        return Outcome.START_FAILURE
    # Without cgroups, memory is a matter of the site's policy, which has no code of its own.
    return Outcome.OUT_OF_MEMORY if code == 34 or "memory" in reason.lower() else Outcome.FAILED


def _unescaped(text: str | None) -> str | None:
    """Strings keep their ClassAd escapes inside the XML."""
    if not text:
        return None
    return (
        codecs.decode(text.encode(), "unicode_escape", "replace").encode("latin-1", "replace").decode(errors="replace")
    )
