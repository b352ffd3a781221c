"""qsub: its options, the server's checks, and the jobs that come of them."""

import os
import pwd
import re
import sys
import time

from ..common.scripts import clock_time, directives, inherited_variables, keep_script, seconds_in
from ..common.server import CORES, HOST, SPOOL, Refusal, take_job_number
from .server import QUEUES

WITH_VALUE = "ACFMNSWdeijlmoqrtvw"
# A queue's limit is also its default.
DEFAULT_RESOURCES = {queue: {k.partition(".")[2]: v for k, v in items.items()} for queue, items in QUEUES.items()}
DEPENDENCIES = ("afterok", "afternotok", "afterany", "afterokarray", "afteranyarray")
IDLE_SLOT_LIMIT = 300
TOO_MUCH = "Job exceeds queue resource limits MSG="


def rejected(code, reason):
    return Refusal(code, f"qsub: submit error ({reason})\n")


def illegal(what):
    return Refusal(2, f"[qsub: illegal {what}]\n\nusage: qsub [options] [script]\n")


def parse_words(words):
    """Options as (letter, value) pairs, and the other words."""
    options, others, words = [], [], iter(words)
    for word in words:
        if not word.startswith("-") or word == "-":
            others.append(word)
        elif word in ("-h", "-V"):
            options.append((word[1], ""))
        elif word[1] in WITH_VALUE:
            options.append((word[1], word[2:] or next(words, "")))
        else:
            raise Refusal(2, f"qsub: invalid option -- '{word[1]}'\n[exiting]\n\nusage: qsub [options] [script]\n")
    return options, others


def check_text(script):
    """qsub makes these checks of a file, and not of its standard input."""
    if re.search(rb"[^\s!-~]", script[:50]):
        raise Refusal(4, "qsub: file must be an ascii script\n")
    if b"\r\n" in script:
        raise Refusal(4, "qsub: script is written in DOS/Windows text format\n")


def parse_variables(text):
    """The variables of -v. A name with no value takes qsub's own, and one that qsub lacks spoils the next item."""
    variables, items = {}, text.split(",")
    while items:
        name, equals, value = items.pop(0).partition("=")
        if not name and (equals or items):
            raise Refusal(3, "invalid -v syntax\n")
        if value or (equals and not items):
            variables[name] = value
        elif name in os.environ:
            variables[name] = os.environ[name]
        elif items:
            variables[name] = ""
            if not equals:
                items[0] = items[0][1:]
    return variables


def read_request(arguments):
    """What the client does by itself: the script and its options, with `l`, `v` and `W` parsed."""
    pairs, paths = parse_words(arguments)
    try:
        with open(paths[0] if paths else sys.stdin.fileno(), "rb") as file:
            script = file.read()
    except OSError as error:
        raise Refusal(1, f"qsub: script file '{paths[0]}' cannot be loaded - {error.strerror}\n") from None
    if len(paths) > 1:
        raise Refusal(2, "[index issues]\n\nusage: qsub [options] [script]\n")
    if paths:
        check_text(script)
    script = script.replace(b"\r\n", b"\n")
    lines = directives(script, dict(pairs).get("C", "#PBS"))
    pairs = [*(pair for words in lines for pair in parse_words(words)[0]), *pairs]
    options = {"N": os.path.basename(paths[0]) if paths else "STDIN", "q": "batch", **dict(pairs), "l": {}}
    for item in (item for letter, value in pairs if letter == "l" for item in value.split(",")):
        if not item:
            raise illegal("-l value")
        if "=" not in item:
            raise Refusal(1, f"Cannot find an attr=value pair in comma separated value '{item}'\n")
        options["l"].update([item.split("=", 1)])
    for letter, pattern in (("N", "[!-~]{0,256}"), ("i", "[0-9]+"), ("r", "[yn]"), ("j", "oe|n"), ("m", "n|[abe]+")):
        if letter in options and not re.fullmatch(pattern, options[letter]):
            raise illegal(f"-{letter} value")
    if not os.path.isdir(options.get("d", ".")):
        raise illegal("-d value")
    if not os.path.isdir(options.get("w", ".")):
        why = f"Requested working directory '{options['w']}' is not a valid directory"
        raise Refusal(3, f"qsub: {why}\nPlease specify a valid working directory.\n")
    options["v"] = parse_variables(options.get("v", "")) | (dict(os.environ) if "V" in options else {})
    depend = options.get("W", "").removeprefix("depend=")
    groups = [group.split(":") for group in depend.split(",") if group]
    if any(kind not in DEPENDENCIES for kind, *_ in groups):
        raise illegal(f"-W dependency value: '{depend}'")
    options["W"] = [(kind, f"{id_.partition('.')[0]}.{HOST}") for kind, *ids in groups for id_ in ids]
    return script, options


