"""Background tasks, and resources that belong to one loop."""

import asyncio

import anyio

from cerulean_async.concurrency.loop_local import LoopLocal
from cerulean_async.concurrency.tasks import OwnedTasks


async def fail(error):
    raise error


class SlowToClose:
    closing = closed = False

    async def aclose(self):
        self.closing = True
        for _ in range(20):
            await asyncio.sleep(0)
        self.closed = True


async def test_a_background_task_that_raises_is_logged_with_its_traceback(caplog):
    tasks, error = OwnedTasks(), RuntimeError("a bug")
    tasks.start(fail(error))
    await tasks.finish()
    assert [(log.name, log.levelname, log.exc_info[1]) for log in caplog.records if log.exc_info] == [
        ("cerulean_async", "ERROR", error)
    ]


async def test_an_expected_error_or_a_cancellation_is_not_logged(caplog):
    tasks = OwnedTasks()
    tasks.start(fail(KeyError("expected")), expected=LookupError)
    tasks.start(fail(ValueError("unexpected")), expected=LookupError)
    await tasks.finish()
    tasks.start(asyncio.Event().wait())
    await tasks.aclose()
    assert [type(log.exc_info[1]) for log in caplog.records if log.exc_info] == [ValueError]


async def test_closing_inside_a_cancelled_scope_waits_until_all_is_closed():
    tasks, local, in_task = OwnedTasks(), LoopLocal(SlowToClose), SlowToClose()

    async def work():
        try:
            await asyncio.Event().wait()
        finally:
            await in_task.aclose()

    tasks.start(work())
    resource = local.get()
    await asyncio.sleep(0)
    with anyio.CancelScope() as scope:
        scope.cancel()
        await tasks.aclose()
        await local.aclose()
    assert (in_task.closed, resource.closed) == (True, True)


def test_a_close_that_the_end_of_the_loop_interrupts_is_finished():
    local = LoopLocal(SlowToClose)

    async def main():
        resource = local.get()
        closing = asyncio.create_task(local.aclose())
        while not resource.closing:
            await asyncio.sleep(0)
        return resource, closing

    assert asyncio.run(main())[0].closed
