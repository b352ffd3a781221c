"""The `tasks` table. A task that has left the campaign has no position, but keeps its row in case it comes back."""

import json
from collections.abc import Iterable
from datetime import datetime
from sqlite3 import Connection, Row

import attrs

from cerulean_async.campaigns.plan.tasks import PlannedTasks
from cerulean_async.campaigns.policy import RetryHistory
from cerulean_async.campaigns.reports import DOWNLOAD_FAILED, OUTPUT_MISSING, REFUSED, Task, TaskState
from cerulean_async.campaigns.state import campaign_tables
from cerulean_async.campaigns.values import decode

_NO_HISTORY = RetryHistory()
# These tasks never ran to an end of their own. The next run starts them again, which costs them no retry.
_CANCELLED_OR_REFUSED = f"(state = 'CANCELLED' OR state = 'FAILED' AND outcome = '{REFUSED}')"
_SELECT_TASKS = """
    SELECT number, stage, params, state, tasks.cluster, job_id, tasks.outcome, exit_code, tasks.reason, attempts,
        submitted_at, started_at, ended_at, stdout_file, stderr_file
    FROM tasks LEFT JOIN attempts ON task = number AND attempt = attempts
"""


def to_task(row: Row) -> Task:
    fields = dict(zip(row.keys(), row, strict=True))
    fields["params"] = decode(row["params"])
    fields["state"] = TaskState(row["state"])
    for name in ("submitted_at", "started_at", "ended_at"):
        fields[name] = datetime.fromisoformat(row[name]) if row[name] else None
    return Task(**fields)


def to_history(text: str | None) -> RetryHistory:
    """Read the column `needs`."""
    if not text:
        return _NO_HISTORY
    fields = json.loads(text)
    return RetryHistory(**fields | {"failed_nodes": tuple(map(tuple, fields.get("failed_nodes", ())))})


def get(db: Connection, number: int) -> Task:
    return to_task(db.execute(f"{_SELECT_TASKS} WHERE number = ?", [number]).fetchone())


def get_many(db: Connection, numbers: Iterable[int]) -> list[Task]:
    return [get(db, number) for number in numbers]


def all_rows(db: Connection) -> list[Row]:
    """Return every task of the campaign, in order."""
    query = f"{_SELECT_TASKS} WHERE stage = ? AND position IS NOT NULL ORDER BY position"
    return [row for stage in campaign_tables.stage_names(db) for row in db.execute(query, [stage])]


def pending(db: Connection, stage: str) -> dict[int, RetryHistory]:
    """Return the tasks that wait for a cluster, in order."""
    rows = db.execute(
        "SELECT number, needs FROM tasks WHERE stage = ? AND state = 'PENDING' AND position IS NOT NULL "
        "AND NOT EXISTS (SELECT 1 FROM attempts WHERE task = number AND attempts.outcome IS NULL) ORDER BY position",
        [stage],
    )
    return {number: to_history(text) for number, text in rows}


def fetching(db: Connection, stage: str) -> list[Task]:
    """Return the tasks whose downloads are still to be made."""
    query = f"{_SELECT_TASKS} WHERE stage = ? AND state = 'FETCHING' AND position IS NOT NULL"
    return list(map(to_task, db.execute(query, [stage])))


def states_at_next_run(db: Connection, stage: str) -> dict[bytes, TaskState]:
    """Return each task's state as the next run will find it, by the task's identity."""
    rows = db.execute(
        f"SELECT identity, CASE WHEN {_CANCELLED_OR_REFUSED} THEN 'PENDING' ELSE state END FROM tasks WHERE stage = ?",
        [stage],
    )
    return {identity: TaskState(state) for identity, state in rows}


def has_downloads(db: Connection, number: int) -> bool:
    """Whether the task's stage has downloads. One that has left the campaign may have them when it comes back."""
    row = db.execute("SELECT downloads FROM tasks JOIN stages ON name = stage WHERE number = ?", [number]).fetchone()
    return row is None or bool(row["downloads"])


def sync_stage(db: Connection, stage: str, tasks: PlannedTasks) -> None:
    """Make these be the stage's tasks, and reopen those that were cancelled or refused, or whose download failed."""
    rows = db.execute("SELECT identity, position FROM tasks WHERE stage = ?", [stage])
    known: dict[bytes, int | None] = dict(map(tuple, rows))
    db.executemany(
        "INSERT INTO tasks (identity, stage, position, params) VALUES (?, ?, ?, ?)",
        ((key, stage, position, params) for position, (key, params) in enumerate(tasks.items()) if key not in known),
    )
    moved = [(position, key) for position, key in enumerate(tasks) if known.get(key, position) != position]
    left = [(None, key) for key, position in known.items() if position is not None and key not in tasks]
    db.executemany("UPDATE tasks SET position = ? WHERE identity = ?", [*moved, *left])
    db.execute(
        f"UPDATE tasks SET state = 'PENDING', cluster = NULL WHERE stage = ? AND {_CANCELLED_OR_REFUSED}", [stage]
    )
    db.execute(
        "UPDATE tasks SET state = 'FETCHING' WHERE stage = ? AND state = 'FAILED' AND outcome IN (?, ?)",
        [stage, OUTPUT_MISSING, DOWNLOAD_FAILED],
    )


def reset_failed(db: Connection, stages: Iterable[str]) -> None:
    """Give failed tasks a fresh start, but not those whose result only waits to be fetched."""
    db.executemany(
        "UPDATE tasks SET state = 'PENDING', cluster = NULL, needs = NULL "
        "WHERE stage = ? AND state = 'FAILED' AND outcome != ?",
        [(stage, DOWNLOAD_FAILED) for stage in stages],
    )


def set_state(
    db: Connection, number: int, state: TaskState, outcome: str | None = None, reason: str | None = None
) -> Task:
    db.execute(
        "UPDATE tasks SET state = ?, outcome = ?, reason = ? WHERE number = ?", [state, outcome, reason or None, number]
    )
    return get(db, number)


def prepare_retry(db: Connection, number: int, history: RetryHistory) -> None:
    db.execute(
        "UPDATE tasks SET needs = ?, cluster = NULL WHERE number = ?", [json.dumps(attrs.asdict(history)), number]
    )


def open_canaries(db: Connection, stage: str) -> list[Task]:
    """Return the canaries that have neither succeeded nor been skipped."""
    condition = "stage = ? AND canary AND position IS NOT NULL AND state NOT IN ('SUCCEEDED', 'SKIPPED')"
    return list(map(to_task, db.execute(f"{_SELECT_TASKS} WHERE {condition} ORDER BY number", [stage])))


def set_canaries(db: Connection, stage: str, numbers: Iterable[int]) -> None:
    db.execute("UPDATE tasks SET canary = 0 WHERE stage = ? AND canary", [stage])
    db.executemany("UPDATE tasks SET canary = 1 WHERE number = ?", [(number,) for number in numbers])
