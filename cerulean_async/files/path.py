"""`RemotePath`. Methods that touch the disk call a function of shell/paths.sh or shell/common.sh."""

import contextlib
import errno
import functools
import io
import os
import posixpath
import stat
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import PurePath, PurePosixPath
from typing import Any, Self, overload

from cerulean_async.concurrency import cooperatively
from cerulean_async.errors import InvalidInputError, WrongTypeError
from cerulean_async.files import entries, patterns, streams, upload
from cerulean_async.files.open_file import BinaryMode, RemoteFile, TextMode
from cerulean_async.files.scripts import decode_name, parse_stat, run_script, script
from cerulean_async.files.walking import Walk
from cerulean_async.jobs import StrPath, checks
from cerulean_async.terminals import Terminal, join, quote, quote_path, skipping_dead_shells

_TIMEOUT = 60


@functools.total_ordering
class RemotePath:
    """A path on a terminal's machine. It has pathlib's names, and whatever touches the disk is a coroutine.

    A relative path starts at the remote home, as does a leading `~/`. Failures are the errors that pathlib raises.
    It is not `os.PathLike`, so that `open` cannot mistake it for a local path.
    """

    __slots__ = ("_path", "_terminal")

    def __init__(self, terminal: Terminal, path: StrPath) -> None:
        if not isinstance(terminal, Terminal):
            raise WrongTypeError(
                "terminal", "`scheduler.terminal` (for a blocking one, use blocking.RemotePath)", terminal
            )
        text = _text(path, "path")
        self._terminal = terminal
        self._path = PurePosixPath(text)
        if self._path.parts[:1] == ("~",) and not text.startswith("~"):
            self._path = "~" / self._path  # `./~` is a file of that name, and must not turn into the home.

    def __str__(self) -> str:
        return str(self._path)

    def __repr__(self) -> str:
        return f"RemotePath({self._terminal!r}, {str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemotePath) and self._terminal is other.terminal and str(self) == str(other)

    def __hash__(self) -> int:
        return hash((self._terminal, self._path))

    def __lt__(self, other: Self) -> bool:
        return self._path < PurePosixPath(str(other)) if isinstance(other, RemotePath) else NotImplemented

    def __truediv__(self, name: StrPath) -> Self:
        return self.joinpath(name)

    @property
    def terminal(self) -> Terminal:
        return self._terminal

    @property
    def name(self) -> str:
        return self._path.name

    @property
    def stem(self) -> str:
        return self._path.stem

    @property
    def suffix(self) -> str:
        return self._path.suffix

    @property
    def suffixes(self) -> list[str]:
        return self._path.suffixes

    @property
    def parts(self) -> tuple[str, ...]:
        return self._path.parts

    @property
    def parent(self) -> Self:
        return self._with_path(self._path.parent)

    @property
    def parents(self) -> tuple[Self, ...]:
        return tuple(map(self._with_path, self._path.parents))

    def joinpath(self, *names: StrPath) -> Self:
        return self._with_path(posixpath.join(str(self), *(_text(name, "path") for name in names)))

    def with_name(self, name: str) -> Self:
        return self.parent / self._path.with_name(name).name

    def with_stem(self, stem: str) -> Self:
        return self.with_name(stem + self.suffix)

    def with_suffix(self, suffix: str) -> Self:
        return self.with_name(self._path.with_suffix(suffix).name)

    def as_posix(self) -> str:
        return str(self)

    def is_absolute(self) -> bool:
        return self._path.is_absolute()

    def is_relative_to(self, other: "StrPath | RemotePath") -> bool:
        return self._path.is_relative_to(str(self._on_this_terminal(other, "other")))

    def relative_to(self, other: "StrPath | RemotePath") -> PurePosixPath:
        """A plain path, which can be joined to a local or a remote one."""
        return self._path.relative_to(str(self._on_this_terminal(other, "other")))

    def match(self, pattern: str) -> bool:
        return self._path.match(pattern)

    async def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return parse_stat(await self._call("_describe -L" if follow_symlinks else "_describe"))

    async def lstat(self) -> os.stat_result:
        return await self.stat(follow_symlinks=False)

    async def exists(self, *, follow_symlinks: bool = True) -> bool:
        """`False` only if nothing is there. If the host cannot tell, as for want of permission, it raises."""
        return await self._has_mode(bool, follow_symlinks=follow_symlinks)

    async def is_file(self) -> bool:
        return await self._has_mode(stat.S_ISREG)

    async def is_dir(self) -> bool:
        return await self._has_mode(stat.S_ISDIR)

    async def is_symlink(self) -> bool:
        return await self._has_mode(stat.S_ISLNK, follow_symlinks=False)

    async def samefile(self, other: "StrPath | RemotePath") -> bool:
        return os.path.samestat(await self.stat(), await self._on_this_terminal(other, "other").stat())

    async def absolute(self) -> Self:
        """The path from the root, with the home spelt out."""
        if self.is_absolute():
            return self
        print_home = script(None, 'printf %s "$PWD"')
        home = self._with_path(decode_name(await run_script(self._terminal, print_home, str(self), timeout=_TIMEOUT)))
        below_home = self.parts[1:] if self.parts[:1] == ("~",) else self.parts
        return home.joinpath(*below_home)

    async def expanduser(self) -> Self:
        return await self.absolute() if self.parts[:1] == ("~",) else self

    async def resolve(self, strict: bool = False) -> Self:
        if strict:
            await self.stat()
        return self._with_path(posixpath.normpath(decode_name(await self._call("_resolve")) or "/"))

    async def readlink(self) -> PurePosixPath:
        """The link's text. If that is relative, it starts at the link's folder."""
        return PurePosixPath(decode_name(await self._call("_readlink")))

    async def read_bytes(self) -> bytes:
        # Most files are small, and need not queue for a stream behind large copies.
        start = await self._call("_open", f"; head -c {entries.BATCH_SIZE}")
        if len(start) < entries.BATCH_SIZE:
            return start
        return await skipping_dead_shells(lambda: streams.read_file(self._terminal, str(self)))

    async def read_text(
        self, encoding: str | None = None, errors: str | None = None, newline: str | None = None
    ) -> str:
        """The encoding is UTF-8 unless another is given."""
        return io.TextIOWrapper(io.BytesIO(await self.read_bytes()), encoding or "utf-8", errors, newline).read()

    async def write_bytes(self, data: bytes | bytearray | memoryview) -> int:
        """Replace the file in one step, so that no reader sees a part of `data`. It keeps its mode."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise WrongTypeError("data", "bytes", data)
        content = bytes(data)
        await skipping_dead_shells(lambda: upload.write_file(self._terminal, str(self), content))
        return len(content)

    async def write_text(
        self, data: str, encoding: str | None = None, errors: str | None = None, newline: str | None = None
    ) -> int:
        """Like `write_bytes`. The encoding is UTF-8 unless another is given, and lines end as on Linux."""
        if not isinstance(data, str):
            raise WrongTypeError("data", "a string", data)
        await self.write_bytes(data.replace("\n", newline or "\n").encode(encoding or "utf-8", errors or "strict"))
        return len(data)

    @overload
    def open(
        self, mode: TextMode = "r", encoding: str | None = None, errors: str | None = None, newline: str | None = None
    ) -> RemoteFile[str]: ...
    @overload
    def open(self, mode: BinaryMode) -> RemoteFile[bytes]: ...
    def open(
        self, mode: str = "r", encoding: str | None = None, errors: str | None = None, newline: str | None = None
    ) -> RemoteFile[Any]:
        """The file, for `async with`, to read or write in pieces. Unlike `write_bytes`, this writes in place."""
        return RemoteFile(self._terminal, str(self), mode, encoding, errors, newline)

    async def iterdir(self) -> AsyncIterator[Self]:
        async for name in cooperatively(_names(await self._call("_list"))):
            yield self / name

    async def glob(self, pattern: str) -> AsyncIterator[Self]:
        """What matches, in one round trip. `**` stands for any depth, and does not follow symbolic links."""
        wanted = patterns.GlobPattern(pattern)
        output = await self._call(
            "cd", "2>/dev/null || exit 0; _glob .", join(wanted.steps), timeout=streams.TREE_TIMEOUT
        )
        seen = set()
        async for name in cooperatively(_names(output)):
            if name not in seen and wanted.matches(name):
                seen.add(name)
                yield self / name

    def rglob(self, pattern: str) -> AsyncIterator[Self]:
        return self.glob(f"**/{checks.text(pattern, 'pattern')}")

    async def walk(
        self, top_down: bool = True, on_error: Callable[[OSError], object] | None = None, follow_symlinks: bool = False
    ) -> AsyncIterator[tuple[Self, list[str], list[str]]]:
        """Each folder of the tree, with the names of its folders and its other names, as pathlib's `walk` gives them.

        A round trip lists up to some 20,000 names ahead. As in pathlib, errors go to `on_error` or are passed over.
        """
        walk = Walk(self._terminal, str(self), top_down, on_error, follow_symlinks)
        while not walk.is_over:
            await walk.fetch()
            async for place, folders, others in cooperatively(walk.ready()):
                yield self.joinpath(*place), folders, others

    async def mkdir(self, mode: int = 0o777, parents: bool = False, exist_ok: bool = False) -> None:
        await self._call("_mkdir", str(_mode(mode)), _flag(parents), _flag(exist_ok))

    async def touch(self, mode: int = 0o666, exist_ok: bool = True) -> None:
        await self._call("_touch", str(_mode(mode)), _flag(exist_ok))

    async def chmod(self, mode: int) -> None:
        await self._call("_chmod", str(_mode(mode)))

    async def symlink_to(self, target: "StrPath | RemotePath") -> None:
        """A `RemotePath` is linked to by its absolute path. Any other `target` is the link's text."""
        if isinstance(target, RemotePath):
            target = str(await self._on_this_terminal(target, "target").absolute())
        text = _text(target, "target")
        await self._call("_symlink", quote_path(text) if text.startswith("~/") else quote(text))

    async def rename(self, target: "StrPath | RemotePath") -> Self:
        """Move it within one file system, in place of any file at `target`, and return its new path."""
        moved = self._on_this_terminal(target, "target")
        paths = (str(self), str(moved))
        await run_script(self._terminal, script("paths.sh", "_rename", *paths), *paths, timeout=_TIMEOUT)
        return moved

    async def replace(self, target: "StrPath | RemotePath") -> Self:
        return await self.rename(target)

    async def unlink(self, missing_ok: bool = False) -> None:
        with contextlib.suppress(FileNotFoundError) if missing_ok else contextlib.nullcontext():
            await self._call("_unlink")

    async def rmdir(self) -> None:
        await self._call("rmdir")

    async def rmtree(self, missing_ok: bool = False) -> None:
        """Remove a folder and all in it. It follows no symbolic link, and refuses the home and the root."""
        with contextlib.suppress(FileNotFoundError) if missing_ok else contextlib.nullcontext():
            await self._call("_rmtree", timeout=streams.TREE_TIMEOUT)

    def _with_path(self, path: StrPath) -> Self:
        return type(self)(self._terminal, path)

    def _on_this_terminal(self, other: "StrPath | RemotePath", field: str) -> Self:
        if not isinstance(other, RemotePath):
            return self._with_path(_text(other, field))
        if other.terminal is not self._terminal:
            raise InvalidInputError(field, "is on another terminal; only `copy` works between two")
        return self._with_path(str(other))

    async def _has_mode(self, test: Callable[[int], bool], *, follow_symlinks: bool = True) -> bool:
        """Whether something is at this path, and its mode passes `test`."""
        try:
            return test((await self.stat(follow_symlinks=follow_symlinks)).st_mode)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return False
            raise

    async def _call(self, function: str, *words: str, timeout: float = _TIMEOUT) -> bytes:
        """Call a shell function with this path and then `words`, which are shell code, and return its output."""
        code = script("paths.sh", function, str(self), rest=" ".join(words))
        return await run_script(self._terminal, code, str(self), timeout=timeout)


def _text(path: object, field: str) -> str:
    """Check a path. Unlike elsewhere it may be all blanks, as every name that is on the disk must be usable."""
    if isinstance(path, str) and path:
        return checks.text(path, field)
    return checks.text(path.as_posix(), field) if isinstance(path, PurePath) else checks.path(path, field)


def _mode(mode: int) -> int:
    return checks.count(mode, "mode", least=0) & 0o7777


def _flag(value: bool) -> str:
    """A shell word that is empty for false."""
    return "yes" if value else "''"


def _names(output: bytes) -> Iterator[str]:
    return filter(None, decode_name(output).split("\0"))
