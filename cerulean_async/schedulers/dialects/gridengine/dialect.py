"""Grid Engine's traits and its probe. The other commands are built and parsed by the modules beside this one."""

import re
import shlex
from collections.abc import Collection, Sequence

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import JobSpec, QueueInfo, ResourceSpec, checks
from cerulean_async.schedulers.dialects import (
    Answer,
    HistoryQuery,
    ProbeResult,
    Reply,
    Submission,
    SubmitFailure,
    parse_clock_time,
)
from cerulean_async.schedulers.dialects.gridengine import options, qstat, queues, script, submit
from cerulean_async.schedulers.dialects.gridengine.environment import ENVIRONMENT
from cerulean_async.schedulers.dialects.qsub_family import VERSION_COMMAND, QsubDialect
from cerulean_async.terminals import join, quote, shell_file

_COMMON = '"$SGE_ROOT/${SGE_CELL:-default}/common"'


class GridEngine(QsubDialect):
    """Grid Engine, with the site's names for things. `GridEngineScheduler` explains the arguments."""

    name = "gridengine"
    title = "Grid Engine"
    least_version = "6.2u4"  # Before that, qsub has no -tc.
    id_pattern = r"(?P<number>\d{1,12})(?:\.(?P<index>[1-9]\d{0,8}))?"
    id_example = "78 or 78.1"
    index_separator = "."
    first_index = 1
    accepted = r"([0-9]+)(\.[0-9:-]+)?"
    harmless_cancel_errors = r"does not exist|has deleted|for deletion|already in deletion"
    harmless_control_errors = r"does not exist|modified hold of"
    identity = """
cr_native=$JOB_ID cr_task=0 CERULEAN_JOB_ID=$JOB_ID
[[ ${SGE_TASK_ID-} != [1-9]* ]] || cr_task=$((SGE_TASK_ID - 1)) CERULEAN_JOB_ID+=.$SGE_TASK_ID
"""
    environment = ENVIRONMENT
    hooks = shell_file(__package__, "hooks.sh")
    failures = (
        (SubmitFailure.QUEUE_FULL, r"Only \d+ jobs are allowed per"),
        (SubmitFailure.TRANSIENT, r"Connection refused"),
        (SubmitFailure.UNKNOWN, r"commlib error|failed receiving gdi|timeout"),
        (SubmitFailure.UNKNOWN, r"unable to (send message to|contact) qmaster"),
    )
    syntax = options.SYNTAX
    unsafe_in_paths = ",$"

    read_options = staticmethod(options.read)
    read_script = staticmethod(script.read)
    default_requests_command = staticmethod(script.default_requests_command)
    history_commands = staticmethod(qstat.history_commands)
    queues_commands = staticmethod(queues.commands)

    def __init__(
        self,
        parallel_environment: str = "smp",
        multi_node_environment: str | None = None,
        memory_resource: str = "h_vmem",
        gpu_resource: str | None = None,
    ) -> None:
        self._names = submit.SiteNames(
            one_node=_setting(parallel_environment, "parallel_environment"),
            many_nodes=_setting(multi_node_environment, "multi_node_environment") if multi_node_environment else None,
            memory=_setting(memory_resource, "memory_resource"),
            gpu=_setting(gpu_resource, "gpu_resource") if gpu_resource else None,
        )

    def unsupported(self) -> dict[str, str]:
        fields = {"gpu_type": "ask for the site's own resource, with -l in extra_scheduler_options"}
        if not self._names.gpu:
            fields["gpus_per_node"] = "give the site's name for GPUs as the gpu_resource setting"
        return fields

    def fields_in_options(self, resources: ResourceSpec) -> Collection[str]:
        return submit.fields_in(resources.options, self._names)

    def time_limit(self, resources: ResourceSpec) -> int | None:
        return resources.time_reserved or parse_clock_time(submit.hard_requests(resources.options).get("h_rt"))

    def queue_name(self, resources: ResourceSpec) -> str | None:
        pasted = {option.flag: option.value for option in options.parse(resources.options)}
        return resources.queue_name or pasted.get("-q")

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        names_environment = any(option.flag == "-pe" for option in options.parse(spec.resources.options))
        if spec.resources.nodes > 1 and not (self._names.many_nodes or names_environment or spec.unexpanded):
            raise InvalidInputError(
                "num_nodes", "Grid Engine needs a parallel environment that spans hosts; set multi_node_environment"
            )

    def probe_commands(self) -> list[str]:
        # The cluster's name is the cell's where it has no cluster_name. act_qmaster would change at a fail-over.
        cell = f'cat {_COMMON}/cluster_name 2>/dev/null || echo "${{SGE_CELL:-default}}"'
        return [VERSION_COMMAND, cell, "qconf -sconf", "id -un"]

    def parse_probe(self, replies: Sequence[Reply]) -> ProbeResult:
        about, cell, config, user = replies
        version = self.read_version(about)
        limit = re.search(r"^max_aj_tasks +([1-9]\d*)\n", config.stdout, re.MULTILINE)
        max_array_size = int(limit[1]) if limit else 75_000
        refused = {}
        if re.search(r"FORBID_RESCHEDULE(?!=(false|0))", config.stdout, re.IGNORECASE):
            refused["requeue_on"] = "this site sets FORBID_RESCHEDULE, so a job cannot requeue itself"
        name = cell.checked("cat").strip()
        return ProbeResult(name, version, max_array_size, user=user.stdout.strip(), refused_fields=refused)

    def submit_command(self, submission: Submission) -> str:
        qsub = f"cr_bounded qsub {join(submit.qsub_words(submission, self._names))}"
        if not submission.resources.from_script:
            return f"{qsub} job.sh"
        # The shell that would have read the script reads this, which means the same to all of them.
        start = f"#!/bin/sh\nexec /bin/bash {shlex.quote(f'{submission.folder}/job.sh')}"
        return f"{qsub} <<<{quote(start)}"

    def list_command(self) -> str:
        return f'{qstat.QSTAT_OF_USER} "$(id -un)"'

    def parse_listing(self, reply: Reply) -> Answer:
        return qstat.parse_listing(reply, self._names.memory)

    def parse_history(self, replies: Sequence[Reply], queries: Sequence[HistoryQuery]) -> Answer:
        return qstat.parse_history(replies, queries, self._names.memory)

    def parse_queues(self, replies: Sequence[Reply]) -> list[QueueInfo]:
        return queues.parse(replies, self._names.memory)


def _setting(value: str, field: str) -> str:
    if not re.fullmatch(r"[\w.*+-]+", checks.text(value, field)):
        raise InvalidInputError(field, f"{value!r} is not a name that Grid Engine can have")
    return value
