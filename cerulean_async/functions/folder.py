"""A map's folder on the cluster. Every step here can be repeated, and rides out a lost link.

manifest, function, items, worker.zip   uploaded in one step, before any submit
ROUND-TASK.out, ROUND-TASK.log          a job's results, and what it printed
ROUND.round, ROUND.jobs                 with a key: what is about to be submitted, and the ids that it got
finished                                with a key: all items have succeeded, and only the results are left
"""

import asyncio
import errno
import hashlib
import json
import secrets
from collections.abc import Iterable, Sequence
from typing import IO, Any

from cerulean_async.errors import KeyConflictError, RecordError
from cerulean_async.files.copying import copy
from cerulean_async.files.entries import BATCH_SIZE
from cerulean_async.files.path import RemotePath
from cerulean_async.files.streams import STALL_DEADLINE, Stream
from cerulean_async.functions.packing import FORMAT_VERSION, Manifest, Package
from cerulean_async.schedulers.engine.patience import patiently
from cerulean_async.schedulers.scheduler import ClusterInfo
from cerulean_async.terminals.quoting import encode, join, shell_file
from cerulean_async.terminals.terminal import Terminal


class Folder:
    def __init__(self, terminal: Terminal, cluster: ClusterInfo, key: str | None) -> None:
        name = f"map-{secrets.token_hex(10)}"
        if key is not None:  # Clusters often share a home.
            name = "key-" + hashlib.sha256(encode(f"{cluster.scheduler}\0{cluster.cluster}\0{key}")).hexdigest()[:32]
        self.key, self._terminal = key, terminal
        self.path = RemotePath(terminal, cluster.state_directory or "/") / "functions" / name

    async def establish(self, package: Package) -> Manifest:
        """Upload the package, unless the key has one already. The manifest of whichever holds."""
        if self.key is None:
            await self._upload(package, self.path)
            return package.manifest
        while not (stored := await self.manifest()):
            draft = self.path.with_name(f"map-{package.manifest.identity}")
            await self._upload(package, draft)
            try:
                await patiently(lambda: draft.rename(self.path))  # noqa: B023
            except OSError as error:  # Another process came first, or this is a repeat after a lost link.
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                    raise
                await patiently(lambda: draft.rmtree(missing_ok=True))  # noqa: B023
                if not await self.manifest():
                    raise RecordError(f"{self.path} has lost its manifest; remove that folder") from error
        for field, words in (
            ("python", f"was made by {stored.python}"),
            ("items", "has other items"),
            ("function", _OTHER_FUNCTION),
        ):
            if getattr(stored, field) != getattr(package.manifest, field):
                raise KeyConflictError(
                    f"the map with the key {self.key!r} {words}; choose another key, or call pool.forget({self.key!r})",
                    self.key,
                )
        return stored

    async def _upload(self, package: Package, target: RemotePath) -> None:
        await self._call("_prepare")
        await patiently(lambda: copy(package.path, target))

    async def manifest(self) -> Manifest | None:
        try:
            fields = json.loads(await patiently((self.path / "manifest").read_bytes))
            if fields["format"] == FORMAT_VERSION:
                return Manifest(**fields)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise RecordError(f"the manifest in {self.path} is damaged; remove that folder") from error
        raise RecordError(f"{self.path} has format {fields['format']}, which takes a newer cerulean_async; upgrade it")

    async def put(self, name: str, content: object) -> bool:
        """Write a file of the history. `False` if it is there already with other content."""
        data = json.dumps(content).encode()
        return await self._call("_put", name, stdin=data) in (b"", data)

    async def history(self) -> dict[str, Any]:
        lines = (line.partition(b" ") for line in (await self._call("_history")).splitlines())
        try:
            return {name.decode(): json.loads(content or "null") for name, _, content in lines}
        except ValueError as error:
            raise RecordError(f"a file in {self.path} is damaged; remove that folder") from error

    async def sizes(self, names: Iterable[str]) -> dict[str, int]:
        lines = (await self._call("_sizes", stdin="\n".join(names).encode())).decode().splitlines()
        return {name: int(size) for size, name in map(str.split, lines)}

    async def download(self, parts: Sequence[tuple[str, int, int]], file: IO[bytes]) -> None:
        """Write parts of files, each given by name, offset and size, one after the other."""
        wanted = "".join(f"{name} {offset} {size}\n" for name, offset, size in parts).encode()

        async def stream() -> None:
            file.seek(0)
            async with Stream.open(self._terminal, self._script("_parts"), wanted, str(self.path)) as source:
                held = bytearray()
                while data := await source.read():
                    held += data
                    if len(held) >= BATCH_SIZE:
                        await asyncio.to_thread(file.write, held)
                        held = bytearray()
                await asyncio.to_thread(file.write, held)

        if sum(size for _, _, size in parts) > BATCH_SIZE:
            await patiently(stream)
        else:  # A little need not queue for a stream behind large copies.
            await asyncio.to_thread(file.write, await self._call("_parts", stdin=wanted))

    async def last_words(self, name: str) -> str:
        return (await self._call("_last_words", name)).decode(errors="replace").strip()

    async def finish(self) -> None:
        await self._call("_finish")

    async def remove(self) -> None:
        await patiently(lambda: self.path.rmtree(missing_ok=True))

    def _script(self, function: str, *words: str) -> str:
        return shell_file(__package__, "folder.sh") + join([function, str(self.path), *words])

    async def _call(self, function: str, *words: str, stdin: bytes = b"") -> bytes:
        script = self._script(function, *words)
        code, stdout, stderr = await patiently(lambda: self._terminal._request(script, stdin, timeout=STALL_DEADLINE))
        if code:
            said = stderr.decode(errors="replace").strip()[-500:]
            raise RecordError(f"the map's folder {self.path} cannot be used ({said}); see to state_directory")
        return stdout


_OTHER_FUNCTION = "has another function, or other values in the variables that the function uses"
