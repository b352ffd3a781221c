"""HTCondor, on a pool with a shared file system."""

import re
from collections.abc import Sequence

from cerulean_async.errors import InvalidInputError, SetupError
from cerulean_async.jobs.spec import JobSpec, Resources
from cerulean_async.schedulers.dialects import condor_queries
from cerulean_async.schedulers.dialects.base import (
    Answer,
    Dialect,
    Failure,
    Inquiry,
    JobId,
    Reply,
    Site,
    Submission,
)
from cerulean_async.schedulers.dialects.text import check_complaints, whole_number, with_each
from cerulean_async.terminals.quoting import quote

_HELD_BY_ERROR = " && ".join(
    ["JobStatus == 5", *(f"HoldReasonCode =!= {code}" for code in condor_queries.WILLED_HOLDS)]
)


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
        return condor_queries.format_id(job)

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
        return condor_queries.list_command()

    def parse_listing(self, reply: Reply) -> Answer:
        return condor_queries.parse_listing(reply)

    def history_commands(self, inquiries: Sequence[Inquiry]) -> list[str]:
        return condor_queries.history_commands(inquiries)

    def parse_history(self, replies: Sequence[Reply], inquiries: Sequence[Inquiry]) -> Answer:
        return condor_queries.parse_history(replies, inquiries)

    def cancel_command(self, jobs: Sequence[JobId]) -> str:
        return with_each("condor_rm", map(self.format_id, jobs))

    def check_cancel(self, reply: Reply) -> None:
        check_complaints(reply, "condor_rm", r"marked for removal|Job \S+ not found|Couldn't find|no jobs in the queue")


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
        "request_memory": wanted.memory and f"{wanted.memory}M",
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
