"""Read a campaign's database."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from sqlite3 import Connection, Row

from cerulean_async.campaigns import database
from cerulean_async.campaigns.model import Cluster
from cerulean_async.campaigns.reports import REFUSED, Failure, StageStatus, Status, Task, TaskState, ending
from cerulean_async.campaigns.values import decode

OWED = f"(state = 'CANCELLED' OR state = 'FAILED' AND outcome = '{REFUSED}')"
"""The tasks that never ran to an end of their own. The next run starts them, at the cost of no retry."""

_TASKS = """
    SELECT number, stage, params, state, tasks.cluster, job_id, tasks.outcome, exit_code, tasks.reason, attempts,
        submitted_at, started_at, ended_at, stdout_file, stderr_file
    FROM tasks LEFT JOIN attempts ON task = number AND attempt = attempts
"""


def to_task(row: Row) -> Task:
    fields = dict(zip(row.keys(), row, strict=True))
    fields["params"] = decode(row["params"])
    fields["state"] = TaskState(row["state"])
    for name in ("submitted_at", "started_at", "ended_at"):
        fields[name] = row[name] and datetime.fromisoformat(row[name])
    return Task(**fields)


def tasks_by_number(db: Connection, numbers: Iterable[int]) -> list[Task]:
    return [to_task(row) for number in numbers for row in db.execute(f"{_TASKS} WHERE number = ?", [number])]


def task(db: Connection, number: int) -> Task:
    return tasks_by_number(db, [number])[0]


def task_rows(db: Connection) -> list[Row]:
    """Every task of the plan, in order."""
    stages = [row["name"] for row in db.execute("SELECT name FROM stages ORDER BY position")]
    query = f"{_TASKS} WHERE stage = ? AND position IS NOT NULL ORDER BY position"
    return [row for stage in stages for row in db.execute(query, [stage])]


def states(db: Connection, stage: str) -> dict[bytes, TaskState]:
    """Return each task's state as the next run will find it."""
    rows = db.execute(
        f"SELECT identity, CASE WHEN {OWED} THEN 'PENDING' ELSE state END FROM tasks WHERE stage = ?", [stage]
    )
    return {identity: TaskState(state) for identity, state in rows}


def clusters(db: Connection) -> dict[str, Cluster]:
    """Return how each cluster was last reached."""
    return {
        name: Cluster(**json.loads(settings)) for name, settings in db.execute("SELECT name, settings FROM clusters")
    }


def latest_url(db: Connection) -> str | None:
    """Return the URL of the cluster that got the latest job."""
    row = db.execute("SELECT cluster FROM attempts ORDER BY id DESC LIMIT 1").fetchone()
    return clusters(db)[row[0]].url if row else None


def attempt(db: Connection, number: int, which: int) -> Row | None:
    row: Row | None = db.execute("SELECT * FROM attempts WHERE task = ? AND attempt = ?", [number, which]).fetchone()
    return row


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


def _failures(db: Connection, stage: str) -> list[Failure]:
    groups: dict[tuple[object, ...], tuple[str, list[int]]] = {}
    for number, outcome, exit_code, reason in db.execute(
        "SELECT number, tasks.outcome, exit_code, tasks.reason FROM tasks "
        "LEFT JOIN attempts ON task = number AND attempt = attempts "
        "WHERE stage = ? AND state = 'FAILED' AND position IS NOT NULL ORDER BY number",
        [stage],
    ):
        # Reasons that differ only in a job's id, a size or a path are the same reason.
        kind = outcome, exit_code, re.sub(r"\S*[/0-9]\S*", "", reason or "")
        groups.setdefault(kind, (ending(outcome, exit_code, reason), []))[1].append(number)
    return [Failure(stage, reason, tuple(numbers)) for reason, numbers in groups.values()]


def status(db: Connection, owned: bool) -> Status:
    names = [row["name"] for row in db.execute("SELECT name FROM stages ORDER BY position")]
    owner, stopped = db.execute("SELECT owner, stopped FROM campaign").fetchone()
    failures = [failure for name in names for failure in _failures(db, name)]
    problems = db.execute("SELECT name, problem FROM clusters WHERE problem IS NOT NULL AND ?", [owned])
    return Status(
        stages=tuple(stage_status(db, name) for name in names),
        failures=tuple(sorted(failures, key=lambda failure: -len(failure.tasks))),
        owner=owner if owned else None,
        stopped=stopped,
        cluster_problems=dict(map(tuple, problems)),
    )


def read_status(path: Path) -> Status:
    """This blocks."""
    return database.read(path, lambda db: status(db, database.is_owned(path)))
