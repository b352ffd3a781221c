"""The `attempts` and `submissions` tables, and the changes to a task that go with them.

An attempt without an outcome is open: its job may exist. A task has at most one open attempt, and gets a new one only
when the last has ended or is known never to have run. That, with the keys, is why nothing runs twice.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from sqlite3 import Connection, Row
from typing import NamedTuple

import attrs

from cerulean_async.campaigns.policy import Attempt, RetryHistory, staleness
from cerulean_async.campaigns.reports import Task, TaskState
from cerulean_async.campaigns.state import task_table
from cerulean_async.jobs import JobDescription, JobInfo, JobUsage


class TaskJob(NamedTuple):
    """A task with the job that is to be its next attempt."""

    task: Task
    history: RetryHistory
    description: JobDescription
    memory: int | None
    """The megabytes for each node, also where the job asks for them by CPU."""
    cpus: int | None
    basis: str | None


@attrs.frozen
class TaskSubmission:
    """Attempts that go to a cluster together, under one key. It is unsettled until the submit has been answered."""

    key: str
    attempts: list[Attempt]
    descriptions: list[JobDescription]


def key_prefix(label: str) -> str:
    return f"campaign-{label}-"


def begin_submission(db: Connection, label: str, cluster: str, jobs: Sequence[TaskJob]) -> TaskSubmission:
    """Commit tasks to a cluster and a key. The descriptions are kept, so that the very same request can be repeated."""
    (last_id,) = db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'attempts'").fetchone()
    key = f"{key_prefix(label)}{last_id + 1}"
    submission = TaskSubmission(key, [], [each.description for each in jobs])
    for attempt_id, (task, history, job, memory, cpus, basis) in enumerate(jobs, last_id + 1):
        assert isinstance(job.time_reserved, int | None)
        submission.attempts.append(Attempt(attempt_id, task.number, cluster, key, history, job.time_reserved, memory))
        asked = job.time_reserved, memory, cpus
        db.execute(
            "INSERT INTO attempts (id, task, attempt, cluster, key, time_reserved, memory, cpus, stdout_file, "
            "stderr_file) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [attempt_id, task.number, task.attempts + 1, cluster, key, *asked, job.stdout_file, job.stderr_file],
        )
        db.execute(
            "UPDATE tasks SET state = 'QUEUED', cluster = ?, outcome = NULL, reason = NULL, attempts = attempts + 1, "
            f"needs = CASE WHEN {task_table.IS_STALE} THEN NULL ELSE needs END, "
            f"basis = ?, stale = NULL, waiting = NULL, begun_in = {task_table.THIS_RUN} WHERE number = ?",
            [cluster, basis, task.number],
        )
    # A count of 0 is kept, as it overrides the cluster's default.
    fields = [
        attrs.asdict(job, filter=lambda _, value: bool(value) or type(value) is int) for job in submission.descriptions
    ]
    text = json.dumps(fields)
    db.execute("INSERT INTO submissions VALUES (?, ?)", [key, text])
    return submission


def settle_submission(db: Connection, submission: TaskSubmission, job_ids: Sequence[str | None]) -> list[Task]:
    """Record which jobs exist, and return their tasks. The attempts without a job are deleted."""
    now = _timestamp(datetime.now(UTC))
    submitted = []
    for attempt, job_id in zip(submission.attempts, job_ids, strict=True):
        if job_id is None:
            delete(db, attempt)
            continue
        db.execute("UPDATE attempts SET job_id = ?, submitted_at = ? WHERE id = ?", [job_id, now, attempt.id])
        db.execute("UPDATE tasks SET state = 'QUEUED', cluster = ? WHERE number = ?", [attempt.cluster, attempt.task])
        submitted.append(attempt.task)
    db.execute("DELETE FROM submissions WHERE key = ?", [submission.key])
    return task_table.get_many(db, submitted)


def delete(db: Connection, attempt: Attempt) -> Task:
    """Forget an attempt that never ran and never will. Its task waits for a cluster again."""
    db.execute("DELETE FROM attempts WHERE id = ?", [attempt.id])
    db.execute(
        "UPDATE tasks SET state = 'PENDING', cluster = NULL, waiting = NULL, attempts = attempts - 1 WHERE number = ?",
        [attempt.task],
    )
    return task_table.get(db, attempt.task)


def note_intent(db: Connection, attempts: Iterable[Attempt]) -> None:
    """Note a move or a cancel beforehand, so that after a crash the job's end is not taken for a failure."""
    rows = [(attempt.moving_to, attempt.cancelling, attempt.id) for attempt in attempts]
    db.executemany("UPDATE attempts SET moving_to = ?, cancelling = ? WHERE id = ?", rows)


