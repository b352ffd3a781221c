"""Torque."""

import math
import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from cerulean_async.jobs.info import Outcome
from cerulean_async.jobs.spec import Resources
from cerulean_async.schedulers.dialects import qstat_family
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
from cerulean_async.schedulers.dialects.text import (
    check_complaints,
    clock_time,
    in_chunks,
    option_text,
    parse_clock_time,
    tag_in,
    whole_number,
    with_each,
)
from cerulean_async.terminals.quoting import join

_ID = r"(?P<number>\d{1,12})(?:\[(?P<index>\d{1,9})\])?(?P<server>\.[\w.-]+)?"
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
# Beyond this many, elements of an array do not exist until others have run, and behind a dependency they never do.
_IDLE_SLOT_LIMIT = 300


class Torque(Dialect):
    name = "torque"
    title = "Torque"
    commands = ("qsub", "qstat", "qdel", "timeout")
    id_pattern = _ID
    id_example = "22.head or 22[3].head"
    accepted = r"([0-9]+(\[\])?(\.[^[:space:]]+)?)"
    identity = """
cr_native=${PBS_JOBID/\\[*\\]/} cr_task=${PBS_ARRAYID:-0} CERULEAN_JOB_ID=$PBS_JOBID
"""
    failures = (
        (Failure.QUEUE_FULL, r"Maximum number of jobs already in queue"),
        # The parent has ended, or is an element that does not exist yet. The next try looks at it afresh.
        (Failure.TRANSIENT, r"Invalid Job Dependency|cannot connect to server|could not connect to trqauthd"),
        (Failure.UNKNOWN, r"End of File|timed? ?out|Premature end|Unable to communicate|Communication failure"),
    )
    forbidden_options = r"(?:^|\s)-[tIz]"
    unsafe_in_paths = r"\s:,$\\\'\"`;&|<>()*?[\]{}#!"

    def unsupported(self) -> dict[str, str]:
        return {"exclude_nodes": "name the hosts that will do in include_nodes"}

    def format_id(self, job: JobId) -> str:
        index = {None: "", WHOLE: "[]"}.get(job.index, f"[{job.index}]")
        return f"{job.number}{index}{job.server}"

    def probe_commands(self) -> list[str]:
        return [qstat_family.VERSION_COMMAND, "qmgr -c 'list server'"]

    def parse_probe(self, replies: Sequence[Reply]) -> Site:
        version = qstat_family.version_of(self.title, replies[0])
        server = re.match(r"Server (\S+)\n", replies[1].checked("qmgr"))
        if not server:
            raise replies[1].unusable("qmgr")
        limits = re.findall(r"\b(?:max_job_array_size|idle_slot_limit) = ([1-9]\d*)", replies[1].stdout)
        return Site(server[1], version, min([_IDLE_SLOT_LIMIT, *map(int, limits)]))

    def submit_command(self, submission: Submission) -> str:
        wanted = submission.resources
        throttle = f"%{submission.max_running}" if submission.max_running else ""
        dependencies: dict[str, list[str]] = {}
        for kind, jobs in (("afterok", submission.after), ("afterany", submission.behind)):
            for job in jobs:
                dependencies.setdefault(kind + "array" * (job.index == WHOLE), []).append(self.format_id(job))
        depend = ",".join(":".join([kind, *ids]) for kind, ids in dependencies.items())
        options = {
            "-N": re.sub(r"[^\w.+-]", "_", submission.name, flags=re.ASCII)[:200],
            "-d": submission.folder,
            "-S": "/bin/bash",
            "-r": "y" if wanted.rerunnable else "n",
            "-o": submission.stdout,
            "-e": submission.stderr,
            "-j": submission.stdout == submission.stderr and "oe",
            "-q": wanted.queue_name,
            "-A": wanted.account,
            "-l": _resource_list(wanted),
            "-m": "a" if wanted.notify_email else "n",
            "-M": wanted.notify_email,
            "-t": submission.count > 1 and f"0-{submission.count - 1}{throttle}",
            "-W": depend and f"depend={depend}",
        }
        words = join(word for flag, value in options.items() if value for word in (flag, str(value)))
        return f"cr_bounded qsub {option_text(wanted.extra_scheduler_options)} {words} job.sh"

    def list_command(self) -> str:
        return "qstat -x -t"  # With -u it would print a table.

    # <?xml version="1.0"?>
    # <Data><Job><Job_Id>6.vm</Job_Id><Job_Name>sim</Job_Name><job_state>C</job_state><exec_host>vm/4-5</exec_host>
    # <exit_status>0</exit_status><init_work_dir>/home/me</init_work_dir></Job></Data>
    def parse_listing(self, reply: Reply) -> Answer:
        """Some idle servers print nothing. Given ids, qstat prints a document for each, and 153 if one is unknown."""
        text = reply.stdout if reply.exit_code == 153 else reply.checked("qstat")
        rows = [job if job is None else _parse_job(job) for job in elements(text, "Job", "qstat")]
        whole = text.rstrip().endswith(("</Data>", "<Data/>")) or not (text or (reply.stderr and not reply.exit_code))
        return Answer([row for row in rows if row], None if whole and all(rows) else reply.unusable("qstat"))

    def history_commands(self, inquiries: Sequence[Inquiry]) -> list[str]:
        """With keep_completed=0, the job's error file is all that is left."""
        greps = (f"grep -aH '^=>> PBS: job killed' {join(files)}" for files in in_chunks(_logs(inquiries), 200))
        # An empty listing is believed, so each absence is confirmed by name.
        missing = [self.format_id(inquiry.job) for inquiry in inquiries if not inquiry.has_receipt]
        return ["\n".join([*greps, "true"]), *(f"qstat -x -t {join(ids)}" for ids in in_chunks(missing))]

    def parse_history(self, replies: Sequence[Reply], inquiries: Sequence[Inquiry]) -> Answer:
        rows: list[Row] = []
        flaw = None
        for reply in replies[1:]:
            if reply.exit_code not in (0, 153) or not (reply.stdout or "Unknown Job Id" in reply.stderr):
                flaw = reply.unusable("qstat")
                continue
            answer = self.parse_listing(reply)
            rows += answer.rows
            flaw = answer.flaw or flaw
        logs = _logs(inquiries)
        # =>> PBS: job killed: walltime 32 exceeded limit 5
        for log, words in re.findall(r"^(.*):=>> PBS: job killed: (\w+ .*exceeded limit.*)", replies[0].stdout, re.M):
            if job := logs.get(log):
                outcome = Outcome.OUT_OF_MEMORY if "mem" in words.split()[0] else Outcome.TIMEOUT
                rows.append(
                    Row(
                        number=job.number,
                        indices=(job.index,),
                        phase=Phase.ENDED,
                        state="C",
                        outcome=outcome,
                        reason=words,
                        from_log=True,
                    )
                )
        return Answer(rows, flaw)

    def cancel_command(self, jobs: Sequence[JobId]) -> str:
        return with_each("qdel", (self.format_id(job) for job in jobs))

    def check_cancel(self, reply: Reply) -> None:
        check_complaints(reply, "qdel", r"nonexistent job id|Unknown Job Id|invalid (for )?state")


