"""The failure threshold and canaries."""

from collections import Counter

import pytest

from cerulean_async.campaigns import Properties, TaskState
from cerulean_async.campaigns.policy.stopping import Canaries, reason_to_stop


def counts(**by_state):
    return Counter({TaskState(state.upper()): count for state, count in by_state.items()})


@pytest.mark.parametrize(
    ("tasks", "properties", "stops"),
    [
        (counts(failed=49, running=100), {}, False),
        (counts(failed=50), {}, True),
        (counts(failed=24, succeeded=76), {}, False),
        (counts(failed=25, succeeded=75), {}, True),
        (counts(failed=49, skipped=1000, cancelled=10), {}, False),
        (counts(failed=50, skipped=1000), {}, True),
        (counts(succeeded=100), {"failure_threshold": 0}, False),
        (counts(failed=1, succeeded=99), {"failure_threshold": 0}, True),
        (counts(failed=99, succeeded=1), {"failure_threshold": 1}, False),
        (counts(failed=1), {"failure_threshold_activation": 1}, True),
    ],
)
def test_a_stage_stops_when_enough_tasks_have_ended_and_enough_of_those_have_failed(tasks, properties, stops):
    assert bool(reason_to_stop("work", tasks, Properties(**properties))) == stops


def test_the_reason_gives_the_counts():
    assert reason_to_stop("work", counts(failed=1000, succeeded=500), Properties()) == (
        "1,000 of 1,500 ended tasks of work failed, which reaches the failure threshold of 0.25."
    )


def chosen_from(pending, tasks=None, **properties):
    canaries = Canaries(Properties(**properties))
    canaries.choose(list(pending), tasks or counts())
    canaries.start_waiting(now=100)
    return canaries


def test_the_canaries_are_the_first_tasks_or_as_many_as_there_are():
    assert chosen_from([5, 3, 4], canary_count=2).numbers == {5, 3}
    assert chosen_from([5], canary_count=2, canary_selector="random").numbers == {5}
    assert chosen_from([5]).numbers == set()


def test_random_canaries_come_from_the_whole_stage():
    numbers = chosen_from(range(10_000), canary_count=10, canary_selector="random").numbers
    assert len(numbers) == 10
    assert numbers != set(range(10))


@pytest.mark.parametrize("state", TaskState)
def test_a_stage_with_a_success_or_a_job_under_way_gets_no_canaries(state):
    canaries = chosen_from([1], Counter([state]), canary_count=1)
    assert bool(canaries.numbers) == (state in ("PENDING", "SKIPPED", "FAILED", "CANCELLED", "BLOCKED", "STALE"))


def test_the_canaries_of_an_earlier_run_are_kept():
    canaries = chosen_from([7], canary_count=1)
    assert not canaries.choose([1, 7], counts())
    assert canaries.numbers == {7}


@pytest.mark.parametrize("no_limit", [None, 0])
def test_without_a_wait_time_the_others_wait_for_every_canary(no_limit):
    canaries = chosen_from([1, 2, 3], canary_count=2, canary_wait_time=no_limit)
    canaries.numbers.discard(1)
    assert not canaries.let_others_start(now=1e9)
    assert (canaries.would_wait_for_ever({1}), canaries.would_wait_for_ever({2})) == (False, True)
    canaries.numbers.discard(2)
    assert canaries.let_others_start(now=100)


def test_the_others_go_on_when_the_canaries_have_had_their_time():
    canaries = chosen_from([1, 2], canary_count=1, canary_wait_time="1m")
    assert [canaries.let_others_start(now) for now in (159.9, 160)] == [False, True]
    assert not canaries.would_wait_for_ever({1})
