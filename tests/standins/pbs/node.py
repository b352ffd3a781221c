"""What PBS's node gives to a job, and where it puts the output."""

from ..common.node import Node
from ..common.server import HOST
from .server import Server


class PbsNode(Node):
    server = Server
    out_of_time = -29
    kill_delay = 5

    def mark_started(self, job):
        job["exec_host"] = f"{HOST}/{job['cores'][0]}"

    def processes(self, job):
        return job["processes"]

    def variables(self, job, home):
        return {
            "NCPUS": job["threads"],
            "OMP_NUM_THREADS": job["threads"],
            "PBS_JOBDIR": home,
            "PBS_ARRAY_ID": job["array"],
            "PBS_ARRAY_INDEX": job.get("array_index"),
        }

    def destination(self, job, path, suffix):
        return f"{path}{job['Job_Id']}.{suffix}" if path.endswith("/") else path
