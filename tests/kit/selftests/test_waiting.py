"""`until` says what it was waiting for."""

import asyncio
import itertools

import pytest

from tests.kit.virtual_time import in_virtual_time
from tests.kit.waiting import is_empty, until


@in_virtual_time
async def test_until_returns_the_first_value_that_is_accepted():
    assert await until(itertools.count().__next__) == 1
    assert await until(itertools.count().__next__, lambda number: number > 2) == 3


@in_virtual_time
async def test_a_time_out_shows_the_last_value_and_where_the_condition_is():
    answers = ["third", "second", "first"]

    async def queue():
        return answers.pop() if len(answers) > 1 else answers[0]

    with pytest.raises(TimeoutError) as raised:
        await until(queue, is_empty)

    where = f"{__file__}:{queue.__code__.co_firstlineno}"
    assert str(raised.value) == f"waited 90 s for `async def queue():` at {where}; its last value was 'third'"


@in_virtual_time
async def test_a_time_out_names_the_object_of_a_method(tmp_path):
    with pytest.raises(TimeoutError, match=r"exists of .*/absent.*its last value was False"):
        await until((tmp_path / "absent").exists)


@in_virtual_time
async def test_a_time_out_says_if_the_condition_hung():
    with pytest.raises(TimeoutError, match="it never returned"):
        await until(asyncio.Event().wait)


@in_virtual_time
async def test_a_time_out_of_the_condition_itself_is_passed_on():
    def probe():
        raise TimeoutError("its own")

    with pytest.raises(TimeoutError, match=r"^its own$"):
        await until(probe)
