"""Expand each stage into checked tasks, and give each task its identity."""

import hashlib

from cerulean_async.campaigns import notifications
from cerulean_async.campaigns.config.keys import errors_under
from cerulean_async.campaigns.plan import checks, conflicts, pairing, parameters, stages
from cerulean_async.campaigns.values import decode, encode

PlannedTasks = dict[bytes, str]
"""Each task's parameters as JSON, by its identity, in order."""


def expand_campaign(plans: list[stages.StagePlan]) -> dict[str, PlannedTasks]:
    """Return each stage's tasks, or raise the first mistake in the campaign. This blocks.

    A stage is left out if it lacks a parameter file that an upstream stage may yet write.
    """
    _refuse_large_grids(plans)
    conflicts.check_conflicts(plans)
    tasks: dict[str, PlannedTasks] = {}
    written_later = {plan.name for plan in plans if plan.parameter_writers()}
    for plan in plans:
        if not (plan.name in written_later and plan.missing_parameter_files()):
            tasks[plan.name] = expand_stage(plan, room=parameters.MAX_TASKS - sum(map(len, tasks.values())))
        else:
            with errors_under(plan.label):
                checks.check_files(plan, at_turn=False)
        with errors_under(f"{plan.label}.properties"):
            notifications.addresses(plan.properties)
        with errors_under(f"{plan.label}.properties" if plan.stage.requirements is None else plan.label):
            plan.requirements()
        if plan.name in tasks:
            checks.check_resources(plan, params=decode(next(iter(tasks[plan.name].values()))))
    for plan in plans:
        pairing.check_pairs(plan, lambda name: () if name in written_later else tasks[name].values())
    return tasks


def _refuse_large_grids(plans: list[stages.StagePlan]) -> None:
    """Refuse grids that are too large together, before time and memory are spent on expanding any of them."""
    room = parameters.MAX_TASKS
    for plan in plans:
        if isinstance(plan.stage.params, dict):
            with errors_under(f"{plan.label}.params"):
                room -= parameters.grid_size(plan.stage.params, room)


def expand_stage(plan: stages.StagePlan, room: int = parameters.MAX_TASKS) -> PlannedTasks:
    """Return the stage's tasks, of which there may be `room`. This blocks.

    A task's identity is a digest of its stage's name, command and script, and of its parameters with sorted keys.
    Databases hold it, so any change to it would run every finished task again.
    """
    tasks: PlannedTasks = {}
    with errors_under(plan.label):
        checks.check_files(plan, at_turn=False)
        checker = checks.TaskChecker(plan)
        stage_digest = hashlib.sha256(encode([plan.name, plan.stage.command, plan.stage.script]).encode())
        for number, params in enumerate(
            parameters.parameter_sets(plan.stage, plan.directory, plan.used_parameters()), 1
        ):
            if number > room:
                raise ValueError(f"takes the campaign past the limit of {parameters.MAX_TASKS:,} tasks")
            text, sorted_text = checker.check_and_encode(number, params)
            identity = stage_digest.copy()
            identity.update(sorted_text.encode())
            tasks.setdefault(identity.digest()[:16], text)
        if not tasks:
            raise ValueError("has no tasks: its parameters hold no rows")
    return tasks
