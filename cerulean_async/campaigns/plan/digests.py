"""Notice changes to local files: quickly by their sizes and times, or for certain by their content."""

import hashlib
import os
import stat
import time
from pathlib import Path
from typing import NamedTuple, Self

from cerulean_async.files.disk import walk
from cerulean_async.files.sync.rules import Rules

_LARGE_FILE = 2**20
_COARSEST_FILE_TIME = 2

KnownDigests = dict[bytes, tuple[str, str]]
"""For each file's path, its stamp when it was read, and the digest of what it held."""


class Stamp(NamedTuple):
    """What changes when a file is written or replaced."""

    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*map(int, text.split()))

    def __str__(self) -> str:
        return " ".join(map(str, self))

    def only_looks_like(self, other: Self) -> bool:
        """Whether the two differ, though their sizes are the same, and their times to the second."""
        return self != other and (self.size, self.mtime_ns // 10**9) == (other.size, other.mtime_ns // 10**9)


Stamps = dict[str, Stamp]


def stamps(path: Path, rules: Rules | None = None) -> Stamps:
    """Return the stamp of each file in a folder by its relative path, or that of one file as `.`. This blocks."""
    return {str(entry.relative_to(path)): Stamp.of(entry.stat()) for entry in _entries(path, rules) if entry.is_file()}


def signature_of(files: Stamps) -> str:
    """Return a digest of the files' names, sizes and times. Databases hold it."""
    digest = hashlib.sha256()
    for name, stamp in files.items():
        digest.update(repr((name, stamp.size, stamp.mtime_ns)).encode())
    return digest.hexdigest()


class ContentDigests:
    """Digests of what files and folders hold. A file is read again only if its stamp has changed."""

    def __init__(self, known: KnownDigests) -> None:
        self._known = known
        self._new: KnownDigests = {}

    def take_new(self) -> KnownDigests:
        """Return the digests that are worth storing. A small file is read again as quickly as it is looked up."""
        return dict(self._new.popitem() for _ in range(len(self._new)))  # A thread may be adding others.

    def of(self, path: Path, rules: Rules | None = None) -> str | None:
        """Return a digest of the files' names and content, or `None` if any cannot be read. This blocks."""
        digest = hashlib.sha256()
        try:
            path.stat()
            for entry in _entries(path, rules):
                if entry.is_file() or entry.is_symlink():
                    content = self._of_file(entry) if entry.is_file() else os.readlink(entry)
                    digest.update(ascii((str(entry.relative_to(path)), content)).encode())
        except OSError:
            return None
        return digest.hexdigest()[:16]

    def _of_file(self, path: Path) -> str:
        status = path.stat()
        current = str(Stamp.of(status))
        before, digest = self._known.get(bytes(path), (None, ""))
        if before == current:
            return digest
        # A file that has only just been written could be written again without a change to its times.
        has_settled = time.time() - status.st_ctime > _COARSEST_FILE_TIME
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if has_settled:
            self._known[bytes(path)] = current, digest
            if status.st_size >= _LARGE_FILE:
                self._new[bytes(path)] = current, digest
        return digest


def _entries(path: Path, rules: Rules | None) -> list[Path]:
    if not path.is_dir():
        return [path]

    def is_excluded(parts: tuple[str, ...], status: os.stat_result) -> bool:
        return rules is not None and rules.excludes(parts, is_folder=stat.S_ISDIR(status.st_mode))

    return sorted(Path(found) for found, _, _ in walk(str(path), is_excluded))
