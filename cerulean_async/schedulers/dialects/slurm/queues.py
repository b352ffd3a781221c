"""Asking Slurm for its partitions, by sinfo, and for how many jobs wait in each, by squeue."""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

from cerulean_async.jobs import QueueInfo
from cerulean_async.schedulers.dialects import Reply, parse_clock_time
from cerulean_async.schedulers.dialects.slurm import memory

# Jobs are counted on the cluster, as there may be a million. With -r, each task of an array has a line.
_COUNT = """awk '{ count[$0]++ } END { for (names in count) print count[names], names; print "end" }'"""
_HEADER = re.compile(r"^PARTITION\|.*\n", re.MULTILINE)
_LINE = re.compile(r"([^|]+?)(\*?)\|([^|]*)\|([^|]*)\|(\d+)\|\d+/(\d+)/\d+/(\d+)\|(.*)")
_IS_UP = {"up": True, "down": False, "drain": False, "inact": False, "inactive": False}
_MULTIPLES = {"": 1, "K": 2**10, "M": 2**20}


class _Nodes(NamedTuple):
    """One line of sinfo: those nodes of a partition that have the same generic resources."""

    partition: str
    default_mark: str
    state: str
    time_limit: str
    how_many: str
    idle_cpus: str
    cpus: str
    resources: str


def commands() -> list[str]:
    return [
        "unset \"${!SINFO_@}\"; sinfo $cr_cluster -o '%P|%a|%l|%D|%C|%G'",
        f"set -o pipefail; squeue $cr_cluster --all -h -r -t pending -o %P | {_COUNT}",
        memory.COMMAND,
    ]


# PARTITION|AVAIL|TIMELIMIT|NODES|CPUS(A/I/O/T)|GRES
# batch*|up|infinite|2|1/31/0/32|gpu:2
def parse(replies: Sequence[Reply]) -> list[QueueInfo]:
    sinfo, squeue, scontrol = replies
    sinfo.check_usage("sinfo")
    header = _HEADER.search(sinfo.checked("sinfo"))
    if not header or not sinfo.stdout.endswith("\n"):
        raise sinfo.unusable("sinfo")
    partitions = collections.defaultdict(list)
    for line in sinfo.stdout[header.end() :].splitlines():
        if not (match := _LINE.fullmatch(line)):
            raise sinfo.unusable("sinfo")
        partitions[match[1]].append(_Nodes(*match.groups()))
    waiting = _waiting_jobs(squeue)
    max_memory = memory.parse(scontrol)
    return [
        _queue(groups, max_memory.get(name), None if waiting is None else waiting[name])
        for name, groups in partitions.items()
    ]


def _queue(groups: Sequence[_Nodes], max_memory: int | None, waiting_jobs: int | None) -> QueueInfo:
    first = groups[0]
    return QueueInfo(
        name=first.partition,
        up=_IS_UP.get(first.state),
        default=bool(first.default_mark),
        max_time=parse_clock_time(first.time_limit),
        max_memory=max_memory,
        cpus=sum(int(nodes.cpus) for nodes in groups),
        idle_cpus=sum(int(nodes.idle_cpus) for nodes in groups),
        gpus=sum(int(nodes.how_many) * _gpus_per_node(nodes.resources) for nodes in groups),
        waiting_jobs=waiting_jobs,
    )


def _gpus_per_node(resources: str) -> int:
    """Count the GPUs in a list such as `gpu:a100:4(S:0,1),gpu:v100:2,mps:200`. One without a count is one."""
    total = 0
    for resource in re.sub(r"\([^)]*\)", "", resources).split(","):
        name, *details = resource.strip().split(":")
        if name == "gpu":
            count = re.fullmatch(r"(\d+)([KM]?)", details[-1]) if details else None
            total += int(count[1]) * _MULTIPLES[count[2]] if count else 1
    return total


# 12 batch
# 1 batch,short
# end
def _waiting_jobs(squeue: Reply) -> collections.Counter[str] | None:
    """A job that may run in several partitions counts in each."""
    if squeue.exit_code or not squeue.stdout.endswith("end\n"):
        return None
    waiting: collections.Counter[str] = collections.Counter()
    for count, names in re.findall(r"^(\d+) (\S+)$", squeue.stdout, re.MULTILINE):
        waiting.update(dict.fromkeys(names.split(","), int(count)))
    return waiting
