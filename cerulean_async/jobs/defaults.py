"""Which of a cluster's job defaults a job takes."""

from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from cerulean_async.jobs.spec import JobSpec

# A job that sets one field of a group takes no default for the others.
_GROUPS = ({"memory", "memory_per_cpu"}, {"include_nodes", "exclude_nodes"})


def with_defaults(spec: JobSpec, defaults: Mapping[str, Any], set_elsewhere: Iterable[str] = ()) -> JobSpec:
    """Fill in the resources that are not set by the job's fields, nor `set_elsewhere`, as by its native options."""
    taken = {*spec.set_fields, *spec.declined, *set_elsewhere}
    taken |= {field for group in _GROUPS if group & taken for field in group}
    applicable = {field: value for field, value in defaults.items() if field not in taken}
    if not (spec.resources.gpus_per_node or "gpus_per_node" in applicable):
        applicable.pop("gpu_type", None)
    return attrs.evolve(spec, resources=attrs.evolve(spec.resources, **applicable))
