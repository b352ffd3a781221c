"""Asking HTCondor about its pool, which stands for the queue that it does not have."""

import re
from collections.abc import Sequence

from cerulean_async.jobs import QueueInfo
from cerulean_async.schedulers.dialects import Reply

# A partitionable slot shows what is left of it, so the slots add up to the machines. But backfill slots repeat them.
_SLOTS = "condor_status -constraint 'BackfillSlot =!= true' -af State Cpus 'GPUs ?: 0'"
_TOTALS = re.compile(r"^Total for (?:query|all users): .* (\d+) idle, \d+ running, (\d+) held", re.MULTILINE)


def commands() -> list[str]:
    return [
        "condor_config_val COLLECTOR_HOST",
        f"set -o pipefail; {_SLOTS} | LC_ALL=C sort | uniq -c && echo end",
        "condor_q -allusers -totals",
    ]


#       3 Claimed 1 0
#       1 Unclaimed 13 2
# end
def parse(replies: Sequence[Reply]) -> list[QueueInfo]:
    collectors, status, condor_q = replies
    status.check_usage("condor_status")
    *lines, last = status.checked("condor_status").removesuffix("\n").split("\n")
    if last != "end":
        raise status.unusable("condor_status")
    cpus = idle_cpus = gpus = 0
    for line in lines:
        if not (slots := re.fullmatch(r" *(\d+) (\w+) (\d+)(?:\.0)? (\d+)(?:\.0)?", line)):
            raise status.unusable("condor_status")
        count = int(slots[1])
        cpus += count * int(slots[3])
        gpus += count * int(slots[4])
        if slots[2] == "Unclaimed":
            idle_cpus += count * int(slots[3])
    totals = None if condor_q.exit_code else _TOTALS.search(condor_q.stdout)
    return [
        QueueInfo(
            name=min(re.split(r"[\s,]+", collectors.checked("condor_config_val").strip())),
            up=True if totals and cpus else None,  # A pool may start its machines only when jobs wait.
            default=True,
            cpus=cpus,
            idle_cpus=idle_cpus,
            gpus=gpus,
            waiting_jobs=int(totals[1]) + int(totals[2]) if totals else None,
        )
    ]