def check_resources(queue, requested):
    """The job's Resource_List, its cores and its walltime in seconds."""
    if queue not in DEFAULT_RESOURCES:
        raise rejected(172, "Unknown queue MSG=requested queue not found")
    resources, ppn, walltime = DEFAULT_RESOURCES[queue] | requested, 1, None
    for name, value in resources.items():
        if name in ("walltime", "cput") and re.fullmatch(r"\d+(:\d+){0,3}", value):
            seconds = seconds_in(value)
            resources[name] = clock_time(seconds)
            walltime = seconds if name == "walltime" else walltime
        elif name.endswith("mem") and (size := re.fullmatch(r"(\d+[kmgt]?)b?(:.*)?", value.lower())):
            resources[name] = size[1] + "b"  # whatever follows a colon is dropped
        elif name in ("walltime", "cput", "mem", "pmem", "vmem", "pvmem"):
            raise rejected(168, f"Illegal attribute or resource value for Resource_List.{name}")
        elif name not in ("nodes", "select", "ncpus", "procs"):
            raise rejected(189, f"Unknown resource type  Resource_List.{name}")
    if "nodes" in resources:
        host, *properties = resources["nodes"].split(":")
        if any("=" in item and not re.fullmatch(r"(ppn|gpus)=\d+", item) for item in properties):
            raise rejected(27, "Command syntax invalid MSG=Invalid Syntax")
        counts = dict(item.partition("=")[::2] for item in properties)
        ppn = int(counts.pop("ppn", 1))
        if host not in ("1", HOST) or ppn > CORES or counts:
            why = "nodes file is empty, all systems are busy, or no nodes have the requested feature"
            raise rejected(190, f"{TOO_MUCH}cannot locate feasible nodes ({why})")
        resources["nodect"] = "1"
    if queue == "short" and walltime > 60:
        raise rejected(190, f"{TOO_MUCH}cannot satisfy queue max walltime requirement")
    return resources, ppn, walltime


def check_array(request, largest):
    """The indices and the slot limit."""
    match = re.fullmatch(r"(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)(?:%(\d+))?", request)
    bounds = [part.split("-") for part in match[1].split(",")] if match else []
    ranges = [range(int(ends[0]), int(ends[-1]) + 1) for ends in bounds]
    if not ranges or not all(ranges):
        raise rejected(235, "Bad Job Array Request")
    if largest is not None and sum(map(len, ranges)) > largest:
        raise rejected(235, f"Bad Job Array Request MSG=Requested array size too large, limit is {largest}")
    return [index for indices in ranges for index in indices], match[2] and int(match[2])


def describe(number, options):
    resources, ppn, walltime = check_resources(options["q"], options["l"])
    name, directory = options["N"] or "none", os.path.abspath(options.get("d", "."))
    work_directory = options.get("w", directory)
    paths = {}
    for letter in "oe":
        path = os.path.join(directory, options[letter].split(":", 1)[-1]) if letter in options else work_directory
        if os.path.isdir(path):
            path = os.path.join(path, "")
        paths[letter] = f"{HOST}:{path}" + (f"{os.path.basename(name)}.{letter}{number}" if path[-1] == "/" else "")
    variables = options["v"] | inherited_variables()
    if "d" in options:
        variables["PBS_O_INITDIR"] = os.path.join(os.getcwd(), options["d"])
    return {
        "Job_Id": f"{number}.{HOST}",
        "Job_Name": name,
        "Job_Owner": f"{pwd.getpwuid(os.getuid()).pw_name}@localhost",
        "job_state": "Q",
        "queue": options["q"],
        "Account_Name": options.get("A"),
        "ctime": int(time.time()),
        "Error_Path": paths["o" if options.get("j") == "oe" and "o" in options and "e" not in options else "e"],
        "Join_Path": options.get("j", "n"),
        "Mail_Points": options.get("m", "a"),
        "Mail_Users": options.get("M"),
        "Output_Path": paths["o"],
        "Rerunable": options.get("r", "y") == "y",
        "Resource_List": resources or None,
        "init_work_dir": work_directory,
        "arguments": options.get("F", ""),
        "array": None,
        "dependent": bool(options["W"]),
        "directory": "d" in options and directory,
        "ppn": ppn,
        "script": f"{SPOOL}/{number}.{HOST}.SC",
        "shell": options.get("S"),
        "walltime": walltime,
        "variables": variables
        | {"PBS_O_HOST": HOST, "PBS_O_SERVER": HOST, "PBS_O_QUEUE": options["q"], "PBS_O_WORKDIR": work_directory},
    }


def submit(server, script, options):
    number = take_job_number()
    template = describe(number, options)
    id_, jobs, slots = template["Job_Id"], [template], None
    if "t" in options:
        indices, slots = check_array(options["t"], server.settings.get("max_job_array_size"))
        id_ = f"{number}[].{HOST}"
        jobs = [
            template
            | {field: f"{template[field]}-{index}" for field in ("Job_Name", "Output_Path", "Error_Path")}
            | {"Job_Id": f"{number}[{index}].{HOST}", "job_array_id": index, "array": id_}
            for index in indices
        ]
    check_room(server, number, len(jobs))
    site_limit = server.settings.get("idle_slot_limit")
    idle_limit = int(options.get("i", 0)) or site_limit or IDLE_SLOT_LIMIT
    if "t" in options and site_limit and idle_limit > site_limit:
        raise rejected(235, "Bad Job Array Request")
    if not script:
        return id_
    for position, job in enumerate(jobs):
        job.update(holds={"u"} if "h" in options else set(), parents=set(), children=[])
        if slots is not None and position >= slots:
            job["holds"].add("l")
        for kind, parent_id in options["W"]:
            server.depend(job, kind, parent_id)
    server.jobs.update((job["Job_Id"], job) for job in jobs[:idle_limit])
    if "t" in options:
        server.arrays[id_] = {
            "elements": [job["Job_Id"] for job in jobs],
            "uncreated": jobs[idle_limit:],
            "left": len(jobs),
            "failed": 0,
            "limited": slots,
            "children": [],
        }
    for kind, parent_id in options["W"]:
        if kind.endswith("array"):
            server.settle_array(parent_id)
    keep_script(template["script"], script)
    return id_


def check_room(server, number, count):
    most = server.settings.get("max_user_queuable")
    if most is not None and count + sum(job["job_state"] != "C" for job in server.jobs.values()) > most:
        why = f"Job {number}.{HOST} violates the global server limit of {most} jobs queued per user"
        raise rejected(200, f"Maximum number of jobs already in queue MSG={why}")
