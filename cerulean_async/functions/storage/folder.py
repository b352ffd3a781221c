"""A map's folder on the cluster. Every step here can be repeated, and rides out a lost link.

These names are part of the stored format. S is the number of a submission, and C that of a chunk in it.

    manifest, function, items, worker.zip   uploaded in one step, before any submit
    S-C.out, S-C.log                        a job's results, and what it printed
    S.round, S.jobs                         with a key: what is about to be submitted, and the ids that it got
    finished                                with a key: all items have succeeded, and only the results are left
    ended                                   without a key: the map is over, and the folder is kept for its logs

The files that only a keyed map has are called its *history*. folder.sh has the bash side of the requests.
"""

import asyncio
import contextlib
import errno
import hashlib
import json
import secrets
from collections.abc import Awaitable, Callable, Sequence
from typing import IO, Any, TypeVar

from cerulean_async.concurrency import OwnedTasks, retry
from cerulean_async.errors import CeruleanError, ConnectionLostError, KeyConflictError, RecordError
from cerulean_async.files import copying, entries, refresh
from cerulean_async.files.path import RemotePath
from cerulean_async.files.streams import STALL_DEADLINE, Stream
from cerulean_async.functions.packing.pack import FORMAT_VERSION, Manifest, PackedMap
from cerulean_async.schedulers.backend import ABANDONED_AFTER, ClusterInfo
from cerulean_async.schedulers.scheduler import Scheduler, pool_support
from cerulean_async.terminals import encode, join, shell_file, transport_of

T = TypeVar("T")

_NAMES_PER_REQUEST = 2000
_TOUCH_INTERVAL = ABANDONED_AFTER / 12


async def retry_through_outages(scheduler: Scheduler, step: Callable[[], Awaitable[T]]) -> T:
    """Repeat a step for ever while the link is down, and for `submit_timeout` while the state directory fails."""
    return await retry(lambda: retry(step, pool_support(scheduler).settings.submit_timeout, on=(RecordError,)))


class _UploadStoppedError(Exception):
    """Ends an upload between two of its requests."""


