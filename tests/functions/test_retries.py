"""What happens to the unfinished items of a job that is over, and which nodes a retry avoids. No job runs."""

import collections
from datetime import UTC, datetime, timedelta

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cerulean_async import JobDescription, JobInfo, JobStatus, Outcome, RecordError
from cerulean_async.functions.plan.chunks import Chunk, WorkerOutput
from cerulean_async.functions.plan.node_avoidance import NodeAvoidance
from cerulean_async.functions.plan.retries import RetryAction, plan_retry

GRACE_PERIOD = 30
ENDED_AT = 100
SUBMITTED = datetime(2030, 1, 1, tzinfo=UTC)
ITEMS = range(10, 16)

AT_WORK = WorkerOutput(absent_since=None, host="n1", ready=True)
LOADING = WorkerOutput(absent_since=None, host="n1")
EMPTY = WorkerOutput(absent_since=None)
ABSENT = WorkerOutput()
UNREADABLE = WorkerOutput(absent_since=None, unreadable_since=ENDED_AT)


def ended(outcome, output=AT_WORK, *, exit_code=None, started=True, key="k", **fields):
    """A chunk whose job was queued for a minute, ran on n1, and ended at `ENDED_AT`."""
    info = JobInfo(job_id="7", key=key, status=JobStatus.DONE, outcome=outcome, exit_code=exit_code)
    if started:
        info = attrs.evolve(info, submitted_at=SUBMITTED, started_at=SUBMITTED + timedelta(minutes=1), nodes=("n1",))
    return Chunk(ITEMS, job_id="7", info=info, ended_at=ENDED_AT, output=output, **fields)


def plan(chunk, unfinished=ITEMS, *, retries=2, after=GRACE_PERIOD):
    return plan_retry(chunk, unfinished, retries=retries, grace_period=GRACE_PERIOD, now=ENDED_AT + after)


def retried(plan):
    return [(list(chunk.items), chunk.deaths) for chunk in plan.new_chunks]


DEATHS = {
    "crash": ended(Outcome.FAILED, exit_code=139),
    "time-out": ended(Outcome.TIMEOUT),
    "memory": ended(Outcome.OUT_OF_MEMORY),
    "node": ended(Outcome.NODE_FAILURE),
    "preempted": ended(Outcome.PREEMPTED),
    "lost, and then cancelled": ended(Outcome.LOST, ending_confirmed=True),
    "lost with its record": ended(Outcome.LOST, key=None),
    "function that exits with 127": ended(Outcome.FAILED, exit_code=127),
    "in an earlier call": ended(Outcome.OUT_OF_MEMORY, from_earlier_call=True),
}


@pytest.mark.parametrize("chunk", DEATHS.values(), ids=DEATHS)
def test_death_counts_against_the_item_under_way_and_the_rest_go_on_in_halves(chunk):
    decided = plan(chunk, ITEMS[2:], after=0)

    assert (decided.action, decided.failed_items) == (RetryAction.RETRY_AFTER_DEATH, range(0))
    assert retried(decided) == [([12], 1), ([13, 14], 0), ([15], 0)]


@pytest.mark.parametrize("retries", [0, 2])
def test_item_with_no_retry_left_fails_alone(retries):
    decided = plan(ended(Outcome.FAILED, deaths=retries), ITEMS[:3], retries=retries)

    assert (decided.action, list(decided.failed_items)) == (RetryAction.FAIL_ITEMS, [10])
    assert retried(decided) == [([11], 0), ([12], 0)]


@pytest.mark.parametrize("chunk", [ended(Outcome.START_FAILURE, ABSENT), ended(Outcome.OUT_OF_MEMORY, LOADING)])
def test_death_before_the_first_item_counts_against_the_whole_chunk(chunk):
    assert retried(plan(chunk, retries=1, after=0)) == [(list(ITEMS), 1)]
    assert plan(chunk, retries=0, after=0) == (RetryAction.FAIL_ITEMS, [], ITEMS)


NEVER_AGAIN = {
    "results that never show up": ended(Outcome.SUCCEEDED, ABSENT),
    "the same in an earlier call": ended(Outcome.SUCCEEDED, ABSENT, from_earlier_call=True),
    "unreadable results": ended(Outcome.FAILED, UNREADABLE),
    "damaged record": Chunk(ITEMS, job_id="7", error=RecordError()),
    "cancelled by somebody": ended(Outcome.CANCELLED),
    "failed dependency": ended(Outcome.DEPENDENCY_FAILED, ABSENT, started=False),
    "withdrawn too late": ended(Outcome.CANCELLED, unplaceable=True),
}


@pytest.mark.parametrize("chunk", NEVER_AGAIN.values(), ids=NEVER_AGAIN)
def test_items_that_may_have_run_or_were_called_off_fail_and_do_not_run_again(chunk):
    assert plan(chunk) == (RetryAction.FAIL_ITEMS, (), ITEMS)


LATE = {
    "success with a short file": ended(Outcome.SUCCEEDED),
    "success with no file": ended(Outcome.SUCCEEDED, ABSENT),
    "death with no file": ended(Outcome.FAILED, ABSENT),
    "unreadable file": ended(Outcome.CANCELLED, UNREADABLE),
}


