"""A cluster's size, which may be given in jobs, cores or memory as in dask-jobqueue, as a number of workers."""

import math

import attrs

from cerulean_async.errors import InvalidInputError, WrongTypeError
from cerulean_async.jobs import JobSpec, checks, units

UNITS = ("jobs", "cores", "memory")


@attrs.frozen
class JobSize:
    """What one worker job has."""

    workers: int
    cores: int
    megabytes: int
    """It is 0 if the job asks for no particular amount."""

    @classmethod
    def of(cls, job: JobSpec) -> "JobSize":
        resources = job.resources
        megabytes = resources.memory or (resources.memory_per_cpu or 0) * resources.cpus_per_node
        return cls(resources.processes, resources.cpus_per_node, megabytes)

    def workers_for(self, amount: object, unit: str, argument: str) -> int:
        """The workers of as many whole jobs as it takes to have this amount of one of the `UNITS`."""
        if unit != "memory":
            jobs = checks.count(amount, argument, least=0) / (self.cores if unit == "cores" else 1)
        elif not isinstance(amount, str):  # Dask would read a number as bytes, and a job as megabytes.
            raise WrongTypeError(argument, 'a size such as "64G"', amount)
        elif not self.megabytes:
            raise InvalidInputError(argument, "cannot be turned into jobs, as `job` asks for no `memory`")
        else:
            jobs = units.megabytes(amount, argument) / self.megabytes
        return math.ceil(jobs) * self.workers
