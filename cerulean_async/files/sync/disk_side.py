"""The `Side` for a path on this machine's disk."""

import contextlib
import errno
import functools
import os
import stat
import time
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from cerulean_async.files.disk import errors_naming, in_thread, set_permissions
from cerulean_async.files.entries import BATCH_SIZE, STAGING_PREFIX, Parts
from cerulean_async.files.os_errors import os_error
from cerulean_async.files.sync.side import Item, Listing, Removal, Write

# `cksum` and zlib compute the same CRC, but take the bits of each byte in opposite order.
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class DiskSide:
    """It works in a thread, and lists one level at a time."""

    def __init__(self, path: str) -> None:
        self.path = path

    async def survey(self, folders: Sequence[Parts], stops: Sequence[tuple[str, str]]) -> Listing:
        return await in_thread(lambda: _survey(self.path, folders))

    async def read_bytes(self, path: str) -> bytes:
        return await in_thread(Path(path).read_bytes)

    async def remove(self, root: str, removal: Removal) -> None:
        await in_thread(lambda: _remove(root, removal))

    async def set_times(self, root: str, times: Mapping[Parts, int]) -> None:
        def set_all() -> None:
            for parts, seconds in times.items():
                if _is_folder(path := os.path.join(root, *parts)):
                    os.utime(path, (seconds, seconds))

        await in_thread(set_all)

    async def stat(self, path: str) -> os.stat_result:
        return await in_thread(lambda: os.stat(path))

    async def checksum(self, path: str, size: int) -> tuple[int, int]:
        crc, length = 0xFFFFFFFF, 0
        async with self.read_range(path, 0, size) as batches:
            async for data in batches:
                crc = await in_thread(functools.partial(_add_to_crc, data, crc))
                length += len(data)
        crc = _add_to_crc(length.to_bytes((length.bit_length() + 7) // 8, "little"), crc)
        return int(f"{crc:032b}"[::-1], 2), length

    def read_range(self, path: str, start: int, end: int) -> contextlib.aclosing[AsyncGenerator[bytes, None]]:
        return contextlib.aclosing(_read_range(path, start, end))

    @contextlib.asynccontextmanager
    async def write_part(self, part: str, start: int, end: int) -> AsyncIterator[Write]:
        async with _opened(part, "r+b", start) as file:

            async def write(data: bytes) -> None:
                with errors_naming(lambda: part):
                    await in_thread(lambda: (file.write(data), file.flush()))

            yield write

    async def finish_part(self, part: str, own: str, target: str, item: Item) -> None:
        def finish() -> None:
            os.replace(part, own)
            status = os.lstat(own)
            if not stat.S_ISREG(status.st_mode) or status.st_size != item.size:
                os.unlink(own)
                raise os_error(errno.ENOENT, part)
            _set_metadata(own, item)
            os.replace(own, target)

        with errors_naming(lambda: target):
            await in_thread(finish)

    async def set_metadata(self, path: str, item: Item) -> None:
        await in_thread(lambda: _set_metadata(path, item))


def _set_metadata(path: str, item: Item) -> None:
    os.utime(path, (item.mtime, item.mtime))
    os.chmod(path, item.mode & 0o777)


def _holds_home(folder: str) -> bool:
    """Whether the folder is the home, or one above it such as the root."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    is_root = os.path.samefile(folder, os.path.join(folder, os.pardir))
    return is_root or any(os.path.exists(each) and each.samefile(folder) for each in (home, *home.parents))


def _survey(path: str, folders: Sequence[Parts]) -> Listing:
    listing = Listing(real=os.path.realpath(path))
    with errors_naming(lambda: path):
        try:
            listing.items[()] = _item(listing.real)
        except FileNotFoundError:
            os.stat(os.path.dirname(listing.real))
    if () in listing.items and listing.items[()].is_folder:
        listing.holds_home = _holds_home(listing.real)
        for folder in folders:
            try:
                if not _is_folder(place := os.path.join(listing.real, os.sep.join(folder))):
                    raise os_error(errno.ENOTDIR, place)
                _add_children(listing, place, folder)
            except (FileNotFoundError, NotADirectoryError):
                listing.missed = True
            except OSError as error:
                raise OSError(error.errno, error.strerror, os.path.join(path, *folder)) from None
        os.stat(listing.real)  # A tree that has gone meanwhile must not pass for an empty one.
    else:
        with contextlib.suppress(PermissionError):  # A file can be copied into a folder that cannot be listed.
            _add_children(listing, os.path.dirname(listing.real), (), STAGING_PREFIX)
    listing.now = time.time()
    return listing


def _add_children(listing: Listing, path: str, folder: Parts, prefix: str = "") -> None:
    above = os.path.join(path, "")
    for name in os.listdir(path):
        if name.startswith(prefix):
            try:
                item = listing.items[*folder, name] = _item(above + name)
            except FileNotFoundError:
                listing.missed = True
            else:
                if item.is_folder:
                    listing.stopped.add((*folder, name))


def _item(path: str) -> Item:
    status = os.lstat(path)
    readable = not stat.S_ISREG(status.st_mode) or os.access(path, os.R_OK)
    # Windows has no modes, and calls everything writable for all.
    mode = status.st_mode & ~0o022 if os.name == "nt" else status.st_mode
    return Item(mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, readable)


def _is_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def _remove(root: str, removal: Removal) -> None:
    def relock(path: str, mode: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            set_permissions(path, mode)

    for parts in removal.parents:
        if os.path.islink(path := os.path.join(root, *parts)):
            raise os_error(errno.ENOTDIR, path)
    with contextlib.ExitStack() as exits:
        for parts in removal.locked:
            with contextlib.suppress(FileNotFoundError, PermissionError):  # Only its owner can unlock a folder.
                mode = os.lstat(path := os.path.join(root, *parts)).st_mode
                set_permissions(path, mode | stat.S_IWUSR)
                exits.callback(relock, path, mode)
        for remove, places in ((os.unlink, removal.files), (os.rmdir, removal.folders)):
            for parts in places:
                with contextlib.suppress(FileNotFoundError):
                    remove(os.path.join(root, *parts))


def _add_to_crc(data: bytes, crc: int) -> int:
    return zlib.crc32(data.translate(_MIRRORED), crc)


async def _read_range(path: str, start: int, end: int) -> AsyncGenerator[bytes, None]:
    async with _opened(path, "rb", start) as file:
        while start < end and (data := await in_thread(functools.partial(file.read, min(end - start, BATCH_SIZE)))):
            start += len(data)
            yield data


@contextlib.asynccontextmanager
async def _opened(path: str, mode: str, start: int) -> AsyncIterator[BinaryIO]:
    """A file to read, or a part to write, at the offset `start`."""
    exits = contextlib.ExitStack()

    def open_file() -> BinaryIO:
        if mode == "rb":
            file: BinaryIO = exits.enter_context(open(path, "rb"))  # noqa: SIM115
        else:
            opener = functools.partial(_open_part, create=not start)
            file = exits.enter_context(open(path, "r+b", opener=opener))  # noqa: SIM115
            if os.fstat(file.fileno()).st_size < start:
                raise os_error(errno.ENOENT, path)
        file.seek(start)
        return file

    try:
        yield await in_thread(open_file)
    finally:
        await in_thread(exits.close)


def _open_part(path: str, flags: int, *, create: bool) -> int:
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISREG(mode := os.lstat(path).st_mode):
            raise os_error(errno.EINVAL, path, "Not a regular file")
        if not mode & stat.S_IWUSR:
            os.chmod(path, 0o600)
    return os.open(path, flags | os.O_CREAT if create else flags, 0o600)
