"""Callers who share a round trip do not share one item's failure."""

import asyncio

import pytest

from cerulean_async import ConnectionLostError, OutputLimitError
from cerulean_async.concurrency.batching import Batcher
from cerulean_async.concurrency.tasks import OwnedTasks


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
async def test_error_that_concerns_all_costs_few_trips(items, error, most_trips):
    results, trips = await serve_together(items, range(1000), error)

    assert results == [error] * 1000
    assert trips <= most_trips
