"""Make the `tasks` table hold the tasks that a stage has now, and note what their coming and going means."""

from sqlite3 import Connection

from cerulean_async.campaigns.plan.tasks import PlannedTasks
from cerulean_async.campaigns.policy import staleness
from cerulean_async.campaigns.reports import DOWNLOAD_FAILED, OUTPUT_MISSING, REFUSED
from cerulean_async.campaigns.state import task_table
from cerulean_async.campaigns.state.stage_table import StoredStage


def sync_stage(db: Connection, stage: StoredStage, tasks: PlannedTasks) -> list[str]:
    """Make these be the stage's tasks, and return any warning."""
    rows = db.execute("SELECT identity, position FROM tasks WHERE stage = ?", [stage.name])
    known: dict[bytes, int | None] = dict(map(tuple, rows))
    db.executemany(
        "INSERT INTO tasks (identity, stage, position, params) VALUES (?, ?, ?, ?)",
        ((key, stage.name, place, params) for place, (key, params) in enumerate(tasks.items()) if key not in known),
    )
    moved = [(position, key) for position, key in enumerate(tasks) if known.get(key, position) != position]
    left = [key for key, position in known.items() if position is not None and key not in tasks]
    db.executemany("UPDATE tasks SET position = ? WHERE identity = ?", [*moved, *((None, key) for key in left)])
    _reopen(db, stage.name)
    if not stage.is_tracked:
        return []
    if known and (joined := [key for key in tasks if known.get(key) is None]):
        _distrust_replaced_results(db, stage.name, joined)
    return _about_leftovers(db, tasks, left) if stage.grouped_by and left else []


def _reopen(db: Connection, stage: str) -> None:
    """Tasks that never ran to an end of their own start again, at no cost in retries. Failed downloads are repeated."""
    db.execute(
        "UPDATE tasks SET state = 'PENDING', cluster = NULL "
        "WHERE stage = ? AND (state = 'CANCELLED' OR state = 'FAILED' AND outcome = ?)",
        [stage, REFUSED],
    )
    db.execute(
        "UPDATE tasks SET state = 'FETCHING' WHERE stage = ? AND state = 'FAILED' AND outcome IN (?, ?)",
        [stage, OUTPUT_MISSING, DOWNLOAD_FAILED],
    )


def _distrust_replaced_results(db: Connection, stage: str, joined: list[bytes]) -> None:
    """A task's files are not its own if another command has run with the same parameters since. So it must run."""
    query = (
        "SELECT params, max(id) FROM tasks JOIN attempts ON task = number "
        "WHERE stage = ? AND position IS NULL GROUP BY params"
    )
    if not (latest_of_others := dict(map(tuple, db.execute(query, [stage])))):
        return
    replaced = []
    for identity in joined:
        number, params, latest = db.execute(
            "SELECT number, params, (SELECT max(id) FROM attempts WHERE task = number) FROM tasks WHERE identity = ?",
            [identity],
        ).fetchone()
        if latest_of_others.get(params, 0) > (latest or 0):
            replaced.append(number)
    task_table.force_stale(db, replaced, staleness.REPLACED)


def _about_leftovers(db: Connection, tasks: PlannedTasks, left: list[bytes]) -> list[str]:
    current = set(tasks.values())
    rows = (db.execute("SELECT params, attempts FROM tasks WHERE identity = ?", [key]).fetchone() for key in left)
    if not (count := sum(attempts > 0 and params not in current for params, attempts in rows)):
        return []
    return [
        f"{count:,} of its tasks have left the campaign, but their files stay, here and on the clusters. "
        "If a stage that needs it reads a whole folder, remove them first."
    ]
