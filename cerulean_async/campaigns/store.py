"""Every change to a campaign's database.

An attempt without an outcome is open: its job may exist. A task has at most one open attempt, and gets a new one only
when the last has ended or is known never to have run. That, with the keys, is why nothing runs twice.
"""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from sqlite3 import Connection

import attrs

from cerulean_async.campaigns import queries
from cerulean_async.campaigns.model import Cluster
from cerulean_async.campaigns.planning import StagePlan, Tasks
from cerulean_async.campaigns.reports import DOWNLOAD_FAILED, OUTPUT_MISSING, Task, TaskState
from cerulean_async.campaigns.retries import Needs
from cerulean_async.jobs.description import JobDescription
from cerulean_async.jobs.info import JobInfo

CONNECTION_KEYS = ("url", "prefix", "ssh_config", "state_directory")
_NOT_OPEN = "NOT EXISTS (SELECT 1 FROM attempts WHERE task = number AND attempts.outcome IS NULL)"


@attrs.define(eq=False)
class Attempt:
    id: int
    task: int
    cluster: str
    key: str
    needs: Needs
    time_reserved: int | None
    memory: int | None
    job_id: str | None = None
    moving_to: str | None = None
    cancelling: bool = False
    started: bool = False
    planned: bool = True
    """False if the task has since left the campaign."""


@attrs.frozen
class Submission:
    """Attempts that go to a cluster together, under one key."""

    key: str
    attempts: list[Attempt]
    descriptions: list[JobDescription]


def begin_run(db: Connection, plans: list[StagePlan], clusters: dict[str, Cluster]) -> None:
    db.execute("UPDATE campaign SET stopped = NULL")
    db.execute("UPDATE clusters SET problem = NULL")
    db.execute("DELETE FROM stages")
    rows = [(plan.name, position, bool(plan.stage.download)) for position, plan in enumerate(plans)]
    db.executemany("INSERT INTO stages VALUES (?, ?, ?)", rows)
    for name, cluster in clusters.items():
        db.execute("INSERT OR IGNORE INTO clusters (name, settings) VALUES (?, ?)", [name, _settings(cluster)])


def _settings(cluster: Cluster) -> str:
    return json.dumps({key: getattr(cluster, key) for key in (*CONNECTION_KEYS, "settings")})


def sync_stage(db: Connection, stage: str, tasks: Tasks) -> None:
    """Make the stage's plan be `tasks`. Those that leave it keep their history, in case they come back."""
    rows = db.execute("SELECT identity, position FROM tasks WHERE stage = ?", [stage])
    known: dict[bytes, int | None] = dict(map(tuple, rows))
    db.executemany(
        "INSERT INTO tasks (identity, stage, position, params) VALUES (?, ?, ?, ?)",
        ((key, stage, position, params) for position, (key, params) in enumerate(tasks.items()) if key not in known),
    )
    moved = [(position, key) for position, key in enumerate(tasks) if known.get(key, position) != position]
    left = [(None, key) for key, position in known.items() if position is not None and key not in tasks]
    db.executemany("UPDATE tasks SET position = ? WHERE identity = ?", [*moved, *left])
    db.execute(f"UPDATE tasks SET state = 'PENDING', cluster = NULL WHERE stage = ? AND {queries.OWED}", [stage])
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


def pending(db: Connection, stage: str) -> list[tuple[int, Needs]]:
    fresh = Needs()
    rows = db.execute(
        "SELECT number, needs FROM tasks "
        f"WHERE stage = ? AND state = 'PENDING' AND position IS NOT NULL AND {_NOT_OPEN} ORDER BY position",
        [stage],
    )
    return [(number, Needs.load(needs) if needs else fresh) for number, needs in rows]


def fetching(db: Connection, stage: str) -> list[Task]:
    rows = db.execute(
        "SELECT number FROM tasks WHERE stage = ? AND state = 'FETCHING' AND position IS NOT NULL", [stage]
    )
    return queries.tasks_by_number(db, [row[0] for row in rows])


def open_attempts(db: Connection, stage: str | None = None) -> list[Attempt]:
    rows = db.execute(
        "SELECT id, task, attempts.cluster, key, needs, time_reserved, memory, job_id, moving_to, cancelling, "
        "state = 'RUNNING', position IS NOT NULL FROM attempts INDEXED BY open_attempts JOIN tasks ON number = task "
        "WHERE attempts.outcome IS NULL AND stage = coalesce(?, stage) ORDER BY id",
        [stage],
    )
    return [Attempt(row[0], row[1], row[2], row[3], Needs.load(row[4]), *row[5:]) for row in rows]


