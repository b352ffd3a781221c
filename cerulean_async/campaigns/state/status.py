"""Sum the database up as a `Status`: counts by stage and cluster, reasons for failures and waits, and usage."""

from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar

import attrs

from cerulean_async.campaigns.reports import (
    FailureGroup,
    StageStatus,
    Status,
    TaskState,
    WaitingGroup,
    describe_ending,
    kind_of_reason,
)
from cerulean_async.campaigns.state import assessing, database, paths, stage_table, usage
from cerulean_async.campaigns.state.task_table import SHOWN_REASON, SHOWN_STATE

T = TypeVar("T")

_OF_STAGE = "stage = ? AND position IS NOT NULL"


def read_current(state_file: Path, query: Callable[[Connection], T]) -> T:
    """Run a query that is about the tasks' states. This blocks.

    Inputs may have been edited since the last run, or it may have been killed before it had marked all that is stale.
    So unless a run is going on, the query gets a copy that has been assessed afresh.
    """
    stages = database.read(state_file, stage_table.load)
    if not any(stage.can_go_stale for stage in stages.values()) or paths.is_owned(state_file):
        return database.read(state_file, query)
    with database.private_copy(state_file) as db:
        assessing.assess_campaign(db, state_file)
        return query(db)


def read_status(state_file: Path) -> Status:
    """Read the status, whoever owns the database. This blocks."""
    return read_current(state_file, lambda db: campaign_status(db, paths.is_owned(state_file)))


def campaign_status(db: Connection, is_owned: bool) -> Status:
    """The owner and the clusters' problems are shown only during a run, as the last run leaves its own behind."""
    names = stage_table.names(db)
    owner, stopped = db.execute("SELECT owner, stopped FROM campaign").fetchone()
    failures = [failure for name in names for failure in _failures(db, name)]
    problems = dict(map(tuple, db.execute("SELECT name, problem FROM clusters WHERE problem IS NOT NULL")))
    used = usage.by_stage_and_cluster(db)
    cluster_usage = usage.by_cluster(used.values())
    return Status(
        stages=tuple(
            attrs.evolve(stage_status(db, name), usage=usage.total(used[name].values()), cluster_usage=used[name])
            for name in names
        ),
        failures=tuple(sorted(failures, key=lambda failure: -len(failure.tasks))),
        owner=owner if is_owned else None,
        stopped=stopped,
        cluster_problems=problems if is_owned else {},
        waiting=tuple(group for name in names for group in waiting_groups(db, name)),
        maybe_stale=maybe_stale(db),
        usage=usage.total(cluster_usage.values()),
        cluster_usage=cluster_usage,
    )


def stage_status(db: Connection, stage: str) -> StageStatus:
    """Return the stage's counts, without its usage."""
    counts: Counter[TaskState] = Counter()
    by_cluster: dict[str, Counter[TaskState]] = defaultdict(Counter)
    query = f"SELECT {SHOWN_STATE}, cluster, count(*) FROM tasks WHERE {_OF_STAGE} GROUP BY 1, 2"
    for state, cluster, count in db.execute(query, [stage]):
        counts[TaskState(state)] += count
        if cluster:
            by_cluster[cluster][TaskState(state)] = count
    return StageStatus(stage, counts, dict(sorted(by_cluster.items())))


def waiting_groups(db: Connection, stage: str) -> list[WaitingGroup]:
    """Return why the stage's tasks are not running, with the most frequent reason first."""
    groups: dict[tuple[str, str | None, str], WaitingGroup] = {}
    for state, cluster, reason, count in db.execute(
        f"SELECT {SHOWN_STATE} AS shown, CASE WHEN state = 'QUEUED' THEN cluster END, {SHOWN_REASON} AS why, count(*) "
        f"FROM tasks WHERE {_OF_STAGE} AND (shown IN ('BLOCKED', 'STALE') OR waiting IS NOT NULL) GROUP BY 1, 2, 3",
        [stage],
    ):
        kind = state, cluster, kind_of_reason(reason) if cluster else reason
        first = groups.get(kind) or WaitingGroup(stage, TaskState(state), cluster, reason, 0)
        groups[kind] = attrs.evolve(first, count=first.count + count)
    return sorted(groups.values(), key=lambda group: -group.count)


def maybe_stale(db: Connection) -> tuple[str, ...]:
    """Return the stages that may be stale. One without `needs` is, if it has a result older than an earlier stage's."""
    stages = db.execute("SELECT name, needs IS NULL, maybe_stale FROM stages ORDER BY position").fetchall()
    doubtful = []
    newest = 0
    for name, follows, is_marked in stages if stages[1:] else ():
        oldest_start, newest_result = db.execute(
            "SELECT min(begun_in), max(done_in) FROM tasks "
            f"WHERE {_OF_STAGE} AND {SHOWN_STATE} IN ('SUCCEEDED', 'SKIPPED')",
            [name],
        ).fetchone()
        if is_marked or (follows and oldest_start is not None and oldest_start < newest):
            doubtful.append(name)
        newest = max(newest, newest_result or 0)
    return tuple(doubtful)


def _failures(db: Connection, stage: str) -> list[FailureGroup]:
    groups: dict[tuple[object, ...], tuple[str, list[int]]] = {}
    for number, outcome, exit_code, reason in db.execute(
        "SELECT number, tasks.outcome, exit_code, tasks.reason FROM tasks "
        "LEFT JOIN attempts ON task = number AND attempt = attempts "
        f"WHERE {_OF_STAGE} AND state = 'FAILED' AND stale IS NULL ORDER BY number",
        [stage],
    ):
        kind = outcome, exit_code, kind_of_reason(reason)
        _, numbers = groups.setdefault(kind, (describe_ending(outcome, exit_code, reason), []))
        numbers.append(number)
    return [FailureGroup(stage, reason, tuple(numbers)) for reason, numbers in groups.values()]
