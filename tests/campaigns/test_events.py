"""A caller that reads `events()` slowly."""

import contextlib

from cerulean_async.campaigns import Event
from cerulean_async.campaigns.run import event_queue
from tests.campaigns.kit import campaign, kinds, stage
from tests.kit.waiting import until


async def test_a_run_waits_for_its_reader_and_loses_no_event(folder, scripted, monkeypatch):
    async def has_caught_up():
        return (await sweep.status()).stages[0].done == len(scripted.jobs) >= 10

    monkeypatch.setattr(event_queue, "MAX_UNREAD", 20)
    sweep, seen = campaign(folder, stage(200)), []
    async with contextlib.aclosing(sweep.events()) as events:
        async for event in events:
            if not seen:
                await until(has_caught_up)
            seen.append(event)
            unread = 2 * len(scripted.jobs) - len(seen)
            assert unread <= 20 + 2 * 2 * 8  # The jobs in the window still report, and so do those of one more submit.
    assert (kinds(seen)["submitted"], kinds(seen)["succeeded"]) == (200, 200)


async def test_of_a_link_that_comes_and_goes_a_full_queue_keeps_only_the_last_change(monkeypatch):
    monkeypatch.setattr(event_queue, "MAX_UNREAD", 2)
    queue = event_queue.EventQueue()
    for number in range(1000):
        queue.put(Event("cluster_up" if number % 2 else "cluster_down", str(number), cluster="alpha"))
    queue.close()
    assert [(await queue.get()).message for _ in range(3)] == ["0", "1", "999"]
    assert await queue.get() is None
