"""Slurm, with or without accounting."""

import re
from collections.abc import Sequence

from cerulean_async.errors import InvalidInputError, SetupError
from cerulean_async.jobs import checks
from cerulean_async.schedulers.dialects import slurm_options, slurm_queries, slurm_submit
from cerulean_async.schedulers.dialects.base import (
    WHOLE,
    Answer,
    Dialect,
    HistoryQuery,
    JobId,
    ProbeResult,
    Reply,
    Submission,
    SubmitFailure,
)
from cerulean_async.schedulers.dialects.options.directives import Syntax
from cerulean_async.schedulers.dialects.options.pasted import Pasted
from cerulean_async.schedulers.dialects.text import check_complaints, whole_number, with_each

# Of sbatch's variables, these are read like the options that they stand for. Most others reach sbatch as they are.
_DEFAULTS = {"SBATCH_JOB_NAME": "--job-name", "SBATCH_GRES": "--gres", "SBATCH_GPUS_PER_NODE": "--gpus-per-node"}
# A profile must not change what a submit is, where all jobs' files are, or whether a job may run twice.
_IGNORED = {
    "SBATCH_ARRAY_INX": "submit_many",
    "SBATCH_WAIT": "wait",
    "SBATCH_INPUT": "stdin_file",
    "SBATCH_OUTPUT": "stdout_file",
    "SBATCH_ERROR": "stderr_file",
    "SBATCH_OPEN_MODE": "--open-mode in extra_scheduler_options",
    "SBATCH_REQUEUE": "rerunnable",
}
_NO_SUCH_CLUSTER = r"invalid entry for|supported accounting_storage plugin|Only one cluster"


