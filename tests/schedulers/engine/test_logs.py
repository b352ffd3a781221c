"""Putting the logs of several hosts together, in Python for clients and in awk for a job that waits for its parent."""

import subprocess

import pytest

from cerulean_async import Outcome
from cerulean_async.files.refresh import refresh_script
from cerulean_async.schedulers.engine.record.events import parse_events
from cerulean_async.schedulers.engine.record.format import Header, parse_notes, parse_record
from cerulean_async.schedulers.shell import shell_code

HEADER = f"cerulean-record 2 login1/0 {Header(key='k', fingerprint='f', count=2).to_json()}"
BEGUN = ["start 9 node 1 .", "opened 9 .", "launched 9 ."]
SUCCEEDED = [*BEGUN, "exit 9 0 - ."]

# The runs' logs, a note from the second login node, the ending that then holds, and what a child makes of it.
CASES = {
    "no note": ([SUCCEEDED], None, None, "met"),
    "note on another task": ([SUCCEEDED], "1 4 end 5 TIMEOUT {} .", None, "met"),
    "report": ([SUCCEEDED], "0 4 end 5 TIMEOUT {} .", Outcome.TIMEOUT, "failed"),
    "report, then a late receipt": ([SUCCEEDED], "0 3 end 5 TIMEOUT {} .", Outcome.TIMEOUT, "failed"),
    "failure without a receipt": ([BEGUN], "0 3 end 5 FAILED {} .", Outcome.FAILED, "failed"),
    "the same, then a late receipt": ([SUCCEEDED], "0 3 end 5 FAILED {} .", None, "met"),
    "never started": ([[]], "0 0 end 5 START_FAILURE {} .", Outcome.START_FAILURE, "failed"),
    "the same, but it had": ([SUCCEEDED], "0 0 end 5 START_FAILURE {} .", None, "met"),
    "ending of an earlier run": ([BEGUN, SUCCEEDED], "0 3 end 5 NODE_FAILURE {} .", None, "met"),
    "receipt of an earlier run": ([SUCCEEDED, BEGUN], None, None, "pending"),
    "torn note": ([SUCCEEDED], "0 4 end 5 TIMEOUT {", None, "met"),
    "cancel": ([BEGUN], "0 3 cancel 5 .", None, "stopped"),
    "withdrawn": ([], "0 0 withdrawn 5 .", None, "failed"),
}


@pytest.mark.parametrize(("runs", "note", "outcome", "state"), CASES.values(), ids=list(CASES))
def test_a_note_counts_from_the_line_that_its_writer_had_seen(tmp_path, runs, note, outcome, state):
    second_log = ["cerulean-record 2 login2/0", *filter(None, [note])]
    files = {"parent/record": [HEADER], "parent/record.2": second_log, "child/parents": ["parent 0 77"]}
    files |= {f"parent/0.events{suffix}": lines for suffix, lines in zip(["", ".2"], runs, strict=False)}
    for name, lines in files.items():
        (tmp_path / "jobs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "jobs" / name).write_text("".join(f"{line}\n" for line in lines))
    script = f"{refresh_script()}{shell_code('job/parents.sh')}cr_root=$PWD cr_tag=child; cr_unmet_parents"

    unmet = subprocess.run(["bash", "-c", script], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    events = parse_events([line for lines in runs for line in lines], "/f", parse_notes(second_log).get(0, ()))

    assert (events.ending and events.ending.outcome) is outcome
    assert unmet == ("" if state == "met" else f"{state} parent 77\n")


@pytest.mark.parametrize(("job_lines", "returned_first"), [(3, False), (4, True)])
def test_a_cancel_is_before_or_after_the_receipt_whatever_the_clocks_say(job_lines, returned_first):
    events = parse_events(SUCCEEDED, "/f", parse_notes([f"0 {job_lines} cancel 5 ."])[0])

    assert (events.cancelled_at, events.returned_before_cancel) == (5, returned_first)


@pytest.mark.parametrize("order", [1, -1])
def test_finding_a_task_voids_the_earlier_misses_of_every_host(order):
    logs = [["missed 10 login1 0+0 0,1 .", "missed 30 login1 0+1 0 ."], ["found 0 ."]][::order]

    record = parse_record("tag", [HEADER, *logs[0], *logs[1]], "/f")

    assert {task: [miss.at for miss in misses] for task, misses in record.misses.items()} == {0: [30], 1: [10]}


def test_the_job_belongs_to_the_host_whose_attempt_did_not_fail():
    first = ["attempt 1 70 login1 5 .", "unsettled .", "attempt 9 79 login1 6 ."]
    second = ["cerulean-record 2 login2/0", "attempt 4 74 login2 5 .", "unsettled ."]

    record = parse_record("tag", [HEADER, *first, *second], "/f", owner=["77"])

    assert (record.host, record.submitted_at) == ("login1", 9)
