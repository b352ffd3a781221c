"""A map's folder on the cluster. Every step here can be repeated, and rides out a lost link.

manifest, function, items, worker.zip   uploaded in one step, before any submit
ROUND-TASK.out, ROUND-TASK.log          a job's results, and what it printed
ROUND.round, ROUND.jobs                 with a key: what is about to be submitted, and the ids that it got
finished                                with a key: all items have succeeded, and only the results are left
ended                                   without a key: the map is over, and the folder is kept for its logs
"""

import asyncio
import contextlib
import errno
import hashlib
import json
import secrets
from collections.abc import Sequence
from typing import IO, Any

from cerulean_async.concurrency.retry import retry
from cerulean_async.concurrency.tasks import OwnedTasks
from cerulean_async.errors import CeruleanError, ConnectionLostError, KeyConflictError, RecordError
from cerulean_async.files.copying import copy
from cerulean_async.files.entries import BATCH_SIZE
from cerulean_async.files.path import RemotePath
from cerulean_async.files.refresh import refresh_script
from cerulean_async.files.streams import STALL_DEADLINE, Stream
from cerulean_async.functions.outages import despite_outages
from cerulean_async.functions.packing import FORMAT_VERSION, Manifest, Package
from cerulean_async.schedulers.backend import ABANDONED_AFTER, ClusterInfo
from cerulean_async.schedulers.scheduler import Scheduler, pool_support
from cerulean_async.terminals.quoting import encode, join, shell_file
from cerulean_async.terminals.terminal import transport_of

_NAMES_PER_REQUEST = 2000
_TOUCH_INTERVAL = ABANDONED_AFTER / 12


class _UploadStoppedError(Exception):
    pass


