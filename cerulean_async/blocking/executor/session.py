"""The work of one executor in one process, as its callers' threads see it. It outlives an executor that is dropped."""

import asyncio
import contextlib
import functools
import threading
from collections.abc import Callable, Mapping, Sequence

from cerulean_async.blocking import loop_thread
from cerulean_async.blocking.calls import Caller
from cerulean_async.blocking.executor.dispatcher import Dispatcher
from cerulean_async.blocking.executor.futures import CallFuture, Completer, Ending
from cerulean_async.errors import WrongTypeError
from cerulean_async.functions.call_pool import CallPool, CapturedCall, capture, capture_chunk
from cerulean_async.schedulers.scheduler import Scheduler


class Session:
    """Pickles calls and hands them to a `Dispatcher` on the loop. Any thread may use it."""

    def __init__(self, scheduler: Scheduler, pool: CallPool, *, closed: bool) -> None:
        self._loop = loop_thread.current()
        self._completer = Completer()
        self._dispatcher = Dispatcher(scheduler, pool, self._completer.end)
        self._lock = threading.Lock()
        """It keeps a call from reaching the loop after the shutdown."""
        self._closed = closed
        self._finishing = False
        self._finished = asyncio.Event()
        self._at_exit = contextlib.AsyncExitStack()
        self._at_exit.push_async_callback(self._dispatcher.abort)
        self._loop.left_open.add(self._at_exit)

    def check_open(self) -> None:
        if self._closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self._loop.stopped:
            raise RuntimeError("cannot schedule new futures after interpreter shutdown")

    def submit(self, function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> CallFuture:
        return self._submit(function, lambda: capture(function, args, kwargs))

    def submit_chunk(self, function: object, argument_lists: Sequence[tuple[object, ...]]) -> CallFuture:
        """Its result is the list of what the function returns for each."""
        return self._submit(function, lambda: capture_chunk(function, argument_lists))

    def _submit(self, function: object, pickle: Callable[[], CapturedCall]) -> CallFuture:
        self.check_open()
        future = CallFuture(self._withdraw)
        try:
            self._dispatcher.being_pickled.add(future)
            if not callable(function):
                raise WrongTypeError("fn", "a function", function)
            add = functools.partial(self._dispatcher.add, future, pickle())
        except Exception as error:
            future.complete(Ending(error=error))
        else:
            with self._lock:
                self.check_open()
                self._completer.expect(future, lambda: self._loop.call_soon(add))
        finally:
            self._dispatcher.being_pickled.discard(future)
        return future

    def _withdraw(self, future: CallFuture, wait: bool) -> bool:
        if not self._loop.is_running:
            return False
        self._loop.call_soon(lambda: self._dispatcher.withdraw_soon(future))
        return wait and not self._loop.is_current and Caller().run(lambda: self._dispatcher.withdraw(future))

    # Shutting down

    def close(self, *, cancel_futures: bool) -> None:
        with self._lock:
            self._closed = True
        self.close_soon(cancel_futures=cancel_futures)

    def close_soon(self, *, cancel_futures: bool = False) -> None:
        """It takes no lock, so the garbage collector may call it."""
        if self._loop.is_running:
            self._loop.start_task(lambda: self._finish(cancel_futures))

    def wait(self) -> None:
        """After `close`, wait until all has ended."""
        try:
            if self._loop.is_running:
                Caller().run(self._finished.wait)
            self._completer.join()
        except KeyboardInterrupt:
            self.abort()
            raise

    def abort(self) -> None:
        """Close, cancel all jobs, and wait for that."""
        with self._lock:
            self._closed = True
        if self._loop.is_running:
            self._loop.start_task(self._dispatcher.abort)  # It goes on after a second Ctrl-C.
            self.close_soon()
            Caller().run(self._finished.wait)
        self._completer.join()

    async def _finish(self, cancel_futures: bool) -> None:
        self._dispatcher.close(cancel_futures=cancel_futures)
        if not self._finishing:
            self._finishing = True
            try:
                await self._dispatcher.finish()
                self._loop.left_open.discard(self._at_exit)
            finally:
                self._finished.set()
