"""The event loop behind all blocking calls. It starts at the first call, and stops when the interpreter exits.

Other threads reach it by `call_soon_threadsafe` alone. anyio's portal, like `run_coroutine_threadsafe`, answers through
a `concurrent.futures.Future`. Ctrl-C can leave that future's lock held, and the loop then hangs for every thread.
"""

import asyncio
import atexit
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from cerulean_async.concurrency import OwnedTasks

T = TypeVar("T")


class LoopThread:
    """An event loop in a daemon thread."""

    def __init__(self) -> None:
        self.stopped = False
        self.left_open: set[contextlib.AsyncExitStack] = set()
        """What closes each iterator and `with` block that is under way."""
        self._process_id = os.getpid()
        self._calls: set[asyncio.Task[None]] = set()
        self._closings = OwnedTasks()
        self._stopping = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(_DaemonThreads())
        self._thread = threading.Thread(target=self._run, name="cerulean:loop", daemon=True)
        self._thread.start()

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    @property
    def is_running(self) -> bool:
        return not self.stopped and os.getpid() == self._process_id

    def check_usable(self) -> None:
        """Raise if the current thread cannot wait for this loop."""
        if os.getpid() != self._process_id:
            raise RuntimeError("this iterator was begun before a fork, and only the parent process can go on with it")
        if self.stopped and threading.current_thread().daemon:
            raise SystemExit  # It ends the thread with no traceback, which is what the exit would do to it.
        if self.stopped:
            raise RuntimeError("the interpreter is exiting, and the event loop for blocking calls has stopped")
        if self.is_current:
            raise RuntimeError("a blocking call cannot be made from its own event loop, as in an async callback")

    def start_task(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Have the loop run `work()` in a task, with the current thread's context variables."""

        def start() -> None:
            task = asyncio.create_task(work(), name="cerulean:blocking")
            self._calls.add(task)
            task.add_done_callback(self._calls.discard)

        self.call_soon(start)

    def call_soon(self, function: Callable[[], object]) -> None:
        self._loop.call_soon_threadsafe(function)

    def close_soon(self, exits: contextlib.AsyncExitStack) -> None:
        """Close something with nobody waiting for that."""
        self.call_soon(lambda: self._closings.start(exits.aclose()))

    def stop(self) -> None:
        """Cancel the calls of daemon threads, close all that is open, and wait for that."""
        self.stopped = True
        self.call_soon(self._stopping.set)
        self._thread.join()

    def _run(self) -> None:
        runner = asyncio.Runner(loop_factory=lambda: self._loop)
        try:
            runner.run(self._serve())
        finally:
            # This has the connections closed. Its last step starts a thread, which Python 3.12 refuses at the exit.
            with contextlib.suppress(RuntimeError):
                runner.close()

    async def _serve(self) -> None:
        await self._stopping.wait()
        for task in self._calls:
            task.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        for exits in list(self.left_open):
            self._closings.start(exits.aclose())
        await self._closings.finish()


class _DaemonThreads(ThreadPoolExecutor):
    """Gives each call a thread. A pool refuses work once the main thread has ended, though other threads may go on."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        try:
            threading.Thread(target=run, name="cerulean:worker", daemon=True).start()
        except RuntimeError:  # Python 3.12 starts no thread at the exit, but the work must still be finished.
            run()
        return future


_lock = threading.Lock()
_loops: dict[int, LoopThread] = {}
"""By process. A forked child keeps its parent's too, as collecting that would close what the two share."""


def current() -> LoopThread:
    """This process's loop."""
    with _lock:
        if os.getpid() not in _loops:
            _loops[os.getpid()] = LoopThread()
        return _loops[os.getpid()]


def _stop() -> None:
    if loop := _loops.get(os.getpid()):
        loop.stop()


def _renew_lock() -> None:
    """Another thread may have held it at the fork."""
    global _lock
    _lock = threading.Lock()


# Exit handlers run last first. The one that the first `finalize` registers treats every connection as dropped, so it
# must be registered before ours, which may still need them to cancel jobs.
weakref.finalize(LoopThread, lambda: None)
atexit.register(_stop)
os.register_at_fork(after_in_child=_renew_lock)
