"""Describe the jobs that go to one cluster together, and sort them into arrays."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from cerulean_async.campaigns import connecting
from cerulean_async.campaigns.plan.job_description import (
    describe,
    excluded_nodes,
    log_folder,
    memory_by_node,
    resources_for,
)
from cerulean_async.campaigns.plan.stages import StagePlan
from cerulean_async.campaigns.policy import RetryHistory, queue_limits
from cerulean_async.campaigns.reports import REFUSED, Task
from cerulean_async.campaigns.state.attempt_table import TaskJob
from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import JobDescription, QueueInfo, ResourceSpec, snapshot
from cerulean_async.schedulers.scheduler import backend_of


class JobBatch:
    """Tasks' jobs for one cluster. It does no I/O. `queues` may be empty unless a retry asks for more."""

    def __init__(
        self, plan: StagePlan, cluster_name: str, state_directory: str, label: str, queues: Sequence[QueueInfo]
    ) -> None:
        self.groups: dict[ResourceSpec, list[TaskJob]] = {}
        """The jobs, by their resources."""
        self.refused: dict[int, tuple[str, str]] = {}
        """For each task that gets no job here, the problem, and its outcome if no other cluster takes it."""
        self._plan = plan
        self._cluster_name = cluster_name
        self._cluster = plan.clusters[cluster_name]
        self._scheduler = connecting.scheduler_for(self._cluster, {})
        self._state_directory = state_directory
        self._label = label
        self._queues = queues
        self._resolved: dict[ResourceSpec, ResourceSpec] = {}

    def add(
        self, task: Task, history: RetryHistory, sizes: list[int], basis: str | None, python: PurePosixPath | None
    ) -> None:
        plan, cluster = self._plan, self._cluster
        resources = resources_for(plan.stage, sizes)
        try:
            job = describe(plan, cluster, task.params, resources, history, python)
            if history.too_little_time or history.too_little_memory:
                queues = queue_limits.usable_queues(self._queues, self._resolve(job)[1].queue_name)
                if problem := queue_limits.why_no_retry(history, cluster, queues):
                    self.refused[task.number] = problem, task.outcome or REFUSED
                    return
                cluster = queue_limits.within_queues(cluster, queues)
                job = describe(plan, cluster, task.params, resources, history, python)
            self._complete(job, task, history)
            written, resolved = self._resolve(job)
        except InvalidInputError as error:
            self.refused[task.number] = str(error), REFUSED
            return
        memory = memory_by_node(plan, cluster, resources, history)
        cpus = None if resolved.sized_by_options else resolved.nodes * resolved.cpus_per_node
        self.groups.setdefault(written, []).append(TaskJob(task, history, job, memory, cpus, basis))

    def _complete(self, job: JobDescription, task: Task, history: RetryHistory) -> None:
        """Give the job its log files, and the nodes to avoid."""
        folder = log_folder(self._plan, self._cluster, task.params, self._state_directory, self._label)
        job.stdout_file = f"{folder}/{task.number}.{task.attempts + 1}.stdout"
        job.stderr_file = f"{folder}/{task.number}.{task.attempts + 1}.stderr"
        if self._scheduler.supports("exclude_nodes"):
            failed = [node for cluster, node in history.failed_nodes if cluster == self._cluster_name]
            job.exclude_nodes = excluded_nodes(self._cluster, failed)

    def _resolve(self, job: JobDescription) -> tuple[ResourceSpec, ResourceSpec]:
        """Return the job's resources as they are written, and with its native options and the saved defaults."""
        written = snapshot(job).resources
        if written not in self._resolved:
            try:
                self._resolved[written] = backend_of(self._scheduler).check(job).resources
            except InvalidInputError:  # The submit has the last word, as it knows the cluster.
                self._resolved[written] = written
        return written, self._resolved[written]
