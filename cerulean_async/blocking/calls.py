"""Waiting in a thread for work on the loop. Meanwhile that thread runs the callbacks, and Ctrl-C cancels the work."""

import asyncio
import contextlib
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Generic, TypeVar

from cerulean_async.blocking import loop_thread
from cerulean_async.concurrency import resolve_future

T = TypeVar("T")

# An interrupt that came as no signal to this thread, as from `_thread.interrupt_main`, is noticed only between waits.
_LONGEST_WAIT = 0.2


class Caller:
    """The side of one blocking call, iterator or `with` block that is in the user's thread."""

    def __init__(self) -> None:
        self._loop = loop_thread.current()
        self._inbox: queue.SimpleQueue[_Callback | _Step[Any]] = queue.SimpleQueue()
        self.callbacks_under_way = 0
        """Only the loop's thread uses it."""

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Await `work()` on the loop. After Ctrl-C, cancel it and wait for its clean-up, unless a second one comes."""
        self._loop.check_usable()
        step: _Step[T] = _Step(work, self, self._inbox.put)
        try:
            self._loop.start_task(step.run)
            self._serve_until(step)
        except BaseException:
            self._loop.check_usable()
            self._loop.call_soon(step.cancel)
            self._serve_until(step)
            raise
        if isinstance(step.error, asyncio.CancelledError):
            self._loop.check_usable()
        if step.error is not None:
            raise step.error
        return step.result

    @contextlib.contextmanager
    def exits(self) -> Iterator[contextlib.AsyncExitStack]:
        """A stack that is closed on the loop after the block, or at the interpreter's exit if that comes first."""
        exits = contextlib.AsyncExitStack()
        self._loop.left_open.add(exits)
        try:
            yield exits
        finally:
            if self._loop.is_running:
                self._loop.left_open.remove(exits)
                if self._loop.is_current:  # The garbage collector may close an iterator in any thread.
                    self._loop.close_soon(exits)
                else:
                    self.run(exits.aclose)

    def callback(self, function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
        """An async function that has this caller's thread call `function`."""
        return lambda *arguments: self.ask(_Callback(function, arguments))

    async def ask(self, callback: "_Callback") -> Any:
        self.callbacks_under_way += 1
        try:
            self._inbox.put(callback)
            return await callback.result()
        finally:
            self.callbacks_under_way -= 1

    def _serve_until(self, step: "_Step[Any]") -> None:
        while not (step.done and self._inbox.empty()):
            try:
                message = self._inbox.get(timeout=_LONGEST_WAIT)
            except queue.Empty:
                continue
            if message is step:
                break
            if isinstance(message, _Callback):
                message.run()


_main_thread_callers: dict[asyncio.AbstractEventLoop, list[Caller]] = {}
"""The calls for which the main thread waits, innermost last. Only the loop's thread uses it."""


class _Step(Generic[T]):
    """One piece of work on the loop. Its methods run in the loop's thread."""

    result: T

    def __init__(self, work: Callable[[], Awaitable[T]], caller: Caller, on_end: Callable[["_Step[T]"], None]) -> None:
        self.done = False
        self.error: BaseException | None = None
        self._work = work
        self._caller = caller
        self._on_end = on_end
        self._from_main_thread = threading.current_thread() is threading.main_thread()
        self._task: asyncio.Task[Any] | None = None

    async def run(self) -> None:
        if self.done:
            return
        self._task = asyncio.current_task()
        callers = _main_thread_callers.setdefault(asyncio.get_running_loop(), []) if self._from_main_thread else []
        callers.append(self._caller)
        try:
            self.result = await self._work()
        except BaseException as error:  # All belong to the caller. A `SystemExit` would otherwise stop the loop.
            self.error = error
        finally:
            callers.remove(self._caller)
            self._end()

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        elif not self.done:
            self._end()

    def _end(self) -> None:
        self._task = None
        self.done = True
        self._on_end(self)


class _Callback:
    """One call of a user's function, which the loop awaits and another thread makes."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...], *, shared: bool = False) -> None:
        self._function = function
        self._arguments = arguments
        self._shared = shared
        """Whether other calls depend on it too, so that cancelling this one does not end the wait for it."""
        # The error is passed as a value, as a future refuses a `StopIteration`.
        self._answer: asyncio.Future[tuple[Any, Exception | None]] = asyncio.get_running_loop().create_future()

    def run(self) -> None:
        if self._answer.cancelled():
            return
        try:
            value = self._function(*self._arguments)
        except Exception as error:
            self._reply(None, error)
        except BaseException as error:
            if self._shared:
                self._reply(None, InterruptedError(type(error).__name__))
            raise
        else:
            self._reply(value, None)

    def _reply(self, value: object, error: Exception | None) -> None:
        with contextlib.suppress(RuntimeError):  # The interpreter is exiting, and the loop has been closed.
            self._answer.get_loop().call_soon_threadsafe(resolve_future, self._answer, (value, error))

    async def result(self) -> Any:
        value, error = await self._answer
        if error is not None:
            raise error
        return await value if inspect.isawaitable(value) else value


def as_prompt(function: Callable[[str], Any]) -> Callable[[str], Awaitable[Any]]:
    """An async `prompt` that calls a plain one.

    A login belongs to no one call. It asks in the main thread if that is waiting, as only there can Ctrl-C end a
    `getpass`, and otherwise in a thread of its own.
    """

    async def prompt(question: str) -> Any:
        callback = _Callback(function, (question,), shared=True)
        callers = _main_thread_callers.get(asyncio.get_running_loop())
        if callers and not callers[-1].callbacks_under_way:
            return await callers[-1].ask(callback)
        threading.Thread(target=callback.run, name="cerulean:prompt", daemon=True).start()
        return await callback.result()

    return prompt
