"""How Torque describes a job to the processes inside it."""

import collections
import socket

from cerulean_async.jobs.environments import Variables, read_named_file
from cerulean_async.schedulers.dialects.pbs_family import JOB_VARIABLES, PbsFamilyEnvironment


class TorqueEnvironment(PbsFamilyEnvironment):
    """Torque lists hosts and GPUs in files."""

    def is_present(self, variables: Variables) -> bool:
        return super().is_present(variables) and not self.is_from_pbs(variables)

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
    job_variables=f"{JOB_VARIABLES} PBS_WALLTIME",
    safe_to_log="PBS_QUEUE PBS_JOBNAME PBS_WALLTIME",
)
