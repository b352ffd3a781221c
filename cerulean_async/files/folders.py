"""Putting a staged copy in its place on the client's own disk. Nothing here recurses, as a tree may be deep."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator

from cerulean_async.files.scripts import os_error


@contextlib.contextmanager
def blaming(filename: Callable[[], str]) -> Iterator[None]:
    """Name the path that the caller knows, and not the staged one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, filename()) from None


def set_permissions(folder: str, mode: int) -> None:
    """Set the nine permission bits, and keep the others, such as a set-group-id bit that was inherited."""
    old = stat.S_IMODE(os.lstat(folder).st_mode)
    # A chmod by somebody outside the group clears that bit, so none is made without need.
    if (new := old & ~0o777 | mode & 0o777) != old:
        os.chmod(folder, new)


def merge(staged: str, target: str, shown_as: str) -> None:
    """Rename `staged` to `target` or, where both have a folder, its contents. Errors call the target `shown_as`."""
    pending, shown = [(staged, target, shown_as)], shown_as
    with blaming(lambda: shown), contextlib.ExitStack() as relock:
        while pending:
            source, final, shown = pending.pop()
            names = _move_or_list(source, final, relock)
            pending += [(os.path.join(source, n), os.path.join(final, n), os.path.join(shown, n)) for n in names]


def _move_or_list(staged: str, final: str, relock: contextlib.ExitStack) -> list[str]:
    """Move `staged` into place, or return the names in it if they must be moved one by one."""
    mode = os.lstat(staged).st_mode
    if not stat.S_ISDIR(mode):
        os.replace(staged, final)
        return []
    set_permissions(staged, mode | stat.S_IRWXU)  # To move a folder is to write its "..".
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
    # These are for the owner of the folder, or a member of its group. For others the copy goes on without.
    with contextlib.suppress(PermissionError):
        _inherit_group(staged, existing)
    with contextlib.suppress(PermissionError):
        if not (mode | existing.st_mode) & stat.S_IWUSR:  # An earlier copy of a read-only folder is read-only too.
            set_permissions(final, existing.st_mode | stat.S_IWUSR)
            relock.callback(set_permissions, final, existing.st_mode)
    return os.listdir(staged)


def _inherit_group(staged: str, folder: os.stat_result) -> None:
    """Give all in `staged` the group and set-group-id bit that it would have got in that folder."""
    bit, own = folder.st_mode & stat.S_ISGID, os.lstat(staged)
    if bit == own.st_mode & stat.S_ISGID and (not bit or own.st_gid == folder.st_gid):
        return
    for path, mode in _contents(staged):
        os.lchown(path, -1, folder.st_gid if bit else os.getegid())
        if stat.S_ISDIR(mode):
            os.chmod(path, mode & 0o777 | bit)


def remove_tree(root: str) -> None:
    """Remove all that can be removed, read-only folders too."""
    folders = []
    for path, mode in _contents(root):
        with contextlib.suppress(OSError):
            if stat.S_ISDIR(mode):
                folders.append(path)
                set_permissions(path, mode | stat.S_IRWXU)
            else:
                os.unlink(path)
    for path in reversed(folders):
        with contextlib.suppress(OSError):
            os.rmdir(path)


def _contents(root: str) -> Iterator[tuple[str, int]]:
    """Yield each path that can be reached, with its mode. A folder is listed only after it has been yielded."""
    pending = [root]
    while pending:
        path = pending.pop()
        with contextlib.suppress(OSError):
            yield path, (mode := os.lstat(path).st_mode)
            if stat.S_ISDIR(mode):
                pending += [os.path.join(path, name) for name in os.listdir(path)]