def stages_left_behind(db: Connection) -> list[str]:
    """Return the stages that have left the campaign with jobs under way."""
    rows = db.execute(
        "SELECT DISTINCT stage FROM attempts INDEXED BY open_attempts JOIN tasks ON number = task "
        "WHERE attempts.outcome IS NULL AND stage NOT IN (SELECT name FROM stages)"
    )
    return [row[0] for row in rows]


def unsettled(db: Connection, attempts: Iterable[Attempt]) -> list[Submission]:
    """Return the submissions of those attempts whose jobs may or may not exist."""
    submissions: dict[str, Submission] = {}
    for attempt in attempts:
        if attempt.job_id is None:
            if attempt.key not in submissions:
                (text,) = db.execute("SELECT descriptions FROM submissions WHERE key = ?", [attempt.key]).fetchone()
                descriptions = [JobDescription(**fields) for fields in json.loads(text)]
                submissions[attempt.key] = Submission(attempt.key, [], descriptions)
            submissions[attempt.key].attempts.append(attempt)
    return list(submissions.values())


def strays(db: Connection, unfinished: list[JobInfo]) -> list[JobInfo]:
    """Return those of the campaign's unfinished jobs that are of no attempt, or of one that was given up as lost."""
    if not unfinished:
        return []
    keys = {key for (key,) in db.execute("SELECT DISTINCT key FROM attempts")}
    lost = set(map(tuple, db.execute("SELECT key, job_id FROM attempts WHERE outcome = 'LOST'")))
    return [job for job in unfinished if job.key not in keys or (job.key, job.job_id) in lost]


def key_prefix(label: str) -> str:
    return f"campaign-{label}-"


def place(db: Connection, label: str, cluster: str, jobs: Sequence[tuple[Task, Needs, JobDescription]]) -> Submission:
    """Commit tasks to a cluster and a key. The descriptions are kept, so that the very same request can be repeated."""
    (last_id,) = db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'attempts'").fetchone()
    submission = Submission(f"{key_prefix(label)}{last_id + 1}", [], [job for _, _, job in jobs])
    for attempt_id, (task, needs, job) in enumerate(jobs, last_id + 1):
        assert isinstance(job.time_reserved, int | None)
        assert isinstance(job.memory, int | None)
        attempt = Attempt(attempt_id, task.number, cluster, submission.key, needs, job.time_reserved, job.memory)
        submission.attempts.append(attempt)
        db.execute(
            "INSERT INTO attempts (id, task, attempt, cluster, key, time_reserved, memory, stdout_file, stderr_file) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                attempt_id,
                task.number,
                task.attempts + 1,
                cluster,
                submission.key,
                job.time_reserved,
                job.memory,
                job.stdout_file,
                job.stderr_file,
            ],
        )
        db.execute(
            "UPDATE tasks SET state = 'QUEUED', cluster = ?, outcome = NULL, reason = NULL, attempts = attempts + 1 "
            "WHERE number = ?",
            [cluster, task.number],
        )
    text = json.dumps([attrs.asdict(job, filter=lambda _, value: bool(value)) for job in submission.descriptions])
    db.execute("INSERT INTO submissions VALUES (?, ?)", [submission.key, text])
    return submission


def settle(db: Connection, submission: Submission, job_ids: Sequence[str | None]) -> list[Task]:
    """Record which jobs exist, and return their tasks. The other attempts are void."""
    submitted = []
    for attempt, job_id in zip(submission.attempts, job_ids, strict=True):
        if job_id is None:
            void(db, attempt)
            continue
        now = _time(datetime.now(UTC))
        db.execute("UPDATE attempts SET job_id = ?, submitted_at = ? WHERE id = ?", [job_id, now, attempt.id])
        db.execute("UPDATE tasks SET state = 'QUEUED', cluster = ? WHERE number = ?", [attempt.cluster, attempt.task])
        submitted.append(attempt.task)
    db.execute("DELETE FROM submissions WHERE key = ?", [submission.key])
    return queries.tasks_by_number(db, submitted)


def void(db: Connection, attempt: Attempt) -> Task:
    """Forget an attempt that never ran and never will."""
    db.execute("DELETE FROM attempts WHERE id = ?", [attempt.id])
    db.execute(
        "UPDATE tasks SET state = 'PENDING', cluster = NULL, attempts = attempts - 1 WHERE number = ?", [attempt.task]
    )
    return queries.task(db, attempt.task)


