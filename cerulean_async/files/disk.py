"""The ends of a copy that are on the client's own disk. All that blocks runs in threads, a batch at a time."""

import asyncio
import contextlib
import errno
import os
import stat
import zlib
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from pathlib import PureWindowsPath
from typing import BinaryIO, TypeVar

import anyio

from cerulean_async.files.entries import BATCH_SIZE, STAGING_PREFIX, Entry, Kind, Piece, rewritten, shrank, staging_name
from cerulean_async.files.folders import blaming, merge, remove_tree, set_permissions
from cerulean_async.files.scripts import os_error

T = TypeVar("T")

_ENTRY_WEIGHT = 1024  # What an entry counts for in a batch, so that empty files fill one too.


async def _in_thread(work: Callable[[], T]) -> T:
    """A thread cannot be stopped, so a cancelled caller waits for it: clean-up must not overtake the work."""
    future = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            with contextlib.suppress(asyncio.CancelledError), anyio.CancelScope(shield=True):
                await asyncio.wait([future])
        future.exception()
        raise


class DiskSource:
    def __init__(self, path: str, measure: bool) -> None:
        self.total = 0
        self._pieces = self._generate(path, measure)

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, path: str, *, measure: bool) -> AsyncIterator["DiskSource"]:
        source = cls(path, measure)
        with contextlib.closing(source._pieces):
            yield source

    async def read(self) -> list[Piece]:
        return await _in_thread(self._batch)

    def _batch(self) -> list[Piece]:
        batch, size = [], 0
        for piece in self._pieces:
            batch.append(piece)
            size += len(piece) if isinstance(piece, bytes) else _ENTRY_WEIGHT
            if size >= BATCH_SIZE:
                break
        return batch

    def _generate(self, root: str, measure: bool) -> Generator[Piece, None, None]:
        mode = os.stat(root).st_mode
        if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
            raise os_error(errno.EINVAL, root, "Not a regular file")
        if measure:
            self.total = sum(status.st_size for _, _, status in walk(root) if stat.S_ISREG(status.st_mode))
        for path, parts, status in walk(root):
            if stat.S_ISREG(status.st_mode):
                yield from _read_file(path, parts)
            elif stat.S_ISDIR(status.st_mode):
                yield _entry(parts, Kind.FOLDER, status)
            elif stat.S_ISLNK(status.st_mode):
                yield _entry(parts, Kind.SYMLINK, status)._replace(link=os.readlink(path).replace(os.sep, "/"))


def walk(root: str) -> Iterator[tuple[str, tuple[str, ...], os.stat_result]]:
    """Depth first, as tar must have it to set the times of folders."""
    pending: list[tuple[str, tuple[str, ...]]] = [(root, ())]
    while pending:
        path, parts = pending.pop()
        try:
            status = os.stat(path, follow_symlinks=not parts)
        except FileNotFoundError:
            if parts:  # Deleted since its folder was listed.
                continue
            raise
        yield path, parts, status
        if stat.S_ISDIR(status.st_mode):
            names = sorted((name for name in os.listdir(path) if not name.startswith(STAGING_PREFIX)), reverse=True)
            pending += [(os.path.join(path, name), (*parts, name)) for name in names]


def _entry(parts: tuple[str, ...], kind: Kind, status: os.stat_result) -> Entry:
    # Windows has no modes, and calls everything writable for all.
    mode = status.st_mode & (0o755 if os.name == "nt" else 0o777)
    return Entry(parts, kind, mode, int(status.st_mtime), status.st_size if kind is Kind.FILE else 0)


def _read_file(path: str, parts: tuple[str, ...]) -> Iterator[Piece]:
    with open(path, "rb", buffering=0) as file:
        before, checksum = os.fstat(file.fileno()), 0
        yield _entry(parts, Kind.FILE, before)
        for data in _read_start(file, before.st_size):
            checksum = zlib.crc32(data, checksum)
            yield data
        if _version(os.fstat(file.fileno())) != _version(before):
            # Only a second reading tells a file that grew from one that was rewritten.
            again = 0
            for data in _read_start(file, before.st_size):
                again = zlib.crc32(data, again)
            if again != checksum:
                raise rewritten(path)


