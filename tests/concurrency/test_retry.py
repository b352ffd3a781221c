"""The one retry loop, in virtual time."""

import asyncio
import random

import pytest

from cerulean_async import ConnectionLostError, LoginError
from cerulean_async.concurrency import clock
from cerulean_async.concurrency.retrying import Attempts, Backoff, retry
from tests.kit.virtual_time import in_virtual_time


def test_pauses_double_up_to_the_ceiling_and_start_again_after_a_reset():
    pauses = Backoff(1, 5, jitter=0)

    assert [pauses.next() for _ in range(5)] == [1, 2, 4, 5, 5]
    pauses.reset()
    assert pauses.next() == 1


def test_jitter_spreads_the_pauses_below_the_ceiling_and_leaves_the_callers_random_numbers_alone():
    state, backoff = random.getstate(), Backoff(8, 8)

    pauses = [backoff.next() for _ in range(1000)]

    assert 6 <= min(pauses) < 6.5
    assert 7.5 < max(pauses) <= 8
    assert random.getstate() == state


@in_virtual_time
async def test_last_attempt_begins_at_the_deadline():
    assert [clock.now() async for _ in Attempts(Backoff(1, 4, jitter=0), timeout=13)] == [0, 1, 3, 7, 11, 13]


@in_virtual_time
async def test_skipped_pause_holds_for_one_attempt():
    attempts, times = Attempts(Backoff(1, 4, jitter=0), timeout=3), []

    async for _ in attempts:
        times.append(clock.now())
        if len(times) == 1:
            attempts.skip_pause()

    assert times == [0, 0, 1, 3]


@in_virtual_time
async def test_attempt_after_a_skipped_pause_is_made_even_after_the_deadline():
    attempts, times = Attempts(Backoff(1, 4, jitter=0), timeout=3), []

    async for _ in attempts:
        times.append(clock.now())
        await asyncio.sleep(5)
        if len(times) == 1:
            attempts.skip_pause()

    assert times == [0, 5]


def step_that_raises(*errors):
    left = list(errors)

    async def step():
        if left:
            raise left.pop(0)
        return "done"

    return step


@in_virtual_time
async def test_retry_goes_on_through_transient_errors_and_reports_each():
    errors, reported = [ConnectionLostError(str(number)) for number in range(100)], []

    assert await retry(step_that_raises(*errors), report=reported.append) == "done"
    assert reported == errors
    assert 500 < clock.now() < 800


@in_virtual_time
async def test_retry_raises_the_last_error_at_the_deadline_and_does_not_report_it():
    errors, reported = [ConnectionLostError(str(number)) for number in range(100)], []

    with pytest.raises(ConnectionLostError) as raised:
        await retry(step_that_raises(*errors), 3, pauses=Backoff(1, 8, jitter=0), report=reported.append)

    assert (clock.now(), reported, raised.value) == (3, errors[:2], errors[2])


@in_virtual_time
async def test_retry_raises_any_other_error_at_once():
    with pytest.raises(LoginError):
        await retry(step_that_raises(LoginError("refused")))

    assert clock.now() == 0


@in_virtual_time
async def test_retry_can_be_cancelled_in_a_pause():
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(retry(step_that_raises(*[ConnectionLostError("down")] * 100)), 20)

    assert clock.now() == 20
