"""What Torque's node gives to a job, and where it puts the output."""

import time

from ..common.node import Node
from ..common.server import HOST
from .server import Server


class TorqueNode(Node):
    server = Server
    out_of_time = -11

    def mark_started(self, job):
        cores = job["cores"]
        span = f"{cores[0]}-{cores[-1]}" if cores[-1] - cores[0] == len(cores) - 1 > 0 else ",".join(map(str, cores))
        job.update(exec_host=f"{HOST}/{span}", comment=time.strftime("Job started on %a %b %d at %H:%M"))

    def processes(self, job):
        return job["ppn"]

    def variables(self, job, home):
        return {
            "PBS_NP": job["ppn"],
            "PBS_NUM_NODES": 1,
            "PBS_NUM_PPN": job["ppn"],
            "PBS_VERSION": "TORQUE-6.1.3",
            "PBS_VNODENUM": 0,
            "PBS_WALLTIME": job["walltime"],
            "PBS_ARRAYID": job.get("job_array_id"),
        }

    def destination(self, job, path, suffix):
        path = path.replace(" ", "\\ ")
        for name, value in (("PBS_JOBID", job["Job_Id"]), ("PBS_ARRAYID", job.get("job_array_id", ""))):
            path = path.replace(f"${{{name}}}", str(value)).replace(f"${name}", str(value))
        return path
