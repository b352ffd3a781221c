"""What code inside a job can learn about that job, from variables and files alone."""

import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal

import attrs

from cerulean_async.errors import InvalidInputError, SetupError
from cerulean_async.jobs import checks
from cerulean_async.jobs.current_native import DIRECT, NATIVES, AdValue, Environment, Native

# Named one by one: even a scheduler's own prefix covers secrets, such as SLURM_JWT and PBS_JOBCOOKIE.
_SAFE_TO_LOG = (
    "SLURM_CLUSTER_NAME",
    "SLURM_JOB_PARTITION",
    "SLURM_JOB_NAME",
    "SLURM_NTASKS",
    "SLURM_CPUS_PER_TASK",
    "SLURM_MEM_PER_NODE",
    "SLURM_RESTART_COUNT",
    "PBS_QUEUE",
    "PBS_JOBNAME",
    "PBS_WALLTIME",
    "SGE_CLUSTER_NAME",
    "QUEUE",
    "JOB_NAME",
    "PE",
    "RESTARTED",
    "_CONDOR_SLOT",
    "OMP_NUM_THREADS",
    "LOADEDMODULES",
    "CONDA_DEFAULT_ENV",
    "VIRTUAL_ENV",
    "TMPDIR",
)
_HOST_LINES = {"openmpi": "{} slots={}\n", "mpich": "{}:{}\n"}


@attrs.frozen(kw_only=True)
class CurrentJob:
    """The job in which this process runs."""

    scheduler: str
    """`direct`, `slurm`, `torque`, `condor` or `gridengine`."""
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
        """On all hosts together."""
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
    environment = os.environ
    try:
        if not (found := _identify(environment)):
            return None
        native, job_id, array_index = found
        return CurrentJob(
            scheduler=native.name,
            job_id=job_id,
            array_index=array_index,
            hosts=MappingProxyType(native.hosts(environment)),
            gpus=_gpus(native, environment),
            job_ad=MappingProxyType(native.job_ad(environment)),
            variables={name: environment[name] for name in _SAFE_TO_LOG if name in environment},
        )
    except (ValueError, OSError) as error:
        raise SetupError(f"the scheduler's description of this job cannot be read: {error}") from error


def _identify(environment: Environment) -> tuple[Native, str, int | None] | None:
    """Variables pass from a job to the jobs that it submits, so several may be described. The innermost counts."""
    present = [native for native in NATIVES if native.is_present(environment)]
    ours = next((native for native in (DIRECT, *NATIVES) if native.name == environment.get("CERULEAN_SCHEDULER")), None)
    our_id = environment.get("CERULEAN_JOB_ID")
    if ours and our_id:
        # The wrapper notes the markers that it saw. Any other was set since, by a job submitted from ours.
        seen = environment.get("CERULEAN_NATIVE_MARKERS", "").split("|")
        present = [native for native in present if environment[native.marker] not in seen]
        if not present:
            index = environment.get("CERULEAN_ARRAY_INDEX")
            return ours, our_id, int(index) if index else None
    if not present:
        return None
    native = present[0]
    job_id, array_index = native.identity(environment)
    if job_id == our_id and array_index is not None and "CERULEAN_NATIVE_MARKERS" in environment:
        return native, environment[native.marker], None  # Slurm passes an array's variables on to a plain job.
    return native, job_id, array_index


def _gpus(native: Native, environment: Environment) -> tuple[str, ...]:
    """What the runtime is told comes first, since a scheduler may renumber the devices for it."""
    told = [environment.get(f"{runtime}_VISIBLE_DEVICES") for runtime in ("CUDA", "ROCR", "HIP")]
    listed = native.gpus(environment) if told == [None] * 3 else next(filter(None, told), "")
    # Slurm says "NoDevFiles" for none, and HTCondor 10000.
    return tuple(gpu for gpu in listed.replace(",", " ").split() if gpu not in ("-1", "10000", "NoDevFiles"))