class MapFolder:
    """The requests that one map makes about its folder. With a key, every call arrives at the same folder."""

    def __init__(self, scheduler: Scheduler, cluster: ClusterInfo, key: str | None) -> None:
        name = f"map-{secrets.token_hex(10)}"
        if key is not None:  # The cluster is part of the name, as clusters often share a home.
            name = "key-" + hashlib.sha256(encode(f"{cluster.scheduler}\0{cluster.cluster}\0{key}")).hexdigest()[:32]
        self.key = key
        self.path = RemotePath(scheduler.terminal, cluster.state_directory or "/") / "functions" / name
        self.unfinished_upload: RemotePath | None = None
        """The target of an upload that has not succeeded. With a key it is a draft, which no other call uses."""
        self._scheduler = scheduler
        self._uploads = OwnedTasks()
        self._upload_must_stop = False

    # Creating the folder

    async def create_or_open(self, packed: PackedMap) -> Manifest:
        """Upload the map, unless its key has a folder already. Return the manifest that is in the folder."""
        if self.key is None:
            await self._upload(packed, self.path)
            return packed.manifest
        while not (stored := await self.read_manifest()):
            await self._upload_and_rename(packed)
        for field, problem in (
            ("python", f"was made by {stored.python}"),
            ("items", "has other items"),
            ("function", "has another function, or other values in the variables that the function uses"),
        ):
            if getattr(stored, field) != getattr(packed.manifest, field):
                raise KeyConflictError(
                    f"the map with the key {self.key!r} {problem}; "
                    f"choose another key, or call pool.forget({self.key!r})",
                    self.key,
                )
        return stored

    async def _upload_and_rename(self, packed: PackedMap) -> None:
        """Make a key's folder appear whole or not at all, so that callers who race end up with the same one."""
        draft = self.path.with_name(f"map-{packed.manifest.identity}")
        await self._upload(packed, draft)
        try:
            await retry(lambda: draft.rename(self.path))
        except OSError as error:  # Another process came first, or this is a repeat after a lost link.
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                raise
            await retry(lambda: draft.rmtree(missing_ok=True))
            if not await self.read_manifest():
                raise RecordError(f"{self.path} has lost its manifest; remove that folder") from error

    async def _upload(self, packed: PackedMap, target: RemotePath) -> None:
        """Upload in a task that a cancellation does not reach: a dropped request could make the folder much later."""

        def stop_if_asked(*progress: int) -> None:
            if self._upload_must_stop:
                raise _UploadStoppedError

        async def attempt() -> None:
            stop_if_asked()
            await self._request("_create", target.name)
            stop_if_asked()
            await copying.copy(packed.path, target, progress=stop_if_asked)

        self.unfinished_upload = target
        upload = self._uploads.start(retry(attempt), expected=Exception)
        await asyncio.wait([upload])
        upload.result()
        self.unfinished_upload = None

    async def stop_upload(self, timeout: float) -> None:
        """End an upload that is under way, once the request that it has sent is answered or the time is up."""
        self._upload_must_stop = True
        try:
            await self._uploads.finish(timeout)
        finally:
            await self._uploads.aclose()

    # What a keyed map stores

    async def read_manifest(self) -> Manifest | None:
        if not (text := await retry(lambda: self._request("_read_manifest"))):
            return None
        try:
            fields = json.loads(text)
            if fields["format"] == FORMAT_VERSION:
                return Manifest(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise RecordError(f"the manifest in {self.path} is damaged; remove that folder") from error
        raise RecordError(f"{self.path} has format {fields['format']}, which takes a newer cerulean_async; upgrade it")

    async def add_to_history(self, name: str, content: object) -> bool:
        """Store the content as a JSON file. `False` if the file is there already, with other content."""
        data = json.dumps(content).encode()
        return await self._request_with_retries("_add_to_history", name, stdin=data) in (b"", data)

    async def read_history(self) -> dict[str, Any]:
        """The content of each file of the history, by its name."""
        answer = await self._request_with_retries("_read_history")
        lines = (line.partition(b" ") for line in answer.splitlines())
        try:
            return {name.decode(): json.loads(content or "null") for name, _, content in lines}
        except ValueError as error:
            raise RecordError(f"a file in {self.path} is damaged; remove that folder") from error

    # Taking chunks back

    async def block_chunks(self, result_files: Sequence[str]) -> list[None]:
        """Keep jobs from starting a worker, by giving their result files some content. It serves a `Batcher`."""
        await self._request_with_retries("_block_chunks", stdin="".join(f"{name}\n" for name in result_files).encode())
        return [None] * len(result_files)

    # Reading what the jobs write

    async def file_sizes(self, names: Sequence[str]) -> dict[str, int | None]:
        """The sizes of those files that exist, with `None` for one that cannot be read or is no regular file."""
        sizes: dict[str, int | None] = {}
        for start in range(0, len(names), _NAMES_PER_REQUEST):
            wanted = "\n".join(names[start : start + _NAMES_PER_REQUEST]).encode()
            listing = await self._request_with_retries("_file_sizes", stdin=wanted)
            for fields in filter(None, map(str.split, listing.decode().splitlines())):
                # In a line of `ls -ln`, the mode of a regular file starts with a dash, and the size comes fifth.
                sizes[fields[-1]] = int(fields[4]) if fields[0].startswith("-") else None
        return sizes

    async def download(self, parts: Sequence[tuple[str, int, int]], file: IO[bytes]) -> None:
        """Write parts of files, each given by name, offset and size, one after the other. Any may come out short."""
        wanted = "".join(f"{name} {offset} {size}\n" for name, offset, size in parts).encode()
        if sum(size for _, _, size in parts) > entries.BATCH_SIZE:
            await retry_through_outages(self._scheduler, lambda: self._stream_parts(wanted, file))
        else:  # A small download need not queue for a stream behind large copies.
            await asyncio.to_thread(file.write, await self._request_with_retries("_read_parts", stdin=wanted))

    async def _stream_parts(self, wanted: bytes, file: IO[bytes]) -> None:
        file.seek(0)  # An earlier attempt may have written some.
        async with Stream.open(self._scheduler.terminal, self._script("_read_parts"), wanted, str(self.path)) as source:
            buffer = bytearray()
            while data := await self._read_from(source):
                buffer += data
                if len(buffer) >= entries.BATCH_SIZE:
                    await asyncio.to_thread(file.write, buffer)
                    buffer = bytearray()
            await asyncio.to_thread(file.write, buffer)

    async def _read_from(self, source: Stream) -> bytes:
        try:
            return await source.read()
        except OSError as error:
            if isinstance(error, CeruleanError):  # A lost link is an `OSError` too, but no fault of the folder.
                raise
            raise self._unusable_error(error.strerror) from error

    async def read_end_of_log(self, name: str) -> str:
        """The end of a job's log. It only adds to an error's message, so a log that cannot be read counts as empty."""
        timeout = pool_support(self._scheduler).settings.command_timeout
        with contextlib.suppress(CeruleanError):
            text = await retry(lambda: self._request("_end_of_log", name, timeout=timeout), on=(ConnectionLostError,))
            return text.decode(errors="replace").strip()
        return ""

    # Marking the folder

    async def keep_in_use(self) -> None:
        """Touch the folder until cancelled, so that `prune` does not take the map for one whose program has died."""
        while True:
            await asyncio.sleep(_TOUCH_INTERVAL)
            with contextlib.suppress(CeruleanError):
                await self._request("_touch")

    async def mark_ended(self) -> None:
        """Tell `prune` that a map without a key is over."""
        await retry(lambda: self._request("_mark_ended"))

    async def keep_only_results(self) -> None:
        """Mark a keyed map as finished, and remove all that is not needed to hand out its results again."""
        await self._request_with_retries("_keep_only_results")

    # Calling folder.sh

    def _script(self, function: str, *words: str) -> str:
        folder = str(self.path)
        return (
            refresh.refresh_script([folder]) + shell_file(__package__, "folder.sh") + join([function, folder, *words])
        )

    async def _request(self, function: str, *words: str, stdin: bytes = b"", timeout: float = STALL_DEADLINE) -> bytes:
        """Call a function of folder.sh once, and return what it prints."""
        transport = transport_of(self._scheduler.terminal)
        code, stdout, stderr = await transport.request(
            self._script(function, *words), stdin, timeout=timeout, own_pipes=False
        )
        if code:
            raise self._unusable_error(stderr.decode(errors="replace").strip()[-500:] or f"exit code {code}")
        return stdout

    async def _request_with_retries(self, function: str, *words: str, stdin: bytes = b"") -> bytes:
        """Like `_request`, but it retries through outages, so that one failure does not end a map that is under way."""
        return await retry_through_outages(self._scheduler, lambda: self._request(function, *words, stdin=stdin))

    def _unusable_error(self, reason: object) -> RecordError:
        return RecordError(f"the map's folder {self.path} cannot be used ({reason}); see to state_directory")