class Folder:
    def __init__(self, scheduler: Scheduler, cluster: ClusterInfo, key: str | None) -> None:
        name = f"map-{secrets.token_hex(10)}"
        if key is not None:  # Clusters often share a home.
            name = "key-" + hashlib.sha256(encode(f"{cluster.scheduler}\0{cluster.cluster}\0{key}")).hexdigest()[:32]
        self.key, self._scheduler, self._terminal = key, scheduler, scheduler.terminal
        self.path = RemotePath(self._terminal, cluster.state_directory or "/") / "functions" / name
        self.half_made: RemotePath | None = None
        """The target of an upload that has not succeeded. With a key it is a draft, which no other call uses."""
        self._uploads, self._stopping = OwnedTasks(), False

    async def establish(self, package: Package) -> Manifest:
        """Upload the package, unless the key has one already. The manifest of whichever holds."""
        if self.key is None:
            await self._upload(package, self.path)
            return package.manifest
        while not (stored := await self.manifest()):
            draft = self.path.with_name(f"map-{package.manifest.identity}")
            await self._upload(package, draft)
            try:
                await retry(lambda: draft.rename(self.path))  # noqa: B023
            except OSError as error:  # Another process came first, or this is a repeat after a lost link.
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                    raise
                await retry(lambda: draft.rmtree(missing_ok=True))  # noqa: B023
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
        """In a task of its own, as a request that is dropped in mid-air could make the folder after its removal."""

        def check(*progress: int) -> None:
            if self._stopping:
                raise _UploadStoppedError

        async def attempt() -> None:
            check()
            await self._request("_create", target.name)
            check()
            await copy(package.path, target, progress=check)

        self.half_made = target
        upload = self._uploads.start(retry(attempt), expected=Exception)
        await asyncio.wait([upload])
        upload.result()
        self.half_made = None

    async def stop_upload(self, timeout: float) -> None:
        """End an upload that is under way, once the request that it has sent is answered or the time is up."""
        self._stopping = True
        try:
            await self._uploads.finish(timeout)
        finally:
            await self._uploads.aclose()

    async def manifest(self) -> Manifest | None:
        if not (text := await retry(lambda: self._request("_manifest"))):
            return None
        try:
            fields = json.loads(text)
            if fields["format"] == FORMAT_VERSION:
                return Manifest(**fields)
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

    async def sizes(self, names: Sequence[str]) -> dict[str, int | None]:
        """Of the files that are there, with `None` for one that cannot be read or is no regular file."""
        sizes: dict[str, int | None] = {}
        for start in range(0, len(names), _NAMES_PER_REQUEST):
            listing = await self._call("_sizes", stdin="\n".join(names[start : start + _NAMES_PER_REQUEST]).encode())
            for fields in filter(None, map(str.split, listing.decode().splitlines())):
                sizes[fields[-1]] = int(fields[4]) if fields[0].startswith("-") else None
        return sizes

    async def download(self, parts: Sequence[tuple[str, int, int]], file: IO[bytes]) -> None:
        """Write parts of files, each given by name, offset and size, one after the other. Any may come out short."""
        wanted = "".join(f"{name} {offset} {size}\n" for name, offset, size in parts).encode()

        async def stream() -> None:
            file.seek(0)
            async with Stream.open(self._terminal, self._script("_parts"), wanted, str(self.path)) as source:
                held = bytearray()
                while data := await self._read(source):
                    held += data
                    if len(held) >= BATCH_SIZE:
                        await asyncio.to_thread(file.write, held)
                        held = bytearray()
                await asyncio.to_thread(file.write, held)

        if sum(size for _, _, size in parts) > BATCH_SIZE:
            await despite_outages(self._scheduler, stream)
        else:  # A little need not queue for a stream behind large copies.
            await asyncio.to_thread(file.write, await self._call("_parts", stdin=wanted))

    async def _read(self, source: Stream) -> bytes:
        try:
            return await source.read()
        except OSError as error:
            if isinstance(error, CeruleanError):
                raise
            raise self._unusable(error.strerror) from error

    async def last_words(self, name: str) -> str:
        """The end of a log. It only adds to an error's message, so one that cannot be read counts as empty."""
        timeout = pool_support(self._scheduler).settings.command_timeout
        with contextlib.suppress(CeruleanError):
            text = await retry(lambda: self._request("_last_words", name, timeout=timeout), on=(ConnectionLostError,))
            return text.decode(errors="replace").strip()
        return ""

    async def keep_in_use(self) -> None:
        """Until it is cancelled, this keeps `prune` from taking the map for one whose program has died."""
        while True:
            await asyncio.sleep(_TOUCH_INTERVAL)
            with contextlib.suppress(CeruleanError):
                await self._request("_touch")

    async def mark_ended(self) -> None:
        await retry(lambda: self._request("_mark_ended"))

    async def finish(self) -> None:
        await self._call("_finish")

    async def remove(self) -> None:
        await retry(lambda: self.path.rmtree(missing_ok=True))

    def _script(self, function: str, *words: str) -> str:
        folder = str(self.path)
        return refresh_script([folder]) + shell_file(__package__, "folder.sh") + join([function, folder, *words])

    async def _call(self, function: str, *words: str, stdin: bytes = b"") -> bytes:
        """A request of a map that is under way, and so has too much to lose to give up at the first failure."""
        return await despite_outages(self._scheduler, lambda: self._request(function, *words, stdin=stdin))

    async def _request(self, function: str, *words: str, stdin: bytes = b"", timeout: float = STALL_DEADLINE) -> bytes:
        code, stdout, stderr = await transport_of(self._terminal).request(
            self._script(function, *words), stdin, timeout=timeout
        )
        if code:
            raise self._unusable(stderr.decode(errors="replace").strip()[-500:] or f"exit code {code}")
        return stdout

    def _unusable(self, reason: object) -> RecordError:
        return RecordError(f"the map's folder {self.path} cannot be used ({reason}); see to state_directory")


_OTHER_FUNCTION = "has another function, or other values in the variables that the function uses"
