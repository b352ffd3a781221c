"""Which stages each stage waits for, by its `needs` or by its place in the campaign."""

import graphlib
import itertools
from collections.abc import Sequence

from cerulean_async.campaigns.model import Stage
from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs.spelling import suggestion


def upstream_stages(stages: Sequence[Stage], key: str) -> dict[str, frozenset[str]]:
    """Return the stages that each waits for, directly or through others. Errors name a place below `key`."""
    direct = _direct_upstream(stages, key)
    try:
        order = list(graphlib.TopologicalSorter(direct).static_order())
    except graphlib.CycleError as error:
        raise _cycle_error(stages, key, error.args[1][::-1]) from None
    upstream: dict[str, frozenset[str]] = {}
    for name in order:
        upstream[name] = frozenset(direct[name]).union(*(upstream[other] for other in direct[name]))
    return upstream


def _direct_upstream(stages: Sequence[Stage], key: str) -> dict[str, list[str]]:
    """A stage without `needs` waits for all before it. Its list starts at the last such stage, which has the rest."""
    names = [stage.name for stage in stages]
    direct = {}
    last_without_needs = 0
    for index, stage in enumerate(stages):
        if stage.needs is None:
            direct[stage.name] = names[last_without_needs:index]
            last_without_needs = index
            continue
        direct[stage.name] = [need.stage for need in stage.needs]
        for place, name in enumerate(direct[stage.name]):
            if name not in names:
                problem = f"there is no stage {name!r}; {suggestion(name, names)}"
                raise InvalidInputError(f"{key}[{index}].needs[{place}]", problem)
    return direct


def _cycle_error(stages: Sequence[Stage], key: str, cycle: list[str]) -> InvalidInputError:
    """Blame the first stage of the cycle. It has `needs`, as only those can lead to a later stage."""
    names = [stage.name for stage in stages]
    start = cycle.index(min(cycle, key=names.index))
    cycle = cycle[start:-1] + cycle[: start + 1]
    needs = {stage.name: stage.needs for stage in stages}
    steps = [
        f"{name} has no needs and so follows {other}" if needs[name] is None else f"{name} needs {other}"
        for name, other in itertools.pairwise(cycle)
    ]
    place = [need.stage for need in needs[cycle[0]] or ()].index(cycle[1])
    return InvalidInputError(f"{key}[{names.index(cycle[0])}].needs[{place}]", f"makes a cycle: {', '.join(steps)}")
