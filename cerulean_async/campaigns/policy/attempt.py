"""One attempt at a task, and what the task's earlier attempts have shown."""

import math

import attrs

from cerulean_async.campaigns.model import Cluster


@attrs.frozen(cache_hash=True)
class RetryHistory:
    """A task's retry count, the limits that proved too low, and the nodes that failed.

    The database stores it as JSON in `tasks.needs`, so the names of its fields are part of the format.
    """

    retries: int = 0
    too_little_time: int = 0
    """The longest time limit that ran out, in seconds."""
    too_little_memory: int = 0
    """The most memory that ran out, in megabytes."""
    failed_nodes: tuple[tuple[str, str], ...] = ()
    """Pairs of a cluster and a node."""
    last_queue: str | None = None
    """Where the last job ran that had too little time or memory."""

    def fits(self, cluster: Cluster) -> bool:
        """Whether that cluster's ceilings allow more than what proved too little."""
        allows_more_time = (max_seconds(cluster) or math.inf) > self.too_little_time
        return allows_more_time and (cluster.max_mem or math.inf) > self.too_little_memory


def max_seconds(cluster: Cluster) -> int | None:
    return int(cluster.max_time.total_seconds()) if cluster.max_time else None


@attrs.define(eq=False)
class Attempt:
    """One job of a task, from just before its submit until its ending is in the database."""

    id: int
    task: int
    """The task's number."""
    cluster: str
    key: str
    history: RetryHistory
    time_reserved: int | None
    memory: int | None
    job_id: str | None = None
    """`None` until the submit has been answered."""
    moving_to: str | None = None
    """The cluster for whose sake the job is being withdrawn."""
    cancelling: bool = False
    """Whether the campaign itself is cancelling the job, so that this ending is no failure of the task."""
    started: bool = False
    """Whether an earlier run saw the job start."""
    planned: bool = True
    """False if the task has since left the campaign."""
    waiting: str | None = None
    """The scheduler's reason why the job has not started."""
