"""Time, memory and CPUs in one form: for each job that ran and has ended, what it asked for, was given and used."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import attrs

from cerulean_async.campaigns.html_report import wording
from cerulean_async.campaigns.html_report.data import Job
from cerulean_async.jobs import Outcome


class Sample(NamedTuple):
    task: int
    outcome: str
    asked: int | None
    granted: int | None
    used: float | None

    @property
    def limit(self) -> int:
        """The larger of what was asked and given, as retries count it, or 0 if neither is known."""
        return max(self.asked or 0, self.granted or 0)


@attrs.frozen(eq=False)
class Measure:
    title: str
    figures: Callable[[Job], tuple[int | None, int | None, float | None]]
    show: Callable[[float | None], str]
    exhausted: Outcome | None = None
    """The outcome of a job that had too little of it."""
    exhausted_words: str = ""


def _busy_cpus(job: Job) -> float | None:
    return job.cpu_time / job.wall_time if job.cpu_time is not None and job.wall_time else None


TIME = Measure(
    "Time",
    lambda job: (job.time_reserved, job.time_granted, job.wall_time),
    wording.duration,
    Outcome.TIMEOUT,
    "timed out",
)
MEMORY = Measure(
    "Memory",
    lambda job: (job.memory, job.memory_granted, job.peak_memory),
    wording.memory,
    Outcome.OUT_OF_MEMORY,
    "ran out of memory",
)
CPUS = Measure("Busy CPUs", lambda job: (job.cpus, None, _busy_cpus(job)), wording.cpus)


def samples_of(jobs: Iterable[Job]) -> dict[Measure, list[Sample]]:
    ran = [(job, job.outcome) for job in jobs if job.outcome and not job.never_ran]
    return {
        measure: [Sample(job.task, outcome, *measure.figures(job)) for job, outcome in ran]
        for measure in (TIME, MEMORY, CPUS)
    }
