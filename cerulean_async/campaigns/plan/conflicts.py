"""Refuse stages whose files would get in each other's way."""

import itertools
import posixpath
from collections.abc import Sequence

from cerulean_async.campaigns.plan import transfers
from cerulean_async.campaigns.plan.stages import StagePlan
from cerulean_async.errors import InvalidInputError


def check_conflicts(plans: Sequence[StagePlan]) -> None:
    for plan in plans:
        for later in plans if plan.stage.inputs else ():
            if later is plan or _waits_for(later, plan):
                _check_inputs(plan, later)
    for first, second in itertools.combinations([plan for plan in plans if plan.stage.upload], 2):
        if _may_overlap(first, second):
            _check_uploads(first, second)


def _check_inputs(plan: StagePlan, later: StagePlan) -> None:
    for index, name in enumerate(plan.stage.inputs):
        parts = transfers.path_parts(plan.directory, name)
        for target in map(transfers.target_of, later.stage.download):
            if transfers.path_parts(plan.directory, target)[: len(parts)] == parts:
                problem = f"holds {target}, which {later.name} downloads, so every run would leave {plan.name} stale"
                raise InvalidInputError(f"{plan.label}.inputs[{index}]", problem)


def _check_uploads(first: StagePlan, second: StagePlan) -> None:
    sources = {posixpath.normpath(transfers.target_of(upload)): upload.source for upload in first.stage.upload}
    for index, upload in enumerate(second.stage.upload):
        other = sources.get(target := posixpath.normpath(transfers.target_of(upload)), upload.source)
        if transfers.path_parts(first.directory, other) != transfers.path_parts(second.directory, upload.source):
            problem = f"would replace {target} while {first.name} may be using its own; give it another target"
            raise InvalidInputError(f"{second.label}.upload[{index}]", problem)


def _may_overlap(first: StagePlan, second: StagePlan) -> bool:
    """Whether two stages can have jobs on one cluster at the same time."""
    for earlier, later in ((first, second), (second, first)):
        is_paired = any(need.by and need.stage == earlier.name for need in later.stage.needs or ())
        if _waits_for(later, earlier) and not is_paired:
            return False
    return not first.clusters.keys().isdisjoint(second.clusters)


def _waits_for(later: StagePlan, earlier: StagePlan) -> bool:
    return any(stage.name == earlier.name for stage in later.upstream)
