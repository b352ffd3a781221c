"""Read a campaign's figures from its database. A read holds up a run's commits, so rows are converted after it."""

import json
import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from sqlite3 import Connection
from typing import Any, NamedTuple

from cerulean_async.campaigns.html_report.data import CampaignData, Job, StageData
from cerulean_async.campaigns.reports import FailureGroup, Status, Task
from cerulean_async.campaigns.state import paths, status, task_table

MOST_FAILURE_GROUPS = 25
_EXAMPLES = 3
# The columns are in the order of the fields of `Job`.
_SELECT_JOBS = """
    SELECT task, stage, attempts.cluster, attempt, attempts.outcome, position IS NOT NULL,
        coalesce(instr(nodes, ' '), 0) > 0, time_reserved, time_granted, memory, memory_granted, cpus,
        cpu_time, wall_time, peak_memory, submitted_at, started_at, ended_at
    FROM attempts JOIN tasks ON number = task ORDER BY id
"""


class _Rows(NamedTuple):
    status: Status
    needs: dict[str, str | None]
    jobs: list[tuple[Any, ...]]
    slowest: dict[str, tuple[Task, float]]
    largest: dict[str, tuple[Task, float]]
    failures: list[tuple[FailureGroup, list[Task]]]


def read_campaign(state_file: Path) -> CampaignData:
    """This blocks."""
    rows = status.read_current(state_file, lambda db: _query(db, paths.is_owned(state_file)))
    jobs = [Job._make((*row[:-3], *map(_moment, row[-3:]))) for row in rows.jobs]
    by_stage = defaultdict(list)
    for job in jobs:
        if job.is_current:
            by_stage[job.stage].append(job)
    stages = [
        StageData(
            status=stage,
            needs=json.loads(rows.needs[stage.name] or "null"),
            jobs=by_stage[stage.name],
            slowest=rows.slowest.get(stage.name),
            largest=rows.largest.get(stage.name),
        )
        for stage in rows.status.stages
    ]
    return CampaignData(status=rows.status, stages=stages, jobs=jobs, failures=rows.failures, read_at=time.time())


def _query(db: Connection, is_owned: bool) -> _Rows:
    summary = status.campaign_status(db, is_owned=is_owned)
    return _Rows(
        status=summary,
        needs=dict(map(tuple, db.execute("SELECT name, needs FROM stages"))),
        jobs=list(map(tuple, db.execute(_SELECT_JOBS))),
        slowest=_task_with_most(db, "wall_time"),
        largest=_task_with_most(db, "peak_memory"),
        failures=[
            (group, [task_table.get(db, number) for number in group.tasks[:_EXAMPLES]])
            for group in summary.failures[:MOST_FAILURE_GROUPS]
        ],
    )


def _task_with_most(db: Connection, column: str) -> dict[str, tuple[Task, float]]:
    """Return, by stage, the task whose job has the largest figure in this column, and the figure."""
    rows = db.execute(
        f"SELECT stage, task, max({column}) FROM attempts JOIN tasks ON number = task "
        f"WHERE position IS NOT NULL AND {column} IS NOT NULL GROUP BY stage"
    ).fetchall()
    return {stage: (task_table.get(db, number), most) for stage, number, most in rows}


def _moment(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None
