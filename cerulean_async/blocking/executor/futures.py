"""The futures of an executor, and the threads that complete them.

The loop never completes a future itself: that runs the callbacks, and takes a lock that Ctrl-C can leave held.
"""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

_LONGEST_WAIT = 0.2  # An interrupt that came as no signal is noticed only between waits.


class CallFuture(Future[Any]):
    """A future that stays pending while its job is queued, and whose `cancel` withdraws that job."""

    def __init__(self, withdraw: Callable[["CallFuture", bool], bool]) -> None:
        """`withdraw(future, wait)` says whether the call is now certain never to run."""
        super().__init__()
        self._withdraw = withdraw
        self.started = False
        """The loop sets it once the job is known to have started."""
        self.withdrawn = False
        """The loop sets it once the call is certain never to run."""

    def __repr__(self) -> str:
        return super().__repr__().replace("state=pending", "state=running" if self.started else "state=pending")

    def running(self) -> bool:
        return self.started and not self.done()

    def cancel(self) -> bool:
        """Take the call back if it has not started. For one that is in the queue, this waits for the cluster."""
        if not (self.done() or self.started) and self._withdraw(self, not _in_callback_of_a_loop()):
            return super().cancel()
        return self.cancelled()

    def cancel_soon(self) -> None:
        """Like `cancel`, but it does not wait. It takes no lock, so the garbage collector may call it."""
        if not self.started:
            self._withdraw(self, False)

    def complete(self, ending: "Ending") -> None:
        if ending.cancelled:
            super().cancel()
            self.set_running_or_notify_cancel()  # Only this wakes `wait` and `as_completed`.
        elif ending.error is not None:
            self.set_exception(ending.error)
        else:
            self.set_result(ending.value)


def _in_callback_of_a_loop() -> bool:
    """That is where asyncio passes on the cancelling of a `run_in_executor`. It does not look at the answer."""
    try:
        return asyncio.current_task() is None
    except RuntimeError:  # No loop runs in this thread.
        return False


class Ending(NamedTuple):
    """How a call has ended."""

    value: Any = None
    error: BaseException | None = None
    cancelled: bool = False


class Completer:
    """Completes each future in a thread of its own, so that a callback that blocks holds up nothing else.

    While a future is open it keeps a thread that is no daemon, so the interpreter's exit waits for the work.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: set[CallFuture] = set()
        self._endings: queue.SimpleQueue[tuple[CallFuture, Ending]] = queue.SimpleQueue()
        self._keeper: threading.Thread | None = None
        self._threads: set[threading.Thread] = set()

    def expect(self, future: CallFuture, start: Callable[[], object]) -> None:
        """Call `start`, which must lead to one `end` for the future. Ctrl-C in here leaves nothing to wait for."""
        with self._lock:
            if not self._keeper:
                keeper = threading.Thread(target=self._keep, name="cerulean:executor", daemon=False)
                keeper.start()
                self._keeper = keeper
            start()
            self._open.add(future)

    def end(self, future: CallFuture, ending: Ending) -> None:
        """It never blocks, so the loop may call it."""
        self._endings.put((future, ending))

    def join(self) -> None:
        """Wait until the futures are done and their callbacks have run. A callback cannot wait for that."""
        while True:
            with self._lock:
                if threading.current_thread() in (self._keeper, *self._threads):
                    return
                thread = self._keeper or next(iter(self._threads), None)
            if not thread:
                return
            thread.join(_LONGEST_WAIT)

    def _keep(self) -> None:
        while True:
            with contextlib.suppress(queue.Empty):
                self._start_completing(*self._endings.get(timeout=_LONGEST_WAIT))
            with self._lock:
                if not self._open:
                    self._keeper = None
                    return

    def _start_completing(self, future: CallFuture, ending: Ending) -> None:
        thread = threading.Thread(target=self._complete, args=[future, ending], name="cerulean:callbacks", daemon=False)
        with self._lock:
            self._open.discard(future)
            with contextlib.suppress(RuntimeError):  # There are too many threads, or the interpreter is exiting.
                thread.start()
                self._threads.add(thread)
                return
        future.complete(ending)

    def _complete(self, future: CallFuture, ending: Ending) -> None:
        try:
            future.complete(ending)
        finally:
            with self._lock:
                self._threads.discard(threading.current_thread())
