"""Check that the `by` of each need pairs every task with some tasks of the stage that it needs."""

from collections.abc import Callable, Iterable

from cerulean_async.campaigns.config.keys import errors_under
from cerulean_async.campaigns.plan.stages import StagePlan
from cerulean_async.campaigns.values import GroupKey, decode_for_grouping, group_key, summary
from cerulean_async.jobs.spelling import suggestion
from cerulean_async.text import first_few

_VALUES_SHOWN = 3


def check_pairs(plan: StagePlan, params_of: Callable[[str], Iterable[str]]) -> None:
    """`params_of` gives the parameters of a stage's tasks as JSON, or none if they are not known yet. This blocks."""
    for index, need in enumerate(plan.stage.needs or ()):
        if not need.by:
            continue
        with errors_under(f"{plan.label}.needs[{index}].by"):
            own = _keys(plan.name, params_of(plan.name), need.by)
            theirs = _keys(need.stage, params_of(need.stage), need.by)
            for key in own if theirs else ():
                if key not in theirs:
                    wanted, *found = (summary(dict(zip(need.by, each, strict=True))) for each in (key, *theirs))
                    shown = first_few(found, _VALUES_SHOWN)
                    raise ValueError(f"no task of {need.stage} has {wanted}, which {plan.name} has; it has {shown}")


def _keys(stage: str, tasks: Iterable[str], by: tuple[str, ...]) -> dict[GroupKey, None]:
    """Return the distinct values that the tasks have for these parameters, in order."""
    keys: dict[GroupKey, None] = {}
    for number, params in enumerate(map(decode_for_grouping, tasks), 1):
        if None in (key := group_key(params, by)):
            name = by[key.index(None)]
            hint = suggestion(name, list(params)) if params else "it has none"
            raise ValueError(f"{name!r} is not a parameter of task {number} of {stage}; {hint}")
        keys[key] = None
    return keys
