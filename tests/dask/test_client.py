"""The client of `get_client` saves a request for each short call, and otherwise behaves as Dask's own."""

import asyncio
import operator
import time
from pathlib import Path

import pytest
from distributed import Client
from distributed.client import FutureCancelledError

from tests.kit.waiting import until

pytestmark = pytest.mark.on("direct")


async def test_results_come_without_a_second_request_and_all_else_goes_dasks_way(cluster, new_cluster, monkeypatch):
    def when_asked_for(value):
        """It finishes once the scheduler holds an early request."""
        while not Path("asked").exists():
            time.sleep(0.01)
        Path("asked").unlink()
        return value() if callable(value) else value

    def open_gate_at_each_request(dask_scheduler):
        handler = dask_scheduler.handlers["cerulean_early_result"]

        async def early_result(**arguments):
            Path("asked").touch()
            return await handler(**arguments)

        dask_scheduler.handlers["cerulean_early_result"] = early_result

    def held_requests(dask_scheduler):
        return len(dask_scheduler.plugins["cerulean-early-results"]._waiters)

    async with new_cluster() as dask:
        dask.scale(1)
        await dask.wait_for_workers(1)
        async with dask.get_client() as client:
            assert isinstance(client, Client)
            assert dask.get_client() is client
            await client.run_on_scheduler(open_gate_at_each_request)
            gathers, gather = [], client._gather
            monkeypatch.setattr(client, "_gather", lambda *args, **kw: gathers.append(1) or gather(*args, **kw))

            # Each future is dropped at once, so its key can be used for another task.
            for value in (1, None, [2]):
                assert await client.submit(when_asked_for, value, key=("reused", 0)) == value
                await until(lambda: client.run_on_scheduler(lambda dask_scheduler: not dask_scheduler.tasks))
            assert gathers == []

            assert await client.submit(when_asked_for, lambda: bytes(2**21)) == bytes(2**21)
            assert gathers == [1]
            with pytest.raises(ZeroDivisionError):
                await client.submit(when_asked_for, lambda: 1 / 0)

            parent = client.submit(operator.neg, 3)
            many = [client.submit(operator.add, parent, item) for item in range(20)]
            assert await asyncio.gather(*many) == [item - 3 for item in range(20)]

            never = client.submit(abs, 0, resources={"absent": 1})
            waiting = asyncio.ensure_future(never)
            await until(lambda: client.run_on_scheduler(held_requests))
            await never.cancel()
            with pytest.raises(FutureCancelledError):
                await waiting
            await until(lambda: client.run_on_scheduler(held_requests), lambda count: count == 0)
