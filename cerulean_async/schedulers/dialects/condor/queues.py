"""Asking HTCondor about its pool, which stands for the queue that it does not have."""

import re
from collections.abc import Sequence

from cerulean_async.jobs import QueueInfo
from cerulean_async.schedulers.dialects import Reply, whole_number

# A partitionable slot shows what is left of it, so the slots add up to the machines. But backfill slots repeat them.
# TotalSlotMemory is the whole of a slot, whatever is left of it.
_SLOTS = "condor_status -constraint 'BackfillSlot =!= true' -af State Cpus 'GPUs ?: 0' TotalSlotMemory"
_TOTALS = re.compile(r"^Total for (?:query|all users): .* (\d+) idle, \d+ running, (\d+) held", re.MULTILINE)


def commands() -> list[str]:
    return [
        "condor_config_val COLLECTOR_HOST",
        f"set -o pipefail; {_SLOTS} | LC_ALL=C sort | uniq -c && echo end",
        "condor_q -allusers -totals",
        "condor_config_val FLOCK_TO",
    ]


#       3 Claimed 1 0 128
#       1 Unclaimed 13 2 16384
# end
def parse(replies: Sequence[Reply]) -> list[QueueInfo]:
    collectors, status, condor_q, other_pools = replies
    status.check_usage("condor_status")
    *lines, last = status.checked("condor_status").removesuffix("\n").split("\n")
    if last != "end":
        raise status.unusable("condor_status")
    cpus = idle_cpus = gpus = 0
    sizes = []
    for line in lines:
        if not (slots := re.fullmatch(r" *(\d+) (\w+) (\d+)(?:\.0)? (\d+)(?:\.0)? (\S+)", line)):
            raise status.unusable("condor_status")
        count = int(slots[1])
        cpus += count * int(slots[3])
        gpus += count * int(slots[4])
        sizes.append(whole_number(slots[5].removesuffix(".0")))
        if slots[2] == "Unclaimed":
            idle_cpus += count * int(slots[3])
    totals = None if condor_q.exit_code else _TOTALS.search(condor_q.stdout)
    # A job that flocks may find a larger slot in another pool.
    all_known = None not in sizes and not other_pools.stdout.strip()
    return [
        QueueInfo(
            name=min(re.split(r"[\s,]+", collectors.checked("condor_config_val").strip())),
            up=True if totals and cpus else None,  # A pool may start its machines only when jobs wait.
            default=True,
            max_memory=max(filter(None, sizes), default=None) if all_known else None,
            cpus=cpus,
            idle_cpus=idle_cpus,
            gpus=gpus,
            waiting_jobs=int(totals[1]) + int(totals[2]) if totals else None,
        )
    ]
