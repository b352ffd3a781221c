"""Asking sacct for the CPU time of jobs whose steps ran out of their own sight."""

import collections
import re
from collections.abc import Sequence

from cerulean_async.schedulers.dialects import HistoryQuery, JobId, Reply, in_chunks, parse_clock_time, tag_in

_RUN = re.compile(r"^(\d+)(?:_(\d+)|\+\d+)?\|(\w+)[^|\n]*\|([0-9:-]+)(\.\d+)?\|(.*)$", re.MULTILINE)
# With one of these, the sum is final. A node that failed has reported nothing.
_ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY", "PREEMPTED")


def commands(queries: Sequence[HistoryQuery]) -> list[str]:
    """Return sacct for every run of the jobs. It adds up a run's steps only if it lists them too."""
    return [
        f"cr_bounded sacct $cr_cluster -nPD -j {','.join(numbers)} -o JobID,State,TotalCPU,WorkDir"
        for numbers in in_chunks(query.job.number for query in queries)
    ]


# 12_3|REQUEUED|01:02.500|/home/me/.cerulean/v1/slurm-alpha/jobs/acfed1c3a2660b7d91ee
# 12_3.batch|CANCELLED|00:00.500|
def parse(replies: Sequence[Reply], queries: Sequence[HistoryQuery]) -> dict[JobId, float]:
    """Return the seconds of each job whose runs are all in the accounts. Those of an older job with its id are not."""
    tags = {query.job: tag_in(query.folder or "") for query in queries}
    runs = collections.defaultdict(list)
    for reply in replies:
        for number, index, state, whole, fraction, folder in _RUN.findall(reply.checked("sacct")):
            job = JobId(number, int(index) if index else None)
            if tags.get(job) == tag_in(folder):
                runs[job].append((state, (parse_clock_time(whole, bare="slurm") or 0) + float(fraction or 0)))
    return {
        job: round(sum(seconds for _, seconds in each), 2)
        for job, each in runs.items()
        if each[-1][0] in _ENDED and all(state in (*_ENDED, "REQUEUED") for state, _ in each)
    }
