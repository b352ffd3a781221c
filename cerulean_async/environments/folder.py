"""One attempt to build an environment in its folder on the cluster. folder.sh has the layout and the lock."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from pathlib import PurePosixPath

from cerulean_async.concurrency import Attempts, Backoff, OwnedTasks, retry, wait_shielded
from cerulean_async.errors import CeruleanError, ClosedError, RecordError
from cerulean_async.files.refresh import refresh_script
from cerulean_async.log import log
from cerulean_async.schedulers.scheduler import Scheduler, pool_support
from cerulean_async.terminals import join, shell_file, transport_of

PATIENCE = 30
"""A builder that has not touched the lock for so many seconds is taken for dead."""
TOUCH_INTERVAL = 3

_REMOVAL_TIMEOUT = 3600
_RELEASE_WAIT = 5


class Build:
    """A folder with a name of its own, which becomes the environment if it is published."""

    def __init__(self, scheduler: Scheduler, folder: PurePosixPath) -> None:
        self.path = folder / f"build-{secrets.token_hex(4)}"
        self._scheduler = scheduler
        self._settings = pool_support(scheduler).settings
        self._clean_ups = pool_support(scheduler).clean_ups()
        self._given_up: list[str] = []

    async def claim(self, patience: float) -> bool:
        """Wait for the turn to build. `False` if another caller has built the environment."""
        announced = False
        async for _ in Attempts(Backoff(0.5, 3)):
            *others, state = await self._retried("cr_claim", str(int(patience)))
            if state != "busy":
                break
            if not announced:
                log.info("Waiting for another caller to build the environment %s", self.path.parent)
                announced = True
        self._given_up = [name for name in others if name.startswith("build-") and name != "build-*"]
        return state == "claimed"

    @contextlib.asynccontextmanager
    async def keeping_lock(self) -> AsyncIterator[None]:
        """Show others that this builder is alive. First remove what dead ones have left."""
        tasks = OwnedTasks()
        tasks.start(self._keep_touching())
        try:
            if self._given_up:
                await self._call("cr_remove", *self._given_up, timeout=_REMOVAL_TIMEOUT)
            yield
        finally:
            await tasks.aclose()

    async def publish(self) -> bool:
        """`False` if another caller has taken the lock, and is still at work."""
        return await self._retried("cr_publish", timeout=_REMOVAL_TIMEOUT) == ["ready"]

    async def release(self) -> bool:
        """Give up the lock, and remove the build unless it is published. `False` if the lock had been taken away."""
        return await self._retried("cr_release", timeout=_REMOVAL_TIMEOUT) == ["held"]

    async def abandon(self) -> None:
        """Release the build for a caller that is leaving. If that fails, the next builder cleans up."""
        if not self._clean_ups.closed:
            await wait_shielded(self._clean_ups.start(self._release_quietly()), _RELEASE_WAIT)

    async def _release_quietly(self) -> None:
        with contextlib.suppress(CeruleanError):
            await self._call("cr_release", timeout=_REMOVAL_TIMEOUT)

    async def _keep_touching(self) -> None:
        while True:
            await asyncio.sleep(TOUCH_INTERVAL)
            with contextlib.suppress(CeruleanError):
                await self._call("cr_touch")

    async def _retried(self, function: str, *words: str, timeout: float | None = None) -> list[str]:
        return await retry(lambda: self._call(function, *words, timeout=timeout), self._settings.submit_timeout)

    async def _call(self, function: str, *words: str, timeout: float | None = None) -> list[str]:
        """The words that a function of folder.sh prints. Only a call with a `timeout` of its own may be slow."""
        if self._clean_ups.closed:  # A request would open a connection that nobody closes.
            raise ClosedError
        script = refresh_script() + shell_file(str(__package__), "folder.sh")
        script += join([function, str(self.path.parent), self.path.name, *words])
        code, stdout, stderr = await transport_of(self._scheduler.terminal).request(
            script, timeout=timeout or self._settings.command_timeout, reserved=timeout is None, own_pipes=False
        )
        if code:
            raise RecordError(f"{self.path.parent} cannot be written: {stderr.decode(errors='replace').strip()}")
        return stdout.decode(errors="replace").split()