def note_intent(db: Connection, attempts: Iterable[Attempt]) -> None:
    """Note a move or a cancel beforehand, so that after a crash the job's end is not taken for a failure."""
    rows = [(attempt.moving_to, attempt.cancelling, attempt.id) for attempt in attempts]
    db.executemany("UPDATE attempts SET moving_to = ?, cancelling = ? WHERE id = ?", rows)


def start(db: Connection, started: Sequence[tuple[Attempt, JobInfo]]) -> list[Task]:
    for attempt, info in started:
        db.execute("UPDATE attempts SET started_at = ? WHERE id = ?", [_time(info.started_at), attempt.id])
        db.execute("UPDATE tasks SET state = 'RUNNING' WHERE number = ?", [attempt.task])
    return queries.tasks_by_number(db, [attempt.task for attempt, _ in started])


def end(
    db: Connection, attempt: Attempt, info: JobInfo, state: TaskState, reason: str | None, needs: Needs | None
) -> Task:
    times = map(_time, (info.submitted_at, info.started_at, info.ended_at))
    db.execute(
        "UPDATE attempts SET outcome = ?, exit_code = ?, reason = ?, nodes = ?, "
        "submitted_at = coalesce(?, submitted_at), started_at = ?, ended_at = ? WHERE id = ?",
        [info.outcome, info.exit_code, info.reason, " ".join(info.nodes), *times, attempt.id],
    )
    if needs:
        db.execute("UPDATE tasks SET needs = ? WHERE number = ?", [needs.dump(), attempt.task])
    if state is TaskState.PENDING:
        db.execute("UPDATE tasks SET cluster = NULL WHERE number = ?", [attempt.task])
    return conclude(db, attempt.task, state, info.outcome, reason)


def conclude(
    db: Connection, number: int, state: TaskState, outcome: str | None = None, reason: str | None = None
) -> Task:
    db.execute(
        "UPDATE tasks SET state = ?, outcome = ?, reason = ? WHERE number = ?", [state, outcome, reason or None, number]
    )
    return queries.task(db, number)


def has_downloads(db: Connection, number: int) -> bool:
    query = "SELECT downloads FROM tasks JOIN stages ON name = stage WHERE number = ?"
    row = db.execute(query, [number]).fetchone()
    return row is None or bool(row[0])


def canaries(db: Connection, stage: str) -> dict[int, TaskState]:
    rows = db.execute("SELECT number, state FROM tasks WHERE stage = ? AND canary AND position IS NOT NULL", [stage])
    return {number: TaskState(state) for number, state in rows}


def set_canaries(db: Connection, stage: str, numbers: Iterable[int]) -> None:
    db.execute("UPDATE tasks SET canary = 0 WHERE stage = ? AND canary", [stage])
    db.executemany("UPDATE tasks SET canary = 1 WHERE number = ?", [(number,) for number in numbers])


def set_stopped(db: Connection, reason: str) -> None:
    db.execute("UPDATE campaign SET stopped = ?", [reason])


def set_problem(db: Connection, cluster: str, problem: str | None) -> None:
    db.execute("UPDATE clusters SET problem = ? WHERE name = ?", [problem, cluster])


def identify(db: Connection, name: str, cluster: Cluster, identity: str) -> str | None:
    """Note what a cluster's name leads to. If it led elsewhere and still has tasks there, return that instead."""
    (before,) = db.execute("SELECT identity FROM clusters WHERE name = ?", [name]).fetchone()
    if before not in (None, identity):
        under_way = "SELECT 1 FROM attempts WHERE cluster = ? AND outcome IS NULL"
        if db.execute(under_way, [name]).fetchone():
            return str(before)
        db.execute("DELETE FROM uploads WHERE cluster = ?", [name])
    db.execute("UPDATE clusters SET identity = ?, settings = ? WHERE name = ?", [identity, _settings(cluster), name])
    return None


def is_uploaded(db: Connection, cluster: str, target: str, signature: str) -> bool:
    query = "SELECT 1 FROM uploads WHERE cluster = ? AND target = ? AND signature = ?"
    return db.execute(query, [cluster, target, signature]).fetchone() is not None


def set_uploaded(db: Connection, cluster: str, target: str, signature: str) -> None:
    db.execute("INSERT OR REPLACE INTO uploads VALUES (?, ?, ?)", [cluster, target, signature])


def _time(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") if moment else None
