"""Describe the jobs that go to one cluster together, and sort them into arrays."""

import contextlib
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
from cerulean_async.campaigns.run.session import ClusterSession
from cerulean_async.campaigns.state.attempt_table import TaskJob
from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import JobDescription, JobSpec, QueueInfo, ResourceSpec, snapshot
from cerulean_async.schedulers.scheduler import backend_of


class JobBatch:
    """Tasks' jobs for one cluster. It does no I/O. `queues` may be empty unless a retry asks for more."""

    def __init__(self, plan: StagePlan, session: ClusterSession, queues: Sequence[QueueInfo]) -> None:
        self.groups: dict[ResourceSpec, list[TaskJob]] = {}
        """The jobs, by their resources."""
        self.refused: dict[int, tuple[str, str]] = {}
        """For each task that gets no job here, the problem, and its outcome if no other cluster takes it."""
        self._plan = plan
        self._session = session
        self._cluster = plan.clusters[session.name]
        self._backend = backend_of(connecting.scheduler_for(self._cluster, {}))
        self._queues = queues
        self._resolved: dict[ResourceSpec, JobSpec] = {}

    def add(
        self, task: Task, history: RetryHistory, sizes: list[int], basis: str | None, python: PurePosixPath | None
    ) -> None:
        plan, cluster, transfers_files = self._plan, self._cluster, self._backend.transfers_files
        resources = resources_for(plan.stage, sizes)
        try:
            job = describe(plan, cluster, task.params, resources, history, python, transfers_files=transfers_files)
            if history.too_little_time or history.too_little_memory:
                asked_for = self._backend.queue_name(self._resolve(job)[1])
                queues = queue_limits.usable_queues(self._queues, asked_for, history.last_queue)
                if problem := queue_limits.why_no_retry(history, cluster, queues):
                    self.refused[task.number] = problem, task.outcome or REFUSED
                    return
                cluster = queue_limits.within_queues(cluster, queues)
                job = describe(plan, cluster, task.params, resources, history, python, transfers_files=transfers_files)
            self._complete(job, task, history)
            written, resolved = self._resolve(job)
        except InvalidInputError as error:
            self.refused[task.number] = str(error), REFUSED
            return
        memory = memory_by_node(plan, cluster, resources, history)
        cpus = None if (size := resolved.resources).sized_by_options else size.nodes * size.cpus_per_node
        self.groups.setdefault(written, []).append(TaskJob(task, history, job, memory, cpus, basis))

    def _complete(self, job: JobDescription, task: Task, history: RetryHistory) -> None:
        """Give the job its log files, and the nodes to avoid."""
        session = self._session
        folder = log_folder(self._plan, self._cluster, task.params, session.state_directory, session.database.label)
        job.stdout_file = f"{folder}/{task.number}.{task.attempts + 1}.stdout"
        job.stderr_file = f"{folder}/{task.number}.{task.attempts + 1}.stderr"
        if session.scheduler.supports("exclude_nodes"):
            failed = [node for cluster, node in history.failed_nodes if cluster == session.name]
            job.exclude_nodes = excluded_nodes(self._cluster, failed)

    def _resolve(self, job: JobDescription) -> tuple[ResourceSpec, JobSpec]:
        """Return the job's resources as they are written, and such a job with its options and the saved defaults."""
        written = snapshot(job)
        if written.resources not in self._resolved:
            self._resolved[written.resources] = written
            with contextlib.suppress(InvalidInputError):  # The submit has the last word, as it knows the cluster.
                self._resolved[written.resources] = self._backend.check(job)
        return written.resources, self._resolved[written.resources]
