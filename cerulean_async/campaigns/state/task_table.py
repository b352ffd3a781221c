"""The `tasks` table. A task that has left the campaign has no position, but keeps its row in case it comes back."""

import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from sqlite3 import Connection, Row

import attrs

from cerulean_async.campaigns.policy import RetryHistory, staleness
from cerulean_async.campaigns.reports import DOWNLOAD_FAILED, Task, TaskState
from cerulean_async.campaigns.state import stage_table
from cerulean_async.campaigns.values import decode, group_key
from cerulean_async.jobs import JobUsage

_NO_HISTORY = RetryHistory()
_FINISHED = "state IN ('SUCCEEDED', 'SKIPPED', 'FAILED')"
IS_STALE = f"(stale IS NOT NULL AND {_FINISHED})"
# A stale or blocked task keeps its own state, to which it returns if the cause is undone.
SHOWN_STATE = f"CASE WHEN blocked IS NOT NULL THEN 'BLOCKED' WHEN {IS_STALE} THEN 'STALE' ELSE state END"
SHOWN_REASON = f"coalesce(blocked, CASE WHEN {IS_STALE} THEN stale END, waiting, tasks.reason)"
THIS_RUN = "(SELECT run FROM campaign)"
USAGE_COLUMNS = ("cpu_time", "wall_time", "peak_memory", "cpu_efficiency")
_SELECT_TASKS = f"""
    SELECT number, stage, params, {SHOWN_STATE} AS state, tasks.cluster, job_id, tasks.outcome, exit_code,
        {SHOWN_REASON} AS reason, attempts, submitted_at, started_at, ended_at, stdout_file, stderr_file,
        {", ".join(USAGE_COLUMNS)}
    FROM tasks LEFT JOIN attempts ON task = number AND attempt = attempts
"""


def to_task(row: Row) -> Task:
    fields = dict(zip(row.keys(), row, strict=True))
    fields["params"] = decode(row["params"])
    fields["state"] = TaskState(row["state"])
    for name in ("submitted_at", "started_at", "ended_at"):
        fields[name] = datetime.fromisoformat(row[name]) if row[name] else None
    usage = {name: value for name in USAGE_COLUMNS if (value := fields.pop(name)) is not None}
    return Task(**fields, usage=JobUsage(**usage) if usage else None)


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
    return [row for stage in stage_table.names(db) for row in db.execute(query, [stage])]


def params_of(db: Connection, stage: str) -> Iterator[str]:
    """Yield the parameters of each of the stage's tasks, as JSON."""
    query = "SELECT params FROM tasks WHERE stage = ? AND position IS NOT NULL ORDER BY position"
    return (text for (text,) in db.execute(query, [stage]))


def numbered_params(db: Connection, stage: str) -> list[tuple[int, str]]:
    query = "SELECT number, params FROM tasks WHERE stage = ? AND position IS NOT NULL"
    return list(map(tuple, db.execute(query, [stage])))


def successors(db: Connection, stage: str, departed: Iterable[int]) -> dict[int, int]:
    """Return, for tasks that have left the stage, the task that now has their parameters, if there is one."""
    current = {params: number for number, params in numbered_params(db, stage)}
    rows = (db.execute("SELECT number, params FROM tasks WHERE number = ?", [old]).fetchone() for old in departed)
    return {old: current[params] for old, params in rows if params in current}


def pending(db: Connection, stage: str) -> dict[int, RetryHistory]:
    """Return the tasks that are to be submitted, in order. A stale one starts afresh."""
    rows = db.execute(
        f"SELECT number, CASE WHEN state = 'PENDING' THEN needs END FROM tasks "
        f"WHERE stage = ? AND {SHOWN_STATE} IN ('PENDING', 'STALE') AND position IS NOT NULL "
        "AND number NOT IN (SELECT task FROM attempts WHERE outcome IS NULL) ORDER BY position",
        [stage],
    )
    return {number: to_history(text) for number, text in rows}


def skippable(db: Connection, numbers: Iterable[int]) -> list[Task]:
    """Return those of these tasks that have never been stale. What the others have left behind is no result."""
    rows = (db.execute(f"{_SELECT_TASKS} WHERE number = ? AND NOT never_skip", [n]).fetchone() for n in numbers)
    return [to_task(row) for row in rows if row]


