"""How each scheduler describes a job to the processes inside it.

This is apart from the dialects because jobs can be nested, so that every job must know every scheduler's variables.
A scheduler that is not listed here still works, but `current_job` then knows only our own jobs on it, and no hosts.
"""

import collections
import contextlib
import re
import socket
from collections.abc import Mapping
from pathlib import Path

import attrs

from cerulean_async.jobs.hostlist import expand_hostlist

Variables = Mapping[str, str]
AdValue = str | int | float | bool | None

_AD_CONSTANTS = {"true": True, "false": False, "undefined": None}


@attrs.frozen
class JobEnvironment:
    """Reads the variables and files that one scheduler gives to its jobs. By itself it knows nothing of a job."""

    name: str
    """The scheduler's name, as in a URL."""
    marker: str = "CERULEAN_JOB_ID"
    """A variable whose value differs from job to job."""
    submit_directory: str | None = None
    """The variable that names the folder from which the job was submitted. job.sh points it at the working one."""
    job_variables: str = ""
    """Bash patterns for the variables that describe one job, but not for settings such as SLURM_CONF or SGE_ROOT."""
    unset_more: str = ""
    """Bash that unsets those whose names are too common to be this scheduler's anywhere but inside its jobs."""
    safe_to_log: str = ""
    """Harmless variables, named one by one, as a scheduler's prefix also covers secrets such as SLURM_JWT."""

    def is_present(self, variables: Variables) -> bool:
        return bool(variables.get(self.marker))

    def identity(self, variables: Variables) -> tuple[str, int | None]:
        """Return the job's id and its index in an array."""
        return variables[self.marker], None

    def hosts(self, variables: Variables) -> dict[str, int]:
        """Return the slots on each of the job's hosts."""
        return {}

    def gpus(self, variables: Variables) -> str:
        """Return the ids of the job's GPUs on this host, parted by commas or spaces."""
        return ""

    def job_ad(self, variables: Variables) -> dict[str, AdValue]:
        return {}


class DirectEnvironment(JobEnvironment):
    """A job with no batch system, which has only our own variables."""

    def hosts(self, variables: Variables) -> dict[str, int]:
        return {socket.gethostname(): int(variables.get("CERULEAN_SLOTS") or 1)}


class SlurmEnvironment(JobEnvironment):
    """Slurm puts everything into variables."""

    def identity(self, variables: Variables) -> tuple[str, int | None]:
        job_id = variables[self.marker]
        array, index = variables.get("SLURM_ARRAY_JOB_ID"), variables.get("SLURM_ARRAY_TASK_ID")
        return (f"{array}_{index}", int(index)) if array and index else (job_id, None)

    def hosts(self, variables: Variables) -> dict[str, int]:
        """Both lists are compressed, as in `n[01-03]` and `4(x2),2`."""
        names, counts = variables.get("SLURM_JOB_NODELIST"), variables.get("SLURM_JOB_CPUS_PER_NODE")
        if not names or not counts:
            return {}
        hosts = expand_hostlist(names)
        runs = [run.removesuffix(")").partition("(x") for run in counts.split(",")]
        if sum(int(times or 1) for _, _, times in runs) != len(hosts):
            raise ValueError(f"SLURM_JOB_CPUS_PER_NODE ({counts}) does not fit the {len(hosts)} hosts")
        return dict(zip(hosts, (int(cpus) for cpus, _, times in runs for _ in range(int(times or 1))), strict=True))

    def gpus(self, variables: Variables) -> str:
        return variables.get("SLURM_STEP_GPUS") or variables.get("SLURM_JOB_GPUS", "")


class TorqueEnvironment(JobEnvironment):
    """Torque lists hosts and GPUs in files."""

    def identity(self, variables: Variables) -> tuple[str, int | None]:
        job_id = variables[self.marker]
        index = re.search(r"\[(\d+)\]", job_id)
        return job_id, int(index[1]) if index else None

    def hosts(self, variables: Variables) -> dict[str, int]:
        """The node file names a host once for each slot."""
        return dict(collections.Counter(_read(variables, "PBS_NODEFILE").split()))

    def gpus(self, variables: Variables) -> str:
        """The GPU file has lines such as `node1-gpu0`, for all hosts."""
        here = socket.gethostname().partition(".")[0]
        places = (line.rpartition("-gpu") for line in _read(variables, "PBS_GPUFILE").split())
        return ",".join(number for host, _, number in places if host.partition(".")[0] == here)


