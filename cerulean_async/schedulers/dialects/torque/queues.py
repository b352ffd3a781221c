"""Asking Torque for its queues, by qstat, for the server's defaults, by qmgr, and for the nodes, by pbsnodes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cerulean_async.jobs import QueueInfo
from cerulean_async.schedulers.dialects import Reply, parse_clock_time, parse_indices, whole_number

_WAITING_STATES = ("Transit", "Queued", "Held", "Waiting")
_MULTIPLES = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40, "p": 2**50}
_BYTES_IN_WORD = 8


class _Node(NamedTuple):
    properties: frozenset[str]
    cpus: int
    idle_cpus: int
    gpus: int
    memory: int | None


def commands() -> list[str]:
    return ["qstat -Q -f", "qmgr -c 'list server'", "pbsnodes -x"]


# Queue: short
#     state_count = Transit:0 Queued:0 Held:0 Waiting:0 Running:0 Exiting:0 Complete:0
#     resources_max.walltime = 00:01:00
#     enabled = True
def parse(replies: Sequence[Reply]) -> list[QueueInfo]:
    qstat, qmgr, pbsnodes = replies
    qstat.check_usage("qstat")
    # A long value goes on in the next line, behind a tab. An empty line ends each queue.
    *blocks, rest = qstat.checked("qstat").replace("\n\t", "").split("\n\n")
    names = [match[1] for block in blocks if (match := re.match(r"Queue: (\S+)", block))]
    if rest.strip() or not names or len(names) != len(blocks):
        raise qstat.unusable("qstat")
    server = _settings(qmgr.stdout) if not qmgr.exit_code and qmgr.stdout.startswith("Server ") else None
    nodes = _parse_nodes(pbsnodes)
    return [_queue(name, _settings(block), server, nodes) for name, block in zip(names, blocks, strict=True)]


def _settings(text: str) -> dict[str, str]:
    return dict(re.findall(r"^\s+(\S+) = (.*?) *$", text, re.MULTILINE))


def _queue(name: str, queue: dict[str, str], server: dict[str, str] | None, nodes: list[_Node] | None) -> QueueInfo:
    counts = dict(re.findall(r"(\w+):(\d+)", queue.get("state_count", "")))
    own_nodes = _nodes_of(queue, nodes)
    limits = (server or {}) | queue
    return QueueInfo(
        name=name,
        up=queue.get("enabled") == queue.get("started") == "True",
        default=None if server is None else server.get("default_queue") == name,
        max_time=parse_clock_time(limits.get("resources_max.walltime")),
        max_memory=_max_memory(_megabytes(limits.get("resources_max.mem")), own_nodes or []),
        cpus=None if own_nodes is None else sum(node.cpus for node in own_nodes),
        idle_cpus=None if own_nodes is None else sum(node.idle_cpus for node in own_nodes),
        gpus=None if own_nodes is None else sum(node.gpus for node in own_nodes),
        waiting_jobs=sum(int(counts.get(state, 0)) for state in _WAITING_STATES) if counts else None,
    )


def _max_memory(limit: int | None, nodes: list[_Node]) -> int | None:
    """A node that is down may not tell its memory, and may be the largest. Then only the limit is known."""
    sizes = [node.memory for node in nodes if node.memory]
    largest = max(sizes) if sizes and len(sizes) == len(nodes) else None
    return min(filter(None, [limit, largest]), default=None)


def _megabytes(text: str | None) -> int | None:
    """Return the whole megabytes in a size such as `4gb` or `512mw`. Without a unit, it is in bytes."""
    size = re.fullmatch(r"(\d{1,20})([kmgtp]?)([bw]?)", (text or "").lower())
    if not size:
        return None
    return int(size[1]) * _MULTIPLES[size[2]] * (_BYTES_IN_WORD if size[3] == "w" else 1) // 2**20


def _nodes_of(queue: dict[str, str], nodes: list[_Node] | None) -> list[_Node] | None:
    """A routing queue has no nodes. Maui and Moab can read `acl_hosts` as a list of nodes, and pbs_sched does not."""
    names_hosts = "acl_hosts" in queue and queue.get("acl_host_enable") != "True"
    if nodes is None or names_hosts or queue.get("queue_type") != "Execution":
        return None
    needed = set(re.findall(r"[^:]+", queue.get("resources_default.neednodes", "")))
    return [node for node in nodes if needed <= node.properties] or None


# <Data><Node><name>vm</name><state>free</state><np>16</np><properties>a,b</properties><jobs>0-1/167.vm</jobs></Node>
def _parse_nodes(pbsnodes: Reply) -> list[_Node] | None:
    """The XML is not parsed as such, as an operator's note in it is not escaped."""
    if pbsnodes.exit_code or not pbsnodes.stdout.rstrip().endswith("</Data>"):
        return None
    try:
        return [_parse_node(text) for text in pbsnodes.stdout.split("<Node>")[1:]]
    except (KeyError, ValueError):
        return None


def _parse_node(text: str) -> _Node:
    node = dict(re.findall(r"<(\w+)>([^<]*)</\1>", text))
    cpus = int(node["np"])
    # Each job has its CPUs in front of it, as in `0,2-3/167.vm,1/168.vm`.
    lists = re.findall(r"([0-9][0-9,-]*)/[^,]*", node.get("jobs", ""))
    used = {cpu for each in lists for cpu in parse_indices(each)}
    physical = re.search(r"(?:^|,)physmem=(\w+)", node.get("status", ""))
    return _Node(
        properties=frozenset([node["name"], *node.get("properties", "").split(",")]),
        cpus=cpus,
        idle_cpus=max(cpus - len(used), 0) if node["state"] == "free" else 0,
        gpus=whole_number(node.get("gpus")) or 0,
        memory=_megabytes(physical[1]) if physical else None,
    )