def fetching(db: Connection, stage: str) -> list[Task]:
    """Return the tasks whose downloads are still to be made."""
    query = f"{_SELECT_TASKS} WHERE stage = ? AND state = 'FETCHING' AND position IS NOT NULL"
    return list(map(to_task, db.execute(query, [stage])))


def has_downloads(db: Connection, number: int) -> bool:
    """Whether the task's stage has downloads. One that has left the campaign may have them when it comes back."""
    row = db.execute("SELECT downloads FROM tasks JOIN stages ON name = stage WHERE number = ?", [number]).fetchone()
    return row is None or bool(row["downloads"])


def reset_failed(db: Connection, stages: Iterable[str]) -> None:
    """Give failed tasks a fresh start, but not those whose result only waits to be fetched."""
    db.executemany(
        "UPDATE tasks SET state = 'PENDING', cluster = NULL, needs = NULL "
        "WHERE stage = ? AND state = 'FAILED' AND outcome != ?",
        [(stage, DOWNLOAD_FAILED) for stage in stages],
    )


def request_rerun(db: Connection, stage: str, params: Mapping[str, str]) -> int:
    """Make the tasks stale whose parameters have these texts, and return how many there are."""
    rows = numbered_params(db, stage)
    names, wanted = tuple(params), tuple(params.values())
    chosen = [number for number, text in rows if not names or group_key(decode(text), names) == wanted]
    force_stale(db, chosen, staleness.RERUN)
    return len(chosen)


def force_stale(db: Connection, numbers: Iterable[int], reason: str) -> None:
    """Have the next assessment find these tasks stale, and never skip them."""
    rows = ((staleness.stale_basis(reason), number) for number in numbers)
    db.executemany("UPDATE tasks SET basis = ?, never_skip = 1 WHERE number = ?", rows)


def set_state(
    db: Connection, number: int, state: TaskState, outcome: str | None = None, reason: str | None = None
) -> Task:
    db.execute(
        "UPDATE tasks SET state = ?, outcome = ?, reason = ?, waiting = NULL WHERE number = ?",
        [state, outcome, reason or None, number],
    )
    if state in (TaskState.SUCCEEDED, TaskState.SKIPPED):
        db.execute(f"UPDATE tasks SET done_in = {THIS_RUN} WHERE number = ?", [number])
    return get(db, number)


def finish_without_job(
    db: Connection, number: int, state: TaskState, outcome: str | None, reason: str, basis: str | None
) -> Task:
    """Finish a task that was skipped, or that could not be submitted."""
    db.execute(f"UPDATE tasks SET basis = ?, stale = NULL, begun_in = {THIS_RUN} WHERE number = ?", [basis, number])
    return set_state(db, number, state, outcome, reason)


def set_blocked(db: Connection, reasons: Mapping[int, str]) -> None:
    rows = [(why, number) for number, why in reasons.items()]
    db.executemany("UPDATE tasks SET blocked = ?, waiting = NULL WHERE number = ?", rows)


def clear_waiting(db: Connection, numbers: Iterable[int]) -> None:
    rows = ((number,) for number in numbers)
    db.executemany("UPDATE tasks SET waiting = NULL WHERE number = ? AND waiting IS NOT NULL", rows)


def prepare_retry(db: Connection, number: int, history: RetryHistory) -> None:
    db.execute(
        "UPDATE tasks SET needs = ?, cluster = NULL WHERE number = ?", [json.dumps(attrs.asdict(history)), number]
    )


def open_canaries(db: Connection, stage: str) -> list[Task]:
    """Return the canaries that are neither done nor blocked."""
    is_open = f"{SHOWN_STATE} NOT IN ('SUCCEEDED', 'SKIPPED', 'BLOCKED')"
    condition = f"stage = ? AND canary AND position IS NOT NULL AND {is_open}"
    return list(map(to_task, db.execute(f"{_SELECT_TASKS} WHERE {condition} ORDER BY number", [stage])))


def set_canaries(db: Connection, stage: str, numbers: Iterable[int]) -> None:
    db.execute("UPDATE tasks SET canary = 0 WHERE stage = ? AND canary", [stage])
    db.executemany("UPDATE tasks SET canary = 1 WHERE number = ?", [(number,) for number in numbers])
