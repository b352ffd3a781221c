"""The way from a forward to its target, which is found again on each new link."""

from collections.abc import Awaitable, Callable, Sequence

from cerulean_async.concurrency import OwnedTasks, SharedCall
from cerulean_async.errors import ConnectionLostError, SetupError
from cerulean_async.terminals.forwarding.check import Machine, check, is_listening
from cerulean_async.terminals.links.base import Link
from cerulean_async.terminals.links.reconnect import Reconnector
from cerulean_async.terminals.links.tunnel import NotConnectedError, Streams, Tunnel

FindHosts = Callable[[], Awaitable[Sequence[str]]]
"""Gives the names at which the target may listen. The first that is seen to do so is used."""


class Route:
    """Makes connections to one target, and logs in again if that takes it. Its shared work runs in `tasks`."""

    def __init__(
        self, machine: Machine, reconnector: Reconnector, tasks: OwnedTasks, find_hosts: FindHosts, port: int
    ) -> None:
        self._machine = machine
        self._reconnector = reconnector
        self._find_hosts = find_hosts
        self._port = port
        self._updates = SharedCall(tasks, self._update)
        self._link: Link | None = None
        """The link for which `_candidates` and `_tunnel` hold."""
        self._candidates: list[Tunnel] = []
        self._tunnel: Tunnel | None = None
        self._is_ready = False
        self._resets = 0

    def reset(self) -> None:
        """Have the next connection look for the hosts again."""
        self._link = None
        self._resets += 1

    async def prepare(self) -> None:
        """Log in, and raise if the route can never work."""
        await self._updates.call()

    async def connect(self) -> Streams:
        tunnel = await self._ready_tunnel()
        try:
            streams = await tunnel.connect()
        except ConnectionLostError:  # The link died while it was idle.
            if tunnel is self._tunnel:
                self.reset()
            streams = await (await self._ready_tunnel()).connect()
        self._reconnector.pauses.reset()
        return streams

    async def aclose(self) -> None:
        self._link = None
        self._is_ready = False
        if self._tunnel:
            await self._tunnel.aclose()
            self._tunnel = None

    def _is_current(self) -> bool:
        return self._is_ready and self._link is not None and not self._link.closed

    async def _ready_tunnel(self) -> Tunnel:
        tunnel = self._tunnel if self._is_current() else await self._updates.call()
        if not tunnel:
            raise NotConnectedError("nothing listens there")
        return tunnel

    async def _update(self) -> Tunnel | None:
        """The tunnel to use. It is `None` while there are several hosts and none of them listens."""
        if self._is_current():
            return self._tunnel
        link = await self._reconnector.connect()
        try:
            return await self._update_on(link)
        except ConnectionLostError:
            if not link.closed:  # Otherwise the link died while it was idle, and a new login follows.
                raise
        return await self._update_on(await self._reconnector.connect())

    async def _update_on(self, link: Link) -> Tunnel | None:
        resets, was_checked = self._resets, link is self._link
        await self.aclose()
        self._tunnel = await self._first_that_listens() if was_checked else await self._check_hosts(link)
        if self._tunnel:
            await self._tunnel.open()
            self._is_ready = True
        if resets == self._resets:
            self._link = link
        return self._tunnel

    async def _check_hosts(self, link: Link) -> Tunnel | None:
        """Choose a tunnel, and keep as candidates those that may work later. Raise if there are none."""
        self._candidates = []
        errors = []
        for host in await self._find_hosts():
            tunnel = link.tunnel(host, self._port)
            try:
                if await check(self._machine, link, tunnel):
                    return tunnel
                self._candidates.append(tunnel)
            except SetupError as error:
                errors.append(error)
        if not self._candidates:
            raise errors[0]
        return self._candidates[0] if len(self._candidates) == 1 else None

    async def _first_that_listens(self) -> Tunnel | None:
        for tunnel in self._candidates:
            if await is_listening(tunnel):
                return tunnel
        return None