def note_changed_inputs(db: Connection, stage: str, cluster: str, digests: Mapping[str, str | None]) -> None:
    """These inputs are about to be uploaded. The jobs there that had others stay stale, even if that is undone."""
    rows = db.execute(
        "SELECT number, basis FROM attempts INDEXED BY open_attempts JOIN tasks ON number = task "
        "WHERE attempts.outcome IS NULL AND attempts.cluster = ? AND stage = ?",
        [cluster, stage],
    )
    affected = [number for number, basis in rows if staleness.has_other_inputs(basis, digests)]
    task_table.force_stale(db, affected, staleness.CHANGED_MEANWHILE)


def note_waiting(db: Connection, attempts: Iterable[Attempt]) -> None:
    """Note the scheduler's reason why each of these jobs has not started."""
    rows = [(attempt.waiting, attempt.task) for attempt in attempts]
    db.executemany("UPDATE tasks SET waiting = ? WHERE number = ? AND state = 'QUEUED'", rows)


def note_starts(db: Connection, started: dict[Attempt, JobInfo]) -> list[Task]:
    for attempt, info in started.items():
        db.execute("UPDATE attempts SET started_at = ? WHERE id = ?", [_timestamp(info.started_at), attempt.id])
        db.execute("UPDATE tasks SET state = 'RUNNING', waiting = NULL WHERE number = ?", [attempt.task])
    return task_table.get_many(db, [attempt.task for attempt in started])


def note_ending(
    db: Connection,
    attempt: Attempt,
    info: JobInfo,
    state: TaskState,
    reason: str | None,
    retry_with: RetryHistory | None = None,
) -> Task:
    """Close the attempt, and give its task the new state and reason."""
    times = map(_timestamp, (info.submitted_at, info.started_at, info.ended_at))
    db.execute(
        "UPDATE attempts SET outcome = ?, exit_code = ?, reason = ?, nodes = ?, "
        "submitted_at = coalesce(?, submitted_at), started_at = ?, ended_at = ? WHERE id = ?",
        [info.outcome, info.exit_code, info.reason, " ".join(info.nodes), *times, attempt.id],
    )
    db.execute(
        "UPDATE attempts SET time_granted = ?, memory_granted = ?, cpu_time = ?, wall_time = ?, peak_memory = ?, "
        "cpu_efficiency = ? WHERE id = ?",
        [info.time_reserved, info.memory, *attrs.astuple(info.usage or JobUsage()), attempt.id],
    )
    if retry_with:
        task_table.prepare_retry(db, attempt.task, retry_with)
    return task_table.set_state(db, attempt.task, state, info.outcome, reason)


def row(db: Connection, task: int, attempt: int) -> Row | None:
    return next(db.execute("SELECT * FROM attempts WHERE task = ? AND attempt = ?", [task, attempt]), None)


def open_attempts(db: Connection, stage: str | None = None) -> list[Attempt]:
    """Return the open attempts of one stage, or of all."""
    rows = db.execute(
        "SELECT id, task, attempts.cluster, key, needs, time_reserved, memory, job_id, moving_to, cancelling, "
        "state = 'RUNNING', position IS NOT NULL, waiting "
        "FROM attempts INDEXED BY open_attempts JOIN tasks ON number = task "
        "WHERE attempts.outcome IS NULL AND stage = coalesce(?, stage) ORDER BY id",
        [stage],
    )
    return [
        Attempt(attempt_id, task, cluster, key, task_table.to_history(history), *other_fields)
        for attempt_id, task, cluster, key, history, *other_fields in rows
    ]


def unsettled_submissions(db: Connection, attempts: Iterable[Attempt]) -> list[TaskSubmission]:
    """Return the submissions of those attempts whose jobs may or may not exist."""
    submissions: dict[str, TaskSubmission] = {}
    for attempt in attempts:
        if attempt.job_id is None:
            if attempt.key not in submissions:
                (text,) = db.execute("SELECT descriptions FROM submissions WHERE key = ?", [attempt.key]).fetchone()
                descriptions = [JobDescription(**fields) for fields in json.loads(text)]
                submissions[attempt.key] = TaskSubmission(attempt.key, [], descriptions)
            submissions[attempt.key].attempts.append(attempt)
    return list(submissions.values())


def removed_stages_with_jobs(db: Connection) -> list[str]:
    """Return the stages that have left the campaign with jobs under way."""
    rows = db.execute(
        "SELECT DISTINCT stage FROM attempts INDEXED BY open_attempts JOIN tasks ON number = task "
        "WHERE attempts.outcome IS NULL AND stage NOT IN (SELECT name FROM stages)"
    )
    return [stage for (stage,) in rows]


def untracked_jobs(db: Connection, unfinished: list[JobInfo]) -> list[JobInfo]:
    """Return those of the campaign's unfinished jobs that are of no attempt, or of one that was given up as lost."""
    if not unfinished:
        return []
    keys = {key for (key,) in db.execute("SELECT DISTINCT key FROM attempts")}
    lost = set(map(tuple, db.execute("SELECT key, job_id FROM attempts WHERE outcome = 'LOST'")))
    return [job for job in unfinished if job.key not in keys or (job.key, job.job_id) in lost]


def _timestamp(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") if moment else None
