"""Keep a retry within the limits of its queue. A job that asks for more is refused, or waits for ever."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

import attrs

from cerulean_async.campaigns.model import Cluster
from cerulean_async.campaigns.policy.attempt import RetryHistory, max_seconds
from cerulean_async.jobs import QueueInfo


def usable_queues(queues: Sequence[QueueInfo], asked_for: str | None, last_queue: str | None) -> list[QueueInfo]:
    """Return the queues to which a job may go.

    One that asks for none goes to the default. If there is none, or its last job ran in another, the site chooses.
    """
    if asked_for:
        names = {name.partition("@")[0] for name in asked_for.split(",")}
        return [queue for queue in queues if queue.name in names]
    is_routed = any(queue.name == last_queue and not queue.default for queue in queues)
    return [queue for queue in queues if queue.default and not is_routed] or list(queues)


def within_queues(cluster: Cluster, queues: Sequence[QueueInfo]) -> Cluster:
    """Return the cluster with its ceilings lowered to the most that any of these queues allows."""
    seconds = _lowered(max_seconds(cluster), (queue.max_time for queue in queues))
    memory = _lowered(cluster.max_mem, (queue.max_memory for queue in queues))
    return attrs.evolve(cluster, max_time=timedelta(seconds=seconds) if seconds else None, max_mem=memory)


def why_no_retry(history: RetryHistory, cluster: Cluster, queues: Sequence[QueueInfo]) -> str | None:
    """Return a sentence if the queues allow no more than what has proved too little."""
    ceilings = within_queues(attrs.evolve(cluster, max_time=None, max_mem=None), queues)
    if history.fits(ceilings):
        return None
    lacks_time = ceilings.max_time and ceilings.max_time.total_seconds() <= history.too_little_time
    limit = ceilings.max_time if lacks_time else f"{ceilings.max_mem} MB"
    return f"the queue {','.join(queue.name for queue in queues)} allows no more than {limit}"


def _lowered(ceiling: int | None, limits: Iterable[int | None]) -> int | None:
    known = [limit or 0 for limit in limits]
    if not known or not all(known):
        return ceiling
    return min(max(known), ceiling or max(known))
