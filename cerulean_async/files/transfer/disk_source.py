"""Reading a file or a tree from this machine's disk, for a copy."""

import errno
import os
import stat
import zlib
from collections.abc import Generator, Iterator
from typing import BinaryIO

from cerulean_async.files.disk import in_thread, walk
from cerulean_async.files.entries import BATCH_SIZE, Choice, FileEntry, FileKind, Parts, Piece
from cerulean_async.files.os_errors import os_error, rewritten_error, shrank_error

_ENTRY_WEIGHT = 1024  # An entry counts as this many bytes of a batch, so that empty files fill one too.


class DiskSource:
    """The `CopySource` for a local path. It reads in a thread, a batch at a time."""

    def __init__(self, path: str, *, measure: bool, choice: Choice | None = None) -> None:
        self.total = 0
        self._pieces = self._generate(path, measure, choice)

    async def read(self) -> list[Piece]:
        return await in_thread(self._batch)

    async def aclose(self) -> None:
        self._pieces.close()

    def _batch(self) -> list[Piece]:
        batch = []
        size = 0
        for piece in self._pieces:
            batch.append(piece)
            size += len(piece) if isinstance(piece, bytes) else _ENTRY_WEIGHT
            if size >= BATCH_SIZE:
                break
        return batch

    def _generate(self, root: str, measure: bool, choice: Choice | None) -> Generator[Piece, None, None]:
        mode = os.stat(root).st_mode
        if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
            raise os_error(errno.EINVAL, root, "Not a regular file")
        if measure:
            self.total = sum(status.st_size for _, _, status in walk(root) if stat.S_ISREG(status.st_mode))
        for path, parts, status in walk(root) if choice is None else _chosen(root, choice):
            if stat.S_ISREG(status.st_mode):
                yield from _read_file(path, parts)
            elif stat.S_ISDIR(status.st_mode):
                yield _entry(parts, FileKind.FOLDER, status)
            elif stat.S_ISLNK(status.st_mode):
                yield _entry(parts, FileKind.SYMLINK, status)._replace(link=os.readlink(path).replace(os.sep, "/"))


def _chosen(root: str, choice: Choice) -> Iterator[tuple[str, Parts, os.stat_result]]:
    """Like `walk`, for these places only. Those that have gone since they were listed are passed over."""
    above = os.path.join(root, "")
    folders = set()
    for parts in choice:
        if parts and parts[:-1] not in folders:
            continue
        path = above + os.sep.join(parts) if parts else root
        try:
            status = os.stat(path, follow_symlinks=not parts)
        except FileNotFoundError:
            if parts:
                continue
            raise
        if stat.S_ISDIR(status.st_mode):
            folders.add(parts)
        yield path, parts, status


def _entry(parts: tuple[str, ...], kind: FileKind, status: os.stat_result) -> FileEntry:
    # Windows has no modes, and calls everything writable for all.
    mode = status.st_mode & (0o755 if os.name == "nt" else 0o777)
    return FileEntry(parts, kind, mode, int(status.st_mtime), status.st_size if kind is FileKind.FILE else 0)


def _read_file(path: str, parts: tuple[str, ...]) -> Iterator[Piece]:
    """A file as far as it went when it was opened. It may grow meanwhile, but must not change otherwise."""
    with open(path, "rb", buffering=0) as file:
        before = os.fstat(file.fileno())
        yield _entry(parts, FileKind.FILE, before)
        checksum = 0
        for data in _read_start(file, before.st_size):
            checksum = zlib.crc32(data, checksum)
            yield data
        if _version(os.fstat(file.fileno())) != _version(before):
            # Only a second reading tells a file that grew from one that was rewritten.
            again = 0
            for data in _read_start(file, before.st_size):
                again = zlib.crc32(data, again)
            if again != checksum:
                raise rewritten_error(path)


def _read_start(file: BinaryIO, size: int) -> Iterator[bytes]:
    """The first `size` bytes of the file, in batches."""
    file.seek(0)
    while size:
        if not (data := file.read(min(size, BATCH_SIZE))):
            raise shrank_error(file.name)
        size -= len(data)
        yield data


def _version(status: os.stat_result) -> tuple[int, int, int]:
    """What changes whenever the file does."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
