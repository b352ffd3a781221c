"""How HTCondor describes a job to the processes inside it."""

import re
import socket

from cerulean_async.jobs.environments import AdValue, JobEnvironment, Variables, read_named_file

_AD_CONSTANTS = {"true": True, "false": False, "undefined": None}


class CondorEnvironment(JobEnvironment):
    """HTCondor describes the job and its machine in two files, called ads."""

    def identity(self, variables: Variables) -> tuple[str, int | None]:
        ad = self.job_ad(variables)
        cluster, index = ad.get("ClusterId"), ad.get("ProcId")
        if not isinstance(cluster, int) or not isinstance(index, int):
            raise ValueError(f"the job ad {variables[self.marker]} is missing, or holds no id")
        return f"{cluster}.{index}", index if index or ad.get("TotalSubmitProcs", 1) != 1 else None

    def hosts(self, variables: Variables) -> dict[str, int]:
        machine = _parse_ad(read_named_file(variables, "_CONDOR_MACHINE_AD"))
        # A slot may be left over from a larger job, so it counts only where the request is an expression.
        counts = self.job_ad(variables).get("RequestCpus"), machine.get("Cpus")
        cpus = next((count for count in counts if isinstance(count, int)), None)
        return {str(machine.get("Machine") or socket.gethostname()): cpus} if cpus else {}

    def gpus(self, variables: Variables) -> str:
        return str(_parse_ad(read_named_file(variables, "_CONDOR_MACHINE_AD")).get("AssignedGPUs") or "")

    def job_ad(self, variables: Variables) -> dict[str, AdValue]:
        return _parse_ad(read_named_file(variables, self.marker))


ENVIRONMENT = CondorEnvironment(
    "condor",
    marker="_CONDOR_JOB_AD",
    job_variables="_CONDOR_*_AD _CONDOR_SLOT _CONDOR_SCRATCH_DIR _CONDOR_JOB_* _CONDOR_Assigned*",
    unset_more="[[ ${BATCH_SYSTEM-} != HTCondor ]] || unset BATCH_SYSTEM TMP TEMP {OMP,MKL,OPENBLAS}_NUM_THREADS",
    safe_to_log="_CONDOR_SLOT",
)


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
