"""Dask's adaptive scaling, counted in jobs, as the workers of one job can only come and go together."""

import collections
import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Any

from distributed import Scheduler
from distributed.deploy import Adaptive, Cluster

from cerulean_async.dask.plan import job_of, workers_of
from cerulean_async.dask.sizes import UNITS, JobSize


def adaptive_keywords(given: Mapping[str, Any], size: JobSize, kind: type[Adaptive]) -> dict[str, Any]:
    """The keywords for `kind`, with bounds such as `maximum_jobs` turned into workers. The tightest bound counts."""
    keywords = dict(given)
    for bound, tightest in (("minimum", max), ("maximum", min)):
        for unit in UNITS:
            name = f"{bound}_{unit}"
            if (amount := keywords.pop(name, None)) is not None:
                workers, other = size.workers_for(amount, unit, name), keywords.get(bound)
                keywords[bound] = workers if other is None else tightest(workers, other)
    # Dask takes any keyword and passes it to `workers_to_close`. With a wrong one it only ever scales up.
    known = {
        name for each in (kind, Adaptive, Scheduler.workers_to_close) for name in inspect.signature(each).parameters
    }
    for name in keywords:
        if name not in known:
            raise TypeError(f"adapt() got an unexpected keyword argument {name!r}")
    return keywords


class JobAdaptive(Adaptive):
    """Its keywords count workers, as Dask's do. Its methods take and return jobs."""

    def __init__(self, cluster: Cluster, *, workers_per_job: int, **keywords: Any) -> None:
        self._workers_per_job = workers_per_job
        # This is `job_of`. The scheduler can load a lambda, which is pickled by value, but nothing from this package.
        super().__init__(cluster, **{"worker_key": lambda worker: worker.name.partition("-")[0], **keywords})

    @property
    def plan(self) -> set[str]:
        return set(map(job_of, self.cluster.plan))

    @property
    def requested(self) -> set[str]:
        return self.plan

    @property
    def observed(self) -> set[str]:
        return set(map(job_of, self.cluster.observed))

    async def safe_target(self) -> int:
        workers: int = await super().safe_target()
        return math.ceil(workers / self._workers_per_job)

    async def workers_to_close(self, target: int) -> list[str]:
        idle = collections.Counter(map(job_of, await super().workers_to_close(target * self._workers_per_job)))
        connected = collections.Counter(map(job_of, self.cluster.observed))  # A user may have retired some.
        return [job for job, count in idle.items() if count == connected[job]]

    async def scale_up(self, n: int) -> None:
        await super().scale_up(n * self._workers_per_job)

    async def scale_down(self, workers: Iterable[str]) -> None:
        # The cluster has them hand over their results.
        await self.cluster.scale_down([name for job in workers for name in workers_of(job, self._workers_per_job)])
