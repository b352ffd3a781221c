"""How many tasks a cluster has room for, and which of the waiting ones it gets."""

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cerulean_async.campaigns.policy.attempt import RetryHistory
from cerulean_async.campaigns.policy.placement import Preferences
from tests.campaigns.policy.kit import FRESH, backlog_of, queue, window


@pytest.mark.parametrize(
    ("keys", "alone", "slots", "most_queued", "most_active"),
    [
        ({}, True, None, 1000, 1000),
        ({}, False, None, 100, 1000),
        ({}, True, 4, 4, 4),
        ({"max_active": 7}, True, 4, 7, 7),
        ({"max_active": 7, "max_queued": 3}, True, None, 3, 7),
    ],
)
def test_a_window_holds_what_the_cluster_allows(keys, alone, slots, most_queued, most_active):
    only = window("a", opened=False, **keys)
    assert only.room == 0
    only.open(alone=alone, slots=slots)

    def fill():
        attempts = []
        while only.is_accepting:
            attempts += queue(only, range(only.room))
        return attempts

    active = fill()
    assert len(active) == most_queued
    while only.queued:
        for attempt in list(only.queued):
            only.note_start(attempt)
        active += fill()
    assert len(active) == most_active
    only.remove(active[0])
    assert only.room == 1


def test_a_job_that_an_earlier_run_saw_start_takes_no_place_in_the_queue():
    only = window("a", max_active=5, max_queued=2)
    queue(only, range(2), started=True)
    assert (only.queued, only.room) == ({}, 2)


def test_a_full_queue_halves_the_next_offer_and_each_success_doubles_it():
    only = window("a", max_queued=1000)
    only.note_full_queue(offered=only.room)
    assert (only.is_accepting, only.room) == (False, 250)
    only.note_full_queue(offered=1)
    rooms = []
    for _ in range(11):
        rooms.append(only.room)
        only.note_accepted_batch()
    assert rooms == [1, 2, 4, 8, 16, 32, 64, 128, 256, 500, 500]


def test_tasks_are_taken_in_order_as_far_as_there_is_room():
    backlog = backlog_of(range(5), only := window("a", max_active=3))
    assert [list(backlog.take(only)) for _ in range(3)] == [[0, 1, 2], [3, 4], []]


@pytest.mark.parametrize(
    ("other", "share"),
    [({}, 5), ({"opened": False}, 5), ({"down": True}, 10), ({"opened": False, "down": True}, 10)],
    ids=["open", "connecting", "down", "never reached"],
)
def test_a_share_is_left_for_another_cluster_only_if_it_can_take_it(other, share):
    backlog = backlog_of(range(10), first := window("a"), window("b", **other))
    assert len(backlog.take(first)) == share


def test_a_cluster_that_starts_its_jobs_gets_all_that_does_not_fit_in_a_slow_ones_queue():
    backlog = backlog_of(range(50), slow := window("slow", max_queued=4), fast := window("fast", max_queued=4))
    got = {slow: [], fast: []}
    for _ in range(50):
        for each in got:
            got[each] += queue(each, backlog.take(each))
        for attempt in list(fast.queued):
            fast.note_start(attempt)
    assert (len(got[slow]), len(got[fast])) == (4, 46)


def test_a_cluster_that_is_down_gets_nothing():
    assert backlog_of(range(3), down := window("a", down=True)).take(down) == {}


@pytest.mark.parametrize("urgent", [Preferences(RetryHistory(retries=1)), attrs.evolve(FRESH, moving_to="a")])
def test_retried_and_moved_tasks_go_first(urgent):
    backlog = backlog_of(range(5), only := window("a", max_active=2))
    backlog.put(urgent, [9])
    assert list(backlog.take(only)) == [9, 0]


@pytest.mark.parametrize(
    ("preferences", "allowed"),
    [
        (FRESH, {"small", "large"}),
        (Preferences(RetryHistory(too_little_time=60)), {"large"}),
        (Preferences(RetryHistory(too_little_memory=100)), {"large"}),
        (attrs.evolve(FRESH, refused_by=frozenset({"large"})), {"small"}),
        (attrs.evolve(FRESH, moving_to="large"), {"large"}),
        # A preference that no cluster meets is dropped.
        (Preferences(RetryHistory(too_little_memory=1000)), {"small", "large"}),
        (Preferences(RetryHistory(too_little_memory=100), refused_by=frozenset({"large"})), {"small"}),
        (attrs.evolve(FRESH, refused_by=frozenset({"small", "large"})), {"small", "large"}),
        (attrs.evolve(FRESH, moving_to="gone"), {"small", "large"}),
    ],
)
def test_a_task_goes_only_where_its_preferences_allow(preferences, allowed):
    windows = [window("small", max_time="1m", max_mem=100), window("large", max_mem=1000)]
    assert {each.name for each in windows if backlog_of([1], *windows, preferences=preferences).take(each)} == allowed


def test_a_moved_task_does_not_wait_for_a_cluster_that_has_since_gone_down():
    moved = attrs.evolve(FRESH, moving_to="b")
    backlog = backlog_of([1], first := window("a"), window("b", down=True), preferences=moved)
    assert list(backlog.take(first)) == [1]


def test_a_refused_task_is_offered_to_each_cluster_once():
    backlog = backlog_of([], window("a"), window("b"))
    once = backlog.after_refusal(FRESH, "a")
    assert once.refused_by == {"a"}
    assert backlog.after_refusal(once, "b") is None


def test_a_task_that_was_refused_while_it_avoided_nodes_is_offered_again_without_that():
    avoiding = Preferences(RetryHistory(retries=2, failed_nodes=(("a", "n1"), ("b", "n1"))))
    again = backlog_of([], window("a")).after_refusal(avoiding, "a")
    assert again == Preferences(RetryHistory(retries=2, failed_nodes=(("b", "n1"),)))


ANY_PREFERENCES = st.builds(
    Preferences,
    st.builds(RetryHistory, retries=st.integers(0, 1), too_little_memory=st.sampled_from([0, 100, 1000])),
    st.frozensets(st.sampled_from("abc")),
    st.sampled_from([None, *"abc"]),
)


@settings(max_examples=30)
@given(st.lists(ANY_PREFERENCES, max_size=12), st.integers(1, 4))
def test_every_task_is_placed_exactly_once_whatever_it_prefers(tasks, max_active):
    windows = [window("a", max_active=max_active, max_mem=100), window("b", max_active=1, max_mem=1000)]
    backlog = backlog_of([], *windows)
    for number, preferences in enumerate(tasks):
        backlog.put(preferences, [number])
    placed = []
    for each in windows * len(tasks):
        taken = backlog.take(each)
        assert len(taken) <= each.room
        placed += taken.items()
    assert sorted(placed) == list(enumerate(tasks))


@pytest.mark.parametrize(
    ("held", "rooms"), [((0, 0), [3, 3]), ((3, 0), [0, 1]), ((1, 1), [1, 1]), ((2, 1), [0, 1]), ((4, 0), [0, 0])]
)
def test_stages_on_one_cluster_leave_each_other_a_place_and_the_last_goes_to_the_one_with_least(held, rooms):
    windows = []
    for count in held:
        windows.append(each := window("a", max_active=4, shared_with=windows))
        queue(each, range(count))
        each.has_work = lambda: True
    assert [each.fair_room for each in windows] == rooms
    windows[1].has_work = lambda: False
    assert windows[0].fair_room == 4 - sum(held)
