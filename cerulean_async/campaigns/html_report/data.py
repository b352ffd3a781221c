"""What the report knows of a campaign. Times are seconds, since 1970 for a moment, and memory is megabytes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from cerulean_async.campaigns.reports import FailureGroup, StageStatus, Status, Task
from cerulean_async.jobs import Outcome

Needs = Mapping[str, Sequence[str]] | None
"""The parameters that pair the tasks, by needed stage. `None` means that a stage follows those before it."""

_MAY_END_IN_QUEUE = (Outcome.CANCELLED, Outcome.START_FAILURE, Outcome.DEPENDENCY_FAILED)


class Job(NamedTuple):
    """One attempt at a task. What is not known is `None`, and so is the outcome while it is under way."""

    task: int
    stage: str
    cluster: str
    attempt: int = 1
    outcome: str | None = None
    is_current: bool = True
    """Whether its task is still part of the campaign."""
    has_several_nodes: bool = False
    time_reserved: int | None = None
    time_granted: int | None = None
    memory: int | None = None
    memory_granted: int | None = None
    cpus: int | None = None
    cpu_time: float | None = None
    wall_time: float | None = None
    peak_memory: int | None = None
    submitted_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None

    @property
    def has_failed(self) -> bool:
        return self.outcome not in (None, Outcome.SUCCEEDED, Outcome.CANCELLED)

    @property
    def never_ran(self) -> bool:
        """Whether it ended in the queue. With any other outcome, a job without a start ran at an unknown time."""
        return self.started_at is None and self.wall_time is None and self.outcome in _MAY_END_IN_QUEUE


@attrs.frozen(kw_only=True)
class StageData:
    status: StageStatus
    needs: Needs
    jobs: list[Job]
    """Only those of its present tasks, as the others may have run another command."""
    slowest: tuple[Task, float] | None
    largest: tuple[Task, float] | None

    @property
    def name(self) -> str:
        return self.status.name


@attrs.frozen(kw_only=True)
class CampaignData:
    status: Status
    stages: list[StageData]
    jobs: list[Job]
    """All that the campaign ever had, in the order of their submits."""
    failures: list[tuple[FailureGroup, list[Task]]]
    """The most frequent of the status's failures, each with some of its tasks."""
    read_at: float
