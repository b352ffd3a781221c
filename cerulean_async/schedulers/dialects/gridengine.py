"""Grid Engine."""

import math
import re
from collections.abc import Sequence

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import checks
from cerulean_async.jobs.spec import JobSpec, Resources
from cerulean_async.schedulers.dialects import gridengine_queries, qstat_family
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
    with_each,
)
from cerulean_async.terminals.quoting import join

_COMMON = '"$SGE_ROOT/${SGE_CELL:-default}/common"'


class GridEngine(Dialect):
    name = "gridengine"
    title = "Grid Engine"
    commands = ("qsub", "qstat", "qdel", "timeout")
    id_pattern = r"(?P<number>\d{1,12})(?:\.(?P<index>[1-9]\d{0,8}))?"
    id_example = "78 or 78.1"
    first_index = 1
    accepted = r"([0-9]+)(\.[0-9:-]+)?"
    identity = """
cr_native=$JOB_ID cr_task=0 CERULEAN_JOB_ID=$JOB_ID
[[ ${SGE_TASK_ID-} != [1-9]* ]] || cr_task=$((SGE_TASK_ID - 1)) CERULEAN_JOB_ID+=.$SGE_TASK_ID
"""
    failures = (
        (Failure.QUEUE_FULL, r"Only \d+ jobs are allowed per"),
        (Failure.TRANSIENT, r"Connection refused"),
        (Failure.UNKNOWN, r"commlib error|failed receiving gdi|unable to (send message to|contact) qmaster|timeout"),
    )
    forbidden_options = r"(?:^|\s)-(?:t|sync|b|verify)(?!\S)"
    unsafe_in_paths = ",$"

    def __init__(
        self,
        parallel_environment: str = "smp",
        multi_node_environment: str | None = None,
        memory_resource: str = "h_vmem",
        gpu_resource: str | None = None,
    ) -> None:
        self._one_node = _setting(parallel_environment, "parallel_environment")
        self._many_nodes = multi_node_environment and _setting(multi_node_environment, "multi_node_environment")
        self._memory = _setting(memory_resource, "memory_resource")
        self._gpu = gpu_resource and _setting(gpu_resource, "gpu_resource")

    def unsupported(self) -> dict[str, str]:
        return {} if self._gpu else {"gpus_per_node": "give the site's name for GPUs as the gpu_resource setting"}

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        if spec.resources.nodes > 1 and not self._many_nodes:
            raise InvalidInputError(
                "num_nodes", "Grid Engine needs a parallel environment that spans hosts; set multi_node_environment"
            )

    def format_id(self, job: JobId) -> str:
        return job.number if job.index in (None, WHOLE) else f"{job.number}.{job.index}"

    def probe_commands(self) -> list[str]:
        # act_qmaster would change at a fail-over, and not every cell has a cluster_name.
        cell = f'cat {_COMMON}/cluster_name 2>/dev/null || echo "${{SGE_CELL:-default}}"'
        return [qstat_family.VERSION_COMMAND, cell, "qconf -sconf"]

    def parse_probe(self, replies: Sequence[Reply]) -> Site:
        version = qstat_family.version_of(self.title, replies[0])
        limit = re.search(r"^max_aj_tasks +([1-9]\d*)\n", replies[2].stdout, re.MULTILINE)
        return Site(replies[1].checked("cat").strip(), version, int(limit[1]) if limit else 75_000)

    def submit_command(self, submission: Submission) -> str:
        wanted = submission.resources
        slots = wanted.nodes * wanted.cpus_per_node
        environment = self._many_nodes if wanted.nodes > 1 else self._one_node
        label = re.sub(r"[^\w.+-]|^(?=[^A-Za-z_])", "_", submission.name, flags=re.ASCII)[:200]
        # It waits for whole jobs, whatever their outcome. The wrapper then looks at the parents' records.
        awaited = dict.fromkeys(job.number for job in (*submission.after, *submission.behind))
        options = {
            "-N": f"{label}.{submission.tag}",
            "-wd": submission.folder,
            "-S": "/bin/bash",  # The #! line is ignored.
            "-b": "n",
            "-r": "y" if wanted.rerunnable else "n",
            "-o": f":{submission.stdout}",  # What stands before a colon would be a host.
            "-e": f":{submission.stderr}",
            "-j": "n",
            "-q": wanted.queue_name,
            "-A": wanted.account,
            "-l": self._resource_list(wanted),
            "-m": wanted.notify_email and "a",
            "-M": wanted.notify_email,
            "-t": submission.count > 1 and f"1-{submission.count}",
            "-tc": submission.count > 1 and submission.max_running,
            "-hold_jid": ",".join(awaited),
        }
        words = [word for flag, value in options.items() if value for word in (flag, str(value))]
        words += ["-pe", str(environment), str(slots)] * (slots > 1)
        return f"cr_bounded qsub -terse -C '' {option_text(wanted.extra_scheduler_options)} {join(words)} job.sh"

    def _resource_list(self, wanted: Resources) -> str:
        hosts = "|".join(wanted.include_nodes) or (wanted.exclude_nodes and f"!({'|'.join(wanted.exclude_nodes)})")
        resources = {
            "h_rt": wanted.time_reserved,
            self._memory: wanted.memory and f"{math.ceil(wanted.memory / wanted.cpus_per_node)}M",  # For each slot.
            self._gpu: wanted.gpus_per_node,
            "hostname": hosts,
        }
        return ",".join(f"{name}={value}" for name, value in resources.items() if value)

    def list_command(self) -> str:
        return gridengine_queries.list_command()

    def parse_listing(self, reply: Reply) -> Answer:
        return gridengine_queries.parse_listing(reply, self._memory)

    def history_commands(self, inquiries: Sequence[Inquiry]) -> list[str]:
        return gridengine_queries.history_commands(inquiries)

    def parse_history(self, replies: Sequence[Reply], inquiries: Sequence[Inquiry]) -> Answer:
        return gridengine_queries.parse_history(replies, inquiries, self._memory)

    def cancel_command(self, jobs: Sequence[JobId]) -> str:
        return with_each("qdel", map(self.format_id, jobs))

    def check_cancel(self, reply: Reply) -> None:
        check_complaints(reply, "qdel", r"does not exist|has deleted|for deletion|already in deletion")


def _setting(value: str, field: str) -> str:
    if not re.fullmatch(r"[\w.*+-]+", checks.text(value, field)):
        raise InvalidInputError(field, f"{value!r} is not a name that Grid Engine can have")
    return value
