"""When jobs were queued and running, and the periods in which the campaign had any."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cerulean_async.campaigns.html_report.data import Job

Period = tuple[float, float]

_SHORTEST_PAUSE = 600
_MOST_PAUSES = 3


class Span(NamedTuple):
    """A job was queued from `first` to `start`, and ran from then to `end`. Either part may be empty."""

    job: Job
    first: float
    start: float
    end: float


def last_known(jobs: Iterable[Job]) -> float:
    """Return the latest moment that any job has."""
    return max((max(job.submitted_at or 0, job.started_at or 0, job.ended_at or 0) for job in jobs), default=0)


def spans(jobs: Iterable[Job], until: float) -> list[Span]:
    """Return the jobs whose times are known. Those under way last to `until`."""
    found = []
    for job in jobs:
        start, end = job.started_at, job.ended_at if job.outcome else until
        if end is None:
            continue
        if start is None:
            if job.submitted_at is None or (job.outcome and not job.never_ran):
                continue
            start = end
        elif end <= start:
            end = start + (job.wall_time or 0)  # The moments are whole seconds.
        # The submit may have been timed by this machine's clock, which can be ahead of the cluster's.
        found.append(Span(job, min(job.submitted_at or start, start), start, end))
    return found


def periods(found: Sequence[Span]) -> list[Period]:
    """Return the campaign's time without its longest pauses, if they are longer than all of its work together."""
    busy: list[list[float]] = []
    for first, end in sorted((span.first, span.end) for span in found):
        if busy and first <= busy[-1][1]:
            busy[-1][1] = max(busy[-1][1], end)
        else:
            busy.append([first, end])
    if not busy:
        return []
    shortest = max(sum(end - first for first, end in busy), _SHORTEST_PAUSE)
    pauses = sorted(((busy[index][0] - busy[index - 1][1], index) for index in range(1, len(busy))), reverse=True)
    cuts = sorted(index for length, index in pauses[:_MOST_PAUSES] if length > shortest)
    return [(busy[first][0], busy[stop - 1][1]) for first, stop in zip([0, *cuts], [*cuts, len(busy)], strict=True)]
