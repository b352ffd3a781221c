"""`current_job`, which finds out which job this process is in, and describes it alike on every scheduler.

This module stands above the dialects, and only `exports.py` imports it. It lies here because stored pickles name it.
"""

import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal

import attrs

from cerulean_async.errors import InvalidInputError, SetupError
from cerulean_async.jobs import checks
from cerulean_async.jobs.environments import AdValue, JobEnvironment, Variables
from cerulean_async.schedulers.dialects.known import BATCH_ENVIRONMENTS, ENVIRONMENTS

_SAFE_TO_LOG = (
    *(name for environment in BATCH_ENVIRONMENTS for name in environment.safe_to_log.split()),
    *("OMP_NUM_THREADS", "LOADEDMODULES", "CONDA_DEFAULT_ENV", "VIRTUAL_ENV", "TMPDIR"),
)
_NO_GPU = ("-1", "10000", "NoDevFiles")  # These are what schedulers tell a runtime that is to use none.
_HOST_LINES = {"openmpi": "{} slots={}\n", "mpich": "{}:{}\n"}


@attrs.frozen(kw_only=True)
class CurrentJob:
    """The job in which this process runs."""

    scheduler: str
    """`direct`, `slurm`, `torque`, `pbs`, `condor`, `gridengine` or `lsf`."""
    job_id: str
    """As `submit` returned it, or would have."""
    array_index: int | None
    """The position in the list given to `submit_many`; in an array submitted by other means, the native index."""
    hosts: Mapping[str, int] = attrs.field(hash=False)
    """The slots, which are CPUs, on each host. It is empty where the scheduler's file of hosts is out of reach."""
    gpus: tuple[str, ...]
    """The ids of the job's GPUs on this host."""
    job_ad: Mapping[str, AdValue] = attrs.field(repr=False, hash=False)
    """HTCondor's job ad, which holds the job's arguments and variables. Elsewhere it is empty."""
    _variables: Mapping[str, str] = attrs.field(repr=False, hash=False)

    @property
    def slots(self) -> int:
        """The slots of all hosts together."""
        return sum(self.hosts.values())

    def mpi_hostfile(self, style: Literal["openmpi", "mpich"] = "openmpi", *, cpus_per_process: int = 1) -> str:
        """The text of a host file with a place for each process. Intel MPI and MVAPICH read MPICH's style."""
        if style not in _HOST_LINES:
            raise InvalidInputError("style", 'must be "openmpi" or "mpich"')
        cpus = checks.count(cpus_per_process, "cpus_per_process")
        if not self.hosts:
            raise SetupError("the job's hosts are not known here; ask on its first host, outside any container")
        if cpus > max(self.hosts.values()):
            raise InvalidInputError("cpus_per_process", f"no host of this job has {cpus} slots")
        return "".join(_HOST_LINES[style].format(host, n // cpus) for host, n in self.hosts.items() if n >= cpus)

    def summary(self) -> dict[str, Any]:
        """The job and its surroundings, safe to log and fit for JSON. Only variables known to be harmless are in it."""
        return {
            "scheduler": self.scheduler,
            "job_id": self.job_id,
            "array_index": self.array_index,
            "hosts": dict(self.hosts),
            "gpus": list(self.gpus),
            "variables": dict(self._variables),
        }


def current_job() -> CurrentJob | None:
    """The job in which this process runs, however it was submitted, or `None` outside a job.

    Raises:
        SetupError: The scheduler's variables or files are there, but make no sense.
    """
    variables = os.environ
    try:
        if not (found := _identify(variables)):
            return None
        scheduler, job_id, array_index = found
        environment = ENVIRONMENTS.get(scheduler, JobEnvironment(scheduler))
        return CurrentJob(
            scheduler=scheduler,
            job_id=job_id,
            array_index=array_index,
            hosts=MappingProxyType(environment.hosts(variables)),
            gpus=_gpus(environment, variables),
            job_ad=MappingProxyType(environment.job_ad(variables)),
            variables={name: variables[name] for name in _SAFE_TO_LOG if name in variables},
        )
    except (ValueError, OSError) as error:
        raise SetupError(f"the scheduler's description of this job cannot be read: {error}") from error


def _identify(variables: Variables) -> tuple[str, str, int | None] | None:
    """Return the scheduler's name, the job's id and its index in an array.

    Variables pass from a job to the jobs that it submits, so several jobs may be described. The innermost counts.
    """
    present = [environment for environment in BATCH_ENVIRONMENTS if environment.is_present(variables)]
    our_scheduler = variables.get("CERULEAN_SCHEDULER")
    our_id = variables.get("CERULEAN_JOB_ID")
    if our_scheduler and our_id:
        # job.sh notes the markers that it saw. Any other was set since, by a job submitted from ours.
        seen = variables.get("CERULEAN_NATIVE_MARKERS", "").split("|")
        present = [environment for environment in present if variables[environment.marker] not in seen]
        if not present:
            index = variables.get("CERULEAN_ARRAY_INDEX")
            return our_scheduler, our_id, int(index) if index else None
    if not present:
        return None
    innermost = present[0]
    job_id, array_index = innermost.identity(variables)
    if job_id == our_id and array_index is not None and "CERULEAN_NATIVE_MARKERS" in variables:
        # This is a plain job that has inherited the variables of our array, as happens on Slurm.
        return innermost.name, variables[innermost.marker], None
    return innermost.name, job_id, array_index


def _gpus(environment: JobEnvironment, variables: Variables) -> tuple[str, ...]:
    """Return the job's GPUs. What a runtime is told comes first, since a scheduler may renumber the devices for it."""
    names = (f"{runtime}_VISIBLE_DEVICES" for runtime in ("CUDA", "ROCR", "HIP"))
    told = [variables[name] for name in names if name in variables]
    listed = next(filter(None, told), "") if told else environment.gpus(variables)
    return tuple(gpu for gpu in listed.replace(",", " ").split() if gpu not in _NO_GPU)