class GridEngineEnvironment(JobEnvironment):
    """Grid Engine lists hosts in a file, but only for a job in a parallel environment."""

    def is_present(self, variables: Variables) -> bool:
        return super().is_present(variables) and "JOB_ID" in variables

    def identity(self, variables: Variables) -> tuple[str, int | None]:
        job_id = variables["JOB_ID"]
        index = variables.get("SGE_TASK_ID", "")  # Outside an array, it is "undefined".
        return (f"{job_id}.{index}", int(index)) if index.isdecimal() else (job_id, None)

    def hosts(self, variables: Variables) -> dict[str, int]:
        """The host file has a line for each queue on a host: `node1 4 all.q@node1 UNDEFINED`."""
        if not variables.get("PE_HOSTFILE"):
            return {variables.get("HOSTNAME") or socket.gethostname(): int(variables.get("NSLOTS") or 1)}
        hosts: dict[str, int] = {}
        for host, slots, *_ in filter(None, map(str.split, _read(variables, "PE_HOSTFILE").splitlines())):
            hosts[host] = hosts.get(host, 0) + int(slots)
        return hosts

    def gpus(self, variables: Variables) -> str:
        return variables.get("SGE_HGR_gpu", "")


class CondorEnvironment(JobEnvironment):
    """HTCondor describes the job and its machine in two files, called ads."""

    def identity(self, variables: Variables) -> tuple[str, int | None]:
        ad = self.job_ad(variables)
        cluster, index = ad.get("ClusterId"), ad.get("ProcId")
        if not isinstance(cluster, int) or not isinstance(index, int):
            raise ValueError(f"the job ad {variables[self.marker]} is missing, or holds no id")
        return f"{cluster}.{index}", index if index or ad.get("TotalSubmitProcs", 1) != 1 else None

    def hosts(self, variables: Variables) -> dict[str, int]:
        machine = _parse_ad(_read(variables, "_CONDOR_MACHINE_AD"))
        # A slot may be left over from a larger job, so it counts only where the request is an expression.
        counts = self.job_ad(variables).get("RequestCpus"), machine.get("Cpus")
        cpus = next((count for count in counts if isinstance(count, int)), None)
        return {str(machine.get("Machine") or socket.gethostname()): cpus} if cpus else {}

    def gpus(self, variables: Variables) -> str:
        return str(_parse_ad(_read(variables, "_CONDOR_MACHINE_AD")).get("AssignedGPUs") or "")

    def job_ad(self, variables: Variables) -> dict[str, AdValue]:
        return _parse_ad(_read(variables, self.marker))


