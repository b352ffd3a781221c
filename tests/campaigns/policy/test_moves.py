"""Which queued tasks move to an idle cluster."""

import pytest

from cerulean_async.campaigns.policy.attempt import RetryHistory
from cerulean_async.campaigns.policy.moves import choose_moves
from tests.campaigns.policy.kit import backlog_of, queue, window

MIN_WAIT = 60


def moves(target, *sources, now=MIN_WAIT, waiting=(), can_withdraw=lambda attempt: True):
    """The tasks that would move to `target`."""
    windows = [target, *sources]
    chosen = choose_moves(target, windows, backlog_of(waiting, *windows), can_withdraw, now=now, min_wait=MIN_WAIT)
    return [attempt.task for attempt in chosen]


def with_queue(name, tasks, **keys):
    queue(result := window(name, **keys), tasks)
    return result


def start_and_end_a_job(on):
    (attempt,) = queue(on, [99])
    on.note_start(attempt)
    on.remove(attempt)


def test_only_tasks_that_have_waited_long_enough_move():
    slow = with_queue("slow", [1])
    queue(slow, [2], since=10)
    start_and_end_a_job(idle := window("idle"))
    assert [moves(idle, slow, now=now) for now in (59.9, 60, 70)] == [[], [1], [1, 2]]


def test_a_cluster_that_has_started_nothing_gets_the_newer_half():
    assert moves(window("idle"), with_queue("slow", range(5))) == [2, 3, 4]


def test_no_more_move_than_there_is_room_for():
    assert moves(window("idle", max_active=2), with_queue("slow", range(10))) == [8, 9]


def test_they_come_from_the_longest_queue_that_can_be_reached():
    queues = with_queue("short", [1]), with_queue("long", [2, 3]), with_queue("down", [4, 5, 6], down=True)
    assert moves(window("idle"), *queues) == [3]


def test_a_cluster_that_is_not_idle_gets_none():
    slow = with_queue("slow", range(4))
    assert moves(with_queue("queueing", [9]), slow) == []
    assert moves(window("down", down=True), slow) == []
    assert moves(window("connecting", opened=False), slow) == []
    assert moves(window("has work left"), slow, waiting=[9]) == []
    queue(slow, [5], moving_to="expecting")
    assert moves(window("expecting"), slow) == []
    assert moves(window("idle"), slow) == [2, 3]


@pytest.mark.parametrize(
    "fields", [{"planned": False}, {"moving_to": "third"}, {"history": RetryHistory(too_little_memory=100)}]
)
def test_a_task_stays_if_it_has_left_the_campaign_is_moving_or_would_not_fit(fields):
    queue(slow := window("slow"), [1], **fields)
    assert moves(window("idle", max_mem=100), slow) == []


def test_a_task_whose_job_cannot_be_withdrawn_yet_stays():
    assert moves(window("idle"), with_queue("slow", [1, 2]), can_withdraw=lambda attempt: attempt.task == 1) == [1]


def test_two_stalled_clusters_pass_a_task_back_ever_more_rarely():
    holder = with_queue("a", [1])
    other = window("b")
    times = []
    for now in range(0, 6000, 10):
        if moves(other, holder, now=now):
            times.append(now)
            holder.remove(*holder.queued)
            queue(other, [1], since=now)
            holder, other = other, holder
    assert times == [60, 300, 1260, 5100]


def test_a_start_makes_up_for_an_earlier_stall():
    recovered = window("recovered")
    recovered.note_stall(1000)
    slow = with_queue("slow", [1, 2])
    assert moves(recovered, slow) == []
    start_and_end_a_job(recovered)
    assert moves(recovered, slow) == [1, 2]