def _resource_list(wanted: Resources) -> str:
    """Commas part resources, and colons the properties of nodes. Torque misreads a mix-up in silence."""
    resources = []
    if wanted.time_reserved:
        resources.append(f"walltime={clock_time(wanted.time_reserved)}")
    if wanted.num_nodes or wanted.cpus_per_node > 1 or wanted.gpus_per_node or wanted.include_nodes:
        each = f":ppn={wanted.cpus_per_node}" + (f":gpus={wanted.gpus_per_node}" if wanted.gpus_per_node else "")
        hosts = wanted.include_nodes[: wanted.nodes] or (str(wanted.nodes),)  # It offers no choice among hosts.
        resources.append("nodes=" + "+".join(host + each for host in hosts))
    if wanted.memory:
        resources.append(f"mem={wanted.memory * wanted.nodes}mb")  # For the whole job.
    return ",".join(resources)


def _logs(inquiries: Sequence[Inquiry]) -> dict[str, JobId]:
    return {
        inquiry.log + ("" if inquiry.job.index is None else f"-{inquiry.job.index}"): inquiry.job
        for inquiry in inquiries
        if inquiry.log
    }


def _parse_job(job: Element) -> Row | None:
    identity = re.fullmatch(_ID, job.findtext("Job_Id", "").replace("[]", ""), re.ASCII)
    state = job.findtext("job_state")
    if not identity or not state:
        return None
    phase = _PHASES.get(state, Phase.RUNNING)
    started = whole_number(job.findtext("start_time"))
    outcome, exit_code, reason = None, None, job.findtext("comment") if phase is not Phase.RUNNING else None
    if phase is Phase.ENDED:
        outcome, exit_code, reason = _ending(whole_number(job.findtext("exit_status")), started, reason or "")
    elif phase is Phase.HELD:
        reason = reason or f"held ({job.findtext('Hold_Types', 'no reason given')})"
    hosts = tuple(dict.fromkeys(slot.partition("/")[0] for slot in job.findtext("exec_host", "").split("+") if slot))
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
        started_at=started,
        ended_at=whole_number(job.findtext("comp_time")),
        nodes=hosts,
        time_reserved=parse_clock_time(job.findtext("Resource_List/walltime")),
        memory=math.ceil((int(memory[1]) << 10 * "kmgt".index(memory[2])) / 1024 / nodes) if memory else None,
    )


def _ending(status: int | None, started: int | None, comment: str) -> tuple[Outcome, int | None, str | None]:
    if not started and "result of dependency" in comment:
        return Outcome.DEPENDENCY_FAILED, None, comment
    if status is None:
        return (Outcome.LOST, None, "Torque gives no exit status") if started else (Outcome.CANCELLED, None, None)
    if status < 0:
        outcome, reason = _NEGATIVE_STATUSES.get(status, (Outcome.FAILED, "it was aborted"))
        return outcome, None, f"{reason} (exit_status {status})"
    if status == 271:  # TERM to the job's top process, which is what qdel sends.
        return Outcome.CANCELLED, 143 if started else None, None
    return Outcome.FAILED if status else Outcome.SUCCEEDED, status - 128 if status > 256 else status, None
