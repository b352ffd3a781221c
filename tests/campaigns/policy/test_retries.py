"""Which endings are retried, and what the retry asks for."""

from datetime import UTC, datetime, timedelta

import pytest

from cerulean_async import JobInfo, JobStatus, Outcome
from cerulean_async.campaigns import Cluster, Properties
from cerulean_async.campaigns.policy.attempt import RetryHistory
from cerulean_async.campaigns.policy.retries import RetryDecision, decide_retry, raised_limit
from tests.campaigns.policy.kit import attempt

UNLIMITED = Cluster("slurm")
NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)


def decide(outcome, of=None, *, clusters=(UNLIMITED,), max_retries=3, reason="It ended.", **fields):
    info = JobInfo(job_id="1", status=JobStatus.DONE, outcome=outcome, reason=reason, **fields)
    return decide_retry(of or attempt(), info, clusters, Properties(max_retries=max_retries))


def test_only_endings_that_are_not_the_tasks_own_fault_are_retried():
    retried = {outcome for outcome in Outcome if decide(outcome, memory=100).history}
    assert retried == {"TIMEOUT", "OUT_OF_MEMORY", "NODE_FAILURE", "PREEMPTED", "LOST"}
    assert decide(Outcome.FAILED) == RetryDecision(None, "It ended.")


@pytest.mark.parametrize("max_retries", [0, 1, 3])
def test_retries_end_at_max_retries(max_retries):
    history = RetryHistory()
    for _ in range(max_retries):
        history = decide(Outcome.PREEMPTED, attempt(history=history), max_retries=max_retries).history
    assert history == RetryHistory(retries=max_retries)
    last = decide(Outcome.PREEMPTED, attempt(history=history), max_retries=max_retries)
    assert last == RetryDecision(None, "It ended; no retries are left")


def test_a_job_that_the_campaign_cancelled_costs_no_retry():
    history = RetryHistory(retries=3)
    assert decide(Outcome.CANCELLED, attempt(history=history, cancelling=True)).history == history


@pytest.mark.parametrize(
    ("asked", "given", "too_little"), [(60, None, 60), (None, 200, 200), (60, 120, 120), (90, 60, 90)]
)
def test_the_larger_of_what_was_asked_and_what_was_given_proved_too_little(asked, given, too_little):
    limited = attempt(time_reserved=asked, memory=asked)
    timeout = decide(Outcome.TIMEOUT, limited, time_reserved=given, memory=given)
    assert timeout.history == RetryHistory(retries=1, too_little_time=too_little)
    out_of_memory = decide(Outcome.OUT_OF_MEMORY, limited, time_reserved=given, memory=given)
    assert out_of_memory.history == RetryHistory(retries=1, too_little_memory=too_little)


def test_a_time_limit_that_nobody_states_is_taken_from_how_long_the_job_ran():
    decision = decide(Outcome.TIMEOUT, started_at=NOON, ended_at=NOON + timedelta(seconds=90.5))
    assert decision.history.too_little_time == 91
    assert decide(Outcome.TIMEOUT).history == RetryHistory(retries=1)


def test_a_memory_limit_that_nobody_states_cannot_be_raised():
    decision = decide(Outcome.OUT_OF_MEMORY, reason=None)
    assert decision == RetryDecision(None, "the scheduler does not say how much it gave; set resources.mem")


def test_failed_nodes_add_up_with_their_clusters():
    first = decide(Outcome.NODE_FAILURE, attempt(cluster="a"), nodes=("n1", "n2")).history
    second = decide(Outcome.NODE_FAILURE, attempt(cluster="b", history=first), nodes=("n1",)).history
    assert second.failed_nodes == (("a", "n1"), ("a", "n2"), ("b", "n1"))


@pytest.mark.parametrize(("outcome", "ceiling"), [(Outcome.TIMEOUT, "max_time"), (Outcome.OUT_OF_MEMORY, "max_mem")])
def test_a_task_at_the_ceiling_is_retried_only_if_another_cluster_allows_more(outcome, ceiling):
    small = Cluster("slurm", max_time="100s", max_mem=100)
    at_the_ceiling = attempt(time_reserved=100, memory=100)
    assert decide(outcome, at_the_ceiling, clusters=[small]) == RetryDecision(
        None, f"It ended; {ceiling} allows no more"
    )
    assert decide(outcome, at_the_ceiling, clusters=[small, UNLIMITED]).history


@pytest.mark.parametrize(
    ("asked", "too_little", "factor", "ceiling", "expected"),
    [
        (None, 0, 4, 10, None),
        (60, 0, 4, 10, 60),
        (60, 60, 4, None, 240),
        (None, 200, 2, None, 400),
        (5, 5, 1.5, None, 8),
        (60, 60, 4, 100, 100),
        (500, 60, 4, 100, 500),
        (None, 2**30, 4, None, 2**31 - 1),
    ],
)
def test_a_limit_is_multiplied_up_to_the_ceiling(asked, too_little, factor, ceiling, expected):
    assert raised_limit(asked, too_little, factor, ceiling) == expected
