"""What the command prints of jobs, errors and warnings. None of this needs a job."""

import logging
from datetime import UTC, datetime, timedelta

import attrs
import click
import pytest

from cerulean_async import (
    ConnectionLostError,
    DeadlineError,
    JobInfo,
    JobStatus,
    JobUsage,
    Outcome,
    SubmitUnsettledError,
)
from cerulean_async.cli import errors, event_loop, job_format, job_selection
from cerulean_async.errors import Message, key_hint

NOW = datetime(2030, 1, 1, tzinfo=UTC)
RUNNING = JobInfo(job_id="1", status=JobStatus.RUNNING, started_at=NOW - timedelta(seconds=3725), nodes=("n1", "n2"))
FAILED = JobInfo(job_id="2", status=JobStatus.DONE, outcome=Outcome.FAILED, exit_code=3, name="雪" * 20, reason="why")
WAITING = JobInfo(job_id="3", status=JobStatus.WAITING, reason="no\nroom \x1b[2J" + "long" * 30, time_reserved=90)


def lines_of(text):
    return click.unstyle(text).splitlines()


def test_a_table_for_a_pipe_has_each_job_in_full_on_one_line():
    _, running, failed, waiting = (
        line.split() for line in lines_of(job_format.table([RUNNING, FAILED, WAITING], NOW, None))
    )
    assert running == ["1", "-", "RUNNING", "1:02:05", "n1,n2"]
    assert failed == ["2", "雪" * 20, "FAILED", "exit", "code", "3"]
    assert waiting == ["3", "-", "WAITING", "no", "room", "\\x1b[2J" + "long" * 30]


def test_a_table_for_a_terminal_cuts_names_and_notes():
    _, failed, waiting = lines_of(job_format.table([FAILED, WAITING], NOW, 70))
    assert "雪" * 8 + " …  FAILED" in failed
    assert (len(waiting), waiting[-1]) == (70, "…")


def test_details_leave_out_what_is_not_known():
    assert lines_of(job_format.details(WAITING, NOW)) == [
        "Job         3",
        "State       WAITING",
        "Reason      no room \\x1b[2J" + "long" * 30,
        "Time limit  0:01:30",
    ]


def finished(outcome=Outcome.SUCCEEDED, nodes=("n1",), **usage):
    """A job that was given 400 s and 400 MB."""
    fields = {"time_reserved": 400, "memory": 400, "queue_name": "short", "submitted_at": NOW, "nodes": nodes}
    return JobInfo(job_id="4", status=JobStatus.DONE, outcome=outcome, usage=JobUsage(**usage), **fields)


def test_queue_usage_and_expected_start_are_shown_where_there_is_room():
    job = finished(wall_time=300, cpu_time=450, cpu_efficiency=0.75, peak_memory=120)
    waiting = attrs.evolve(WAITING, reason="Priority", expected_start=NOW)
    expected = {"Queue       short", "Memory used 120M", "CPU time    0:07:30 (75% of its CPUs)", "Time        0:05:00"}
    assert expected <= set(lines_of(job_format.details(job, NOW)))
    assert f"Expected    {NOW.astimezone():%Y-%m-%d %H:%M}" in job_format.details(waiting, NOW)
    _, first, second = lines_of(job_format.table([job, waiting], NOW, None))
    assert first.split()[-4:] == ["0:05:00", "short", "75%", "120M"]
    assert second.endswith(f"Priority, expected {NOW.astimezone():%b %d %H:%M}")
    narrow = lines_of(job_format.table([job, waiting], NOW, 62))
    assert narrow[0].split() == ["JOB", "NAME", "STATE", "TIME", "QUEUE", "MEMORY", "NOTE"]
    assert max(map(len, narrow)) == 62


@pytest.mark.parametrize(
    ("job", "used"),
    [
        (finished(wall_time=99.9, peak_memory=1), "24% of its time, <1% of its memory"),
        (finished(wall_time=100, cpu_time=80, cpu_efficiency=0.2), "20% of its CPUs"),
        (finished(wall_time=100, cpu_time=0.01, cpu_efficiency=0), "<1% of its CPUs"),
        (finished(nodes=("n1", "n2"), peak_memory=160), "20% of its memory"),
        (finished(wall_time=100, peak_memory=100, cpu_time=100, cpu_efficiency=0.25), None),
        (finished(wall_time=100, cpu_time=10, cpu_efficiency=0.1), None),  # It had only one CPU.
        (finished(Outcome.FAILED, wall_time=1), None),
        (finished(), None),
    ],
)
def test_a_success_that_used_under_a_quarter_gets_a_line(job, used):
    notes = [line for line in lines_of(job_format.details(job, NOW)) if line.startswith("Note")]
    assert notes == ([f"Note        It used {used}. Asking for less may shorten the wait."] if used else [])


def test_a_cluster_whose_clock_is_ahead_gives_no_negative_time():
    assert "Time        0:00:00" in lines_of(job_format.details(RUNNING, NOW - timedelta(days=1)))


def test_hints_are_put_in_the_terms_of_the_shell_and_other_text_is_left_alone():
    error = SubmitUnsettledError(Message("sbatch said key='x'; submit it again with ", key_hint("k")), "k")
    assert errors.explain(error) == "sbatch said key='x'; submit it again with --key 'k'"


def test_each_kind_of_warning_is_repeated_only_after_five_minutes(capsys):
    printer = event_loop._WarningPrinter()
    for seconds, cause in [
        (0, ConnectionLostError("cut")),
        (1, ConnectionLostError("refused")),
        (2, DeadlineError("slow")),
        (3, "full"),
        (4, "full"),
        (301, ConnectionLostError("refused again")),
    ]:
        printer.emit(logging.makeLogRecord({"msg": "%s", "args": (cause,), "created": seconds}))
    shown = ["cut", "slow", "full", "refused again"]
    assert capsys.readouterr().err.splitlines() == [f"cerulean: {cause}" for cause in shown]


async def test_results_are_reported_before_errors_and_each_error_once(capsys):
    async def action(job_id):
        if job_id != "good":
            raise LookupError(job_id[0])
        return "done"

    reports = []
    with pytest.raises(LookupError, match="b"):
        await job_selection.for_each(["a1", "good", "a2", "b"], action, reports.append)
    assert (reports, capsys.readouterr().err) == ([{"good": "done"}], "cerulean: a\n")
