"""The blocking counterpart of `FunctionPool`."""

import functools
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar, overload

from cerulean_async.blocking.calls import Caller
from cerulean_async.blocking.scheduler import BlockingScheduler
from cerulean_async.blocking.wrapping import Wrapper, call, iterator_method, method, unwrap
from cerulean_async.functions.pool import FunctionPool as AsyncPool
from cerulean_async.functions.progress import ProgressCallback
from cerulean_async.jobs import JobDescription, StrPath

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class FunctionPool(Wrapper[AsyncPool]):
    """Runs Python functions as jobs. It is `cerulean_async.FunctionPool` with calls that block."""

    def __init__(
        self,
        scheduler: BlockingScheduler,
        *,
        python: StrPath | None = None,
        job: JobDescription | None = None,
        max_running: int | None = None,
        requirements: Iterable[str] | Path = (),
    ) -> None:
        self._inner = AsyncPool(
            unwrap(scheduler), python=python, job=job, max_running=max_running, requirements=requirements
        )

    map_unordered = iterator_method(AsyncPool.map_unordered)
    forget = method(AsyncPool.forget)

    # The rest are written out, as overloads cannot be derived.

    @overload
    def run(self, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def run(self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the function in one job, and return what it returns. Ctrl-C cancels the job."""
        return Caller().run(lambda: self._inner.run(function, *args, **kwargs))

    @overload
    def map(
        self,
        function: Callable[[T], Awaitable[R]] | Callable[[T], R],
        items: Iterable[T],
        *,
        chunk_size: int | None = ...,
        return_exceptions: Literal[False] = ...,
        retries: int = ...,
        key: str | None = ...,
        progress: ProgressCallback | bool | None = ...,
    ) -> list[R]: ...
    @overload
    def map(
        self,
        function: Callable[[T], Awaitable[R]] | Callable[[T], R],
        items: Iterable[T],
        *,
        chunk_size: int | None = ...,
        return_exceptions: bool,
        retries: int = ...,
        key: str | None = ...,
        progress: ProgressCallback | bool | None = ...,
    ) -> list[R | Exception]: ...
    @functools.wraps(AsyncPool.map)
    def map(self, *args: Any, **kwargs: Any) -> Any:
        return call(self._inner.map, *args, **kwargs)
