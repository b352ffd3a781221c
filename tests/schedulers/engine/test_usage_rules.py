"""Tables of a job's lines, and the usage that they come to."""

import pytest

from cerulean_async import JobUsage
from cerulean_async.schedulers.dialects import HistoryQuery, JobId, Reply
from cerulean_async.schedulers.dialects.slurm import accounts
from cerulean_async.schedulers.engine.record.events import parse_events
from cerulean_async.schedulers.engine.status.usage import usage_of

BEGUN = "start 1000 node 1; launched 1000 77 2 1 - batch"
FINISHED = "exit 1100 0 -; used 1100 10000 15000 0 - 0 0; peak 1100 204800"
ENDED_AT = 1100

CASES = {
    "it never began": ("start 1000 node 1; failed 1000 no folder", None),
    "a plain run": (f"{BEGUN}; {FINISHED}", (150, 100, 200, 0.75)),
    "processes together": (f"{BEGUN}; sample 1050 5000 7000 409600 - 0 0; {FINISHED}", (150, 100, 400, 0.75)),
    "no perl and no sample": (f"{BEGUN}; exit 1000 0 -; used 1000 10 4 0 - 0 0", (0.04, 0.1, None, 0.2)),
    "no /proc": (f"{BEGUN}; exit 1100 0 -; used 1100 10000 - 0 - 0 0", (None, 100, None, None)),
    "the first release": ("start 1000 node 1; launched 1000; exit 1060 0 -", (None, 60, None, None)),
    "two legs": (
        f"{BEGUN}; requeue 1050 75; used 1050 5000 3000 0 - 0 0; peak 1050 307200; {BEGUN}; {FINISHED}",
        (180, 150, 300, 0.6),
    ),
    "killed soon after a sample": (f"{BEGUN}; sample 1095 9500 9000 102400 - 0 0", (90, 100, 100, 0.45)),
    "killed after a long rest": (f"{BEGUN}; sample 1050 5000 4000 102400 - 0 0", (40, 100, 100, 0.2)),
    "killed before samples could keep up": (
        f"{BEGUN.replace('1000', '1095')}; sample 1096 100 100 102400 - 0 0",
        (None, 5, None, None),
    ),
    "killed with no sample": (BEGUN, (None, 100, None, None)),
    "its shell was killed first": (
        f"{BEGUN}; sample 1050 5000 4000 102400 - 0 0; exit 1100 143 TERM; used 1100 10000 2 0 - 0 0",
        (40, 100, 100, 0.2),
    ),
    "orphans": (f"{BEGUN}; sample 1050 5000 100 0 - 3000 100; {FINISHED}", (180, 100, 200, 0.9)),
    "orphans that may have used much more": (
        f"{BEGUN}; sample 1050 5000 100 0 - 3000 4000; {FINISHED}",
        (None, 100, 200, None),
    ),
    "other nodes": (f"start 1000 node 1; launched 1000 77 2 2 - batch; {FINISHED}", (None, 100, None, None)),
    "other nodes, in the accounts": (
        f"start 1000 node 1; launched 1000 77 2 2 - batch; {FINISHED}; accounted 1101 190.5",
        (190.5, 100, None, 0.953),
    ),
    "steps that were never seen": (f"{BEGUN}; sample 1001 100 1 5000 unseen 0 0; {FINISHED}", (None, 100, None, None)),
    "steps on this node": (f"{BEGUN}; sample 1001 100 1 409600 steps 0 0; {FINISHED}", (None, 100, 400, None)),
}


@pytest.mark.parametrize(("lines", "expected"), CASES.values(), ids=list(CASES))
def test_a_figure_is_whole_or_none(lines, expected):
    events = parse_events([f"{line} ." for line in lines.split("; ")], "/f")
    names = ("cpu_time", "wall_time", "peak_memory", "cpu_efficiency")
    assert not events.damaged
    assert usage_of(events, ENDED_AT) == (expected and JobUsage(**dict(zip(names, expected, strict=True))))


def test_slurms_accounts_count_only_when_every_run_of_this_very_job_is_in_them():
    folder = f"/state/jobs/{'a' * 20}"
    answer = f"""\
1|COMPLETED|59:00|/an/older/job
1|REQUEUED|01:02.500|{folder}
1.batch|CANCELLED|00:00.500|
1|CANCELLED by 1001|1-00:00:00|{folder}
2_7|FAILED|01:00:00|{folder}
3|REQUEUED|01:02.500|{folder}
4|RUNNING|00:00:00|{folder}
5|NODE_FAIL|00:00:00|{folder}
5|COMPLETED|00:01.000|{folder}
"""
    jobs = [JobId("1"), JobId("2", 7), JobId("3"), JobId("4"), JobId("5"), JobId("6")]
    found = accounts.parse([Reply(0, answer, "")], [HistoryQuery(job, folder) for job in jobs])
    assert found == {JobId("1"): 86_462.5, JobId("2", 7): 3600}
