"""The share of a map that one job has, and what becomes of it if the job dies. There is no I/O here."""

from collections.abc import Iterable, Iterator

import attrs

from cerulean_async.jobs.description import JobDescription
from cerulean_async.jobs.info import JobInfo, Outcome


@attrs.define(eq=False)
class Task:
    items: range
    """Within one chunk."""
    deaths: int = 0
    """How many workers have died that these items may be to blame for."""
    failed_on: tuple[str, ...] = ()
    queued_for: float = 0
    """How long the job before it waited to start."""

    name: str = ""
    job_id: str | None = None
    key: str = ""
    avoided: frozenset[str] = frozenset()
    inherited: bool = False
    """An earlier process submitted it, perhaps with settings that have been corrected since."""
    unplaceable: bool = False
    """The scheduler refused it, or it was withdrawn for want of a node."""
    info: JobInfo | None = None
    """Set once its job has ended, which was seen at `ended_at`."""
    ended_at: float = 0
    confirmed: bool = False
    """Its job was `LOST`, and has since been made sure to have ended."""
    error: Exception | None = None
    """Why the end of its job cannot be known. Its unfinished items fail with this, and do not run again."""

    # What its result file has said so far.
    absent_since: float | None = 0
    """`None` if the file was there at the last look, and 0 if it never was."""
    unreadable_since: float | None = None
    offset: int = 0
    needed: int = 1
    """The size that the file must reach before there is another frame to read."""
    host: str = ""
    ready: bool = False
    answered: int = 0

    @property
    def over(self) -> bool:
        """Whether there is no job to wait for any more."""
        return bool(self.info or self.error or (self.unplaceable and not self.job_id))

    @property
    def may_run(self) -> bool:
        """Whether it has a job that is not known to have ended."""
        if not self.info:
            return self.job_id is not None
        return self.info.outcome is Outcome.LOST and self.info.key is not None and not self.confirmed

    @property
    def result_file(self) -> str:
        return f"{self.name}.out"

    @property
    def log_file(self) -> str:
        return f"{self.name}.log"

    def successor(self, items: range, *, blamed: bool) -> "Task":
        info, queued_for = self.info, self.queued_for
        if info and info.started_at and info.submitted_at:
            queued_for = (info.started_at - info.submitted_at).total_seconds()
        nodes = (info.nodes[:1] if info else ()) if not self.unplaceable else ()
        return Task(items, self.deaths + blamed, (*self.failed_on, *nodes), queued_for)

    def after_death(self, left: range) -> Iterator["Task"]:
        """The item that was under way goes on alone. The others go in halves, so many deaths take few rounds."""
        if not self.ready:
            yield self.successor(left, blamed=True)
            return
        yield self.successor(left[:1], blamed=True)
        middle = 1 + len(left) // 2
        for half in filter(None, (left[1:middle], left[middle:])):
            yield attrs.evolve(self.successor(half, blamed=False), deaths=0)


class Nodes:
    """Keeps retries away from the nodes that failed, for as long as that leaves somewhere to run."""

    def __init__(self, job: JobDescription, *, can_exclude: bool) -> None:
        self._job, self._can_exclude = job, can_exclude
        self._seen = set(job.include_nodes)
        self._hopeless: list[frozenset[str]] = []

    def note(self, nodes: Iterable[str]) -> None:
        self._seen.update(nodes)

    def any_besides(self, avoided: frozenset[str]) -> bool:
        return bool(self._seen - avoided)

    def give_up_avoiding(self, avoided: frozenset[str]) -> None:
        if avoided:
            self._hopeless.append(avoided)

    def to_avoid(self, task: Task) -> frozenset[str]:
        for nodes in map(frozenset[str], (task.failed_on, task.failed_on[-1:])):
            if allowed := set(self._job.include_nodes):
                possible = len(allowed - nodes) >= (self._job.num_nodes or 1)
            else:
                possible = self._can_exclude
            if possible and not any(hopeless <= nodes for hopeless in self._hopeless):
                return nodes
        return frozenset()

    def job_without(self, avoided: frozenset[str]) -> JobDescription:
        if self._job.include_nodes:
            return attrs.evolve(self._job, include_nodes=[n for n in self._job.include_nodes if n not in avoided])
        return attrs.evolve(self._job, exclude_nodes=[*self._job.exclude_nodes, *sorted(avoided)])
