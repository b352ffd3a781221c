"""Writing a copy to this machine's disk: first into a staging folder, from which it is merged into the target."""

import contextlib
import errno
import os
import stat
from pathlib import PureWindowsPath
from typing import BinaryIO

from cerulean_async.files.disk import errors_naming, in_thread, reachable_paths, remove_tree, set_permissions
from cerulean_async.files.entries import FileEntry, FileKind, Piece, staging_name
from cerulean_async.files.os_errors import os_error

_WINDOWS_DEVICES = {"CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"} | {
    port + digit for port in ("COM", "LPT") for digit in "123456789¹²³"
}


class DiskSink:
    """The `CopySink` for a local path. It writes in a thread, a batch at a time.

    It builds the copy in a private staging folder, and creates everything there anew, so that no link is followed.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._target = ""
        """The path with its links resolved. Like `_staging`, it is known once the first entry has come."""
        self._staging = ""
        self._entry: FileEntry | None = None
        self._file: BinaryIO | None = None
        self._folders: list[FileEntry] = []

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
        path = self._staged(entry.parts)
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
        return os.sep.join((self._staging, "item", *parts))

    def _close_file(self) -> None:
        if self._file and self._entry:
            self._file.close()
            self._file = None
            self._set_metadata(self._entry)

    def _set_metadata(self, entry: FileEntry) -> None:
        path = self._staged(entry.parts)
        os.utime(path, (entry.mtime, entry.mtime))
        set_mode = set_permissions if entry.kind is FileKind.FOLDER else os.chmod
        set_mode(path, entry.mode)

    def _commit(self) -> None:
        with errors_naming(lambda: self._path):
            self._close_file()
            for folder in reversed(self._folders):
                self._set_metadata(folder)
        _merge(self._staged(()), self._target, self._path)

    def _discard(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
        if self._staging:
            remove_tree(self._staging)


def _merge(staged: str, target: str, shown_as: str) -> None:
    """Rename `staged` to `target` or, where both have a folder, its contents. Errors call the target `shown_as`."""
    pending = [(staged, target, shown_as)]
    with errors_naming(lambda: shown_as), contextlib.ExitStack() as relock:
        while pending:
            staged, target, shown_as = pending.pop()
            for name in _move_or_list(staged, target, relock):
                pending.append((os.path.join(staged, name), os.path.join(target, name), os.path.join(shown_as, name)))


def _move_or_list(staged: str, final: str, relock: contextlib.ExitStack) -> list[str]:
    """Move `staged` into place, or return the names in it if they must be moved one by one.

    A read-only folder at `final` may be made writable, and `relock` then undoes that.
    """
    mode = os.lstat(staged).st_mode
    if not stat.S_ISDIR(mode):
        os.replace(staged, final)
        return []
    set_permissions(staged, mode | stat.S_IRWXU)  # Moving a folder writes its "..", and so needs this.
    if not os.path.lexists(final):
        try:
            os.rename(staged, final)
            set_permissions(final, mode)
            return []
        except OSError:
            if not os.path.lexists(final):  # Otherwise another copy got there first.
                raise
    existing = os.lstat(final)
    if not stat.S_ISDIR(existing.st_mode):
        raise os_error(errno.EEXIST, final)
    # Only the folder's owner, or a member of its group, may take the next two steps. Others go on without them.
    with contextlib.suppress(PermissionError):
        _inherit_group(staged, existing)
    with contextlib.suppress(PermissionError):
        if not (mode | existing.st_mode) & stat.S_IWUSR:  # An earlier copy of a read-only folder is read-only too.
            set_permissions(final, existing.st_mode | stat.S_IWUSR)
            relock.callback(set_permissions, final, existing.st_mode)
    return os.listdir(staged)


def _inherit_group(staged: str, folder: os.stat_result) -> None:
    """Give all in `staged` the group and set-group-id bit that it would have got in that folder."""
    bit = folder.st_mode & stat.S_ISGID
    own = os.lstat(staged)
    if bit == own.st_mode & stat.S_ISGID and (not bit or own.st_gid == folder.st_gid):
        return
    for path, mode in reachable_paths(staged):
        os.lchown(path, -1, folder.st_gid if bit else os.getegid())
        if stat.S_ISDIR(mode):
            os.chmod(path, mode & 0o777 | bit)


def is_plain_on_windows(name: str) -> bool:
    """Whether Windows takes the name for one file, and not for another folder, a drive, a stream or a device."""
    is_device = name.partition(".")[0].rstrip().upper() in _WINDOWS_DEVICES
    return PureWindowsPath(name).name == name and ":" not in name and not name.endswith((".", " ")) and not is_device
