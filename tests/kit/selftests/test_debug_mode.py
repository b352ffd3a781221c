"""conftest.py takes the tracebacks out of asyncio's debug mode, and must leave its checks in."""

import asyncio

import pytest


async def test_a_call_into_the_loop_from_another_thread_is_caught():
    loop = asyncio.get_running_loop()
    with pytest.raises(RuntimeError, match="Non-thread-safe"):
        await asyncio.to_thread(loop.call_soon, print)


async def test_a_callback_that_blocks_the_loop_is_logged(caplog):
    asyncio.get_running_loop().slow_callback_duration = 0
    await asyncio.sleep(0)
    assert "Executing <Task" in caplog.text
