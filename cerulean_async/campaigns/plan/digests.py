"""Notice changes to local files: quickly by their sizes and times, or for certain by their content."""

import hashlib
import os
import stat
import time
from pathlib import Path

from cerulean_async.files.disk import walk
from cerulean_async.files.sync.rules import Rules

_LARGE_FILE = 2**20
_COARSEST_FILE_TIME = 2

KnownDigests = dict[bytes, tuple[str, str]]
"""For each file's path, its size and times when it was read, and the digest of what it held."""


def signature(path: Path, rules: Rules | None = None) -> str:
    """Return a digest of the names, sizes and times of a file, or of all files in a folder. This blocks."""
    digest = hashlib.sha256()
    for entry in _entries(path, rules):
        if entry.is_file():
            status = entry.stat()
            digest.update(repr((str(entry.relative_to(path)), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


class ContentDigests:
    """Digests of what files and folders hold. A file is read again only if its size, times or inode have changed."""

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
        current = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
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
