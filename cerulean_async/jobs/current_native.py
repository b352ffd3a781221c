"""How each scheduler describes a job to the processes inside it."""

import collections
import contextlib
import re
import socket
from collections.abc import Mapping
from pathlib import Path

from cerulean_async.jobs.hostlist import expand_hostlist

Environment = Mapping[str, str]
AdValue = str | int | float | bool | None

_AD_CONSTANTS = {"true": True, "false": False, "undefined": None}


class Native:
    """By itself, a job with no scheduler."""

    name = "direct"
    marker = "CERULEAN_JOB_ID"
    """A variable whose value differs from job to job. launch.sh lists these too."""

    def is_present(self, environment: Environment) -> bool:
        return bool(environment.get(self.marker))

    def identity(self, environment: Environment) -> tuple[str, int | None]:
        """The id and the array index."""
        return environment[self.marker], None

    def hosts(self, environment: Environment) -> dict[str, int]:
        return {socket.gethostname(): int(environment.get("CERULEAN_SLOTS") or 1)}

    def gpus(self, environment: Environment) -> str:
        return ""

    def job_ad(self, environment: Environment) -> dict[str, AdValue]:
        return {}


class _Slurm(Native):
    name, marker = "slurm", "SLURM_JOB_ID"

    def identity(self, environment: Environment) -> tuple[str, int | None]:
        job_id = environment[self.marker]
        array, index = environment.get("SLURM_ARRAY_JOB_ID"), environment.get("SLURM_ARRAY_TASK_ID")
        return (f"{array}_{index}", int(index)) if array and index else (job_id, None)

    def hosts(self, environment: Environment) -> dict[str, int]:
        """From `n[01-03]` and `4(x2),2`."""
        names, counts = environment.get("SLURM_JOB_NODELIST"), environment.get("SLURM_JOB_CPUS_PER_NODE")
        if not names or not counts:
            return {}
        hosts = expand_hostlist(names)
        runs = [run.removesuffix(")").partition("(x") for run in counts.split(",")]
        if sum(int(times or 1) for _, _, times in runs) != len(hosts):
            raise ValueError(f"SLURM_JOB_CPUS_PER_NODE ({counts}) does not fit the {len(hosts)} hosts")
        return dict(zip(hosts, (int(cpus) for cpus, _, times in runs for _ in range(int(times or 1))), strict=True))

    def gpus(self, environment: Environment) -> str:
        return environment.get("SLURM_STEP_GPUS") or environment.get("SLURM_JOB_GPUS", "")


class _Torque(Native):
    name, marker = "torque", "PBS_JOBID"

    def identity(self, environment: Environment) -> tuple[str, int | None]:
        job_id = environment[self.marker]
        index = re.search(r"\[(\d+)\]", job_id)
        return job_id, int(index[1]) if index else None

    def hosts(self, environment: Environment) -> dict[str, int]:
        """The node file names a host once for each slot."""
        return dict(collections.Counter(_read(environment, "PBS_NODEFILE").split()))

    def gpus(self, environment: Environment) -> str:
        """The GPU file has lines such as `node1-gpu0`, for all hosts."""
        here = socket.gethostname().partition(".")[0]
        places = (line.rpartition("-gpu") for line in _read(environment, "PBS_GPUFILE").split())
        return ",".join(number for host, _, number in places if host.partition(".")[0] == here)


class _GridEngine(Native):
    name, marker = "gridengine", "SGE_JOB_SPOOL_DIR"  # JOB_ID is a name that anybody may use.

    def is_present(self, environment: Environment) -> bool:
        return super().is_present(environment) and "JOB_ID" in environment

    def identity(self, environment: Environment) -> tuple[str, int | None]:
        job_id, index = environment["JOB_ID"], environment.get("SGE_TASK_ID", "")  # Outside arrays: "undefined".
        return (f"{job_id}.{index}", int(index)) if index.isdecimal() else (job_id, None)

    def hosts(self, environment: Environment) -> dict[str, int]:
        """The host file has a line for each queue on a host: `node1 4 all.q@node1 UNDEFINED`."""
        if not environment.get("PE_HOSTFILE"):
            return {environment.get("HOSTNAME") or socket.gethostname(): int(environment.get("NSLOTS") or 1)}
        hosts: dict[str, int] = {}
        for host, slots, *_ in filter(None, map(str.split, _read(environment, "PE_HOSTFILE").splitlines())):
            hosts[host] = hosts.get(host, 0) + int(slots)
        return hosts

    def gpus(self, environment: Environment) -> str:
        return environment.get("SGE_HGR_gpu", "")


class _Condor(Native):
    name, marker = "condor", "_CONDOR_JOB_AD"

    def identity(self, environment: Environment) -> tuple[str, int | None]:
        ad = self.job_ad(environment)
        cluster, index = ad.get("ClusterId"), ad.get("ProcId")
        if not isinstance(cluster, int) or not isinstance(index, int):
            raise ValueError(f"the job ad {environment[self.marker]} is missing, or holds no id")
        return f"{cluster}.{index}", index if index or ad.get("TotalSubmitProcs", 1) != 1 else None

    def hosts(self, environment: Environment) -> dict[str, int]:
        machine = _parse_ad(_read(environment, "_CONDOR_MACHINE_AD"))
        # A slot may be left over from a larger job, so it counts only where the request is an expression.
        counts = self.job_ad(environment).get("RequestCpus"), machine.get("Cpus")
        cpus = next((count for count in counts if isinstance(count, int)), None)
        return {str(machine.get("Machine") or socket.gethostname()): cpus} if cpus else {}

    def gpus(self, environment: Environment) -> str:
        return str(_parse_ad(_read(environment, "_CONDOR_MACHINE_AD")).get("AssignedGPUs") or "")

    def job_ad(self, environment: Environment) -> dict[str, AdValue]:
        return _parse_ad(_read(environment, self.marker))


DIRECT = Native()
# The likelier inner job first: HTCondor's pilots run inside other schedulers, and Slurm can pose as Torque.
NATIVES = (_Condor(), _Slurm(), _GridEngine(), _Torque())


def _read(environment: Environment, variable: str) -> str:
    """Such a file is often on the job's first host alone."""
    with contextlib.suppress(FileNotFoundError):
        if path := environment.get(variable):
            return Path(path).read_text("utf-8", "replace")
    return ""


def _parse_ad(text: str) -> dict[str, AdValue]:
    """Lines such as `RequestCpus = 2` and `Rank = Memory`."""
    lines = (line.partition("=") for line in text.split("\n"))
    return {name.strip(): _parse_value(value.strip()) for name, equals, value in lines if equals}


def _parse_value(text: str) -> AdValue:
    """An expression stays as it is written. In a string, only the quote has an escape."""
    if string := re.fullmatch(r'"((?:[^"]|(?<=\\)")*)"', text):
        return string[1].replace('\\"', '"')
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", text):
        return float(text)
    return _AD_CONSTANTS.get(text.lower(), text)
