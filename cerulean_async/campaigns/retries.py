"""What a task's earlier attempts mean for its next one."""

import json
import math
from typing import Self

import attrs

from cerulean_async.campaigns.model import Cluster, Properties
from cerulean_async.jobs.info import JobInfo, Outcome

RETRIED = frozenset({Outcome.TIMEOUT, Outcome.OUT_OF_MEMORY, Outcome.NODE_FAILURE, Outcome.PREEMPTED, Outcome.LOST})


@attrs.frozen(cache_hash=True)
class Needs:
    """The lessons of a task's attempts so far."""

    retries: int = 0
    too_little_time: int = 0
    """The most seconds that ran out."""
    too_little_memory: int = 0
    failed_nodes: tuple[tuple[str, str], ...] = ()
    """Pairs of a cluster and a node."""

    def dump(self) -> str:
        return json.dumps(attrs.asdict(self))

    @classmethod
    def load(cls, text: str | None) -> Self:
        fields = json.loads(text or "{}")
        return cls(**fields | {"failed_nodes": tuple(map(tuple, fields.get("failed_nodes", ())))})

    def fit(self, cluster: Cluster) -> bool:
        """Whether that cluster's ceilings allow more than what proved too little."""
        return (max_seconds(cluster) or math.inf) > self.too_little_time and (
            cluster.max_mem or math.inf
        ) > self.too_little_memory


def max_seconds(cluster: Cluster) -> int | None:
    return int(cluster.max_time.total_seconds()) if cluster.max_time else None


def raised(asked: int | None, too_little: int, factor: float, ceiling: int | None) -> int | None:
    """Return what to ask for now. A ceiling limits the rise, not what the stage itself asks."""
    if not too_little:
        return asked
    return max(asked or 0, min(math.ceil(too_little * factor), ceiling or 2**31 - 1))


@attrs.frozen
class Verdict:
    needs: Needs | None
    """For the next attempt, if there is to be one."""
    reason: str


def judge(info: JobInfo, needs: Needs, cluster: str, clusters: dict[str, Cluster], properties: Properties) -> Verdict:
    """Decide what follows a job that did not succeed."""
    reason = info.reason or ""
    if info.outcome not in RETRIED:
        return Verdict(None, reason)
    if needs.retries >= properties.max_retries:
        return Verdict(None, _joined(reason, "no retries are left"))
    needs = attrs.evolve(needs, retries=needs.retries + 1)
    if info.outcome is Outcome.TIMEOUT:
        needs = attrs.evolve(needs, too_little_time=info.time_reserved or _seconds_run(info))
    elif info.outcome is Outcome.OUT_OF_MEMORY:
        if not info.memory:
            return Verdict(None, _joined(reason, "the scheduler does not say how much it gave; set resources.mem"))
        needs = attrs.evolve(needs, too_little_memory=info.memory)
    elif info.outcome is Outcome.NODE_FAILURE:
        needs = attrs.evolve(needs, failed_nodes=(*needs.failed_nodes, *((cluster, node) for node in info.nodes)))
    if not any(map(needs.fit, clusters.values())):
        ceiling = "max_time" if info.outcome is Outcome.TIMEOUT else "max_mem"
        return Verdict(None, _joined(reason, f"{ceiling} allows no more"))
    return Verdict(needs, reason)


def _seconds_run(info: JobInfo) -> int:
    return math.ceil((info.ended_at - info.started_at).total_seconds()) if info.ended_at and info.started_at else 0


def _joined(reason: str, remark: str) -> str:
    return f"{reason.rstrip('.')}; {remark}" if reason else remark
