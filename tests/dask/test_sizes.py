"""Sizes in jobs, cores and memory, as `scale` and `adapt` take them."""

import pytest

from cerulean_async import InvalidInputError
from cerulean_async.dask import DaskCluster
from cerulean_async.dask.adaptive import JobAdaptive, adaptive_keywords
from cerulean_async.dask.sizes import JobSize

SIZE = JobSize(workers=2, cores=8, megabytes=4096)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"maximum_jobs": 3, "interval": "2s"}, {"maximum": 6, "interval": "2s"}),
        ({"minimum_jobs": 0, "maximum_jobs": None}, {"minimum": 0}),
        ({"minimum_cores": 9, "maximum_memory": "12GB"}, {"minimum": 4, "maximum": 6}),
        ({"minimum": 1, "minimum_jobs": 1, "maximum": 3, "maximum_jobs": 5}, {"minimum": 2, "maximum": 3}),
        ({"memory_ratio": 3}, {"memory_ratio": 3}),
    ],
)
def test_bounds_become_the_workers_of_whole_jobs(given, expected):
    assert adaptive_keywords(given, SIZE, JobAdaptive) == expected


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda dask: dask.adapt(max_workers=4), TypeError, "max_workers"),
        (lambda dask: dask.adapt(maximum_jobs=-1), InvalidInputError, "maximum_jobs"),
        (lambda dask: dask.scale(), TypeError, "needs a number"),
        (lambda dask: dask.scale(1, jobs=10**6), InvalidInputError, "jobs: is more than"),
        (lambda dask: dask.scale(memory=8e9), InvalidInputError, "memory: expected a size"),
        (lambda dask: dask.scale(memory="8G"), InvalidInputError, "asks for no `memory`"),
    ],
)
async def test_bad_sizes_are_refused_before_anything_is_sent(call, kind, message):
    dask = DaskCluster("direct", python="unused", asynchronous=True)
    with pytest.raises(kind, match=message):
        call(dask)
    await dask.close()
