"""Asking Grid Engine for its queues. It lists one instance of a queue for each host, and those are added up here."""

import collections
import fnmatch
import re
from collections.abc import Sequence
from typing import NamedTuple

from cerulean_async.jobs import QueueInfo
from cerulean_async.schedulers.dialects import Reply, parse_clock_time, parse_indices
from cerulean_async.schedulers.dialects.gridengine import memory
from cerulean_async.schedulers.dialects.gridengine.qstat import requested_queue

# With -s p, no running jobs are listed. Of the waiting ones, only a few lines each are sent.
_WANTED_LINES = "<(Queue-List|name|slots_total|state|resource|job_list|tasks|hard_req_queue)[ >]|^</job_info>"
_FULL = set("a")  # An instance in load alarm is only busy. In any other state it takes no jobs.


class _Instance(NamedTuple):
    up: bool
    max_time: int | None
    slots: int
    free_slots: int | None


def commands() -> list[str]:
    return [
        f"set -o pipefail; qstat -xml -F h_rt,slots -r -s p -u '*' | LC_ALL=C grep -aE '{_WANTED_LINES}'",
        memory.COMMAND,
    ]


# <Queue-List> <name>all.q@n1</name> <slots_total>16</slots_total> <state>d</state>
#   <resource name="slots" type="qc">15</resource> <resource name="h_rt" type="qf">01:00:00</resource>
# <job_list state="pending"> <state>qw</state> <tasks>1-3:1</tasks> <hard_req_queue>all.q</hard_req_queue>
def parse(replies: Sequence[Reply], memory_resource: str) -> list[QueueInfo]:
    qstat, qconf = replies
    qstat.check_usage("qstat")
    if not qstat.checked("qstat").endswith("</job_info>\n"):
        raise qstat.unusable("qstat")
    hosts, *jobs = qstat.stdout.split("<job_list")
    queues = collections.defaultdict(list)
    try:
        for text in hosts.split("<Queue-List>")[1:]:
            (name,) = _values(text, "name")
            queues[name.partition("@")[0]].append(_parse_instance(text))
        waiting = _waiting_by_request(jobs)
    except ValueError:
        raise qstat.unusable("qstat") from None
    max_memory = memory.parse(qconf, memory_resource)
    return [_queue(name, instances, max_memory.get(name), waiting) for name, instances in queues.items()]


def _values(text: str, opening: str) -> list[str]:
    """Return the text of each element whose opening tag begins so."""
    return re.findall(rf"<{opening}(?: [^>]*)?>([^<]*)<", text)


def _parse_instance(text: str) -> _Instance:
    state = set("".join(_values(text, "state")))
    (slots,) = _values(text, "slots_total")
    # Unlike the queue's own count, this one allows for a limit on the host, which several queues may share.
    free = next((max(int(value.partition(".")[0]), 0) for value in _values(text, 'resource name="slots"')), None)
    limit = next(iter(_values(text, 'resource name="h_rt"')), None)
    return _Instance(state <= _FULL, parse_clock_time(limit), int(slots), 0 if state else free)


def _waiting_by_request(jobs: Sequence[str]) -> collections.Counter[tuple[str, ...]]:
    """Count the waiting tasks by the queues that they ask for. One that names none may go to any."""
    waiting: collections.Counter[tuple[str, ...]] = collections.Counter()
    for job in jobs:
        wanted = tuple(map(requested_queue, _values(job, "hard_req_queue"))) or ("*",)
        waiting[wanted] += sum(len(parse_indices(tasks)) for tasks in _values(job, "tasks")) or 1
    return waiting


def _queue(
    name: str, instances: Sequence[_Instance], max_memory: int | None, waiting: collections.Counter[tuple[str, ...]]
) -> QueueInfo:
    limits = [each.max_time for each in instances if each.max_time is not None]
    free = [each.free_slots for each in instances if each.free_slots is not None]
    return QueueInfo(
        name=name,
        up=any(each.up for each in instances),
        max_time=max(limits) if len(limits) == len(instances) else None,
        max_memory=max_memory,
        cpus=sum(each.slots for each in instances),
        idle_cpus=sum(free) if len(free) == len(instances) else None,
        waiting_jobs=sum(
            count for wanted, count in waiting.items() if any(fnmatch.fnmatchcase(name, each) for each in wanted)
        ),
    )