class Slurm(Dialect):
    name = "slurm"
    title = "Slurm"
    commands = ("sbatch", "squeue", "scancel", "scontrol", "timeout")
    least_version = "20.02"  # Before that, `squeue -O` takes no delimiter after a field.
    id_pattern = r"(?P<number>[1-9]\d{0,8})(?:_(?P<index>\d{1,9}))?"
    id_example = "123 or 123_4"
    accepted = "([0-9]+)(;[^[:space:]]+)?"
    identity = """
cr_native=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID} cr_task=${SLURM_ARRAY_TASK_ID:-0} cr_alias=$SLURM_JOB_ID
CERULEAN_JOB_ID=$cr_native${SLURM_ARRAY_TASK_ID:+_$cr_task}
"""
    failures = (
        (SubmitFailure.QUEUE_FULL, r"MaxSubmitJob|GrpSubmitJob|job submit limit(?!, user)"),
        (SubmitFailure.QUEUE_FULL, r"temporarily unable to accept job|job queue full|MaxJobCount limit reached"),
        (
            SubmitFailure.TRANSIENT,
            r"connect failure|in standby mode|Resource temporarily unavailable|Rate limit exceeded",
        ),
        (
            SubmitFailure.TRANSIENT,
            r"problem talking to the database|Unable to connect to database|can't be reached now",
        ),
        (SubmitFailure.TRANSIENT, r"Requested nodes are busy|Required ports are in use"),
        (SubmitFailure.UNKNOWN, r"timed out|Zero Bytes|Unable to contact|Communication|Connection|Unexpected message"),
    )
    own_limits = r"AssocMaxSubmitJobLimit"
    syntax = Syntax(prefix="#SBATCH", old_prefix="#SLURM", backslash="escapes anywhere", comment="is unquoted")
    index_outside_arrays = "4294967294"
    launchers = ("mpirun", "srun")
    inherits_environment = True
    trusts_receipts = False  # A child can be killed for memory, and the command still exit with 0.
    trusts_dependencies = True

    def __init__(self, cluster: str | None = None) -> None:
        if cluster is not None and (
            not re.fullmatch(r"\w[\w.-]*", checks.text(cluster, "slurm_cluster")) or cluster == "all"
        ):
            raise InvalidInputError("slurm_cluster", f"must be the name of one cluster, not {cluster[:80]!r}")
        self._cluster = cluster
        # The variables that are unset would hide jobs, or make scancel do nothing. sacct and an old scancel do not read
        # SLURM_CLUSTERS, so each command is also given $cr_cluster.
        self.preamble = 'unset "${!SQUEUE_@}" "${!SCANCEL_@}" "${!SACCT_@}"\n'
        if cluster:
            self.preamble += f"export SLURM_CLUSTERS={cluster}\n"
        self.preamble += "cr_cluster=${SLURM_CLUSTERS:+--clusters=$SLURM_CLUSTERS}"

    def read_options(self, words: Sequence[str]) -> Pasted:
        return slurm_options.read(words, self._cluster)

    def format_id(self, job: JobId) -> str:
        return job.number if job.index in (None, WHOLE) else f"{job.number}_{job.index}"

    def probe_commands(self) -> list[str]:
        variables = " ".join([*_DEFAULTS, *_IGNORED, "SBATCH_CLUSTERS"])
        return [
            "scontrol $cr_cluster show config",
            "scontrol $cr_cluster --version",
            f"for cr_name in {variables}; do printf '%s\\0' \"$cr_name=${{!cr_name-}}\"; done; printf USER=; id -un",
        ]

    def parse_probe(self, replies: Sequence[Reply]) -> ProbeResult:
        controller, client, environment = replies
        if controller.exit_code and re.search(_NO_SUCH_CLUSTER, controller.stderr):
            raise SetupError(
                f"Slurm cannot use that cluster; check slurm_cluster and SLURM_CLUSTERS ({controller.words})"
            )
        config = dict(re.findall(r"^(\w+) += (.*)\n", controller.checked("scontrol"), re.MULTILINE))
        if not {"ClusterName", "MaxArraySize", "SLURM_VERSION"} <= config.keys():
            raise controller.unusable("scontrol")
        # The commands may be older than the controller.
        for version in (config["SLURM_VERSION"], *re.findall(r"^slurm\S* (\S+)$", client.stdout, re.MULTILINE)):
            self.check_version(version)
        limits = [config["MaxArraySize"], *re.findall(r"max_array_tasks=(\d+)", config.get("SchedulerParameters", ""))]
        variables = dict(re.findall(r"(\w+)=([^\0]+)", environment.stdout))
        obstacle = None
        if not self._cluster and variables.get("SBATCH_CLUSTERS", config["ClusterName"]) != config["ClusterName"]:
            obstacle = (
                f"SBATCH_CLUSTERS={variables['SBATCH_CLUSTERS']} would hold for sbatch alone; "
                "name one cluster in the scheduler's slurm_cluster setting, or unset the variable in the prefix"
            )
        return ProbeResult(
            config["ClusterName"],
            config["SLURM_VERSION"],
            min(whole_number(limit) or 1 for limit in limits),
            user=variables.get("USER", "").strip(),
            default_options=tuple(f"{flag}={variables[name]}" for name, flag in _DEFAULTS.items() if name in variables),
            warnings=tuple(f"{name} is ignored; use {way}" for name, way in _IGNORED.items() if name in variables),
            obstacle=obstacle,
        )

    def array_log(self, folder: str, rerunnable: bool) -> str | None:
        return slurm_submit.array_log(folder, rerunnable)

    def submit_command(self, submission: Submission) -> str:
        dependencies = ",".join(
            ":".join([kind, *map(self.format_id, jobs)])
            for kind, jobs in (("afterok", submission.after), ("afterany", submission.behind))
            if jobs
        )
        unset = [*_IGNORED, "SBATCH_CLUSTERS"]
        if submission.resources.gpus_per_node:
            unset.append("SBATCH_GPUS_PER_NODE")  # It has been merged into --gres.
        if self._cluster:
            unset.append("SLURM_CLUSTERS")  # The job would inherit it.
        return f"unset {' '.join(unset)}; {slurm_submit.command(submission, dependencies)}"

    def list_command(self) -> str:
        return slurm_queries.list_command()

    def parse_listing(self, reply: Reply) -> Answer:
        return slurm_queries.parse_listing(reply)

    def history_commands(self, inquiries: Sequence[HistoryQuery]) -> list[str]:
        return slurm_queries.history_commands(inquiries)

    def parse_history(self, replies: Sequence[Reply], inquiries: Sequence[HistoryQuery]) -> Answer:
        return slurm_queries.parse_history(replies, inquiries)

    def cancel_command(self, jobs: Sequence[JobId]) -> str:
        return with_each("scancel $cr_cluster", map(self.format_id, jobs))

    def check_cancel(self, reply: Reply) -> None:
        check_complaints(reply, "scancel", r"already completing or completed|Invalid job id specified")
