"""Sum the database up as a `Status`: counts by stage and cluster, and failures grouped by reason."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from sqlite3 import Connection

from cerulean_async.campaigns.reports import FailureGroup, StageStatus, Status, TaskState, describe_ending
from cerulean_async.campaigns.state import campaign_tables, database, paths


def read_status(state_file: Path) -> Status:
    """Read the status, whoever owns the database. This blocks."""
    return database.read(state_file, lambda db: campaign_status(db, paths.is_owned(state_file)))


def campaign_status(db: Connection, is_owned: bool) -> Status:
    """The owner and the clusters' problems are shown only during a run, as the last run leaves its own behind."""
    names = campaign_tables.stage_names(db)
    owner, stopped = db.execute("SELECT owner, stopped FROM campaign").fetchone()
    failures = [failure for name in names for failure in _failures(db, name)]
    problems = dict(map(tuple, db.execute("SELECT name, problem FROM clusters WHERE problem IS NOT NULL")))
    return Status(
        stages=tuple(stage_status(db, name) for name in names),
        failures=tuple(sorted(failures, key=lambda failure: -len(failure.tasks))),
        owner=owner if is_owned else None,
        stopped=stopped,
        cluster_problems=problems if is_owned else {},
    )


def stage_status(db: Connection, stage: str) -> StageStatus:
    counts: Counter[TaskState] = Counter()
    by_cluster: dict[str, Counter[TaskState]] = defaultdict(Counter)
    for state, cluster, count in db.execute(
        "SELECT state, cluster, count(*) FROM tasks WHERE stage = ? AND position IS NOT NULL GROUP BY state, cluster",
        [stage],
    ):
        counts[TaskState(state)] += count
        if cluster:
            by_cluster[cluster][TaskState(state)] = count
    return StageStatus(stage, counts, dict(sorted(by_cluster.items())))


def _failures(db: Connection, stage: str) -> list[FailureGroup]:
    groups: dict[tuple[object, ...], tuple[str, list[int]]] = {}
    for number, outcome, exit_code, reason in db.execute(
        "SELECT number, tasks.outcome, exit_code, tasks.reason FROM tasks "
        "LEFT JOIN attempts ON task = number AND attempt = attempts "
        "WHERE stage = ? AND state = 'FAILED' AND position IS NOT NULL ORDER BY number",
        [stage],
    ):
        # Reasons that differ only in a job's id, a size or a path are the same reason.
        kind = outcome, exit_code, re.sub(r"\S*[/0-9]\S*", "", reason or "")
        _, numbers = groups.setdefault(kind, (describe_ending(outcome, exit_code, reason), []))
        numbers.append(number)
    return [FailureGroup(stage, reason, tuple(numbers)) for reason, numbers in groups.values()]
