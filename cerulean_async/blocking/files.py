"""The blocking counterparts of `RemotePath` and `copy`."""

import functools
from collections.abc import Callable, Generator, Iterable
from pathlib import PurePosixPath
from typing import IO, Any, overload

from cerulean_async.blocking.open_file import open_file
from cerulean_async.blocking.terminal import BlockingTerminal
from cerulean_async.blocking.wrapping import Wrapper, call, iterator_method, method, plain_method, unwrap, wrap_as
from cerulean_async.files import copying
from cerulean_async.files.open_file import BinaryMode, TextMode
from cerulean_async.files.path import RemotePath as AsyncPath
from cerulean_async.files.result import CopyResult
from cerulean_async.files.walking import Walk
from cerulean_async.jobs import StrPath


def _wrap(path: AsyncPath) -> "RemotePath":
    return wrap_as(RemotePath, path)


@functools.total_ordering
class RemotePath(Wrapper[AsyncPath]):
    """A path on a terminal's machine, with pathlib's names. It is `cerulean_async.RemotePath` with calls that block."""

    def __init__(self, terminal: BlockingTerminal, path: StrPath) -> None:
        self._inner = AsyncPath(unwrap(terminal), path)

    def __str__(self) -> str:
        return str(self._inner)

    def __lt__(self, other: "RemotePath") -> bool:
        return self._inner < other._inner if isinstance(other, RemotePath) else NotImplemented

    def __truediv__(self, name: StrPath) -> "RemotePath":
        return _wrap(self._inner / name)

    @property
    def terminal(self) -> BlockingTerminal:
        return BlockingTerminal(self._inner.terminal)

    @property
    def name(self) -> str:
        return self._inner.name

    @property
    def stem(self) -> str:
        return self._inner.stem

    @property
    def suffix(self) -> str:
        return self._inner.suffix

    @property
    def suffixes(self) -> list[str]:
        return self._inner.suffixes

    @property
    def parts(self) -> tuple[str, ...]:
        return self._inner.parts

    @property
    def parent(self) -> "RemotePath":
        return _wrap(self._inner.parent)

    @property
    def parents(self) -> tuple["RemotePath", ...]:
        return tuple(map(_wrap, self._inner.parents))

    joinpath = plain_method(AsyncPath.joinpath, _wrap)
    with_name = plain_method(AsyncPath.with_name, _wrap)
    with_stem = plain_method(AsyncPath.with_stem, _wrap)
    with_suffix = plain_method(AsyncPath.with_suffix, _wrap)
    as_posix = plain_method(AsyncPath.as_posix)
    is_absolute = plain_method(AsyncPath.is_absolute)
    match = plain_method(AsyncPath.match)
    stat = method(AsyncPath.stat)
    lstat = method(AsyncPath.lstat)
    exists = method(AsyncPath.exists)
    is_file = method(AsyncPath.is_file)
    is_dir = method(AsyncPath.is_dir)
    is_symlink = method(AsyncPath.is_symlink)
    absolute = method(AsyncPath.absolute, _wrap)
    expanduser = method(AsyncPath.expanduser, _wrap)
    resolve = method(AsyncPath.resolve, _wrap)
    readlink = method(AsyncPath.readlink)
    read_bytes = method(AsyncPath.read_bytes)
    read_text = method(AsyncPath.read_text)
    write_bytes = method(AsyncPath.write_bytes)
    write_text = method(AsyncPath.write_text)
    iterdir = iterator_method(AsyncPath.iterdir, _wrap)
    glob = iterator_method(AsyncPath.glob, _wrap)
    rglob = iterator_method(AsyncPath.rglob, _wrap)
    mkdir = method(AsyncPath.mkdir)
    touch = method(AsyncPath.touch)
    chmod = method(AsyncPath.chmod)
    unlink = method(AsyncPath.unlink)
    rmdir = method(AsyncPath.rmdir)
    rmtree = method(AsyncPath.rmtree)

    # The rest are written out, as they take or give other types than the async ones.

    @overload
    def open(
        self, mode: TextMode = "r", encoding: str | None = None, errors: str | None = None, newline: str | None = None
    ) -> IO[str]: ...
    @overload
    def open(self, mode: BinaryMode) -> IO[bytes]: ...
    def open(
        self, mode: str = "r", encoding: str | None = None, errors: str | None = None, newline: str | None = None
    ) -> IO[Any]:
        """An ordinary file object, which reads or writes in pieces. Unlike `write_bytes`, it writes in place."""
        return open_file(self._inner, mode, encoding, errors, newline)

    def walk(
        self, top_down: bool = True, on_error: Callable[[OSError], object] | None = None, follow_symlinks: bool = False
    ) -> Generator[tuple["RemotePath", list[str], list[str]], None, None]:
        """Each folder of the tree, as pathlib's `walk` gives it. `on_error` is called in this thread."""
        walk = Walk(self._inner.terminal, str(self), top_down, on_error, follow_symlinks)
        while not walk.is_over:
            call(walk.fetch)
            for place, folders, others in walk.ready():
                yield _wrap(self._inner.joinpath(*place)), folders, others

    def is_relative_to(self, other: "StrPath | RemotePath") -> bool:
        return self._inner.is_relative_to(unwrap(other))

    def relative_to(self, other: "StrPath | RemotePath") -> PurePosixPath:
        """A plain path, which can be joined to a local or a remote one."""
        return self._inner.relative_to(unwrap(other))

    def samefile(self, other: "StrPath | RemotePath") -> bool:
        return call(self._inner.samefile, other)

    def symlink_to(self, target: "StrPath | RemotePath") -> None:
        """A `RemotePath` is linked to by its absolute path. Any other `target` is the link's text."""
        call(self._inner.symlink_to, target)

    def rename(self, target: "StrPath | RemotePath") -> "RemotePath":
        """Move it within one file system, in place of any file at `target`, and return its new path."""
        return _wrap(call(self._inner.rename, target))

    def replace(self, target: "StrPath | RemotePath") -> "RemotePath":
        return _wrap(call(self._inner.replace, target))


def copy(
    source: StrPath | RemotePath,
    target: StrPath | RemotePath,
    *,
    exclude: str | Iterable[str] = (),
    gitignore: bool = False,
    skip_unchanged: bool = False,
    delete: bool = False,
    overwrite: bool = True,
    dry_run: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> CopyResult:
    """Copy a file or a tree, as `cerulean_async.copy` does. `progress` is called in this thread."""
    return call(
        copying.copy,
        source,
        target,
        exclude=exclude,
        gitignore=gitignore,
        skip_unchanged=skip_unchanged,
        delete=delete,
        overwrite=overwrite,
        dry_run=dry_run,
        progress=progress,
    )
