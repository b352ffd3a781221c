"""The `stages` table: the stages of the last run, with all that it takes to tell which of their tasks are stale."""

import graphlib
import json
from collections.abc import Iterable
from sqlite3 import Connection

import attrs

from cerulean_async.campaigns.model import Stage
from cerulean_async.campaigns.plan.inputs import StageInputs
from cerulean_async.campaigns.policy.needs import By


@attrs.frozen
class StoredStage:
    name: str
    needs: dict[str, By] | None
    inputs: StageInputs
    grouped_by: set[By] = attrs.Factory(set)
    """The `by` of each need that other stages have of this one."""

    @property
    def can_go_stale(self) -> bool:
        return self.needs is not None or bool(self.inputs.excluded)

    @property
    def is_tracked(self) -> bool:
        """Whether it has needs or inputs, or another stage needs it."""
        return self.can_go_stale or bool(self.grouped_by)


def replace(db: Connection, stages: Iterable[Stage]) -> None:
    db.execute("DELETE FROM stages")
    for position, stage in enumerate(stages):
        needs = None if stage.needs is None else json.dumps({need.stage: need.by for need in stage.needs})
        db.execute(
            "INSERT INTO stages (name, position, downloads, needs, inputs) VALUES (?, ?, ?, ?, ?)",
            [stage.name, position, bool(stage.download), needs, json.dumps(StageInputs.of(stage).excluded)],
        )


def names(db: Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM stages ORDER BY position")]


def load(db: Connection) -> dict[str, StoredStage]:
    """Return the stages by name, each after those that it needs."""
    stages = {}
    for name, text, inputs in db.execute("SELECT name, needs, inputs FROM stages ORDER BY position"):
        needs = None if text is None else {other: tuple(by) for other, by in json.loads(text).items()}
        stages[name] = StoredStage(name, needs, StageInputs(json.loads(inputs)))
    for stage in stages.values():
        for other, by in (stage.needs or {}).items():
            stages[other].grouped_by.add(by)
    order = graphlib.TopologicalSorter({name: stage.needs or {} for name, stage in stages.items()}).static_order()
    return {name: stages[name] for name in order}
