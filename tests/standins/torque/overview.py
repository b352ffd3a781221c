"""What `qstat -Q -f` says of a queue, and `pbsnodes -x` of the node."""

import os
import time

from ..common.server import CORES, HOST, ROOT, Refusal
from .server import QUEUES, state_of

STATES = {
    "T": "Transit",
    "Q": "Queued",
    "H": "Held",
    "W": "Waiting",
    "R": "Running",
    "E": "Exiting",
    "C": "Complete",
}
LINE_LENGTH = 78


def print_queue(server, name):
    if name not in QUEUES:
        raise Refusal(172, f"qstat: Unknown queue MSG=cannot locate queue {name} \n")
    jobs = [job for job in server.jobs.values() if job["queue"] == name]
    states = [state_of(job) for job in jobs]
    fields = {
        "queue_type": "Execution",
        "total_jobs": len(jobs),
        "state_count": "".join(f"{word}:{states.count(letter)} " for letter, word in STATES.items()),
        **QUEUES[name],
        "mtime": int(os.path.getmtime(f"{ROOT}/settings")),
    }
    if any("start_time" in job for job in jobs):
        assigned = {"nodect": states.count("R"), "mem": "0b", "vmem": "0b"}  # the stand-in keeps no count of memory
        fields |= {f"resources_assigned.{resource}": value for resource, value in assigned.items()}
    fields |= {"enabled": True, "started": name != "parked"}
    print(f"Queue: {name}")
    for field, value in fields.items():
        line = f"    {field} = {value}"
        print(line if len(line) < LINE_LENGTH else f"{line[:LINE_LENGTH]}\n\t{line[LINE_LENGTH:]}")
    print()


def describe_node(server):
    running = [job for job in server.jobs.values() if job["job_state"] == "R"]
    # The status is what the node says of itself. Its state and ncpus are not the server's state and np.
    status = {"opsys": "linux", "physmem": "24681184kb", "ncpus": os.cpu_count(), "state": "free", "version": "6.1.3"}
    status["rectime"] = int(time.time())
    return {
        "name": HOST,
        "state": "job-exclusive" if sum(job["ppn"] for job in running) == CORES else "free",
        "power_state": "Running",
        "np": CORES,
        "ntype": "cluster",
        "jobs": ",".join(f"{job['exec_host'].partition('/')[2]}/{job['Job_Id']}" for job in running) or None,
        "status": ",".join(f"{name}={value}" for name, value in status.items()),
        "mom_service_port": 15002,
        "mom_manager_port": 15003,
    }
