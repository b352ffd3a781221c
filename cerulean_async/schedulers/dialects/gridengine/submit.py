"""The options of Grid Engine's qsub: a job's fields merged with the caller's own options. The fields win."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cerulean_async.jobs import ResourceSpec
from cerulean_async.schedulers.dialects import Submission, render, sets_cpus, whole_number
from cerulean_async.schedulers.dialects.gridengine.options import PATH_VARIABLES, parse
from cerulean_async.schedulers.dialects.qsub_family import QsubOption, options_from, plain_name, words_of

_HOST_RESOURCES = ("h", "hostname")
_QUEUE_RESOURCES = ("q", "qname")
_ANY_TAG = "." + "?" * 20


class SiteNames(NamedTuple):
    """What this site calls its parallel environments and resources. They are the settings of `GridEngineScheduler`."""

    one_node: str
    many_nodes: str | None
    memory: str
    gpu: str | None


def qsub_words(submission: Submission, names: SiteNames) -> tuple[str, ...]:
    """Return all of qsub's options. It adds up repeats of most, so those that a field replaces are taken out."""
    wanted = submission.resources
    pasted = list(parse(wanted.options))
    environment, slots, slots_per_node = _slots(wanted, pasted, names)
    label = re.sub(r"^(?=[^A-Za-z_])", "_", plain_name(submission.name))[:200]  # It may not begin with a digit.
    is_array = submission.index_range is not None
    # -hold_jid waits for whole jobs, whatever their outcome. The wrapper then looks at the parents' records.
    awaited = [job.number for job in (*submission.after, *submission.behind)] + _tagged_names(pasted)
    ours = {
        "-N": f"{label}.{submission.tag}",
        "-wd": submission.folder,
        "-S": None if wanted.from_script else "/bin/bash",  # Grid Engine ignores the #! line.
        "-b": "n",
        "-r": "y" if wanted.rerunnable else "n",
        "-o": _native_path(submission.stdout),
        "-e": _native_path(submission.stderr),
        "-j": "n",
        "-q": wanted.queue_name,
        "-A": wanted.account,
        "-m": "a" if wanted.notify_email else None,
        "-M": wanted.notify_email,
        "-t": f"1-{submission.count}" if is_array else None,
        "-tc": submission.max_running if is_array else None,
        "-hold_jid": ",".join(dict.fromkeys(awaited)),
    }
    replaced = {"-pe", *(flag for flag in ("-q", "-A", "-M", "-tc") if ours[flag])}
    options, hard_resources = _sort_out(pasted, replaced)
    ours["-l"] = _resource_list(wanted, hard_resources, slots_per_node, names)
    # The pasted options may have left another scope, or -soft, in force.
    if any(option.flag == "-scope" for option in options):
        options.append(QsubOption("-scope", ("global",)))
    options += [QsubOption("-hard"), QsubOption("-terse"), QsubOption("-C", ("",)), *options_from(ours)]
    if wanted.hold:
        options.append(QsubOption("-h"))
    if environment:
        options.append(QsubOption("-pe", (environment, slots)))
    return words_of(options)


def hard_requests(words: Sequence[str]) -> dict[str, str]:
    """Return the resources that these options insist on."""
    _, requests = _sort_out(list(parse(words)), set())
    return {name: value for name, _, value in (request.partition("=") for request in requests)}


def fields_in(words: Sequence[str], names: SiteNames) -> list[str]:
    """Return the fields that these options stand for."""
    given = {*hard_requests(words), *(option.flag for option in parse(words))}
    options_by_field = {
        "queue_name": {"-q", *_QUEUE_RESOURCES},
        "account": {"-A"},
        "time_reserved": {"h_rt"},
        **{field: {"-pe"} for field in ("num_nodes", "mpi_processes_per_node", "cpus_per_process")},
        "gpus_per_node": {names.gpu or ""},
        "memory": {names.memory},
        "include_nodes": set(_HOST_RESOURCES),
        "notify_email": {"-m", "-M"},
    }
    return [field for field, own in options_by_field.items() if given & own]


