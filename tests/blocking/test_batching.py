"""The rules by which an executor forms its batches."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cerulean_async.blocking.executor.batching import Share, departure, next_share


def test_a_batch_waits_for_a_pause_and_longer_behind_another_but_not_for_ever():
    assert 1 < departure(0, 1, busy=False) < departure(0, 1, busy=True) < 3
    assert departure(0, 100, busy=False) < departure(0, 100, busy=True) < 100


@pytest.mark.parametrize(
    ("waiting", "limit", "under_way", "expected"),
    [
        (200, None, [Share(50, 50)], Share(200, 200)),
        (200, 10, [], Share(200, 10)),
        (3, 10, [], Share(3, 3)),
        (200, 10, [Share(50, 10)], Share(0, 0)),
        (200, 10, [Share(1, 10)], Share(180, 9)),
        (200, 10, [Share(4, 4), Share(30, 5)], Share(20, 1)),
        (5, 10, [Share(6, 6)], Share(4, 4)),
    ],
)
def test_shares(waiting, limit, under_way, expected):
    assert next_share(waiting, limit, under_way) == expected


@given(st.integers(1, 12), st.lists(st.integers(-30, 30)))
def test_the_slots_are_never_overbooked_and_never_idle_while_calls_wait(limit, steps):
    """A positive step submits so many calls, and any other ends a call of some batch."""
    waiting, batches = 0, []
    for step in steps:
        if step > 0:
            waiting += step
        elif batches:
            calls, slots = batches.pop(step % len(batches))
            batches += [Share(calls - 1, slots)] if calls > 1 else []
        if (share := next_share(waiting, limit, batches)).calls:
            assert share.slots > 0
            batches.append(share)
            waiting -= share.calls
        in_use = sum(map(min, batches))
        assert in_use == limit if waiting else in_use <= limit
