"""Add up what the campaign's jobs have used. Every attempt that has ended counts, as every one was paid for."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from sqlite3 import Connection

from cerulean_async.campaigns.reports import Usage


def by_stage_and_cluster(db: Connection) -> dict[str, dict[str, Usage]]:
    """Return the usage of each stage on each cluster. A stage that has had no job has an empty mapping."""
    used: dict[str, dict[str, Usage]] = defaultdict(dict)
    for stage, cluster, *figures in db.execute(
        "SELECT stage, attempts.cluster, count(*), sum(cpu_time IS NULL AND started_at IS NOT NULL), "
        "round(sum(wall_time), 3), round(sum(cpu_time), 3), round(sum(wall_time * cpus), 3), max(peak_memory) "
        "FROM attempts JOIN tasks ON number = task WHERE attempts.outcome IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2"
    ):
        used[stage][cluster] = Usage(*figures)
    return used


def by_cluster(stages: Collection[dict[str, Usage]]) -> dict[str, Usage]:
    names = sorted({name for stage in stages for name in stage})
    return {name: total([stage[name] for stage in stages if name in stage]) for name in names}


def total(parts: Collection[Usage]) -> Usage:
    return Usage(
        jobs=sum(part.jobs for part in parts),
        unmeasured=sum(part.unmeasured for part in parts),
        wall_time=_sum_of_known(part.wall_time for part in parts),
        cpu_time=_sum_of_known(part.cpu_time for part in parts),
        reserved_cpu_time=_sum_of_known(part.reserved_cpu_time for part in parts),
        peak_memory=max((part.peak_memory for part in parts if part.peak_memory is not None), default=None),
    )


def _sum_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(sum(known), 3) if known else None
