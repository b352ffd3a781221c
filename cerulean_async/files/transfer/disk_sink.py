"""Writing a copy to this machine's disk: first into a staging folder, from which it is merged into the target."""

import contextlib
import errno
import hashlib
import os
import stat
from pathlib import PureWindowsPath
from typing import BinaryIO, NamedTuple

from cerulean_async.files.disk import errors_naming, in_thread, remove_tree
from cerulean_async.files.entries import FileEntry, FileKind, Parts, Piece, staging_name
from cerulean_async.files.os_errors import os_error
from cerulean_async.files.transfer.disk_merging import (
    inherit_group,
    move_or_list,
    ready_folder,
    replace_all,
    set_metadata,
)

_LONGEST_LOOSE_NAME = 100  # With a folder's number before it, this many bytes fit on any file system.
_WINDOWS_DEVICES = {"CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"} | {
    port + digit for port in ("COM", "LPT") for digit in "123456789¹²³"
}


class _Omitted(NamedTuple):
    """A folder that is not staged, and the entries in it."""

    entry: FileEntry
    number: int
    children: list[FileEntry]


class DiskSink:
    """The `CopySink` for a local path. It writes in a thread, a batch at a time.

    It builds the copy in a private staging folder, and creates everything there anew, so that no link is followed.
    A folder that the target has already is not made there. What it holds lies loose in the staging folder instead.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._target = ""
        """The path with its links resolved. Like `_staging`, it is known once the first entry has come."""
        self._staging = ""
        self._entry: FileEntry | None = None
        self._file: BinaryIO | None = None
        self._path_of_entry = ""
        self._folders: list[FileEntry] = []
        self._omitted: dict[Parts, _Omitted] = {}
        self._moving: Parts = ()
        """The place that the commit has reached, which errors name."""

    async def write(self, pieces: list[Piece]) -> None:
        await in_thread(lambda: self._write(pieces))

    async def commit(self) -> None:
        await in_thread(self._commit)

    async def aclose(self) -> None:
        await in_thread(self._discard)

    def _write(self, pieces: list[Piece]) -> None:
        with errors_naming(lambda: os.path.join(self._path, *(self._entry.parts if self._entry else ()))):
            for piece in pieces:
                if isinstance(piece, FileEntry):
                    self._close_file()
                    self._create(piece)
                else:
                    assert self._file
                    self._file.write(piece)

    def _make_staging_folder(self, kind: FileKind) -> None:
        """Check that the target can take this kind of copy, and make the staging folder inside or beside it."""
        if kind is not FileKind.FOLDER and self._path.endswith(("/", os.sep)):  # The slash means a folder.
            raise os_error(errno.EISDIR, self._path)
        self._target = os.path.realpath(self._path)
        parent = os.path.dirname(self._target)
        with contextlib.suppress(FileNotFoundError):
            mode = os.stat(self._target).st_mode
            if stat.S_ISDIR(mode) != (kind is FileKind.FOLDER):
                raise os_error(errno.EEXIST if kind is FileKind.FOLDER else errno.EISDIR, self._path)
            if stat.S_ISDIR(mode):
                parent = self._target if os.access(self._target, os.W_OK) else parent
            elif not stat.S_ISREG(mode):
                raise os_error(errno.EINVAL, self._path, "Not a regular file")
        self._staging = os.path.join(parent, staging_name())
        # On Windows, 0o700 sets an access list, which the files would keep when they are moved.
        os.mkdir(self._staging, 0o777 if os.name == "nt" else 0o700)

    def _create(self, entry: FileEntry) -> None:
        self._entry = entry
        if not entry.parts:
            self._make_staging_folder(entry.kind)
        path = self._path_of_entry = self._staged(entry.parts)
        parent = self._omitted.get(entry.parts[:-1])
        if entry.kind is FileKind.FOLDER and (parent or not entry.parts) and _is_folder(self._final(entry.parts)):
            self._omitted[entry.parts] = _Omitted(entry, len(self._omitted), [])
            return
        if parent:
            parent.children.append(entry)
        match entry.kind:
            case FileKind.FILE:
                self._file = open(path, "xb")  # noqa: SIM115
            case FileKind.FOLDER:
                os.mkdir(path, 0o777 if os.name == "nt" else entry.mode | stat.S_IRWXU)
                self._folders.append(entry)
            case FileKind.SYMLINK:
                os.symlink(entry.link, path)
                if os.utime in os.supports_follow_symlinks:
                    os.utime(path, (entry.mtime, entry.mtime), follow_symlinks=False)
            case FileKind.HARD_LINK:
                if os.path.islink(original := self._staged(tuple(entry.link.split("/")))):
                    os.symlink(os.readlink(original), path)
                else:
                    os.link(original, path)

    def _staged(self, parts: tuple[str, ...]) -> str:
        """Where an entry lies in the staging folder."""
        if os.name == "nt" and not all(map(is_plain_on_windows, parts)):
            raise os_error(errno.EINVAL, self._path, "Windows cannot hold this name")
        depth = 0
        while depth < len(parts) and parts[:depth] in self._omitted:
            depth += 1
        top = _loose_name(self._omitted[parts[: depth - 1]].number, parts[depth - 1]) if depth else "item"
        return os.sep.join((self._staging, top, *parts[depth:]))

    def _final(self, parts: Parts) -> str:
        return os.sep.join((self._target, *parts))

    def _close_file(self) -> None:
        if self._file and self._entry:
            self._file.close()
            self._file = None
            set_metadata(self._path_of_entry, self._entry)

    def _commit(self) -> None:
        with errors_naming(lambda: self._path):
            self._close_file()
            for folder in reversed(self._folders):
                set_metadata(self._staged(folder.parts), folder)
        with errors_naming(lambda: os.path.join(self._path, *self._moving)), contextlib.ExitStack() as afterwards:
            if self._omitted:
                self._merge_loose(afterwards)
            else:
                self._merge(self._staged(()), (), afterwards)

    def _merge_loose(self, afterwards: contextlib.ExitStack) -> None:
        staging = os.lstat(self._staging)
        files: list[tuple[str, Parts]] = []
        folders: list[tuple[str, Parts]] = []
        for folder, number, children in self._omitted.values():  # Parents come first.
            self._moving = folder.parts
            existing = ready_folder(self._final(folder.parts), folder, afterwards)
            for child in children:
                staged = self._staging + os.sep + _loose_name(number, child.parts[-1])
                inherit_group(staged, staging, existing)
                (folders if child.kind is FileKind.FOLDER else files).append((staged, child.parts))
        # A file that has failed is tried again, for its error.
        for staged, parts in [*replace_all(files, self._final), *folders]:
            self._merge(staged, parts, afterwards)

    def _merge(self, staged: str, parts: Parts, relock: contextlib.ExitStack) -> None:
        """Rename `staged` to that place in the target or, where both have a folder, its contents."""
        pending = [(staged, parts)]
        while pending:
            staged, self._moving = pending.pop()
            for name in move_or_list(staged, self._final(self._moving), relock):
                pending.append((os.path.join(staged, name), (*self._moving, name)))

    def _discard(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
        if self._staging:
            remove_tree(self._staging)


def _is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except OSError:
        return False


def _loose_name(number: int, name: str) -> str:
    """It keeps the name if it can, so that two which the file system cannot tell apart still clash."""
    encoded = os.fsencode(name)
    if len(encoded) > _LONGEST_LOOSE_NAME:
        return f"{number}+{hashlib.sha256(encoded).hexdigest()}"
    return f"{number}-{name}"


def is_plain_on_windows(name: str) -> bool:
    """Whether Windows takes the name for one file, and not for another folder, a drive, a stream or a device."""
    is_device = name.partition(".")[0].rstrip().upper() in _WINDOWS_DEVICES
    return PureWindowsPath(name).name == name and ":" not in name and not name.endswith((".", " ")) and not is_device
