"""Grid Engine."""

import re
from collections.abc import Sequence

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import checks
from cerulean_async.jobs.spec import JobSpec
from cerulean_async.schedulers.dialects import gridengine_options, gridengine_queries, qstat_family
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
from cerulean_async.schedulers.dialects.options.pasted import Pasted
from cerulean_async.schedulers.dialects.text import check_complaints, with_each
from cerulean_async.terminals.quoting import join

_COMMON = '"$SGE_ROOT/${SGE_CELL:-default}/common"'


class GridEngine(Dialect):
    name = "gridengine"
    title = "Grid Engine"
    commands = ("qsub", "qstat", "qdel", "timeout")
    least_version = "6.2u4"  # Before that, qsub has no -tc.
    id_pattern = r"(?P<number>\d{1,12})(?:\.(?P<index>[1-9]\d{0,8}))?"
    id_example = "78 or 78.1"
    first_index = 1
    accepted = r"([0-9]+)(\.[0-9:-]+)?"
    identity = """
cr_native=$JOB_ID cr_task=0 CERULEAN_JOB_ID=$JOB_ID
[[ ${SGE_TASK_ID-} != [1-9]* ]] || cr_task=$((SGE_TASK_ID - 1)) CERULEAN_JOB_ID+=.$SGE_TASK_ID
"""
    failures = (
        (SubmitFailure.QUEUE_FULL, r"Only \d+ jobs are allowed per"),
        (SubmitFailure.TRANSIENT, r"Connection refused"),
        (
            SubmitFailure.UNKNOWN,
            r"commlib error|failed receiving gdi|unable to (send message to|contact) qmaster|timeout",
        ),
    )
    syntax = gridengine_options.SYNTAX
    names_files_in_folders = True
    unsafe_in_paths = ",$"

    def __init__(
        self,
        parallel_environment: str = "smp",
        multi_node_environment: str | None = None,
        memory_resource: str = "h_vmem",
        gpu_resource: str | None = None,
    ) -> None:
        self._names = gridengine_options.SiteNames(
            one_node=_setting(parallel_environment, "parallel_environment"),
            many_nodes=multi_node_environment and _setting(multi_node_environment, "multi_node_environment"),
            memory=_setting(memory_resource, "memory_resource"),
            gpu=gpu_resource and _setting(gpu_resource, "gpu_resource"),
        )

    def unsupported(self) -> dict[str, str]:
        advice = "give the site's name for GPUs as the gpu_resource setting"
        return {} if self._names.gpu else {"gpus_per_node": advice}

    def read_options(self, words: Sequence[str]) -> Pasted:
        return gridengine_options.read(words)

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        may_span_hosts = (
            self._names.many_nodes or spec.unexpanded or gridengine_options.names_environment(spec.resources)
        )
        if spec.resources.nodes > 1 and not may_span_hosts:
            raise InvalidInputError(
                "num_nodes", "Grid Engine needs a parallel environment that spans hosts; set multi_node_environment"
            )

    def format_id(self, job: JobId) -> str:
        return job.number if job.index in (None, WHOLE) else f"{job.number}.{job.index}"

    def probe_commands(self) -> list[str]:
        # act_qmaster would change at a fail-over, and not every cell has a cluster_name.
        cell = f'cat {_COMMON}/cluster_name 2>/dev/null || echo "${{SGE_CELL:-default}}"'
        return [qstat_family.VERSION_COMMAND, cell, "qconf -sconf", "id -un"]

    def parse_probe(self, replies: Sequence[Reply]) -> ProbeResult:
        version = qstat_family.version_of(self.title, replies[0])
        self.check_version(version)
        limit = re.search(r"^max_aj_tasks +([1-9]\d*)\n", replies[2].stdout, re.MULTILINE)
        cell, user = replies[1].checked("cat").strip(), replies[3].stdout.strip()
        return ProbeResult(cell, version, int(limit[1]) if limit else 75_000, user=user)

    def submit_command(self, submission: Submission) -> str:
        return f"cr_bounded qsub {join(gridengine_options.merged(submission, self._names))} job.sh"

    def list_command(self) -> str:
        return gridengine_queries.list_command()

    def parse_listing(self, reply: Reply) -> Answer:
        return gridengine_queries.parse_listing(reply, self._names.memory)

    def history_commands(self, inquiries: Sequence[HistoryQuery]) -> list[str]:
        return gridengine_queries.history_commands(inquiries)

    def parse_history(self, replies: Sequence[Reply], inquiries: Sequence[HistoryQuery]) -> Answer:
        return gridengine_queries.parse_history(replies, inquiries, self._names.memory)

    def cancel_command(self, jobs: Sequence[JobId]) -> str:
        return with_each("qdel", map(self.format_id, jobs))

    def check_cancel(self, reply: Reply) -> None:
        check_complaints(reply, "qdel", r"does not exist|has deleted|for deletion|already in deletion")


def _setting(value: str, field: str) -> str:
    if not re.fullmatch(r"[\w.*+-]+", checks.text(value, field)):
        raise InvalidInputError(field, f"{value!r} is not a name that Grid Engine can have")
    return value
