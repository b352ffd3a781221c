"""Work out which tasks are stale, blocked or waiting for others, and note that in their rows.

These marks follow from the tasks' states and bases alone. So they are worked out afresh by each run and each status,
and an edit that is undone leaves no trace.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import Any, NamedTuple

from cerulean_async.campaigns.plan.digests import ContentDigests
from cerulean_async.campaigns.plan.inputs import InputDigests, InputPath
from cerulean_async.campaigns.policy import staleness
from cerulean_async.campaigns.policy.needs import Cohort, StageNeeds, describe_failure
from cerulean_async.campaigns.state import campaign_tables, stage_table, task_table
from cerulean_async.campaigns.state.stage_table import StoredStage
from cerulean_async.campaigns.values import decode, decode_for_grouping

_DONE = ("SUCCEEDED", "SKIPPED")
_FINISHED = (*_DONE, "FAILED")
_UNDER_WAY = ("QUEUED", "RUNNING", "FETCHING")


class _Marks(NamedTuple):
    basis: str | None
    stale: str | None
    blocked: str | None
    waiting: str | None


class _Situation(NamedTuple):
    """What holds for all tasks that have the same needs and inputs."""

    awaited: str | None
    failure: str | None
    basis: str | None
    waiting: str | None
    newest_result: int


def assess_campaign(db: Connection, state_file: Path) -> None:
    """Assess every stage. This reads the input files too, so it is for a copy, which no other process waits for."""
    directory = campaign_tables.directory(db, state_file)
    digests = ContentDigests(campaign_tables.load_digests(db))
    needs: dict[str, StageNeeds] = {}
    for name, stage in stage_table.load(db).items():
        needs[name] = assess_stage(db, stage, needs, stage.inputs.read(input_paths(db, stage), directory, digests))


def input_paths(db: Connection, stage: StoredStage) -> set[InputPath]:
    """Return the inputs of all of the stage's tasks."""
    if not stage.inputs.parameter_names:
        return set(stage.inputs.paths({}))
    return {path for text in task_table.params_of(db, stage.name) for path in stage.inputs.paths(decode(text))}


def current_basis(
    stage: StoredStage, needs: StageNeeds, cohort: Cohort, paths: Sequence[InputPath], digests: InputDigests
) -> str | None:
    """Return the basis of a task that would be submitted now."""
    fingerprints = None if stage.needs is None else needs.fingerprints(cohort)
    return staleness.basis(fingerprints, {name: digests[name, path] for name, path in paths})


def assess_stage(
    db: Connection, stage: StoredStage, upstream: Mapping[str, StageNeeds], digests: InputDigests
) -> StageNeeds:
    """Mark the stage's tasks. `upstream` holds the stages that it needs, and `digests` its `input_paths`."""
    needs = StageNeeds(stage.needs or {}, upstream, stage.grouped_by)

    @functools.lru_cache(maxsize=4096)
    def situation_of(cohort: Cohort, paths: tuple[InputPath, ...]) -> _Situation:
        awaited = needs.awaited_stage(cohort)
        basis = current_basis(stage, needs, cohort, paths, digests)
        waiting = f"waits for the tasks of {awaited} that it needs" if awaited else None
        newest = max((group.done_in for group in cohort.groups), default=0)
        return _Situation(awaited, cohort.failure, basis, waiting, newest)

    shared_paths = None if stage.inputs.parameter_names else stage.inputs.paths({})
    with_job = {task for (task,) in db.execute("SELECT task FROM attempts WHERE outcome IS NULL")}
    changes = []
    maybe_stale = False
    uses_params = any(stage.grouped_by) or any((stage.needs or {}).values())
    for number, identity, text, state, attempts, begun_in, done_in, *stored in _tasks(db, stage):
        params = decode_for_grouping(text) if uses_params else {}  # Reading them takes the most time.
        cohort = needs.cohort_for(params)
        needs.add(number, identity, params, cohort, done_in or 0)
        if state == "PENDING" and not (cohort.groups or any(stored) or number in with_job):
            continue  # It has no result, and waits for nothing.
        situation = situation_of(cohort, stage.inputs.paths(decode(text)) if shared_paths is None else shared_paths)
        before = _Marks._make(stored)
        marks = _new_marks(before, situation, state in _FINISHED, state in _UNDER_WAY or number in with_job)
        if marks != before:
            changes.append((*marks, bool(marks.stale), number))
        if marks.blocked:
            needs.finish(number, failure=marks.blocked)
        elif marks.stale:
            needs.stale.add(number)
        elif state == "FAILED":
            needs.finish(number, failure=describe_failure(stage.name, number))
        elif state in _DONE:
            needs.finish(number, attempts=attempts)
            # Only a task that was finished before it had these needs can be older than they are, and yet not stale.
            maybe_stale |= (begun_in or 0) < situation.newest_result
    db.executemany(
        "UPDATE tasks SET basis = ?, stale = ?, blocked = ?, waiting = ?, never_skip = never_skip OR ? "
        "WHERE number = ?",
        changes,
    )
    db.execute("UPDATE stages SET maybe_stale = ? WHERE name = ?", [maybe_stale, stage.name])
    return needs


def _tasks(db: Connection, stage: StoredStage) -> Iterator[tuple[Any, ...]]:
    """Return the tasks that need a look."""
    query = (
        "SELECT number, identity, params, state, attempts, begun_in, done_in, basis, stale, blocked, waiting "
        "FROM tasks WHERE stage = ? AND position IS NOT NULL"
    )
    if not stage.is_tracked:
        query += " AND coalesce(basis, stale, blocked, waiting) IS NOT NULL"
    cursor = db.cursor()
    cursor.row_factory = None  # Plain tuples are quicker.
    return cursor.execute(query, [stage.name])


def _new_marks(before: _Marks, situation: _Situation, is_finished: bool, is_under_way: bool) -> _Marks:
    """A result that is not stale takes today's basis, which sets the baseline for the needs and inputs that are new."""
    basis, stale = before.basis, None
    if is_finished or is_under_way:
        if not (stale := staleness.why_stale(basis, situation.basis)):
            basis = situation.basis
        if situation.awaited:
            stale = staleness.why_stale_while_waiting(stale, situation.awaited)
    if is_under_way:
        return _Marks(basis, stale, None, before.waiting)
    if is_finished and not stale:
        return _Marks(basis, None, None, None)
    return _Marks(basis, stale, situation.failure, None if situation.failure else situation.waiting)
