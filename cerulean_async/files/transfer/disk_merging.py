"""The steps by which a staged copy is put in its place on this machine's disk. shell/merging.sh is the counterpart."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from cerulean_async.files.disk import reachable_paths, set_permissions
from cerulean_async.files.entries import FileEntry, FileKind, Parts
from cerulean_async.files.os_errors import os_error

_MANY_FILES = 256
_THREADS = 4


def set_metadata(path: str, entry: FileEntry) -> None:
    os.utime(path, (entry.mtime, entry.mtime))
    set_mode = set_permissions if entry.kind is FileKind.FOLDER else os.chmod
    set_mode(path, entry.mode)


def ready_folder(final: str, entry: FileEntry, afterwards: contextlib.ExitStack) -> os.stat_result:
    """Make the target's folder for an omitted entry ready for its files, and describe it."""
    try:
        existing = os.lstat(final)
    except FileNotFoundError:  # It has been removed during the copy.
        with contextlib.suppress(FileExistsError):
            os.mkdir(final, 0o777 if os.name == "nt" else entry.mode | stat.S_IRWXU)
            afterwards.callback(set_metadata, final, entry)
        existing = os.lstat(final)
    _open_up(final, existing, entry.mode, afterwards)
    return existing


def replace_all(files: list[tuple[str, Parts]], final: Callable[[Parts], str]) -> list[tuple[str, Parts]]:
    """Rename staged files to their places, and return those that failed.

    A rename mostly waits for the disk, so many are shared among threads.
    """

    def replace(share: list[tuple[str, Parts]]) -> list[tuple[str, Parts]]:
        failed = []
        for staged, parts in share:
            try:
                os.replace(staged, final(parts))
            except OSError:
                failed.append((staged, parts))
        return failed

    if len(files) < _MANY_FILES:
        return replace(files)
    size = len(files) // _THREADS + 1
    with ThreadPoolExecutor(_THREADS) as threads:
        shares = threads.map(replace, [files[start : start + size] for start in range(0, len(files), size)])
        return [file for failed in shares for file in failed]


def move_or_list(staged: str, final: str, relock: contextlib.ExitStack) -> list[str]:
    """Move `staged` into place, or return the names in it if they must be moved one by one.

    A read-only folder at `final` may be made writable, and `relock` then undoes that.
    """
    own = os.lstat(staged)
    mode = own.st_mode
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
    _open_up(final, existing, mode, relock)
    inherit_group(staged, own, existing)
    return os.listdir(staged)


def _open_up(final: str, existing: os.stat_result, mode: int, relock: contextlib.ExitStack) -> None:
    """Check that `final` is a folder, and make it writable for now if it is the copy of one with a read-only `mode`."""
    if not stat.S_ISDIR(existing.st_mode):
        raise os_error(errno.EEXIST, final)
    if not (mode | existing.st_mode) & stat.S_IWUSR:
        with contextlib.suppress(PermissionError):  # Only the folder's owner may. Others go on without it.
            set_permissions(final, existing.st_mode | stat.S_IWUSR)
            relock.callback(set_permissions, final, existing.st_mode)


def inherit_group(staged: str, made_in: os.stat_result, folder: os.stat_result) -> None:
    """Give all in `staged` the group and set-group-id bit that it would have got in `folder`, and not in `made_in`."""
    bit = folder.st_mode & stat.S_ISGID
    if bit == made_in.st_mode & stat.S_ISGID and (not bit or made_in.st_gid == folder.st_gid):
        return
    with contextlib.suppress(PermissionError):  # Only a member of the group may. Others go on without it.
        for path, mode in reachable_paths(staged):
            os.lchown(path, -1, folder.st_gid if bit else os.getegid())
            if stat.S_ISDIR(mode):
                os.chmod(path, mode & 0o777 | bit)
