"""The rules by which pbs_server changes the state of jobs. A subjob takes its holds and its parents from its array."""

from ..common.server import CORES, Transaction

QUEUES = {"workq": {}, "short": {"resources_max.walltime": "00:01:00"}, "parked": {}}
TERMINATED, FINISHED, FAILED = 91, 92, 93  # The substates of a job that has ended.


class Server(Transaction):
    def forget_old_jobs(self):
        if not self.settings["job_history_enable"]:
            self.jobs = {id_: job for id_, job in self.jobs.items() if self.owner(job)["job_state"] != "F"}
            self.arrays = {id_: array for id_, array in self.arrays.items() if array["job_state"] != "F"}

    def find(self, id_):
        return self.jobs.get(id_) or self.arrays.get(id_)

    def owner(self, job):
        """A subjob's array, or else the job itself."""
        return self.arrays.get(job["array"], job)

    def subjobs(self, array):
        return [self.jobs[id_] for id_ in array["subjobs"]]

    def startable(self):
        for job in self.jobs.values():
            owner = self.owner(job)
            if job["job_state"] != "Q" or owner["holds"] or owner["begins"] or job["queue"] == "parked":
                continue
            limit = owner.get("max_run_subjobs")
            is_throttled = limit and sum(each["job_state"] == "R" for each in self.subjobs(owner)) >= limit
            if job["fits"] and job["ppn"] <= CORES and not is_throttled:
                yield job

    def started(self, job):
        if job["array"]:
            self.owner(job).update(job_state="B", start_time=job["start_time"])

    def depend(self, job, kind, parent_id):
        """The submit succeeds even if the parent is unknown, or has ended in the wrong way."""
        parent = self.find(parent_id)
        if parent and parent["job_state"] == "F" and satisfies(parent.get("Exit_status", 0), kind):
            return
        job["parents"].append((kind, parent_id))
        job["holds"].add("s")
        job["has_waited"] = True
        if parent and parent["job_state"] != "F":
            parent["children"].append((kind, job["Job_Id"]))
        else:
            self.abort(job, FINISHED)

    def delete(self, job):
        """Delete a job or a subjob, or an array by its own id."""
        running = [each for each in (self.subjobs(job) if "subjobs" in job else [job]) if each["job_state"] == "R"]
        if job["array"] and not running:
            self.finish(job, None)
        elif not running:
            self.abort(job, TERMINATED)
        elif "subjobs" in job:
            job["deleted"] = True
            for subjob in self.subjobs(job):
                if subjob["job_state"] != "F":
                    self.delete(subjob)
        else:
            job.update(deleted=True, reruns=False)

    def abort(self, job, substate):
        """End a job that does not run. If it waits for others its children go with it, and otherwise they stay held."""
        if job["job_state"] == "F":
            return
        job.update(job_state="F", substate=substate)
        for subjob in self.subjobs(job) if "subjobs" in job else ():
            subjob.update(job_state="F", is_dropped=True)
        for _, child_id in job["children"] if job["parents"] else ():
            if child := self.find(child_id):
                self.abort(child, FINISHED)

    def finish(self, job, exit_status):
        if job.pop("reruns", False):
            job.update(job_state="Q", deleted=False)
            del job["exec_host"]
            return
        job.update(job_state="F", substate=TERMINATED if job.get("deleted") else FAILED if exit_status else FINISHED)
        if exit_status is not None:
            job["Exit_status"] = exit_status
        if job["array"]:
            self.subjob_has_ended(self.owner(job), exit_status)
        for kind, child_id in job["children"]:
            if not (child := self.find(child_id)) or child["job_state"] == "F":
                continue
            if not satisfies(exit_status or 0, kind):
                self.abort(child, FINISHED)
                continue
            child["parents"].remove((kind, job["Job_Id"]))
            if not child["parents"]:
                child["holds"].discard("s")

    def subjob_has_ended(self, array, exit_status):
        """An array's status is that of the subjob which ended last."""
        if exit_status is not None:
            array["Exit_status"] = 2 if exit_status < 0 else min(exit_status, 1)
        if all(subjob["job_state"] == "F" for subjob in self.subjobs(array)):
            self.finish(array, array.get("Exit_status"))


def satisfies(exit_status, kind):
    return kind == "afterany" or (exit_status == 0) == (kind == "afterok")
