"""What pbs_server knows: one user's jobs and the rules by which they change state."""

import time

from ..common.server import DELETED, Refusal, Transaction

QUEUES = {
    "batch": {"resources_default.walltime": "01:00:00", "resources_default.nodes": "1"},
    "short": {"resources_max.walltime": "00:01:00", "resources_default.nodes": "1"},
    "parked": {},
}


def state_of(job):
    return job["job_state"] if job["job_state"] != "Q" or not job["holds"] else "H"


class Server(Transaction):
    def forget_old_jobs(self):
        now = time.time()
        self.jobs = {id_: job for id_, job in self.jobs.items() if job.get("expires", now + 1) > now}
        alive = {job["array"] for job in self.jobs.values()}
        self.arrays = {id_: array for id_, array in self.arrays.items() if id_ in alive}

    def find(self, id_):
        """The job, or the elements of the array, with this id."""
        if id_ in self.arrays:
            return [self.jobs[element] for element in self.arrays[id_]["elements"] if element in self.jobs]
        return [self.jobs[id_]] if id_ in self.jobs else []

    def startable(self):
        return (job for job in self.jobs.values() if state_of(job) == "Q" and job["queue"] != "parked")

    def depend(self, job, kind, parent_id):
        parent = (self.arrays if kind.endswith("array") or "[]" in parent_id else self.jobs).get(parent_id)
        if parent is None or (parent.get("job_state") == "C" and satisfies(parent.get("exit_status"), kind)):
            raise Refusal(208, "qsub: submit error (Invalid Job Dependency)\n")
        parent["children"].append((kind, job["Job_Id"]))
        job["parents"].add((kind, parent_id))
        job["holds"].add("s")

    def create_next(self, array_id):
        """Torque creates an array's first elements (300 by default), and one more as each leaves the queue."""
        if array_id and (uncreated := self.arrays[array_id]["uncreated"]):
            job = uncreated.pop(0)
            self.jobs[job["Job_Id"]] = job

    def started(self, job):
        if not job["dependent"]:  # the rest of an array that waited for a parent never appears
            self.create_next(job["array"])

    def settle_array(self, id_):
        """Apply what an array's elements have already done to the jobs that depend on it."""
        for child in list(self.apply(self.array_verdicts(id_))):
            if not child["parents"] - {("afterokarray", id_)}:
                child["holds"].discard("s")
            self.finish(child, DELETED)

    def delete(self, job):
        if job["job_state"] == "R":
            job["deleted"] = True
        elif job["job_state"] == "Q":
            self.finish(job, None)

    def finish(self, job, exit_status):
        """End a job, and with it every descendant that can no longer run."""
        job["job_state"] = "C"
        ended = [(job, exit_status)]
        for job, exit_status in ended:
            keep = self.settings["keep_completed"]
            # A job that never ran stays until the next sweep, even with keep_completed=0.
            job["expires"] = time.time() + (keep if "start_time" in job else max(keep, 5))
            if exit_status is not None:
                job["exit_status"] = exit_status
            verdicts = [
                (kind, job["Job_Id"], child, exit_status is None or satisfies(exit_status, kind))
                for kind, child in job["children"]
            ]
            if job["array"]:
                array = self.arrays[job["array"]]
                array["left"] -= 1
                array["failed"] += bool(exit_status)  # one that was cancelled before it started counts as a success
                if "start_time" not in job:
                    self.create_next(job["array"])
                self.refill(array, job)
                verdicts += self.array_verdicts(job["array"])
            ended += [(child, DELETED) for child in self.apply(verdicts)]

    def refill(self, array, ended):
        """Give the slot of an element that ended to the next one that the slot limit holds."""
        if array["limited"] and "l" not in ended["holds"]:
            for job in self.find(ended["array"]) + array["uncreated"]:
                if "l" in job["holds"]:
                    job["holds"].remove("l")
                    if job["job_state"] == "Q":
                        return

    def array_verdicts(self, id_):
        array = self.arrays[id_]
        for kind, child in array["children"]:
            if kind == "afterokarray" and array["failed"]:
                yield kind, id_, child, False
            elif kind.endswith("array") and not array["left"]:  # a plain afterok on an array waits for ever
                yield kind, id_, child, True

    def apply(self, verdicts):
        """Release the children whose condition is met; yield those whose condition cannot be."""
        for kind, parent_id, child_id, met in verdicts:
            child = self.jobs.get(child_id)
            if child is None or child["job_state"] != "Q":
                continue
            if met:
                child["parents"].discard((kind, parent_id))
                if not child["parents"]:
                    child["holds"].discard("s")
                continue
            child["job_state"] = "C"
            child["comment"] = (
                f"Job {child_id} deleted because its dependency of array {parent_id} can never be satisfied"
                if kind.endswith("array")
                else f"Job deleted as result of dependency on job {parent_id}"
            )
            yield child


def satisfies(exit_status, kind):
    return kind == "afterany" or (exit_status == 0) == (kind == "afterok")
