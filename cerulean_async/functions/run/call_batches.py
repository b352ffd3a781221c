"""Sending the calls of `FunctionPool.run` that come together as one map, while each keeps its own ending."""

import asyncio
import contextlib
import functools
import math

import attrs

from cerulean_async.concurrency import OwnedTasks, clock, resolve_future, wait_shielded
from cerulean_async.errors import ClosedError
from cerulean_async.functions.packing.pack import name_of
from cerulean_async.functions.packing.runs import Call, pack_runs
from cerulean_async.functions.plan import gathering
from cerulean_async.functions.plan.chunks import MAX_JOBS, ItemResult
from cerulean_async.functions.run.calls import locate_folder, pack_in_temporary_folder, worker_job
from cerulean_async.functions.run.cleanup import CALLERS_WAIT
from cerulean_async.functions.run.map_run import MapOptions, MapRun
from cerulean_async.schedulers.kinds import DirectScheduler
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

__all__ = ["Call", "CallBatches"]

# How many bytes the other calls of a batch may add to those of the first. None starts until all have been uploaded.
_ROOM = 32 * 2**20
_ROOM_WITHOUT_SHARED_FILES = 2**20  # There, each job gets a copy of all of them.


@attrs.define(eq=False)
class _Caller:
    call: Call
    result: asyncio.Future[ItemResult]
    batch: "_Batch"
    position: int | None = None
    """Its item in the batch's map, once that has been packed."""


@attrs.define(eq=False)
class _Batch:
    options: MapOptions
    name: str
    first_call_at: float
    due_at: float
    waiting: dict[_Caller, None] = attrs.Factory(dict)
    """An ordered set of the callers that have neither got a result nor been cancelled."""
    task: asyncio.Task[None] = attrs.field(init=False)
    run: MapRun | None = None

    def answer(self, caller: _Caller, result: ItemResult) -> None:
        if caller in self.waiting:
            del self.waiting[caller]
            resolve_future(caller.result, result)

    def fail(self, caller: _Caller, error: Exception) -> None:
        self.answer(caller, ItemResult(0, error, failed=True))


class CallBatches:
    """The calls of one pool. Those of one event loop can share a batch if their jobs would have the same name."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._tasks = OwnedTasks()
        self._gathering: dict[object, _Batch] = {}
        self._last_call_at = -math.inf

    async def run(self, call: Call, options: MapOptions) -> object:
        """Return what the function returns. The last caller of a batch also waits for its clean-up."""
        caller = self._join(call, options)
        try:
            result = await caller.result
        except asyncio.CancelledError:
            await self._cancel(caller)
            raise
        finally:
            del caller.call, caller.result  # The batch may go on for long, and must not keep these alive.
        if not caller.batch.waiting:
            await asyncio.wait([caller.batch.task])
        if result.failed:
            raise result.value
        return result.value

    def _join(self, call: Call, options: MapOptions) -> _Caller:
        loop, now, name = asyncio.get_running_loop(), clock.now(), name_of(call.function)
        key = loop, options.job.name or name, options.python
        batch = self._gathering.get(key)
        if not batch or not batch.waiting:
            batch = self._gathering[key] = _Batch(options, name, first_call_at=now, due_at=now)
            self._start(batch, key)
        # Without a batch system, there is no load on a scheduler that would be worth a delay.
        if not (gathering.is_lone(now, self._last_call_at) or isinstance(self._scheduler, DirectScheduler)):
            batch.due_at = gathering.departure(batch.first_call_at, now)
        self._last_call_at = now
        caller = _Caller(call, loop.create_future(), batch)
        batch.waiting[caller] = None
        return caller

    async def _cancel(self, caller: _Caller) -> None:
        """End the caller's job, and the whole batch if nobody else waits for it."""
        batch, deadline = caller.batch, clock.now() + CALLERS_WAIT
        if caller in batch.waiting:
            del batch.waiting[caller]
            if not batch.waiting:
                batch.task.cancel()
            elif batch.run and caller.position is not None and (drop := batch.run.drop(caller.position)):
                await wait_shielded(drop, CALLERS_WAIT)
        if not batch.waiting:
            await wait_shielded(batch.task, deadline - clock.now())

    def _start(self, batch: _Batch, key: object = None) -> None:
        batch.task = self._tasks.start(self._serve(batch, key), expected=Exception)
        batch.task.add_done_callback(functools.partial(self._end, batch, key))

    def _stop_gathering(self, batch: _Batch, key: object) -> None:
        if self._gathering.get(key) is batch:
            del self._gathering[key]

    def _end(self, batch: _Batch, key: object, task: asyncio.Task[None]) -> None:
        """What has ended the batch is the error of each call that has no result yet."""
        self._stop_gathering(batch, key)
        error = None if task.cancelled() else task.exception()
        for caller in list(batch.waiting):
            batch.fail(caller, error if isinstance(error, Exception) else ClosedError())

    async def _serve(self, batch: _Batch, key: object) -> None:
        while (pause := batch.due_at - clock.now()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(pause)
        self._stop_gathering(batch, key)
        scheduler, callers = self._scheduler, list(batch.waiting)
        calls = [caller.call for caller in callers[:MAX_JOBS]]
        room = _ROOM_WITHOUT_SHARED_FILES if pool_support(scheduler).transfers_files else _ROOM
        async with pack_in_temporary_folder(lambda path: pack_runs(calls, path, room)) as packed:
            calls.clear()
            count = packed.map.manifest.count
            self._pass_on(batch, callers[count:])
            for position, error in packed.errors.items():
                batch.fail(callers[position], error)
            if not batch.waiting:
                return
            options = attrs.evolve(batch.options, job=worker_job(scheduler, batch.options, batch.name))
            batch.run = MapRun(scheduler, await locate_folder(scheduler, None), packed.map, options)
            for position, caller in enumerate(callers[:count]):
                caller.position = position
                if caller not in batch.waiting:
                    batch.run.drop(position)
            async with contextlib.aclosing(batch.run.results()) as batches:
                async for results in batches:
                    while results:  # They are taken out, so that nothing here keeps them alive.
                        batch.answer(callers[results[-1].position], results.pop())

    def _pass_on(self, batch: _Batch, callers: list[_Caller]) -> None:
        """Give the calls for which the batch had no room a batch of their own."""
        if callers := [caller for caller in callers if caller in batch.waiting]:
            rest = _Batch(batch.options, batch.name, batch.first_call_at, batch.due_at, dict.fromkeys(callers))
            for caller in callers:
                del batch.waiting[caller]
                caller.batch = rest
            self._start(rest)
