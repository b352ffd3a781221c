"""`JobEnvironment`: how a scheduler describes a job to the processes inside it. Each dialect has its own."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import attrs

Variables = Mapping[str, str]
AdValue = str | int | float | bool | None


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


def read_named_file(variables: Variables, variable: str) -> str:
    """Return the text of the file that a variable names, if it is there. Often only the job's first host has it."""
    with contextlib.suppress(FileNotFoundError):
        if path := variables.get(variable):
            return Path(path).read_text("utf-8", "replace")
    return ""
