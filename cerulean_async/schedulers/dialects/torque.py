"""Torque."""

import re
from collections.abc import Sequence

from cerulean_async.jobs.spec import Resources
from cerulean_async.schedulers.dialects import qstat_family, torque_queries
from cerulean_async.schedulers.dialects.base import (
    WHOLE,
    Answer,
    Dialect,
    Failure,
    Inquiry,
    JobId,
    Reply,
    Site,
    Submission,
)
from cerulean_async.schedulers.dialects.text import (
    check_complaints,
    clock_time,
    option_text,
    with_each,
)
from cerulean_async.terminals.quoting import join

# Beyond this many, elements of an array do not exist until others have run, and behind a dependency they never do.
_IDLE_SLOT_LIMIT = 300


class Torque(Dialect):
    name = "torque"
    title = "Torque"
    commands = ("qsub", "qstat", "qdel", "timeout")
    id_pattern = torque_queries.ID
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
        return torque_queries.format_id(job)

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
        return torque_queries.list_command()

    def parse_listing(self, reply: Reply) -> Answer:
        return torque_queries.parse_listing(reply)

    def history_commands(self, inquiries: Sequence[Inquiry]) -> list[str]:
        return torque_queries.history_commands(inquiries)

    def parse_history(self, replies: Sequence[Reply], inquiries: Sequence[Inquiry]) -> Answer:
        return torque_queries.parse_history(replies, inquiries)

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
