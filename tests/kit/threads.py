"""Lets async tests drive the blocking API. Each call is made in a thread, and cancelling it is Ctrl-C there."""

import asyncio
import contextlib
import ctypes
import functools
import inspect
import threading

from cerulean_async import Scheduler, Terminal

_END = object()


async def in_thread(function, /, *arguments, **keywords):
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    outcome = {}

    def run():
        with contextlib.suppress(KeyboardInterrupt):
            try:
                outcome["result"] = function(*arguments, **keywords)
            except Exception as error:
                outcome["error"] = error
            loop.call_soon_threadsafe(ended.set)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        await ended.wait()
    except asyncio.CancelledError:
        if not outcome:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident), ctypes.py_object(KeyboardInterrupt)
            )
        await asyncio.to_thread(thread.join)
        raise
    if "error" in outcome:
        raise outcome["error"]
    return outcome["result"]


class ThroughThreads:
    """A blocking scheduler or terminal with the interface of the async class `kind`."""

    def __init__(self, blocking, kind=Scheduler):
        self._blocking = blocking
        self._kind = kind

    @property
    def terminal(self):
        return ThroughThreads(self._blocking.terminal, Terminal)

    def __getattr__(self, name):
        member, original = getattr(self._blocking, name), getattr(self._kind, name)
        if inspect.iscoroutinefunction(original):
            return functools.partial(in_thread, member)
        if inspect.isasyncgenfunction(original):
            return lambda *arguments, **keywords: _iterate(member(*arguments, **keywords))
        return member

    @contextlib.asynccontextmanager
    async def forward(self, *arguments, **keywords):
        exits = contextlib.ExitStack()
        try:
            yield await in_thread(exits.enter_context, self._blocking.forward(*arguments, **keywords))
        finally:
            await in_thread(exits.close)

    async def __aenter__(self):
        self._blocking.__enter__()
        return self

    async def __aexit__(self, *exception):
        await in_thread(self._blocking.__exit__, *exception)

    async def aclose(self):
        await in_thread(self._blocking.close)


async def _iterate(items):
    try:
        while (item := await in_thread(next, items, _END)) is not _END:
            yield item
    finally:
        await in_thread(items.close)
