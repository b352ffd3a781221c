"""Makes a blocking method of an async one, with the same parameters and types, so that each takes one line."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Mapping
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from cerulean_async.blocking import loop_thread
from cerulean_async.blocking.calls import Caller, as_prompt
from cerulean_async.blocking.read_ahead import ReadAhead

A = TypeVar("A")
B = TypeVar("B", bound="Wrapper[Any]")
P = ParamSpec("P")
R = TypeVar("R")
W = TypeVar("W")

_CALLBACKS = ("progress", "already_done")
_ITERABLES = ("descriptions", "job_ids", "items", "arguments")
_READ_IN_CALLER = 2**20  # This is more than one submit takes, so an endless iterator gets the error for that.


class Wrapper(Generic[A]):
    """The blocking counterpart of an async object."""

    _inner: A

    def __repr__(self) -> str:
        return f"blocking {self._inner!r}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Wrapper) and self._inner == unwrap(other)

    def __hash__(self) -> int:
        return hash(self._inner)


def wrap_as(kind: type[B], inner: object) -> B:
    """A blocking object around an async one that exists already."""
    wrapper = kind.__new__(kind)
    wrapper._inner = inner  # noqa: SLF001 - This and `unwrap` are the only ways in.
    return wrapper


def unwrap(value: Any) -> Any:
    """The async object behind a blocking one. Any other value stays as it is, for the async code to check."""
    return value._inner if isinstance(value, Wrapper) else value  # noqa: SLF001


def with_async_prompt(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for `connect`, of which `prompt` may be a plain function."""
    return {
        name: as_prompt(value) if name == "prompt" and callable(value) else value for name, value in options.items()
    }


# Calling.


def call(function: Callable[..., Awaitable[R]], /, *args: Any, **kwargs: Any) -> R:
    """Await a function of the async API on the loop."""
    caller = Caller()
    return caller.run(_bind(caller, function, args, kwargs))


def close(function: Callable[[], Awaitable[None]]) -> None:
    """Like `call`, for an `aclose`. Once the loop has stopped, all is closed already."""
    if not loop_thread.current().stopped:
        call(function)


def iterate(function: Callable[..., AsyncIterator[R]], /, *args: Any, **kwargs: Any) -> Generator[R, None, None]:
    """Yield what an async generator yields. Closing or dropping this generator closes that one."""
    caller = Caller()
    items: Any = _bind(caller, function, args, kwargs)()
    batches: ReadAhead[R] = ReadAhead(items)
    with caller.exits() as exits:
        exits.push_async_callback(batches.aclose)
        while batch := caller.run(batches.take):
            yield from batch


def _bind(caller: Caller, function: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], R]:
    """Translate the arguments of a blocking call into those of the async one."""
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{function.__name__}(): {error}") from None
    for name, value in bound.arguments.items():
        if name in _CALLBACKS and callable(value):
            bound.arguments[name] = caller.callback(value)
        elif name in _ITERABLES and isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
            # It is read here, as it may make blocking calls itself, or belong to this thread as a database cursor does.
            items = iter(value)
            first = list(itertools.islice(items, _READ_IN_CALLER))
            bound.arguments[name] = itertools.chain(first, items) if len(first) == _READ_IN_CALLER else first
        else:
            bound.arguments[name] = unwrap(value)
    return lambda: function(*bound.args, **bound.kwargs)


# Defining methods. `wrap` turns an async object among the results into its blocking counterpart.


@overload
def method(function: Callable[Concatenate[A, P], Awaitable[R]]) -> Callable[Concatenate[Wrapper[A], P], R]: ...
@overload
def method(
    function: Callable[Concatenate[A, P], Awaitable[R]], wrap: Callable[[R], W]
) -> Callable[Concatenate[Wrapper[A], P], W]: ...
def method(function: Callable[..., Any], wrap: Callable[[Any], Any] = lambda result: result) -> Callable[..., Any]:
    """From a coroutine method."""

    @functools.wraps(function)
    def blocking(self: Wrapper[Any], /, *args: Any, **kwargs: Any) -> Any:
        return wrap(call(_method_of(self, function), *args, **kwargs))

    return blocking


@overload
def iterator_method(
    function: Callable[Concatenate[A, P], AsyncIterator[R]],
) -> Callable[Concatenate[Wrapper[A], P], Generator[R, None, None]]: ...
@overload
def iterator_method(
    function: Callable[Concatenate[A, P], AsyncIterator[R]], wrap: Callable[[R], W]
) -> Callable[Concatenate[Wrapper[A], P], Generator[W, None, None]]: ...
def iterator_method(
    function: Callable[..., Any], wrap: Callable[[Any], Any] = lambda item: item
) -> Callable[..., Generator[Any, None, None]]:
    """From a method for `async for`."""

    @functools.wraps(function)
    def blocking(self: Wrapper[Any], /, *args: Any, **kwargs: Any) -> Generator[Any, None, None]:
        with contextlib.closing(iterate(_method_of(self, function), *args, **kwargs)) as items:
            for item in items:
                yield wrap(item)

    return blocking


def context_method(
    function: Callable[Concatenate[A, P], contextlib.AbstractAsyncContextManager[R]],
) -> Callable[Concatenate[Wrapper[A], P], contextlib.AbstractContextManager[R]]:
    """From a method for `async with`."""

    @contextlib.contextmanager
    @functools.wraps(function)
    def blocking(self: Wrapper[Any], /, *args: Any, **kwargs: Any) -> Generator[Any, None, None]:
        caller = Caller()
        make = _bind(caller, _method_of(self, function), args, kwargs)
        with caller.exits() as exits:
            yield caller.run(lambda: exits.enter_async_context(make()))

    return blocking


@overload
def plain_method(function: Callable[Concatenate[A, P], R]) -> Callable[Concatenate[Wrapper[A], P], R]: ...
@overload
def plain_method(
    function: Callable[Concatenate[A, P], R], wrap: Callable[[R], W]
) -> Callable[Concatenate[Wrapper[A], P], W]: ...
def plain_method(
    function: Callable[..., Any], wrap: Callable[[Any], Any] = lambda result: result
) -> Callable[..., Any]:
    """From a method that has no use for the loop."""

    @functools.wraps(function)
    def plain(self: Wrapper[Any], /, *args: Any, **kwargs: Any) -> Any:
        return wrap(_method_of(self, function)(*args, **kwargs))

    return plain


def _method_of(wrapper: Wrapper[Any], function: Callable[..., Any]) -> Any:
    """It goes by name, as the object's own class may override the method."""
    return getattr(unwrap(wrapper), function.__name__)
