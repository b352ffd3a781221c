"""qsub: its options, the server's checks, and the jobs that come of them."""

import getopt
import os
import re
import sys
import time

from ..common.commands import full_id
from ..common.scripts import clock_time, directives, inherited_variables, keep_script, seconds_in
from ..common.server import HOST, SPOOL, Refusal, take_job_number
from .server import QUEUES

LETTERS = "a:A:e:fhj:J:k:l:m:M:N:o:P:q:r:S:v:VW:"
PATTERNS = {
    "-N": r"[\w.+-]{1,236}",
    "-r": "[yn]",
    "-j": "oe|eo|n",
    "-m": "n|j?[abe]+j?",
    "-o": "[ -~]+",
    "-e": "[ -~]+",
}
IN_CHUNKS = ("ncpus", "mpiprocs", "ompthreads", "mem", "host")


def illegal(flag):
    return Refusal(2, f"qsub: illegal {flag} value\nusage: qsub [options] [script]\n")


def parse_words(words, where=""):
    try:
        return getopt.gnu_getopt(words, LETTERS)
    except getopt.GetoptError as error:
        raise Refusal(1 if where else 2, f"qsub: invalid option -- '{error.opt}'\n{where}") from None


def read_request(arguments):
    """What the client does by itself: the script and its options, with -l and -W gathered."""
    given, paths = parse_words(arguments)
    with open(paths[0] if paths else sys.stdin.fileno(), "rb") as file:
        script = file.read()
    pairs = []
    for words in directives(script, "#PBS"):
        complaint = f"qsub: directive error: {' '.join(words)} \n"
        found, stray = parse_words(words, complaint)
        if stray:
            raise Refusal(1, complaint)
        pairs += found
    pairs += given
    options = {"-N": os.path.basename(paths[0]) if paths else "STDIN", "-q": "workq", **dict(pairs)}
    for flag, pattern in PATTERNS.items():
        if flag in options and not re.fullmatch(pattern, options[flag], re.ASCII):
            raise illegal(flag)
    items = (item for flag, value in pairs if flag == "-l" for item in value.split(","))
    options["-l"] = dict(item.partition("=")[::2] for item in items)
    depends = (value.removeprefix("depend=") for flag, value in pairs if flag == "-W" and value.startswith("depend="))
    groups = {kind: ids for value in depends for kind, *ids in (group.split(":") for group in value.split(","))}
    options["-W"] = [(kind, full_id(id_)) for kind, ids in groups.items() for id_ in ids]
    if any(re.search(r"\[\d", id_) for _, id_ in options["-W"]):
        raise Refusal(2, f"cannot have dependancy on subjob or range\n{illegal('-W').args[1]}")
    if "-J" in options and options.get("-r") == "n":
        raise Refusal(2, "qsub:  cannot submit non-rerunable Array Job\nusage: qsub [options] [script]\n")
    return script, options | {"arguments": " ".join(arguments)}


def check_resources(queue, requested):
    """The job's Resource_List, and the resources of each of its chunks."""
    if queue not in QUEUES:
        raise Refusal(170, "qsub: Unknown queue\n")
    limit = QUEUES[queue].get("resources_max.walltime")
    resources = ({"walltime": limit} if limit else {}) | requested
    for name in resources:
        if name not in (*IN_CHUNKS, "select", "place", "nodes", "walltime", "pmem"):
            raise Refusal(187, f"qsub: Unknown resource Resource_List.{name}\n")
        if name in IN_CHUNKS and resources.keys() & {"select", "place"}:
            raise Refusal(5, f'qsub: "-lresource=" cannot be used with "select" or "place", resource is: {name}\n')
    if "walltime" in resources:
        if not re.fullmatch(r"\d+(:\d+){0,2}", resources["walltime"]):
            raise Refusal(166, "qsub: Illegal attribute or resource value Resource_List.walltime\n")
        resources["walltime"] = clock_time(seconds_in(resources["walltime"]))
        if limit and seconds_in(resources["walltime"]) > seconds_in(limit):
            raise Refusal(188, "qsub: Job violates queue and/or server resource limits\n")
    if "nodes" in resources:
        count, _, ppn = resources["nodes"].partition(":ppn=")
        resources |= {"select": f"{count}:ncpus={ppn or 1}" + (f":mpiprocs={ppn}" if ppn else ""), "place": "scatter"}
    elif "select" not in resources:
        wanted = sorted(({"ncpus": 1} | resources).items())
        resources |= {"select": "1" + "".join(f":{k}={v}" for k, v in wanted if k in IN_CHUNKS), "place": "pack"}
    chunks = [chunk for text in resources["select"].split("+") for chunk in read_chunks(text)]
    for name in ("ncpus", "mpiprocs"):
        if any(name in chunk for chunk in chunks):
            resources[name] = sum(int(chunk.get(name, 0)) for chunk in chunks)
    if sizes := [re.fullmatch(r"(\d+)(\w*)", chunk["mem"]) for chunk in chunks if "mem" in chunk]:
        resources["mem"] = f"{sum(int(size[1]) for size in sizes)}{sizes[0][2]}"  # all are taken to have one unit
    return {"place": "free", **resources, "nodect": len(chunks)}, chunks


