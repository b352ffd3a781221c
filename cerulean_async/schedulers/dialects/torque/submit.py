"""The options of Torque's qsub: a job's fields merged with the caller's own options. The fields win."""

import math
import posixpath

from cerulean_async.jobs import ResourceSpec
from cerulean_async.schedulers.dialects import (
    WHOLE,
    JobId,
    Placeholder,
    Submission,
    pbs_family,
    qsub_family,
    render,
    sets_cpus,
    used_in,
    whole_number,
)
from cerulean_async.schedulers.dialects.torque import options


def qsub_words(submission: Submission) -> tuple[str, ...]:
    """Return all of qsub's options. The last of a kind holds, so ours come last, and repeat what they must keep."""
    wanted = submission.resources
    pasted = options.parse(wanted.options)
    pasted_nodes = _pasted_nodes(wanted, pbs_family.resources_in(pasted))
    if _needs_nodes(wanted, pasted_nodes) and "nodes" not in pbs_family.resources_in(pasted):
        # Torque would add them to the cores of our nodes.
        pasted = list(pbs_family.without_resources(options.CORE_COUNTS, pasted))
    if wanted.memory_per_cpu:
        pasted = list(pbs_family.without_resources(["mem"], pasted))
    if wanted.hold:
        pasted.append(qsub_family.QsubOption("-h"))
    ours = {
        "-N": qsub_family.plain_name(submission.name),
        "-d": submission.folder,
        "-S": "/bin/bash",
        "-r": "y" if wanted.rerunnable else "n",
        "-o": _native_path(submission.stdout),
        "-e": _native_path(submission.stderr),
        "-j": "oe" if submission.stdout == submission.stderr else None,
        "-q": wanted.queue_name,
        "-A": wanted.account,
        "-l": _resource_list(wanted, pasted_nodes),
        "-m": pbs_family.mail_events(wanted, qsub_family.last_values(pasted)),
        "-M": wanted.notify_email,
        "-t": submission.index_range,
        "-W": pbs_family.depend_attribute(_dependencies(submission), pasted),
    }
    return qsub_family.words_of([*pasted, *qsub_family.options_from(ours)])


def _native_path(path: str) -> str:
    if Placeholder.NUMBER in used_in(path):  # Only the name that Torque gives a file in a folder has the bare number.
        path = f"{posixpath.dirname(path)}/"
    return render(path, {Placeholder.OWN_ID: "${PBS_JOBID}", Placeholder.INDEX: "${PBS_ARRAYID}"})


def _dependencies(submission: Submission) -> list[tuple[str, JobId]]:
    kinds = (("afterok", submission.after), ("afterany", submission.behind))
    return [(f"{kind}array" if job.index == WHOLE else kind, job) for kind, jobs in kinds for job in jobs]


def _pasted_nodes(wanted: ResourceSpec, resources: dict[str, str]) -> str | None:
    """Return the pasted `nodes`, or a pasted count of cores in that form."""
    cores = whole_number(resources.get("procs") or resources.get("ncpus"))
    if "nodes" in resources or not cores:
        return resources.get("nodes")
    return f"{wanted.nodes}:ppn={math.ceil(cores / wanted.nodes)}"


def _needs_nodes(wanted: ResourceSpec, pasted_nodes: str | None) -> bool:
    """Whether the fields ask for anything that only a `nodes` of ours can say."""
    sets_cores = sets_cpus(wanted) if pasted_nodes else wanted.cpus_per_node > 1
    return bool(wanted.num_nodes or sets_cores or wanted.gpus_per_node or wanted.include_nodes)


def _resource_list(wanted: ResourceSpec, pasted_nodes: str | None) -> str:
    """Return the value of -l. Commas part resources, and colons a node's properties; Torque misreads any mix-up."""
    resources = []
    if wanted.time_reserved:
        resources.append(pbs_family.walltime(wanted.time_reserved))
    groups = _node_groups(wanted, pasted_nodes)
    if _needs_nodes(wanted, pasted_nodes):
        resources.append("nodes=" + "+".join(":".join(group) for group in groups))
    if wanted.memory:
        resources.append(f"mem={wanted.memory * options.node_count(groups)}mb")  # Torque counts it for the whole job.
    if wanted.memory_per_cpu:
        resources.append(f"pmem={wanted.memory_per_cpu}mb")
    return ",".join(resources)


def _node_groups(wanted: ResourceSpec, pasted_nodes: str | None) -> list[list[str]]:
    """Return the parts of `nodes`. A field replaces only the count that it stands for, and properties stay."""
    groups = options.split_nodes(pasted_nodes or "1")
    properties = groups[0][1:]
    if wanted.include_nodes:  # Torque offers no choice among hosts, so the job gets the first ones.
        hosts = wanted.include_nodes[: wanted.num_nodes or options.node_count(groups)]
        groups = [[host, *properties] for host in hosts]
    elif wanted.num_nodes and wanted.num_nodes != options.node_count(groups):
        groups = [[str(wanted.num_nodes), *properties]]
    counts = {
        "ppn": wanted.cpus_per_node if sets_cpus(wanted) or not pasted_nodes else None,
        "gpus": wanted.gpus_per_node,
    }
    ours = [f"{name}={count}" for name, count in counts.items() if count]
    return [[head, *ours, *(item for item in rest if not counts.get(item.partition("=")[0]))] for head, *rest in groups]
