"""Callers share a batch, but neither one item's failure nor one caller's cancellation."""

import asyncio

import pytest

from cerulean_async import ConnectionLostError, OutputLimitError
from cerulean_async.concurrency import clock
from cerulean_async.concurrency.batching import Batcher, SharedCall
from cerulean_async.concurrency.tasks import OwnedTasks
from cerulean_async.errors import ClosedError
from tests.kit.virtual_time import in_virtual_time


async def serve_together(items, faulty, error):
    """What each caller gets, and the number of trips. A trip that has a faulty item raises the error."""
    trips = []

    async def serve(batch):
        trips.append(batch)
        if any(item in faulty for item in batch):
            raise error
        return [-item for item in batch]

    batcher = Batcher(OwnedTasks(), serve)
    return await asyncio.gather(*map(batcher.call, items), return_exceptions=True), len(trips)


@pytest.mark.parametrize("error", [OutputLimitError("too much"), ValueError("an answer that cannot be parsed")])
@in_virtual_time
async def test_error_that_one_item_causes_goes_to_its_caller_alone(error):
    results, _ = await serve_together(range(1000), {3, 700}, error)

    assert results == [error if item in (3, 700) else -item for item in range(1000)]


@pytest.mark.parametrize(
    ("items", "error", "most_trips"),
    [
        (range(1000), ConnectionLostError("cut"), 1),
        ([1] * 1000, OutputLimitError("too much"), 1),
        (range(1000), ValueError("a fault in every item"), 65),
    ],
)
@in_virtual_time
async def test_error_that_concerns_all_costs_few_trips(items, error, most_trips):
    results, trips = await serve_together(items, range(1000), error)

    assert results == [error] * 1000
    assert trips <= most_trips


class SlowServer:
    """Takes a second for each batch, and notes when each began."""

    def __init__(self, **options):
        self.tasks, self.batches = OwnedTasks(), []
        self.batcher = Batcher(self.tasks, self._serve, **options)

    async def _serve(self, items):
        self.batches.append((clock.now(), items))
        await asyncio.sleep(1)
        return [-item for item in items]

    def call_at(self, time, item):
        async def call():
            await asyncio.sleep(time)
            return await self.batcher.call(item)

        return asyncio.create_task(call())


@in_virtual_time
async def test_first_item_leaves_at_once_and_those_that_come_meanwhile_leave_together():
    server = SlowServer()

    results = await asyncio.gather(*(server.call_at(time, item) for item, time in enumerate([0, 0, 0.2, 0.9, 5])))

    assert results == [0, -1, -2, -3, -4]
    assert server.batches == [(0, [0, 1]), (1, [2, 3]), (5, [4])]


@in_virtual_time
async def test_batch_is_full_when_its_weights_reach_the_capacity():
    server = SlowServer(capacity=10, weight=lambda item: item)

    await asyncio.gather(*map(server.batcher.call, [4, 6, 50, 1, 2]))

    assert [items for _, items in server.batches] == [[4, 6], [50], [1, 2]]


@in_virtual_time
async def test_cancelled_caller_disturbs_nobody_and_an_item_that_has_not_left_is_dropped():
    server = SlowServer()
    sent, beside_it, queued, behind_it = (server.call_at(time, item) for item, time in enumerate([0, 0, 0.1, 0.1]))
    await asyncio.sleep(0.5)

    sent.cancel()
    queued.cancel()

    assert [await beside_it, await behind_it] == [-1, -3]
    assert server.batches == [(0, [0, 1]), (1, [3])]


@in_virtual_time
async def test_closing_fails_the_callers_that_are_served_and_those_that_wait():
    server = SlowServer()
    calls = [server.call_at(0, 1), server.call_at(0.1, 2)]
    await asyncio.sleep(0.5)

    await server.tasks.aclose()

    assert [type(error) for error in await asyncio.gather(*calls, return_exceptions=True)] == [ClosedError] * 2


@in_virtual_time
async def test_shared_call_never_gives_the_result_of_a_run_that_began_before_it():
    async def work():
        began = clock.now()
        await asyncio.sleep(1)
        return began

    async def call_at(time):
        await asyncio.sleep(time)
        return await shared.call()

    shared = SharedCall(OwnedTasks(), work)

    assert await asyncio.gather(*map(call_at, [0, 0, 0.3, 0.6])) == [0, 0, 1, 1]
