"""Slurm's traits and its probe. The other commands are built and parsed by the modules beside this one."""

import copy
import math
import re
from collections.abc import Collection, Sequence
from typing import Self

from cerulean_async.errors import InvalidInputError, SetupError
from cerulean_async.jobs import JobSpec, ResourceSpec, checks
from cerulean_async.schedulers.dialects import (
    Answer,
    Dialect,
    PastedOptions,
    ProbeResult,
    Reply,
    Submission,
    SubmitFailure,
    whole_number,
)
from cerulean_async.schedulers.dialects.slurm import accounts, history, listing, options, queues, script, submit
from cerulean_async.schedulers.dialects.slurm.environment import ENVIRONMENT
from cerulean_async.terminals import quote, shell_file

# Of sbatch's variables, these are read like the options that they stand for. Most others reach sbatch as they are.
_VARIABLES_READ_AS_OPTIONS = {
    "SBATCH_JOB_NAME": "--job-name",
    "SBATCH_GRES": "--gres",
    "SBATCH_GPUS_PER_NODE": "--gpus-per-node",
}
# A profile must not change what a submit is, where all jobs' files are, or whether a job may run twice.
# Each variable comes with what to use in its place.
_IGNORED_VARIABLES = {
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
    """Slurm, on the login node's own cluster or on the one that `cluster` names."""

    name = "slurm"
    title = "Slurm"
    cluster_setting = "slurm_cluster"
    commands = ("sbatch", "squeue", "scancel", "scontrol", "timeout")
    least_version = "20.02"  # Before that, `squeue -O` takes no delimiter after a field.
    id_pattern = r"(?P<number>[1-9]\d{0,8})(?:_(?P<index>\d{1,9}))?"
    id_example = "123 or 123_4"
    accepted = "([0-9]+)(;[^[:space:]]+)?"
    failures = (
        (SubmitFailure.QUEUE_FULL, r"MaxSubmitJob|GrpSubmitJob|job submit limit(?!, user)"),
        (SubmitFailure.QUEUE_FULL, r"temporarily unable to accept job|job queue full|MaxJobCount limit reached"),
        (SubmitFailure.TRANSIENT, r"connect failure|in standby mode|Resource temporarily unavailable"),
        (SubmitFailure.TRANSIENT, r"problem talking to the database|Unable to connect to database"),
        (SubmitFailure.TRANSIENT, r"can't be reached now|Rate limit exceeded"),
        (SubmitFailure.TRANSIENT, r"Requested nodes are busy|Required ports are in use"),
        (SubmitFailure.UNKNOWN, r"timed out|Zero Bytes|Unable to contact|Communication|Connection|Unexpected message"),
    )
    own_limits = r"AssocMaxSubmitJobLimit"
    syntax = options.SYNTAX
    launchers = ("mpirun", "srun")
    index_outside_arrays = "4294967294"
    cancel_program = "scancel $cr_cluster"
    harmless_cancel_errors = r"already completing or completed|Invalid job id specified"
    hold_program = "scontrol $cr_cluster uhold"  # With `hold`, an operator's own job would get the site's hold.
    release_program = "scontrol $cr_cluster release"
    signal_program = "scancel $cr_cluster --batch --signal={}"
    harmless_control_errors = rf"{harmless_cancel_errors}|already finished|no longer pending"
    site_holds = "JobHeldAdmin"
    identity = """
cr_native=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID} cr_task=${SLURM_ARRAY_TASK_ID:-0} cr_alias=$SLURM_JOB_ID
CERULEAN_JOB_ID=$cr_native${SLURM_ARRAY_TASK_ID:+_$cr_task}
"""
    environment = ENVIRONMENT
    hooks = shell_file(__package__, "hooks.sh")
    inherits_environment = True
    trusts_receipts = False  # A child can be killed for memory, and the command still exit with 0.
    trusts_dependencies = True

    array_log = staticmethod(submit.array_log)
    history_commands = staticmethod(history.commands)
    parse_history = staticmethod(history.parse)
    cpu_time_commands = staticmethod(accounts.commands)
    parse_cpu_times = staticmethod(accounts.parse)
    read_script = staticmethod(script.read)
    queues_commands = staticmethod(queues.commands)
    parse_queues = staticmethod(queues.parse)

    def __init__(self, cluster: str | None = None) -> None:
        if cluster is not None and (
            not re.fullmatch(r"\w[\w.-]*", checks.text(cluster, "slurm_cluster")) or cluster == "all"
        ):
            raise InvalidInputError("slurm_cluster", f"must be the name of one cluster, not {cluster[:80]!r}")
        self._cluster = cluster
        # These variables could hide jobs, or make scancel do nothing.
        self.preamble = 'unset "${!SQUEUE_@}" "${!SCANCEL_@}" "${!SACCT_@}"\n'
        if cluster:
            self.preamble += f"export SLURM_CLUSTERS={cluster}\n"
        # sacct and an old scancel do not read SLURM_CLUSTERS, so each command is also given $cr_cluster.
        self.preamble += "cr_cluster=${SLURM_CLUSTERS:+--clusters=$SLURM_CLUSTERS}"

    def read_options(self, words: Sequence[str]) -> PastedOptions:
        return options.read(words, self._cluster)

    def fields_in_options(self, resources: ResourceSpec) -> Collection[str]:
        return options.fields_in(resources.options)

    def time_limit(self, resources: ResourceSpec) -> int | None:
        if resources.time_reserved:
            return 60 * math.ceil(resources.time_reserved / 60)
        return options.time_limit_in(resources.options)

    def queue_name(self, resources: ResourceSpec) -> str | None:
        return resources.queue_name or dict(options.parse(resources.options)[0]).get("partition")

    def probe_commands(self) -> list[str]:
        variables = " ".join([*_VARIABLES_READ_AS_OPTIONS, *_IGNORED_VARIABLES, "SBATCH_CLUSTERS"])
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
        # The commands may be older than the controller, so both versions are checked.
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
            cluster=config["ClusterName"],
            version=config["SLURM_VERSION"],
            max_array_size=min(whole_number(limit) or 1 for limit in limits),
            user=variables.get("USER", "").strip(),
            default_options=tuple(
                f"{flag}={variables[name]}" for name, flag in _VARIABLES_READ_AS_OPTIONS.items() if name in variables
            ),
            warnings=tuple(
                f"{name} is ignored; use {advice}" for name, advice in _IGNORED_VARIABLES.items() if name in variables
            ),
            obstacle=obstacle,
            accounts_cpu_time="slurmdbd" in config.get("AccountingStorageType", "")
            and bool(re.search("linux|cgroup", config.get("JobAcctGatherType", ""))),
        )

    def configured(self, probe: ProbeResult) -> Self:
        dialect = copy.copy(self)
        dialect.accounts_cpu_time = probe.accounts_cpu_time
        return dialect

    def submit_command(self, submission: Submission) -> str:
        dependencies = ",".join(
            ":".join([kind, *map(self.format_id, jobs)])
            for kind, jobs in (("afterok", submission.after), ("afterany", submission.behind))
            if jobs
        )
        unset = [*_IGNORED_VARIABLES, "SBATCH_CLUSTERS"]
        if submission.resources.gpus_per_node:
            unset.append("SBATCH_GPUS_PER_NODE")  # It has been merged into --gres.
        if self._cluster:
            unset.append("SLURM_CLUSTERS")  # Otherwise the job would inherit our setting.
        return f"unset {' '.join(unset)}; {submit.command(submission, dependencies)}"

    def launcher_command(self, spec: JobSpec) -> str:
        if spec.launcher != "srun":
            return super().launcher_command(spec)
        cpus = spec.resources.cpus_per_process  # In some versions, srun does not take this from the job.
        return f"srun --export=ALL --cpus-per-task={cpus}" if cpus else "srun --export=ALL"

    def host_command(self, node: str) -> str:
        return f"scontrol $cr_cluster show node {quote(node)}"

    def parse_host(self, reply: Reply) -> tuple[str, str] | None:
        found = re.search(r"\bNodeAddr=([\w.:-]+) NodeHostName=([\w.:-]+)", reply.stdout)
        return (found[2], found[1]) if found else None

    def list_command(self) -> str:
        return listing.squeue_command('-u "$UID"')

    def parse_listing(self, reply: Reply) -> Answer:
        return listing.parse_table(reply, "squeue")
