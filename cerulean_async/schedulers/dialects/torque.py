"""Torque."""

import re
from collections.abc import Sequence

from cerulean_async.schedulers.dialects import qstat_family, torque_options, torque_queries
from cerulean_async.schedulers.dialects.base import (
    Answer,
    Dialect,
    HistoryQuery,
    JobId,
    ProbeResult,
    Reply,
    Submission,
    SubmitFailure,
)
from cerulean_async.schedulers.dialects.options.pasted import Pasted
from cerulean_async.schedulers.dialects.text import check_complaints, with_each
from cerulean_async.terminals.quoting import join

# Beyond this many, elements of an array do not exist until others have run, and behind a dependency they never do.
_IDLE_SLOT_LIMIT = 300


class Torque(Dialect):
    name = "torque"
    title = "Torque"
    commands = ("qsub", "qstat", "qdel", "timeout")
    least_version = "4.2"
    id_pattern = torque_queries.ID
    id_example = "22.head or 22[3].head"
    accepted = r"([0-9]+(\[\])?(\.[^[:space:]]+)?)"
    identity = """
cr_native=${PBS_JOBID/\\[*\\]/} cr_task=${PBS_ARRAYID:-0} CERULEAN_JOB_ID=$PBS_JOBID
"""
    failures = (
        (SubmitFailure.QUEUE_FULL, r"Maximum number of jobs already in queue"),
        # The parent has ended, or is an element that does not exist yet. The next try looks at it afresh.
        (SubmitFailure.TRANSIENT, r"Invalid Job Dependency|cannot connect to server|could not connect to trqauthd"),
        (SubmitFailure.UNKNOWN, r"End of File|timed? ?out|Premature end|Unable to communicate|Communication failure"),
    )
    syntax = torque_options.SYNTAX
    index_outside_arrays = ""
    names_files_in_folders = True
    unsafe_in_paths = r"\s:,$\\\'\"`;&|<>()*?[\]{}#!"

    def unsupported(self) -> dict[str, str]:
        return {"exclude_nodes": "name the hosts that will do in include_nodes"}

    def read_options(self, words: Sequence[str]) -> Pasted:
        return torque_options.read(words)

    def format_id(self, job: JobId) -> str:
        return torque_queries.format_id(job)

    def probe_commands(self) -> list[str]:
        return [qstat_family.VERSION_COMMAND, "qmgr -c 'list server'", "id -un"]

    def parse_probe(self, replies: Sequence[Reply]) -> ProbeResult:
        version = qstat_family.version_of(self.title, replies[0])
        self.check_version(version)
        server = re.match(r"Server (\S+)\n", replies[1].checked("qmgr"))
        if not server:
            raise replies[1].unusable("qmgr")
        limits = re.findall(r"\b(?:max_job_array_size|idle_slot_limit) = ([1-9]\d*)", replies[1].stdout)
        return ProbeResult(
            server[1], version, min([_IDLE_SLOT_LIMIT, *map(int, limits)]), user=replies[2].stdout.strip()
        )

    def submit_command(self, submission: Submission) -> str:
        return f"cr_bounded qsub {join(torque_options.merged(submission))} job.sh"

    def list_command(self) -> str:
        return torque_queries.list_command()

    def parse_listing(self, reply: Reply) -> Answer:
        return torque_queries.parse_listing(reply)

    def log_file(self, inquiry: HistoryQuery) -> str | None:
        return inquiry.log and torque_queries.log_of(inquiry.log, inquiry.job)

    def history_commands(self, inquiries: Sequence[HistoryQuery]) -> list[str]:
        return torque_queries.history_commands(inquiries)

    def parse_history(self, replies: Sequence[Reply], inquiries: Sequence[HistoryQuery]) -> Answer:
        return torque_queries.parse_history(replies, inquiries)

    def cancel_command(self, jobs: Sequence[JobId]) -> str:
        return with_each("qdel", (self.format_id(job) for job in jobs))

    def check_cancel(self, reply: Reply) -> None:
        check_complaints(reply, "qdel", r"nonexistent job id|Unknown Job Id|invalid (for )?state")
