"""Asking Torque for its queues, by qstat, for the server's defaults, by qmgr, and for the nodes, by pbsnodes."""

import re
from collections.abc import Mapping, Sequence

from cerulean_async.jobs import QueueInfo
from cerulean_async.schedulers.dialects import Reply, parse_indices, whole_number
from cerulean_async.schedulers.dialects.pbs_family import Node, megabytes, parse_queues, settings_in


def commands() -> list[str]:
    return ["qstat -Q -f", "qmgr -c 'list server'", "pbsnodes -x"]


def parse(replies: Sequence[Reply]) -> list[QueueInfo]:
    qstat, qmgr, pbsnodes = replies
    server = settings_in(qmgr.stdout) if not qmgr.exit_code and qmgr.stdout.startswith("Server ") else None
    nodes = _parse_nodes(pbsnodes)
    return parse_queues(qstat, server, lambda _, queue: _nodes_of(queue, nodes))


def _nodes_of(queue: Mapping[str, str], nodes: list[Node] | None) -> list[Node] | None:
    """A routing queue has no nodes. Maui and Moab can read `acl_hosts` as a list of nodes, and pbs_sched does not."""
    names_hosts = "acl_hosts" in queue and queue.get("acl_host_enable") != "True"
    if nodes is None or names_hosts or queue.get("queue_type") != "Execution":
        return None
    needed = set(re.findall(r"[^:]+", queue.get("resources_default.neednodes", "")))
    return [node for node in nodes if needed <= node.properties] or None


# <Data><Node><name>vm</name><state>free</state><np>16</np><properties>a,b</properties><jobs>0-1/167.vm</jobs></Node>
def _parse_nodes(pbsnodes: Reply) -> list[Node] | None:
    """The XML is not parsed as such, as an operator's note in it is not escaped."""
    if pbsnodes.exit_code or not pbsnodes.stdout.rstrip().endswith("</Data>"):
        return None
    try:
        return [_parse_node(text) for text in pbsnodes.stdout.split("<Node>")[1:]]
    except (KeyError, ValueError):
        return None


def _parse_node(text: str) -> Node:
    node = dict(re.findall(r"<(\w+)>([^<]*)</\1>", text))
    cpus = int(node["np"])
    # Each job has its CPUs in front of it, as in `0,2-3/167.vm,1/168.vm`.
    lists = re.findall(r"([0-9][0-9,-]*)/[^,]*", node.get("jobs", ""))
    used = {cpu for each in lists for cpu in parse_indices(each)}
    physical = re.search(r"(?:^|,)physmem=(\w+)", node.get("status", ""))
    return Node(
        properties=frozenset([node["name"], *node.get("properties", "").split(",")]),
        cpus=cpus,
        idle_cpus=max(cpus - len(used), 0) if node["state"] == "free" else 0,
        gpus=whole_number(node.get("gpus")) or 0,
        memory=megabytes(physical[1]) if physical else None,
    )