def _sort_out(pasted: Sequence[QsubOption], replaced: set[str]) -> tuple[list[QsubOption], list[str]]:
    """Return the options that stay as they are, and the hard requests for resources. Soft ones clash with no field."""
    kept = []
    resources = []
    hard = True
    scope = "global"
    for option in pasted:
        if option.flag in ("-hard", "-soft"):
            hard = option.flag == "-hard"
        elif option.flag == "-scope":
            scope = option.value
        binding = hard and scope == "global"
        if option.flag == "-l" and binding:
            resources += re.findall(r"[^,\s]+", option.value)
        elif option.flag not in replaced or (option.flag == "-q" and not binding):
            kept.append(option)
    return kept, resources


def _slots(wanted: ResourceSpec, pasted: Sequence[QsubOption], names: SiteNames) -> tuple[str | None, str, int]:
    """Return the parallel environment, if any, the slots to ask of it, and how many are sure to be on one node."""
    total = wanted.nodes * wanted.cpus_per_node
    requests = [option.values for option in pasted if option.flag == "-pe"]
    if not requests:
        environment = names.many_nodes if wanted.nodes > 1 else names.one_node
        return environment if total > 1 else None, str(total), wanted.cpus_per_node
    environment, slots = requests[-1]
    if sets_cpus(wanted):
        return environment, str(total), wanted.cpus_per_node
    least = whole_number(slots.partition("-")[0]) or 1
    nodes = 1 if environment == names.one_node else wanted.num_nodes
    return environment, slots, max(least // nodes, 1) if nodes else 1


def _tagged_names(pasted: Sequence[QsubOption]) -> list[str]:
    """Return a pattern for each name in -hold_jid. A job of ours has a tag behind its name, so the name misses it."""
    names = (name for option in pasted if option.flag == "-hold_jid" for name in option.value.split(","))
    return [name + _ANY_TAG for name in names if name and not name[0].isdigit() and name.upper() != "NONE"]


def _resource_list(wanted: ResourceSpec, pasted: Sequence[str], slots_per_node: int, names: SiteNames) -> str:
    """Return the value of -l: the pasted hard requests, less those that a field replaces, and then the fields."""
    requests = {request.partition("=")[0]: request for request in pasted}
    hosts = "|".join(wanted.include_nodes)
    if wanted.exclude_nodes and not hosts:
        allowed = (f"({requests[name].partition('=')[2]})&" for name in _HOST_RESOURCES if name in requests)
        hosts = f"{''.join(allowed)}!({'|'.join(wanted.exclude_nodes)})"
    for name in (*(_HOST_RESOURCES if hosts else ()), *(_QUEUE_RESOURCES if wanted.queue_name else ())):
        requests.pop(name, None)
    ours = {
        "h_rt": wanted.time_reserved,
        names.memory: _memory_per_slot(wanted, slots_per_node),
        names.gpu or "": wanted.gpus_per_node,
        "hostname": hosts,
    }
    requests |= {name: f"{name}={value}" for name, value in ours.items() if value}
    return ",".join(requests.values())


def _memory_per_slot(wanted: ResourceSpec, slots_per_node: int) -> str | None:
    """Return a slot's share. It is rounded down, as a job that asks for all of a host would otherwise never start."""
    if not wanted.memory:
        return f"{wanted.memory_per_cpu}M" if wanted.memory_per_cpu else None
    megabytes, rest = divmod(wanted.memory, slots_per_node)
    return f"{max(wanted.memory * 1024 // slots_per_node, 1)}K" if rest else f"{megabytes}M"


def _native_path(path: str) -> str:
    """Return the path as qsub reads it. It gets a colon in front, as what stands before a colon would be a host."""
    return ":" + render(path, {part: f"${name}" for name, part in PATH_VARIABLES.items()})
