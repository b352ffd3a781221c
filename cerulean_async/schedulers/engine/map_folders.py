"""Removing the folders of function maps that have no key. `functions/` makes and fills them."""

import asyncio
import re
from collections.abc import Sequence
from typing import NamedTuple

from cerulean_async.concurrency import Batcher
from cerulean_async.errors import RecordError
from cerulean_async.log import log
from cerulean_async.schedulers.backend import ABANDONED_AFTER
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.shell import shell_code
from cerulean_async.terminals import join, quote

_FOLDERS_PER_TRIP = 200


class _MapFolder(NamedTuple):
    """What `prune` needs to know of the folder of one map."""

    name: str
    idle_for: int
    ended: bool
    """Whether the map has marked the folder as no longer in use."""
    identity: str
    """The keys of its jobs contain this."""


class MapFolders:
    """Removes the folders of maps, for a map's own clean-up and for `prune`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._removals: Batcher[str, None] = Batcher(connection.tasks, self._remove, capacity=_FOLDERS_PER_TRIP)

    async def remove(self, name: str) -> None:
        """Remove one folder. Removals share round trips, as hundreds of calls may be cancelled at once."""
        await self._removals.call(name)

    async def prune(self, age: float) -> None:
        """Remove the maps that have been over for `age` seconds, and that have no job on record."""
        try:
            idle = [
                folder
                for folder in await self._folders()
                if folder.idle_for >= (age if folder.ended else max(age, ABANDONED_AFTER))
            ]
            on_record = set((await self._ask("cr_maps_on_record"))[0].split()) if idle else set()
        except RecordError as error:
            log.warning("Passing over the folders of maps: %s", error)
            return
        await asyncio.gather(*(self._prune(folder.name) for folder in idle if folder.identity not in on_record))

    async def _prune(self, name: str) -> None:
        try:
            await self.remove(name)
        except RecordError as error:
            log.warning("Passing over a map: %s", error)

    async def _folders(self) -> list[_MapFolder]:
        names = re.findall(r"^map-[0-9a-f]{20}$", (await self._ask("cr_list_maps"))[0], re.MULTILINE)
        folders = []
        for start in range(0, len(names), _FOLDERS_PER_TRIP):
            text, now = await self._ask("cr_describe_maps", *names[start : start + _FOLDERS_PER_TRIP])
            for name, changed_at, state, identity in map(str.split, text.splitlines()):
                folders.append(_MapFolder(name, max(now - int(changed_at), 0), state == "ended", identity))
        return folders

    async def _ask(self, function: str, *names: str) -> tuple[str, int]:
        """What a function of map_folders.sh prints, and the cluster's time."""
        directory = (await self._connection.facts()).state_directory
        command = shell_code("login/map_folders.sh") + join([function, f"{directory}/", *names])
        trip = await self._connection.ask_files(command, paths=[f"{directory}/functions"])
        [reply] = trip.replies
        if reply.exit_code:
            raise RecordError(f"the state directory {directory} cannot be read ({reply.words})")
        return reply.stdout, trip.now

    async def _remove(self, names: list[str]) -> Sequence[RecordError | None]:
        directory = (await self._connection.facts()).state_directory
        paths = [f"{directory}/functions/{name}" for name in names]
        # The second try is for a job that makes a file while the first is under way.
        commands = (f"rm -rf {quote(path)} || rm -rf {quote(path)}" for path in paths)
        trip = await self._connection.ask_files(*commands, paths=paths)
        return [
            RecordError(f"{path} cannot be removed ({reply.words})") if reply.exit_code else None
            for path, reply in zip(paths, trip.replies, strict=True)
        ]