# The likelier inner job comes first: HTCondor's pilots run inside other schedulers, and Slurm can pose as Torque.
BATCH_ENVIRONMENTS = (
    CondorEnvironment(
        "condor",
        marker="_CONDOR_JOB_AD",
        job_variables="_CONDOR_*_AD _CONDOR_SLOT _CONDOR_SCRATCH_DIR _CONDOR_JOB_* _CONDOR_Assigned*",
        unset_more="[[ ${BATCH_SYSTEM-} != HTCondor ]] || unset BATCH_SYSTEM TMP TEMP {OMP,MKL,OPENBLAS}_NUM_THREADS",
        safe_to_log="_CONDOR_SLOT",
    ),
    SlurmEnvironment(
        "slurm",
        marker="SLURM_JOB_ID",
        submit_directory="SLURM_SUBMIT_DIR",
        job_variables="""
            SLURM_JOB* SLURM_STEP* SLURM_ARRAY_* SLURM_HET_* SLURM_PACK_* SLURM_*_GROUP_[0-9]* SLURM_MEM_* SLURM_CPU*
            SLURM_GPU* SLURM_SHARDS_* SLURM_TRES_* SLURM_THREADS_* SLURM_NNODES SLURM_NPROCS SLURM_NTASKS* SLURM_NODE*
            SLURM_TASK* SLURM_*ID SLURM_GTIDS SLURM_DIST* SLURM_*_NODELIST SLURM_TOPOLOGY_* SLURM_NETWORK
            SLURM_OVERCOMMIT SLURM_SUBMIT_* SLURM_CLUSTER_NAME SLURM_WORKING_CLUSTER SLURM_RESTART_COUNT SLURM_RESV_*
            SLURM_EXPORT_ENV SLURM_GET_USER_ENV SLURM_OPEN_MODE SLURM_ACCTG_FREQ SLURM_PROFILE SLURM_OOM_*
            SLURM_LABELIO SLURM_LAUNCH_* SLURM_SRUN_* SLURM_PTY_* SLURM_PMI2_* SLURM_PMIXP_* SLURM_PMIX_MAPPING_SERV
            SLURM_SCRIPT_CONTEXT SLURM_SPANK_* _SLURM_SPANK_* SLURM_PRIO_PROCESS SLURM_RLIMIT_* SLURM_UMASK SLURMD_*
            SRUN_DEBUG SBATCH_MEM_BIND* SLURM_CONTAINER SLURM_RUNTIME SLURM_HOSTFILE SRUN_CPUS_PER_TASK
        """,
        safe_to_log="""
            SLURM_CLUSTER_NAME SLURM_JOB_PARTITION SLURM_JOB_NAME SLURM_NTASKS SLURM_CPUS_PER_TASK SLURM_MEM_PER_NODE
            SLURM_RESTART_COUNT
        """,
    ),
    GridEngineEnvironment(
        "gridengine",
        marker="SGE_JOB_SPOOL_DIR",  # JOB_ID would not do, as it is a name that anybody may use.
        submit_directory="SGE_O_WORKDIR",
        job_variables="SGE_JOB_* SGE_TASK_* SGE_O_* SGE_STD* SGE_BINDING SGE_HGR_* SGE_CWD_PATH SGE_ACCOUNT",
        unset_more=(
            "[[ -z ${JOB_SCRIPT-} ]] || "
            "unset JOB_{ID,NAME,SCRIPT} N{SLOTS,HOSTS,QUEUES} PE PE_HOSTFILE QUEUE RESTARTED TMP"
        ),
        safe_to_log="SGE_CLUSTER_NAME QUEUE JOB_NAME PE RESTARTED",
    ),
    TorqueEnvironment(
        "torque",
        marker="PBS_JOBID",
        submit_directory="PBS_O_WORKDIR",
        job_variables="""
            PBS_JOB* PBS_O_* PBS_ARRAY* PBS_N[PU]* PBS_*NODE* PBS_*FILE PBS_ENVIRONMENT PBS_QUEUE PBS_TASKNUM
            PBS_MOMPORT PBS_WALLTIME
        """,
        safe_to_log="PBS_QUEUE PBS_JOBNAME PBS_WALLTIME",
    ),
)
ENVIRONMENTS = {environment.name: environment for environment in (DirectEnvironment("direct"), *BATCH_ENVIRONMENTS)}


def _read(variables: Variables, variable: str) -> str:
    """Return the text of the file that a variable names, if it is there. Often only the job's first host has it."""
    with contextlib.suppress(FileNotFoundError):
        if path := variables.get(variable):
            return Path(path).read_text("utf-8", "replace")
    return ""


def _parse_ad(text: str) -> dict[str, AdValue]:
    """Read lines such as `RequestCpus = 2` and `Rank = Memory`."""
    lines = (line.partition("=") for line in text.split("\n"))
    return {name.strip(): _parse_value(value.strip()) for name, equals, value in lines if equals}


def _parse_value(text: str) -> AdValue:
    """Read a value of an ad. An expression stays as it is written. In a string, only the quote has an escape."""
    if string := re.fullmatch(r'"((?:[^"]|(?<=\\)")*)"', text):
        return string[1].replace('\\"', '"')
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", text):
        return float(text)
    return _AD_CONSTANTS.get(text.lower(), text)