def read_chunks(text):
    items = text.split(":")
    count = int(items.pop(0)) if items[0].isdigit() else 1
    chunk = {"ncpus": "1"} | dict(item.partition("=")[::2] for item in items)
    for name in chunk.keys() - IN_CHUNKS:
        raise Refusal(187, f"qsub: Unknown resource: {name}\n")
    return [chunk] * count


def read_array(request, largest):
    """The indices, and how many may run at once."""
    match = re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?(?:%(\d+))?", request)
    if not match or int(match[1]) >= int(match[2]):
        raise illegal("-J")
    indices = range(int(match[1]), int(match[2]) + 1, int(match[3] or 1))
    if len(indices) > largest:
        raise Refusal(3, "qsub: Array job exceeds server or queue size limit\n")
    return indices, match[4] and int(match[4])


def output_path(options, stream, number):
    default = f"{options['-N']}.{stream}{number}" + (".^array_index^" if "-J" in options else "")
    path = os.path.join(os.getcwd(), options.get(f"-{stream}", default).split(":", 1)[-1])
    return f"{HOST}:{os.path.join(path, '') if os.path.isdir(path) else path}"


def variables(options):
    items = (item.partition("=") for item in options.get("-v", "").split(",") if item)
    named = {name: value if equals else os.environ.get(name, "") for name, equals, value in items}
    origin = {"WORKDIR": os.getcwd(), "SYSTEM": "Linux", "QUEUE": options["-q"], "HOST": HOST}
    exported = dict(os.environ) if "-V" in options else {}
    return exported | named | inherited_variables() | {f"PBS_O_{name}": value for name, value in origin.items()}


def describe(number, options):
    resources, chunks = check_resources(options["-q"], options["-l"])
    is_scattered = len(chunks) > 1 and "scatter" in resources["place"]
    return {
        "Job_Id": f"{number}.{HOST}",
        "Job_Name": options["-N"],
        "job_state": "Q",
        "queue": options["-q"],
        "Account_Name": options.get("-A"),
        "ctime": int(time.time()),
        "Error_Path": output_path(options, "e", number),
        "Output_Path": output_path(options, "o", number),
        "Join_Path": options.get("-j", "n"),
        "Mail_Points": options.get("-m", "a"),
        "Mail_Users": options.get("-M"),
        "Rerunable": options.get("-r", "y") == "y",
        "Resource_List": resources,
        "Submit_arguments": options["arguments"] or None,
        "arguments": "",
        "array": None,
        "begins": options.get("-a"),  # such a job waits for ever
        "children": [],
        "directory": None,
        "fits": not is_scattered and all(chunk.get("host", HOST) == HOST for chunk in chunks),
        "holds": {"u"} if "-h" in options else set(),
        "parents": [],
        "ppn": resources["ncpus"],
        "processes": sum(int(chunk.get("mpiprocs", 1)) for chunk in chunks),
        "script": f"{SPOOL}/{number}.{HOST}.SC",
        "shell": options.get("-S"),
        "threads": chunks[0].get("ompthreads", chunks[0]["ncpus"]),
        "variables": variables(options),
        "walltime": "walltime" in resources and seconds_in(resources["walltime"]),
    }


def submit(server, script, options):
    indices, limit = read_array(options["-J"], server.settings["max_array_size"]) if "-J" in options else ((), None)
    number = take_job_number()
    job = describe(number, options)
    unfinished = sum(each["job_state"] != "F" for each in server.jobs.values())
    if unfinished + (len(indices) or 1) > server.settings.get("max_queued", float("inf")):
        raise Refusal(38, "qsub: would exceed complex's per-user limit\n")
    keep_script(job["script"], script)
    if indices:
        id_ = f"{number}[].{HOST}"
        subjobs = {f"{number}[{index}].{HOST}": index for index in indices}
        for subjob_id, index in subjobs.items():
            paths = {name: job[name].replace("^array_index^", str(index)) for name in ("Output_Path", "Error_Path")}
            own = {
                "Job_Id": subjob_id,
                "array": id_,
                "array_index": index,
                "children": [],
                "parents": [],
                "holds": set(),
            }
            server.jobs[subjob_id] = job | paths | own
        job |= {"Job_Id": id_, "subjobs": list(subjobs), "max_run_subjobs": limit}
        job["array_indices_submitted"] = options["-J"].partition("%")[0]
    (server.arrays if indices else server.jobs)[job["Job_Id"]] = job
    for kind, parent_id in options["-W"]:
        server.depend(job, kind, parent_id)
    return job["Job_Id"]
