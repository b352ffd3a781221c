"""Which jobs of a list can share a native array. There is no I/O here."""

import itertools
from collections.abc import Sequence

from cerulean_async.concurrency import cooperatively
from cerulean_async.jobs import JobSpec
from cerulean_async.schedulers.dialects import Placeholder, differs_by_task, used_in

_MAX_ARRAY_BYTES = 16 * 2**20


async def group_by_resources(specs: Sequence[JobSpec]) -> list[list[int]]:
    """The positions of the jobs, in groups with equal resources.

    It goes by the resources as the caller wrote them. Keys depend on the groups, so no later release may read them
    differently.
    """
    groups: dict[object, list[int]] = {}
    async for position, spec in cooperatively(enumerate(specs)):
        groups.setdefault(spec.as_written.resources, []).append(position)
    return list(groups.values())


def can_be_in_array(spec: JobSpec) -> bool:
    """Tasks must not share one of the scheduler's own output files, as schedulers differ in what they do then."""
    files = filter(None, (spec.resources.system_out_file, spec.resources.system_err_file))
    return not spec.resources.bars_arrays and all(path == "/dev/null" or differs_by_task(path) for path in files)


def next_array(specs: Sequence[JobSpec], positions: Sequence[int]) -> Sequence[int]:
    """As many of the first positions as can share an array."""
    first = specs[positions[0]]
    if not can_be_in_array(first):
        return positions[:1]
    size = 0
    for count, position in enumerate(positions):
        if size > _MAX_ARRAY_BYTES or not _can_share_array(first, specs[position]):
            return positions[:count]
        size += specs[position].size
    return positions


async def mean_array_size(specs: Sequence[JobSpec], positions: Sequence[int]) -> int:
    """How many jobs in a row can share an array, on average. A throttle must know whether to expect small arrays."""
    arrays = 1
    size = 0
    async for before, position in cooperatively(itertools.pairwise(positions)):
        size += specs[before].size
        if size > _MAX_ARRAY_BYTES or not _can_share_array(specs[before], specs[position]):
            arrays += 1
            size = 0
    return len(positions) // arrays


def _can_share_array(one: JobSpec, other: JobSpec) -> bool:
    """An array has one name for each of the scheduler's files, which can depend on a job's name and directory."""
    if one.resources != other.resources:
        return False
    for path in filter(None, (one.resources.system_out_file, one.resources.system_err_file)):
        if one.name != other.name and Placeholder.NAME in used_in(path):
            return False
        if one.working_directory != other.working_directory and not path.startswith(("/", "~/")):
            return False
    return True
