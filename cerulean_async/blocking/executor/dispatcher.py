"""The side of an executor that is on the loop. It sends the calls in batches, and decides how each has ended."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from concurrent.futures import BrokenExecutor

import attrs

from cerulean_async.blocking.executor.batching import Share, departure, next_share
from cerulean_async.blocking.executor.futures import CallFuture, Ending
from cerulean_async.concurrency import OwnedTasks, clock, retry, wait_for_event
from cerulean_async.errors import CeruleanError
from cerulean_async.functions.call_pool import MAX_JOBS, CallPool, CapturedCall, ItemResult
from cerulean_async.jobs import JobStatus
from cerulean_async.log import log
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

_CALLERS_WAIT = 20
_TAKEN_UP_FOR = 2


@attrs.define(eq=False)
class _SentCall:
    """A call that is part of a batch."""

    future: CallFuture
    job_id: asyncio.Future[str | None]
    """`None` if its batch has ended without giving it a job."""
    watcher: asyncio.Task[None] | None = None
    withdrawal: asyncio.Task[None] | None = None


@attrs.define(eq=False)
class _Batch:
    unfinished: dict[int, _SentCall]
    """By position."""
    slots: int


class Dispatcher:
    """Gives each call that it is handed exactly one ending. Only the loop's thread may call its methods."""

    def __init__(self, scheduler: Scheduler, pool: CallPool, end: Callable[[CallFuture, Ending], None]) -> None:
        self._scheduler = scheduler
        self._pool = pool
        self._end = end
        self._waiting: dict[CallFuture, CapturedCall] = {}
        self._sent: dict[CallFuture, _SentCall] = {}
        self._batches: set[_Batch] = set()
        self._first_call_at = self._last_call_at = 0.0
        self._opener: CallFuture | None = None
        """The call that found the executor idle, until its batch is due."""
        self._changed = asyncio.Event()
        self._sender: asyncio.Task[None] | None = None
        self._work = OwnedTasks()
        self._helpers = OwnedTasks()
        self._closing = False
        self._aborted = False
        self.being_pickled: set[CallFuture] = set()
        """The calls that are about to come. Other threads change it."""

    # What the executor asks for

    def add(self, future: CallFuture, call: CapturedCall) -> None:
        if self._aborted:
            self._end(future, Ending(cancelled=True))
            return
        self._last_call_at = clock.now()
        if not self._waiting:
            self._first_call_at = self._last_call_at
            self._opener = None if self._sent else future
        self._waiting[future] = call
        if not self._sender or self._sender.done():
            self._sender = self._work.start(self._send_waiting())

    def withdraw_soon(self, future: CallFuture) -> None:
        """Cancel the call if it is still here, and otherwise start to withdraw its job."""
        if self._waiting.pop(future, None):
            self._cancel(future)
            if self._sender and not self._waiting:  # It may be waiting for a cluster that does not answer.
                self._sender.cancel()
                self._sender = None
        elif (sent := self._sent.get(future)) and not (sent.withdrawal or future.started):
            sent.withdrawal = self._helpers.start(self._withdraw(sent))

    async def withdraw(self, future: CallFuture) -> bool:
        """Whether the call is certain never to run. The attempt goes on if this has waited too long for it."""
        self.withdraw_soon(future)
        if (sent := self._sent.get(future)) and sent.withdrawal:
            await asyncio.wait([sent.withdrawal], timeout=_CALLERS_WAIT)
        return future.withdrawn

    def close(self, *, cancel_futures: bool) -> None:
        """No more calls will come."""
        if cancel_futures:
            # The standard executors take up a call at once if they are idle, and CPython's tests rely on that.
            taken_up = self._opener if clock.now() < self._first_call_at + _TAKEN_UP_FOR else None
            for future in [*self._waiting, *self._sent]:
                if future is not taken_up:
                    self.withdraw_soon(future)
        self._closing = True
        self._changed.set()

    async def finish(self) -> None:
        """After `close`, wait for all calls and then close the connection."""
        if self._sender:
            await asyncio.wait([self._sender])
        await self._work.finish()
        await self._disconnect()

    async def abort(self) -> None:
        """Cancel all jobs, also those that run, and close the connection."""
        self._aborted = True
        for future in list(self._waiting):
            self.withdraw_soon(future)
        await self._work.aclose()
        for sent in list(self._sent.values()):  # A batch that was cancelled before its first step has left these.
            self._end_sent(sent, Ending(error=_interrupted()))
        await self._disconnect()

    async def _disconnect(self) -> None:
        await self._helpers.aclose()
        await self._scheduler.aclose()

    # Sending

    async def _send_waiting(self) -> None:
        while self._waiting:
            try:
                limit = await self._pool.prepare()
            except Exception as error:
                await self._gather()  # The calls that belong together fail together, with one login.
                while self._waiting:
                    self._end(self._waiting.popitem()[0], Ending(error=error))
                return
            await self._gather()
            self._changed.clear()
            if not self._start_batch(limit) and self._waiting:
                await self._changed.wait()

    async def _gather(self) -> None:
        """Wait for the calls that are submitted together with those that are here."""
        while self._waiting and not self._closing:
            now = clock.now()
            last_call_at = now if self.being_pickled else self._last_call_at
            due = departure(self._first_call_at, last_call_at, busy=bool(self._sent))
            if due <= now:
                break
            await wait_for_event(self._changed, due - now)
        self._opener = None

    def _start_batch(self, limit: int | None) -> bool:
        """Send as many waiting calls as the free slots allow. `False` if that is none."""
        under_way = [Share(len(batch.unfinished), batch.slots) for batch in self._batches]
        share = next_share(min(len(self._waiting), MAX_JOBS), limit, under_way)
        if not share.calls:
            return False
        futures = list(itertools.islice(self._waiting, share.calls))
        sent = [_SentCall(future, asyncio.get_running_loop().create_future()) for future in futures]
        self._sent.update(zip(futures, sent, strict=True))
        batch = _Batch(dict(enumerate(sent)), share.slots)
        self._batches.add(batch)
        self._work.start(self._run(batch, [self._waiting.pop(future) for future in futures]))
        return True

    async def _run(self, batch: _Batch, calls: list[CapturedCall]) -> None:
        def on_job(position: int, job_id: str) -> None:
            calls.clear()  # They have been uploaded.
            sent = batch.unfinished[position]
            sent.job_id.set_result(job_id)
            sent.watcher = self._helpers.start(self._note_start(sent.future, job_id), expected=CeruleanError)

        failure: BaseException = _interrupted()
        try:
            async with contextlib.aclosing(self._pool.run_calls(calls, batch.slots, on_job)) as batches:
                async for results in batches:
                    results.reverse()
                    while results:  # They are taken out, so that nothing here keeps them alive.
                        await self._accept(batch, results.pop())
        except Exception as error:
            failure = error
        finally:
            self._batches.remove(batch)
            self._changed.set()
            for sent in batch.unfinished.values():
                self._end_sent(sent, Ending(error=failure))

    async def _accept(self, batch: _Batch, result: ItemResult) -> None:
        sent = batch.unfinished[result.position]
        if result.failed and sent.withdrawal:  # The failure may only be that its job was withdrawn.
            await asyncio.wait([sent.withdrawal])
        del batch.unfinished[result.position]
        self._changed.set()
        self._end_sent(sent, Ending(error=result.value) if result.failed else Ending(result.value))

    # Single calls

    async def _note_start(self, future: CallFuture, job_id: str) -> None:
        async with contextlib.aclosing(self._scheduler.watch(job_id)) as changes:
            async for info in changes:
                if info.status is JobStatus.RUNNING or info.started_at:
                    future.started = True
                    return

    async def _withdraw(self, sent: _SentCall) -> None:
        if not (job_id := await asyncio.shield(sent.job_id)):
            return
        timeout = pool_support(self._scheduler).settings.submit_timeout
        try:
            withdrawn = await retry(lambda: self._scheduler.withdraw(job_id), timeout)
        except CeruleanError as error:
            if sent.future in self._sent:
                log.warning("Could not withdraw job %s, so its call may still run: %s", job_id, error)
            sent.withdrawal = None
            return
        if withdrawn:
            self._end_sent(sent, Ending(cancelled=True))
        else:
            sent.future.started = True

    def _end_sent(self, sent: _SentCall, ending: Ending) -> None:
        """Only the first ending counts."""
        if not self._sent.pop(sent.future, None):
            return
        if sent.watcher:
            sent.watcher.cancel()
        if not sent.job_id.done():
            sent.job_id.set_result(None)
        if ending.cancelled:
            self._cancel(sent.future)
        else:
            self._end(sent.future, ending)

    def _cancel(self, future: CallFuture) -> None:
        future.withdrawn = True
        self._end(future, Ending(cancelled=True))


def _interrupted() -> BaseException:
    return BrokenExecutor("the executor was interrupted, and has cancelled the call's job; the call may have begun")
