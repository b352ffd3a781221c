"""The commands' entry point. Modules are imported late, because most of a command's time goes into starting."""

import os
import sys

from ..common.commands import for_each, full_id, is_down, options_and_ids, report, submit_and_print
from ..common.server import HOST, Refusal
from .server import QUEUES, Server, state_of

VERSION = "Version: 6.1.3\nCommit: ccdab3b43f4578573b166587f2f327a2ce9605e9"
FIELDS = (
    *("Job_Id", "Job_Name", "Job_Owner", "job_state", "queue", "Account_Name", "ctime", "Error_Path", "exec_host"),
    *("Hold_Types", "Join_Path", "Mail_Points", "Mail_Users", "Output_Path", "Rerunable", "Resource_List", "comment"),
    *("exit_status", "job_array_id", "start_time", "comp_time", "init_work_dir"),
)
ESCAPES = str.maketrans({"<": "&lt;", ">": "&gt;", "&": "&amp;", '"': "&quot;", "'": "&apos;"})
FINISHED = "Request invalid for state of job MSG=invalid state for job - COMPLETE"
UNAUTHORIZED = "Unauthorized Request "


def main(name, arguments):
    if name == "pbs_mom":
        from .node import TorqueNode

        return TorqueNode().run()
    if arguments == ["--version"]:
        return print(VERSION)
    try:
        if is_down():
            attempt = f"\nUnable to communicate with {HOST}(127.0.0.1)\n"
            attempt += f"Cannot connect to specified server host '{HOST}'.\n"
            verdict = f"{name}: cannot connect to server {HOST} (errno=111) Connection refused\n"
            if name == "pbsnodes":
                raise Refusal(1, f"{attempt}{name}: cannot connect to server {HOST}, error=111 (Connection refused)\n")
            if name == "qstat":
                attempt, verdict = attempt * 3, verdict + "qstat: Error (111 - Connection refused) \n"
            raise Refusal(111, attempt + verdict)
        if name in CHANGES:
            return change(name, arguments)
        return {"qsub": qsub, "qstat": qstat, "pbsnodes": pbsnodes, "qmgr": qmgr}[name](arguments)
    except Refusal as refusal:
        return report(refusal)


def qsub(arguments):
    from .qsub import read_request, submit

    submit_and_print(Server(), submit, read_request(arguments))


def qstat(arguments):
    flags = {word for word in arguments if word.startswith("-")}
    ids = [word for word in arguments if word not in flags]
    with Server() as server:
        pass  # printing must not hold the lock
    if set("".join(flags)) == set("-Qf"):
        from .overview import print_queue

        return for_each(print_queue, server, ids or QUEUES)
    if flags != {"-x", "-t"} and (flags != {"-x"} or (server.arrays and (not ids or "[]" in "".join(ids)))):
        raise Refusal(2, "qstat: the stand-in has only -Q -f, -x -t, and -x for single jobs\n")
    return for_each(show, server, ids) if ids else print_xml(server.jobs.values())


def show(server, id_):
    if not id_[:1].isdigit():
        raise Refusal(172, f"qstat: Unknown queue destination {id_}\n")
    if not (jobs := server.find(full_id(id_))):
        raise Refusal(153, f"qstat: Unknown Job Id Error {full_id(id_)}\n")
    print_xml(jobs)


def print_xml(jobs):
    body = ""
    for job in jobs:
        holds = "".join(sorted(job["holds"], reverse=True)) or (None if job["array"] else "n")
        shown = job | {"job_state": state_of(job), "Hold_Types": holds}
        if job["queue"] == "parked" and shown["job_state"] == "Q":
            shown["comment"] = "Not Running: Queue not started."
        body += element("Job", {field: shown.get(field) for field in FIELDS})
    sys.stdout.buffer.write(os.fsencode(f'<?xml version="1.0"?>\n<Data>{body}</Data>\n'))


def element(tag, value):
    if isinstance(value, dict):
        return f"<{tag}>{''.join(element(*item) for item in value.items())}</{tag}>"
    return "" if value is None else f"<{tag}>{str(value).translate(ESCAPES)}</{tag}>"


