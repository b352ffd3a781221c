"""Which nodes a retry stays away from."""

from collections.abc import Sequence

import attrs

from cerulean_async.jobs import JobDescription


class NodeAvoidance:
    """Keeps retries away from the nodes that failed, for as long as that leaves somewhere to run."""

    def __init__(self, job: JobDescription, *, can_exclude: bool) -> None:
        self._job = job
        self._can_exclude = can_exclude
        self._unavoidable: list[frozenset[str]] = []
        self.known_nodes = set(job.include_nodes)
        """The nodes that are known to exist: those that the job names, and those on which jobs of the map have run."""

    def nodes_to_avoid(self, failed_nodes: Sequence[str]) -> frozenset[str]:
        """All the nodes that failed if that is possible, or else the last of them, or else none."""
        for nodes in (frozenset(failed_nodes), frozenset(failed_nodes[-1:])):
            if self._leaves_room(nodes) and not any(unavoidable <= nodes for unavoidable in self._unavoidable):
                return nodes
        return frozenset()

    def _leaves_room(self, nodes: frozenset[str]) -> bool:
        if self._job.include_nodes:
            return len(set(self._job.include_nodes) - nodes) >= (self._job.num_nodes or 1)
        return self._can_exclude

    def give_up_avoiding(self, nodes: frozenset[str]) -> None:
        """Note that a job which avoided all these nodes found nowhere to run."""
        if nodes:
            self._unavoidable.append(nodes)

    def job_without(self, nodes: frozenset[str]) -> JobDescription:
        """The map's job description, changed to stay away from these nodes."""
        job = self._job
        if job.include_nodes:
            return attrs.evolve(job, include_nodes=[node for node in job.include_nodes if node not in nodes])
        return attrs.evolve(job, exclude_nodes=[*job.exclude_nodes, *sorted(nodes)])