def _read_start(file: BinaryIO, size: int) -> Iterator[bytes]:
    file.seek(0)
    while size:
        if not (data := file.read(min(size, BATCH_SIZE))):
            raise shrank(file.name)
        size -= len(data)
        yield data


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class DiskSink:
    """Builds the copy in a private folder beside the target, and creates everything there anew: no link is followed."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._target = self._staging = self._item = ""
        self._entry: Entry | None = None
        self._file: BinaryIO | None = None
        self._folders: list[Entry] = []

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, path: str) -> AsyncIterator["DiskSink"]:
        sink = cls(path)
        try:
            yield sink
        finally:
            await _in_thread(sink._discard)

    async def write(self, pieces: list[Piece]) -> None:
        await _in_thread(lambda: self._write(pieces))

    async def commit(self) -> None:
        await _in_thread(self._commit)

    def _write(self, pieces: list[Piece]) -> None:
        with blaming(lambda: os.path.join(self._path, *(self._entry.parts if self._entry else ()))):
            for piece in pieces:
                if isinstance(piece, Entry):
                    self._close_file()
                    self._create(piece)
                else:
                    assert self._file
                    self._file.write(piece)

    def _stage(self, kind: Kind) -> None:
        if kind is not Kind.FOLDER and self._path.endswith(("/", os.sep)):  # It means a folder, even a missing one.
            raise os_error(errno.EISDIR, self._path)
        self._target = os.path.realpath(self._path)
        beside = os.path.dirname(self._target)
        with contextlib.suppress(FileNotFoundError):
            mode = os.stat(self._target).st_mode
            if stat.S_ISDIR(mode) != (kind is Kind.FOLDER):
                raise os_error(errno.EEXIST if kind is Kind.FOLDER else errno.EISDIR, self._path)
            if stat.S_ISDIR(mode):
                beside = self._target if os.access(self._target, os.W_OK) else beside
            elif not stat.S_ISREG(mode):
                raise os_error(errno.EINVAL, self._path, "Not a regular file")
        self._staging = os.path.join(beside, staging_name())
        self._item = os.path.join(self._staging, "item")
        # On Windows, 0o700 is an access list, which the files would take along.
        os.mkdir(self._staging, 0o777 if os.name == "nt" else 0o700)

    def _create(self, entry: Entry) -> None:
        self._entry = entry
        if not entry.parts:
            self._stage(entry.kind)
        path = self._staged(entry.parts)
        match entry.kind:
            case Kind.FILE:
                self._file = open(path, "xb")  # noqa: SIM115
            case Kind.FOLDER:
                os.mkdir(path, 0o777 if os.name == "nt" else entry.mode | stat.S_IRWXU)
                self._folders.append(entry)
            case Kind.SYMLINK:
                os.symlink(entry.link, path)
                if os.utime in os.supports_follow_symlinks:
                    os.utime(path, (entry.mtime, entry.mtime), follow_symlinks=False)
            case Kind.HARD_LINK:
                if os.path.islink(original := self._staged(tuple(entry.link.split("/")))):
                    os.symlink(os.readlink(original), path)
                else:
                    os.link(original, path)

    def _staged(self, parts: tuple[str, ...]) -> str:
        if os.name == "nt" and not all(map(is_plain_on_windows, parts)):
            raise os_error(errno.EINVAL, self._path, "Windows cannot hold this name")
        return os.sep.join((self._item, *parts))

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file and self._entry:
            file.close()
            self._set_metadata(self._entry)

    def _set_metadata(self, entry: Entry) -> None:
        path = self._staged(entry.parts)
        os.utime(path, (entry.mtime, entry.mtime))
        (set_permissions if entry.kind is Kind.FOLDER else os.chmod)(path, entry.mode)

    def _commit(self) -> None:
        with blaming(lambda: self._path):
            self._close_file()
            for folder in reversed(self._folders):
                self._set_metadata(folder)
        merge(self._item, self._target, self._path)

    def _discard(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
        if self._staging:
            remove_tree(self._staging)


_WINDOWS_DEVICES = {"CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"}
_WINDOWS_DEVICES |= {port + digit for port in ("COM", "LPT") for digit in "123456789¹²³"}


def is_plain_on_windows(name: str) -> bool:
    """Whether it means one file there, and no other folder, drive, stream or device."""
    is_device = name.partition(".")[0].rstrip().upper() in _WINDOWS_DEVICES
    return PureWindowsPath(name).name == name and ":" not in name and not name.endswith((".", " ")) and not is_device
