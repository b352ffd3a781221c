"""What qstat says of jobs, queues and the server, and pbsnodes of the node."""

import os
import sys
import time

from ..common.commands import for_each, full_id
from ..common.server import CORES, HOST, Refusal
from .server import QUEUES, Server

COPIED = (
    *("Job_Name", "queue", "Account_Name", "Error_Path", "exec_host", "Join_Path", "Mail_Points", "Mail_Users"),
    *("Output_Path", "Rerunable", "Exit_status", "array_indices_submitted", "max_run_subjobs"),
)
STATES = {"T": "Transit", "Q": "Queued", "H": "Held", "W": "Waiting", "R": "Running", "E": "Exiting", "B": "Begun"}
SUBSTATES = {"Q": 10, "H": 20, "W": 30, "R": 42, "B": 70}


def qstat(arguments):
    flags, values, ids, words = set(), {}, [], iter(arguments)
    for word in words:
        if word in ("-u", "-F"):
            values[word] = next(words)
        elif word.startswith("-"):
            flags.update(word[1:])
        else:
            ids.append(word)
    if flags - set("fwxtJQB") or ("-u" in values and not flags >= set("fw")):
        raise Refusal(2, "qstat: the stand-in has only -f with -w, -x, -t, -J, -u, -F json, -Q and -B\n")
    with Server() as server:
        pass  # printing must not hold the lock
    if flags & set("QB"):
        print_blocks(describe_queues(server) if "Q" in flags else describe_server(server))
        return 0
    jobs = [] if ids else list_jobs(server, flags, for_user="-u" in values)
    code = for_each(lambda server, id_: jobs.extend(find(server, full_id(id_), flags)), server, ids)
    described = {job["Job_Id"]: describe_job(server, job) for job in jobs}
    if "-F" in values:
        import json

        print(json.dumps({"pbs_version": "23.06.06", "pbs_server": HOST} | ({"Jobs": described} if jobs else {})))
    else:
        print_blocks({f"Job Id: {id_}": fields for id_, fields in described.items()})
    return code


def print_blocks(blocks, indent="    "):
    lines = []
    for title, fields in blocks.items():
        values = {name: str(value).replace("\n", "\\n") for name, value in fields.items()}
        lines += [title, *(f"{indent}{name} = {value}" for name, value in values.items()), ""]
    sys.stdout.buffer.write(os.fsencode("".join(f"{line}\n" for line in lines)))


def list_jobs(server, flags, *, for_user):
    """With -u, the subjobs come in place of their array."""
    owners = [*server.arrays.values(), *(job for job in server.jobs.values() if not job["array"])]
    jobs = []
    for job in sorted(owners, key=lambda job: int(job["Job_Id"].partition(".")[0].removesuffix("[]"))):
        if (job["job_state"] == "F" and "x" not in flags) or ("J" in flags and "subjobs" not in job):
            continue
        subjobs = server.subjobs(job) if "t" in flags and "subjobs" in job else []
        jobs += subjobs if subjobs and for_user else [job, *subjobs]
    return jobs


def find(server, id_, flags):
    has_history = server.settings["job_history_enable"]
    if "x" in flags and not has_history:
        raise Refusal(0, f"qstat: PBS is not configured to maintain job history {id_}\n")
    if not (job := server.find(id_)):
        raise Refusal(153, f"qstat: Unknown Job Id {id_}\n")
    if job["job_state"] == "F" and "x" not in flags and (server.owner(job)["job_state"] == "F" or not job["array"]):
        raise Refusal(35, f"qstat: {id_} Job has finished, use -x or -H to obtain historical job information\n")
    return [job, *(server.subjobs(job) if "t" in flags and "subjobs" in job else ())]


def state_of(server, job):
    state = job["job_state"]
    if job["array"]:
        return "X" if state == "F" and server.owner(job)["job_state"] != "F" else state
    return "H" if job["holds"] and state in "QB" else "W" if job["begins"] and state == "Q" else state


def describe_job(server, job):
    """A subjob has attributes of its own only from its start, and after its end only with history."""
    state = state_of(server, job)
    is_dropped = job.get("is_dropped") or (state == "X" and not server.settings["job_history_enable"])
    if job["array"] and (is_dropped or "exec_host" not in job):
        fields = describe_job(server, server.owner(job)) | {"job_state": state, "array_index": job["array_index"]}
        fields = {name: fields[name] for name in fields if name not in ("array_indices_submitted", "max_run_subjobs")}
        return fields | ({} if state == "Q" else {"comment": "Subjob finished"})
    fields = {name: job.get(name) for name in COPIED} | {"job_state": state}
    fields |= {f"Resource_List.{name}": value for name, value in sorted(job["Resource_List"].items())}
    fields["substate"] = job.get("substate") or (22 if state == "H" and job.get("has_waited") else SUBSTATES[state])
    for name, key in (("ctime", "ctime"), ("stime", "start_time"), ("obittime", "comp_time")):
        fields[name] = (key in job and time.ctime(job[key])) or None
    if state == "W":
        fields["Execution_Time"] = time.ctime(time.mktime(time.strptime(job["begins"][:12], "%Y%m%d%H%M")))
    if state == "Q" and job["queue"] == "parked":
        fields["comment"] = "Not Running: Queue not started."
    if not job["array"]:
        fields |= {"Hold_Types": "".join(sorted(job["holds"])) or "n", "depend": dependencies(job) or None}
        fields["Submit_arguments"] = job["Submit_arguments"]
    fields["Variable_List"] = ",".join(f"{name}={value}" for name, value in job["variables"].items())
    return {name: value for name, value in fields.items() if value is not None}


def dependencies(job):
    by_kind = {}
    for kind, id_ in [*job["parents"], *((kind.replace("after", "before"), id_) for kind, id_ in job["children"])]:
        by_kind.setdefault(kind, []).append(f"{id_}@{HOST}")
    return ",".join(":".join([kind, *ids]) for kind, ids in by_kind.items())


def describe_queues(server):
    owners = [*server.arrays.values(), *(job for job in server.jobs.values() if not job["array"])]
    blocks = {}
    for name, limits in QUEUES.items():
        states = [state_of(server, job) for job in owners if job["queue"] == name]
        blocks[f"Queue: {name}"] = {
            "queue_type": "Execution",
            "state_count": "".join(f"{word}:{states.count(letter)} " for letter, word in STATES.items()),
            **limits,
            "enabled": True,
            "started": name != "parked",
        }
    return blocks


def describe_server(server):
    settings = {"default_queue": "workq", "max_array_size": server.settings["max_array_size"]}
    return {f"Server: {HOST}": {"server_state": "Active", **settings, "pbs_version": "23.06.06"}}


def pbsnodes(arguments):
    if set("".join(arguments)) != set("-av"):
        raise Refusal(2, "pbsnodes: the stand-in has only -a -v\n")
    with Server() as server:
        used = sum(job["ppn"] for job in server.jobs.values() if job["job_state"] == "R")
    available = {"host": HOST, "mem": "24681184kb", "ncpus": CORES, "vnode": HOST}
    fields = {f"resources_available.{name}": value for name, value in available.items()}
    state = "job-busy" if used == CORES else "free"
    print_blocks({HOST: {"state": state, **fields, "resources_assigned.ncpus": used}}, indent="     ")
