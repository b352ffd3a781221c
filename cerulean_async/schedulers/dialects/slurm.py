"""Slurm, with or without accounting."""

import math
import re
from collections.abc import Sequence

from cerulean_async.schedulers.dialects import slurm_queries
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
    option_text,
    whole_number,
    with_each,
)
from cerulean_async.terminals.quoting import join, quote


class Slurm(Dialect):
    name = "slurm"
    title = "Slurm"
    commands = ("sbatch", "squeue", "scancel", "scontrol", "timeout")
    # These would hide jobs, make scancel do nothing, or change what a submit is. Defaults such as SBATCH_ACCOUNT stay.
    preamble = (
        'unset "${!SQUEUE_@}" "${!SCANCEL_@}" "${!SACCT_@}" SBATCH_ARRAY_INX SBATCH_WAIT SBATCH_CLUSTERS SBATCH_INPUT'
    )
    id_pattern = r"(?P<number>[1-9]\d{0,8})(?:_(?P<index>\d{1,9}))?"
    id_example = "123 or 123_4"
    accepted = "([0-9]+)(;[^[:space:]]+)?"
    identity = """
cr_native=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID} cr_task=${SLURM_ARRAY_TASK_ID:-0} cr_alias=$SLURM_JOB_ID
CERULEAN_JOB_ID=$cr_native${SLURM_ARRAY_TASK_ID:+_$cr_task}
"""
    failures = (
        (Failure.QUEUE_FULL, r"MaxSubmitJob|GrpSubmitJob|job submit limit(?!, user)|temporarily unable to accept job"),
        (Failure.TRANSIENT, r"connect failure|backup controller in standby|Resource temporarily unavailable"),
        (Failure.UNKNOWN, r"timed out|Zero Bytes|Unable to contact|Communication|Connection|Unexpected message"),
    )
    forbidden_options = r"(?:^|\s)(?:--(?:array|wait|wrap|clusters?|test-only|help|usage|version)(?![\w-])|-[aWM])"
    launchers = ("mpirun", "srun")
    inherits_environment = True
    trusts_receipts = False  # A child can be killed for memory, and the command still exit with 0.
    trusts_dependencies = True

    def format_id(self, job: JobId) -> str:
        return job.number if job.index in (None, WHOLE) else f"{job.number}_{job.index}"

    def probe_commands(self) -> list[str]:
        return ["scontrol show config"]

    def parse_probe(self, replies: Sequence[Reply]) -> Site:
        config = dict(re.findall(r"^(\w+) += (.*)\n", replies[0].checked("scontrol"), re.MULTILINE))
        if not {"ClusterName", "MaxArraySize", "SLURM_VERSION"} <= config.keys():
            raise replies[0].unusable("scontrol")
        limits = [config["MaxArraySize"], *re.findall(r"max_array_tasks=(\d+)", config.get("SchedulerParameters", ""))]
        return Site(config["ClusterName"], config["SLURM_VERSION"], min(whole_number(limit) or 1 for limit in limits))

    def submit_command(self, submission: Submission) -> str:
        wanted = submission.resources
        throttle = f"%{submission.max_running}" if submission.max_running else ""
        dependencies = [
            ":".join([kind, *map(self.format_id, jobs)])
            for kind, jobs in (("afterok", submission.after), ("afterany", submission.behind))
            if jobs
        ]
        # --nodelist means "all of these" before 23.02, so a choice among hosts excludes all the others.
        choice = wanted.include_nodes if len(wanted.include_nodes) > wanted.nodes else ()
        options = {
            "job-name": re.sub(r"[\x00-\x1f\x7f]", " ", submission.name)[:200],
            "chdir": submission.folder,
            "output": _literal_path(submission.stdout),
            "error": _literal_path(submission.stderr),
            "open-mode": "append",
            "partition": wanted.queue_name,
            "account": wanted.account,
            "time": wanted.time_reserved and math.ceil(wanted.time_reserved / 60),
            "nodes": wanted.num_nodes or ((wanted.mpi_processes_per_node or wanted.include_nodes) and 1),
            "ntasks-per-node": wanted.mpi_processes_per_node or (wanted.num_nodes and 1),
            "cpus-per-task": wanted.cpus_per_process,
            "gres": wanted.gpus_per_node and f"gpu:{wanted.gpus_per_node}",
            "mem": wanted.memory and f"{wanted.memory}M",
            "nodelist": None if choice else ",".join(wanted.include_nodes),
            "exclude": None if choice else ",".join(wanted.exclude_nodes),
            "mail-user": wanted.notify_email,
            "mail-type": wanted.notify_email and "FAIL",
            "array": submission.count > 1 and f"0-{submission.count - 1}{throttle}",
            "dependency": ",".join(dependencies),
            "kill-on-invalid-dep": bool(submission.after) and "yes",
        }
        flags = ["--parsable", "--ignore-pbs", "--requeue" if wanted.rerunnable else "--no-requeue"]
        words = join([*flags, *(f"--{name}={value}" for name, value in options.items() if value)])
        # A job that submits jobs would pass its own place in an array on to them.
        sbatch = f'unset "${{!SLURM_ARRAY_@}}"; cr_bounded sbatch {option_text(wanted.extra_scheduler_options)} {words}'
        if not choice:
            return f"{sbatch} job.sh"
        return (
            "cr_hosts=$(cr_bounded sinfo --all -hN -o %N) && [[ $cr_hosts ]] && { "
            f"grep -vxF -e {quote(chr(10).join(choice))} <<<$cr_hosts | sort -u >excluded; "
            f"{sbatch} $([[ -s excluded ]] && echo --exclude=./excluded) job.sh; }}"
        )

    def list_command(self) -> str:
        return slurm_queries.list_command()

    def parse_listing(self, reply: Reply) -> Answer:
        return slurm_queries.parse_listing(reply)

    def history_commands(self, inquiries: Sequence[Inquiry]) -> list[str]:
        return slurm_queries.history_commands(inquiries)

    def parse_history(self, replies: Sequence[Reply], inquiries: Sequence[Inquiry]) -> Answer:
        return slurm_queries.parse_history(replies, inquiries)

    def cancel_command(self, jobs: Sequence[JobId]) -> str:
        return with_each("scancel", map(self.format_id, jobs))

    def check_cancel(self, reply: Reply) -> None:
        check_complaints(reply, "scancel", r"already completing or completed|Invalid job id specified")


def _literal_path(path: str) -> str:
    """A backslash anywhere turns the expansion of `%` off."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")
