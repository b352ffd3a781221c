"""How Torque describes a job to the processes inside it."""

import collections
import re
import socket

from cerulean_async.jobs.environments import JobEnvironment, Variables, read_named_file


class TorqueEnvironment(JobEnvironment):
    """Torque lists hosts and GPUs in files."""

    def identity(self, variables: Variables) -> tuple[str, int | None]:
        job_id = variables[self.marker]
        index = re.search(r"\[(\d+)\]", job_id)
        return job_id, int(index[1]) if index else None

    def hosts(self, variables: Variables) -> dict[str, int]:
        """The node file names a host once for each slot."""
        return dict(collections.Counter(read_named_file(variables, "PBS_NODEFILE").split()))

    def gpus(self, variables: Variables) -> str:
        """The GPU file has lines such as `node1-gpu0`, for all hosts."""
        here = socket.gethostname().partition(".")[0]
        places = (line.rpartition("-gpu") for line in read_named_file(variables, "PBS_GPUFILE").split())
        return ",".join(number for host, _, number in places if host.partition(".")[0] == here)


ENVIRONMENT = TorqueEnvironment(
    "torque",
    marker="PBS_JOBID",
    submit_directory="PBS_O_WORKDIR",
    job_variables="""
        PBS_JOB* PBS_O_* PBS_ARRAY* PBS_N[PU]* PBS_*NODE* PBS_*FILE PBS_ENVIRONMENT PBS_QUEUE PBS_TASKNUM
        PBS_MOMPORT PBS_WALLTIME
    """,
    safe_to_log="PBS_QUEUE PBS_JOBNAME PBS_WALLTIME",
)