def pbsnodes(arguments):
    from .overview import describe_node

    if set("".join(arguments)) - {"a"} != set("-x"):
        raise Refusal(2, "pbsnodes: the stand-in has only -x\n")
    with Server() as server:
        node = describe_node(server)
    print(element("Data", {"Node": node}))


def change(name, arguments):
    action, letters, usage = CHANGES[name]
    options, ids = options_and_ids(arguments)
    if not ids or options.keys() - set(letters):
        raise Refusal(2, f"usage: {name} {usage} job_identifier...\n")
    if not (holds := set(options.get("h", "u"))) or holds - set("uos"):
        raise Refusal(2, f"{name}: illegal -h value\nusage: {name} {usage} job_identifier...\n")
    with Server() as server:
        code = for_each(lambda server, id_: action(server, id_, options), server, ids)
        server.commit()
    return code


def unfinished(name, server, id_, options, if_unknown=""):
    if not id_[:1].isdigit():
        raise Refusal(1, f"{name}: illegally formed job identifier: {id_}\n")
    if not (jobs := server.find(full_id(id_))):
        raise Refusal(153, if_unknown)
    if "[]" not in id_ and jobs[0]["job_state"] == "C":
        raise Refusal(170, f"{name}: {FINISHED} {full_id(id_)}\n")
    if set(options.get("h", "u")) != {"u"}:
        raise Refusal(159, f"{name}: {UNAUTHORIZED} {full_id(id_)}\n")
    if "[]" in id_ and "t" in options:
        from .qsub import check_array

        indices, _ = check_array(options["t"], None)
        jobs = [job for job in jobs if job["job_array_id"] in indices]
    return [job for job in jobs if job["job_state"] != "C"]


def qdel(server, id_, options):
    while server.arrays.get(full_id(id_), {}).get("uncreated"):
        server.create_next(full_id(id_))
    for job in unfinished("qdel", server, id_, options, f"qdel: nonexistent job id: {id_}\n"):
        server.delete(job)


def qhold(server, id_, options):
    for job in unfinished("qhold", server, id_, options):
        job["holds"].add("u")


def qrls(server, id_, options):
    """Of an array, this releases the elements up to the first unfinished one that has no user hold."""
    for job in unfinished("qrls", server, id_, options):
        if "u" not in job["holds"]:
            why = "The requested state or substate can't be set from the job's current state (slot limit in effect)."
            raise Refusal(70, f"qrls: {why} {full_id(id_)}\n")
        job["holds"].discard("u")


def qsig(server, id_, options):
    from ..common.node import signal_job, signal_number

    if "[]" in id_:
        raise Refusal(2, "qsig: the stand-in has only single jobs and elements\n")
    unknown = f"qsig: Unknown Job Id Error MSG=cannot locate job {full_id(id_)}\n"
    (job,) = unfinished("qsig", server, id_, options, unknown)
    name = options.get("s", "SIGTERM")
    if job["job_state"] != "R":
        raise Refusal(170, f"qsig: Request invalid for state of job {job['Job_Id']}\n")
    if name in ("suspend", "resume"):
        raise Refusal(159, f"qsig: {UNAUTHORIZED} {job['Job_Id']}\n")
    if (number := signal_number(name)) is None:
        raise Refusal(167, f"qsig: Unknown/illegal signal name {job['Job_Id']}\n")
    signal_job(job, number)


# For each command that changes jobs: its function, the letters of its options, and their usage.
CHANGES = {
    "qdel": (qdel, "t", "[-t array_range]"),
    "qhold": (qhold, "ht", "[-h {uos}] [-t array_range]"),
    "qrls": (qrls, "ht", "[-h {uos}] [-t array_range]"),
    "qsig": (qsig, "s", "[-s signal]"),
}


def qmgr(arguments):
    words = " ".join(arguments).split()
    if words[:3] != ["-c", "list", "server"]:
        raise Refusal(2, "qmgr: the stand-in has only -c 'list server'\n")
    with Server() as server:
        settings = {"server_state": "Active", "default_queue": "batch", "pbs_version": "6.1.3", **server.settings}
    print(f"Server {HOST}", *(f"\t{k} = {v}" for k, v in settings.items() if words[3:] in ([], [k])), "", sep="\n")