@pytest.mark.parametrize("chunk", LATE.values(), ids=LATE)
def test_late_results_are_waited_for_during_the_grace_period(chunk):
    assert plan(chunk, after=GRACE_PERIOD - 1) == (RetryAction.WAIT_FOR_RESULTS, (), range(0))
    assert plan(chunk, after=GRACE_PERIOD).action is not RetryAction.WAIT_FOR_RESULTS


def test_grace_period_starts_again_when_the_result_file_vanishes():
    chunk = ended(Outcome.SUCCEEDED, WorkerOutput(absent_since=ENDED_AT + 20))

    assert plan(chunk, after=GRACE_PERIOD + 19).action is RetryAction.WAIT_FOR_RESULTS
    assert plan(chunk, after=GRACE_PERIOD + 20).action is RetryAction.FAIL_ITEMS


@pytest.mark.parametrize("retries", [0, 2])
def test_items_of_a_lost_job_neither_fail_nor_run_again_until_it_has_been_ended(retries):
    assert plan(ended(Outcome.LOST), retries=retries) == (RetryAction.END_LOST_JOB, (), range(0))


@pytest.mark.parametrize(
    "chunk",
    [Chunk(ITEMS, deaths=1, unplaceable=True), ended(Outcome.CANCELLED, ABSENT, deaths=1, unplaceable=True)],
    ids=["refused", "withdrawn"],
)
def test_job_that_found_no_node_costs_no_retry(chunk):
    decided = plan(chunk, retries=1, after=0)

    assert (decided.action, retried(decided)) == (RetryAction.RETRY_ON_ANY_NODE, [(list(ITEMS), 1)])
    assert decided.new_chunks[0].failed_nodes == ()


@pytest.mark.parametrize(("outcome", "output"), [(Outcome.CANCELLED, AT_WORK), (Outcome.FAILED, EMPTY)])
def test_what_an_earlier_call_cancelled_or_could_not_start_begins_afresh(outcome, output):
    decided = plan(ended(outcome, output, exit_code=127, from_earlier_call=True), retries=0)

    assert (decided.action, retried(decided)) == (RetryAction.RETRY_WITH_NEW_SETTINGS, [(list(ITEMS), 0)])


@pytest.mark.parametrize("exit_code", [126, 127])
def test_python_that_cannot_be_started_is_not_retried(exit_code):
    assert plan(ended(Outcome.FAILED, EMPTY, exit_code=exit_code)) == (RetryAction.REPORT_MISSING_PYTHON, (), range(0))


def test_retries_know_where_their_jobs_failed_and_how_long_the_last_was_queued():
    chunks = plan(ended(Outcome.FAILED, failed_nodes=("n0",))).new_chunks

    assert {(chunk.failed_nodes, chunk.last_queue_time) for chunk in chunks} == {(("n0", "n1"), 60)}


@given(deaths_by_item=st.lists(st.integers(0, 4), min_size=1, max_size=12), retries=st.integers(0, 3))
def test_each_item_runs_until_it_succeeds_or_has_used_its_own_retries(deaths_by_item, retries):
    runs, failed = collections.Counter(), []
    chunks = [Chunk(range(len(deaths_by_item)))]
    while chunks:
        chunk = chunks.pop()
        for item in chunk.items:
            runs[item] += 1
            if runs[item] <= deaths_by_item[item]:
                dead = ended(Outcome.FAILED, deaths=chunk.deaths)
                decided = plan(dead, range(item, chunk.items.stop), retries=retries)
                chunks += decided.new_chunks
                failed += decided.failed_items
                break

    assert runs == {item: 1 + min(deaths, retries) for item, deaths in enumerate(deaths_by_item)}
    assert sorted(failed) == [item for item, deaths in enumerate(deaths_by_item) if deaths > retries]


@pytest.mark.parametrize(
    ("fields", "can_exclude", "avoided"),
    [
        ({}, True, {"n1", "n2"}),
        ({}, False, set()),
        ({"include_nodes": ["n1", "n2", "n3"]}, False, {"n1", "n2"}),
        ({"include_nodes": ["n1", "n2"]}, True, {"n2"}),
        ({"include_nodes": ["n1", "n2"], "num_nodes": 2}, True, set()),
    ],
)
def test_retry_avoids_as_many_failed_nodes_as_leave_it_room(fields, can_exclude, avoided):
    avoidance = NodeAvoidance(JobDescription(**fields), can_exclude=can_exclude)

    assert avoidance.nodes_to_avoid(("n1", "n2")) == avoided


def test_nodes_that_could_not_be_avoided_once_are_not_avoided_again():
    avoidance = NodeAvoidance(JobDescription(), can_exclude=True)

    avoidance.give_up_avoiding(frozenset())
    avoidance.give_up_avoiding(frozenset({"n1", "n2"}))
    assert avoidance.nodes_to_avoid(("n1", "n2", "n3")) == {"n3"}

    avoidance.give_up_avoiding(frozenset({"n3"}))
    assert avoidance.nodes_to_avoid(("n1", "n2", "n3")) == set()


def test_avoided_nodes_leave_the_callers_list_or_join_those_excluded():
    def job_without_n1(**fields):
        job = NodeAvoidance(JobDescription(**fields), can_exclude=True).job_without(frozenset({"n1"}))
        return list(job.include_nodes), list(job.exclude_nodes)

    assert job_without_n1(include_nodes=["n1", "n2"]) == (["n2"], [])
    assert job_without_n1(exclude_nodes=["n0"]) == ([], ["n0", "n1"])
