"""Tools for trees on this machine's own disk. Nothing here recurses, as a tree may be very deep."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Callable, Iterator
from typing import TypeVar

import anyio

from cerulean_async.files.entries import STAGING_PREFIX

T = TypeVar("T")


async def in_thread(work: Callable[[], T]) -> T:
    """Run `work` in a thread. A cancelled caller waits for it to end, so that clean-up cannot overtake the work."""
    future = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            with contextlib.suppress(asyncio.CancelledError), anyio.CancelScope(shield=True):
                await asyncio.wait([future])
        future.exception()  # This marks any error as seen.
        raise


@contextlib.contextmanager
def errors_naming(filename: Callable[[], str]) -> Iterator[None]:
    """Have an `OSError` name the path that the user knows, in place of one in the staging folder."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, filename()) from None


def set_permissions(folder: str, mode: int) -> None:
    """Set the nine permission bits, and keep the others, such as a set-group-id bit that was inherited."""
    old = stat.S_IMODE(os.lstat(folder).st_mode)
    # A chmod by somebody outside the group clears that bit, so none is made without need.
    if old & 0o777 != mode & 0o777:
        os.chmod(folder, old & ~0o777 | mode & 0o777)


def walk(
    root: str, is_excluded: Callable[[tuple[str, ...], os.stat_result], bool] | None = None
) -> Iterator[tuple[str, tuple[str, ...], os.stat_result]]:
    """Yield the path, the parts below `root` and the status of all that a copy of `root` looks at.

    The order is depth first, which tar needs to set the times of folders. Only a link at `root` itself is followed.
    """
    pending: list[tuple[str, tuple[str, ...]]] = [(root, ())]
    while pending:
        path, parts = pending.pop()
        try:
            status = os.stat(path, follow_symlinks=not parts)
        except FileNotFoundError:
            if parts:  # It has been deleted since its folder was listed.
                continue
            raise
        if is_excluded and parts and is_excluded(parts, status):
            continue
        yield path, parts, status
        if stat.S_ISDIR(status.st_mode):
            names = sorted((name for name in os.listdir(path) if not name.startswith(STAGING_PREFIX)), reverse=True)
            pending += [(os.path.join(path, name), (*parts, name)) for name in names]


def remove_tree(root: str) -> None:
    """Remove all that can be removed, read-only folders too."""
    folders = []
    for path, mode in reachable_paths(root):
        with contextlib.suppress(OSError):
            if stat.S_ISDIR(mode):
                folders.append(path)
                set_permissions(path, mode | stat.S_IRWXU)
            else:
                os.unlink(path)
    for path in reversed(folders):
        with contextlib.suppress(OSError):
            os.rmdir(path)


def reachable_paths(root: str) -> Iterator[tuple[str, int]]:
    """Yield each path that can be reached, with its mode. A folder is listed only after it has been yielded."""
    pending = [root]
    while pending:
        path = pending.pop()
        with contextlib.suppress(OSError):
            mode = os.lstat(path).st_mode
            yield path, mode
            if stat.S_ISDIR(mode):
                pending += [os.path.join(path, name) for name in os.listdir(path)]
