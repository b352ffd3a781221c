"""Resources that belong to one event loop, such as connections."""

import asyncio
import contextlib
import contextvars
import warnings
import weakref
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

import anyio


class Closeable(Protocol):
    """A resource that `LoopLocal` can hold."""

    async def aclose(self) -> None:
        """Release the resource. If this is cancelled, a second call must finish the work."""


R = TypeVar("R", bound=Closeable)

_keepers: set[asyncio.Task[None]] = set()  # A loop holds its tasks weakly, and an owner may be dropped unclosed.


class LoopLocal(Generic[R]):
    """One resource for each event loop, made on first use.

    It is closed by `aclose`, when its loop shuts down, or with a `ResourceWarning` when this object is dropped. For
    the last, the resource must not refer to the object that holds this one, which the warning calls `owner`.
    """

    def __init__(self, create: Callable[[], R], owner: str = "an object of cerulean_async") -> None:
        self._create = create
        self._owner = owner
        self._held: dict[asyncio.AbstractEventLoop, _Keeper[R]] = {}

    def get(self) -> R:
        loop = asyncio.get_running_loop()
        held = self._held  # `forget` below must not refer to this object, or it could never be dropped.
        if loop not in held:
            keeper = held[loop] = _Keeper(self._create(), forget=lambda: held.pop(loop))
            keeper.close_when_dropped(self, self._owner)
        return held[loop].resource

    async def aclose(self) -> None:
        """Close this loop's resource and wait for that, even inside a cancelled anyio scope."""
        if keeper := self._held.get(asyncio.get_running_loop()):
            keeper.released.set()
            with anyio.CancelScope(shield=True):
                await asyncio.shield(keeper.task)


class _Keeper(Generic[R]):
    """A task that waits until a resource is released, and then closes it."""

    def __init__(self, resource: R, forget: Callable[[], object]) -> None:
        self.resource = resource
        self.released = asyncio.Event()
        self._warning: str | None = None
        self.task = asyncio.create_task(self._keep(), name="cerulean:keeper", context=contextvars.Context())
        _keepers.add(self.task)
        self.task.add_done_callback(_keepers.discard)
        self._forget = forget

    def close_when_dropped(self, holder: object, owner: str) -> None:
        finalizer = weakref.finalize(holder, self._dropped, owner)
        self.task.add_done_callback(lambda _: finalizer.detach())

    def _dropped(self, owner: str) -> None:
        """The garbage collector calls this, from any thread."""
        self._warning = f"{owner} was dropped without being closed; use `async with`, or await its aclose()"
        with contextlib.suppress(RuntimeError):  # The loop was closed with its tasks still pending.
            self.task.get_loop().call_soon_threadsafe(self.released.set)

    async def _keep(self) -> None:
        try:
            await self.released.wait()
            await self._warn_and_close()
        except asyncio.CancelledError:  # `asyncio.run` cancels what is left, which is the last chance to close.
            await self.resource.aclose()
            raise
        finally:
            self._forget()

    async def _warn_and_close(self) -> None:
        """What goes out of scope as `main` returns never gets here, so such a program ends quietly."""
        try:
            if self._warning:
                warnings.warn(self._warning, ResourceWarning, stacklevel=1)
        finally:  # The program may have made warnings into errors.
            await self.resource.aclose()
