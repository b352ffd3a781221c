"""The commands' entry point. Modules are imported late, because most of a command's time goes into starting."""

from ..common.commands import for_each, full_id, is_down, options_and_ids, report, submit_and_print
from ..common.server import HOST, ROOT, Refusal
from .qstat import pbsnodes, qstat
from .server import Server


def main(name, arguments):
    if name == "pbs_mom":
        from .node import PbsNode

        return PbsNode().run()
    if arguments == ["--version"]:
        return print("pbs_version = 23.06.06")
    try:
        if is_down():
            raise cannot_connect(name)
        if name in CHANGES:
            return change(name, arguments)
        return {"qsub": qsub, "qstat": qstat, "pbsnodes": pbsnodes}[name](arguments)
    except Refusal as refusal:
        return report(refusal)


def cannot_connect(name):
    words = f"{name}: cannot connect to server {HOST} (errno=15010)"
    if name == "qdel":
        words = f"Couldn't connect to cluster: {HOST}"
    return Refusal(255 if name == "qstat" else 162, f"Connection refused\n{words}\n")


def qsub(arguments):
    from .qsub import read_request, submit

    submit_and_print(Server(), submit, read_request(arguments))


def change(name, arguments):
    options, ids = options_and_ids(arguments)
    if not ids or options.keys() - set("hs"):
        raise Refusal(2, f"usage: {name} job_identifier...\n")
    ids = list(map(full_id, ids))
    with Server() as server:
        code = for_each(lambda server, id_: CHANGES[name](server, id_, options), server, ids)
        server.commit()
    arrays = [id_.partition("[")[0] for id_ in ids]
    if name == "qdel" and len(set(arrays)) > 1 and (len(set(arrays)) < len(ids) or any("-" in id_ for id_ in ids)):
        open(f"{ROOT}/down", "w").close()
    return code


def unfinished(name, server, id_):
    if not (job := server.find(id_)):
        raise Refusal(153, f"{name}: Unknown Job Id {id_}\n")
    if server.owner(job)["job_state"] == "F":
        raise Refusal(35, f"{name}: Job has finished{f' {id_}' if name == 'qdel' else ''}\n")
    return job


def qdel(server, id_, options):
    number, _, rest = id_.partition("[")
    span, _, suffix = rest.partition("]")
    if "-" not in span:
        job = unfinished("qdel", server, id_)
        if job["job_state"] == "F":
            raise Refusal(55, f"qdel: Request invalid for finished array subjob {id_}\n")
        server.delete(job)
        return
    first, last = map(int, span.partition(":")[0].split("-"))
    for job in server.subjobs(unfinished("qdel", server, f"{number}[]{suffix}")):
        if first <= job["array_index"] <= last and job["job_state"] != "F":
            server.delete(job)


def holds_of(name, server, id_, options):
    job = unfinished(name, server, id_)
    if job["array"]:
        raise Refusal(156, f"{name}: Invalid request {id_}\n")
    if options.get("h", "u") != "u":
        raise Refusal(159, f"{name}: Unauthorized Request  {id_}\n")
    return job["holds"]


def running(name, server, id_):
    job = unfinished(name, server, id_)
    if job["job_state"] != "R":
        raise Refusal(168, f"{name}: Request invalid for state of job {id_}\n")
    return job


def qsig(server, id_, options):
    from ..common.node import signal_job, signal_number

    job, name = running("qsig", server, id_), options.get("s", "SIGTERM")
    if name in ("suspend", "resume"):
        raise Refusal(159, f"qsig: Unauthorized Request  {id_}\n")
    signal_job(job, signal_number(name))


def qrerun(server, id_, options):
    if not server.settings.get("operators"):
        raise Refusal(159, f"qrerun: Unauthorized Request  {id_}\n")
    job = running("qrerun", server, id_)
    if not job["Rerunable"]:
        raise Refusal(190, f"qrerun: job is not rerunnable {id_}\n")
    job.update(deleted=True, reruns=True)


CHANGES = {
    "qdel": qdel,
    "qhold": lambda *request: holds_of("qhold", *request).add("u"),
    "qrls": lambda *request: holds_of("qrls", *request).discard("u"),
    "qsig": qsig,
    "qrerun": qrerun,
}
