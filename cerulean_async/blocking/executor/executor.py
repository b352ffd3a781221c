"""`ClusterExecutor`: it checks its arguments, and leaves the work to `session.py`."""

import asyncio
import collections
import functools
import itertools
import os
import time
import types
import weakref
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, overload

from cerulean_async.blocking.executor.futures import CallFuture
from cerulean_async.blocking.wrapping import with_async_prompt
from cerulean_async.errors import WrongTypeError
from cerulean_async.jobs import checks
from cerulean_async.schedulers.urls import connect

if TYPE_CHECKING:
    from cerulean_async.blocking.executor.session import Session

P = ParamSpec("P")
R = TypeVar("R")

_NOTHING: Mapping[str, Any] = types.MappingProxyType({})


class ClusterExecutor(Executor):
    """A `concurrent.futures.Executor` that runs each call as a job, at most once.

    Calls that are submitted together leave as one array. The nodes need only the same minor version of Python.

    Args:
        cluster: A URL or the name of a saved cluster, as for `connect`.
        connect_options: Further keywords of `connect`.
        pool_options: The keywords of `FunctionPool`. Here `max_running` holds for all calls together.
    """

    def __init__(self, cluster: str, *, connect_options: Mapping[str, Any] = _NOTHING, **pool_options: Any) -> None:
        # These load cloudpickle, which a program that only submits jobs need not wait for.
        from cerulean_async.blocking.executor.session import Session
        from cerulean_async.functions.call_pool import CallPool

        if not isinstance(cluster, str):
            raise WrongTypeError("cluster", "a URL or the name of a saved cluster", cluster)
        if not isinstance(connect_options, Mapping):
            raise WrongTypeError("connect_options", "a dictionary", connect_options)
        if "max_workers" in pool_options:
            raise TypeError("ClusterExecutor has no max_workers; max_running limits how many calls run at once")
        self._scheduler = connect(cluster, **with_async_prompt(connect_options))
        pool = CallPool(self._scheduler, **pool_options)
        self._new_session = functools.partial(Session, self._scheduler, pool)
        self._sessions: dict[int, Session] = {}
        """By process, as a forked child has none of its parent's threads."""
        self._is_shut_down = False
        self._session()

    def __repr__(self) -> str:
        return f"<ClusterExecutor with {self._scheduler!r}>"

    @overload
    def submit(self, fn: Callable[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]: ...
    @overload
    def submit(self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]: ...
    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Have a job call `fn(*args, **kwargs)`, with all three as they are now. Any failure goes to the future."""
        return self._session().submit(fn, args, kwargs)

    def map(
        self,
        fn: Callable[..., R],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Generator[R, None, None]:
        """Like the built-in `map`. If the iterator fails or is left early, calls that have not started are cancelled.

        Args:
            timeout: The iterator raises `TimeoutError` for a result that is not there so many seconds after this call.
            chunksize: How many calls one job makes, one after the other. They succeed or fail together.
            buffersize: How many jobs may be ahead of the iterator. The default is to submit them all now.
        """
        chunksize = checks.count(chunksize, "chunksize")
        buffersize = None if buffersize is None else checks.count(buffersize, "buffersize")
        deadline = None if timeout is None else time.monotonic() + timeout
        self._session().check_open()
        calls = zip(*iterables, strict=False)
        chunks = iter(lambda: list(itertools.islice(calls, chunksize)), [])
        unsent = (self._session().submit_chunk(fn, chunk) for chunk in chunks)
        futures: collections.deque[CallFuture] = collections.deque()
        try:
            futures.extend(itertools.islice(unsent, buffersize))
        except BaseException:
            _cancel_soon(futures)
            raise
        return _results_in_order(futures, unsent, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls, and close the connection once the others have ended.

        Args:
            wait: Return only then. Ctrl-C meanwhile cancels all jobs, also those that run.
            cancel_futures: Cancel the calls that have not started, also those that are in the cluster's queue.
        """
        self._is_shut_down = True
        self._session().close(cancel_futures=cancel_futures)
        if wait:
            self._session().wait()

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> Literal[False]:
        if kind and issubclass(kind, KeyboardInterrupt | asyncio.CancelledError):
            self._is_shut_down = True
            self._session().abort()
        else:
            self.shutdown()
        return False

    def _session(self) -> "Session":
        if not (session := self._sessions.get(os.getpid())):
            session = self._sessions.setdefault(os.getpid(), self._new_session(closed=self._is_shut_down))
            weakref.finalize(self, session.close_soon).atexit = False
        return session


def _results_in_order(
    futures: collections.deque[CallFuture], unsent: Iterator[CallFuture], deadline: float | None
) -> Generator[Any, None, None]:
    """Yield the values in each future's list, and keep none of them. Each future makes room for an `unsent` one."""
    try:
        while futures:
            values = futures[0].result(None if deadline is None else deadline - time.monotonic())
            futures.popleft()
            futures.extend(itertools.islice(unsent, 1))
            values.reverse()
            while values:
                yield values.pop()
    finally:
        _cancel_soon(futures)


def _cancel_soon(futures: collections.deque[CallFuture]) -> None:
    while futures:
        futures.pop().cancel_soon()
