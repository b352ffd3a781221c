"""What flows through a copy, and its form on the link. Nothing here does I/O.

A copy is a series of pieces: an `Entry` for each file, folder and link, parents first, and after a file its bytes.
"""

import array
import enum
import errno
import posixpath
import secrets
import tarfile
import zlib
from collections.abc import Generator, Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cerulean_async.files.scripts import REWRITTEN, decode, os_error, parse_stat

BATCH_SIZE = 2**20
STAGING_PREFIX = ".cerulean-part-"
_BLOCK = tarfile.BLOCKSIZE
_LONGEST_NAME = 2**16


class Kind(enum.Enum):
    FILE = tarfile.REGTYPE
    FOLDER = tarfile.DIRTYPE
    SYMLINK = tarfile.SYMTYPE
    HARD_LINK = tarfile.LNKTYPE


class Entry(NamedTuple):
    parts: tuple[str, ...]
    """Its place below the thing that is copied, which itself has no parts."""
    kind: Kind
    mode: int
    mtime: int
    size: int = 0
    link: str = ""
    """A symbolic link's text, or the parts of a hard link's original, joined by slashes."""


Piece = Entry | bytes


def staging_name() -> str:
    return STAGING_PREFIX + secrets.token_hex(8)


def shrank(filename: str) -> OSError:
    return os_error(errno.EIO, filename, "The file shrank while it was being copied")


def rewritten(filename: str) -> OSError:
    return os_error(errno.EIO, filename, REWRITTEN)


class Encoder:
    """Turns pieces into the stream that `_receive` reads."""

    def __init__(self) -> None:
        self._is_tree = False
        self._padding = 0
        self._last_byte = b""

    def encode(self, pieces: Iterable[Piece]) -> bytes:
        """The last byte is held back, or the receiver would put a file in place before its source is checked."""
        encoded = (self._header(piece) if isinstance(piece, Entry) else piece for piece in pieces)
        data = b"".join((self._last_byte, *encoded))
        self._last_byte = data[-1:]
        return data[:-1]

    def finish(self) -> bytes:
        """What tells the receiver that nothing is missing."""
        end = self._tar_header(tarfile.TarInfo("whole")) + bytes(2 * _BLOCK) if self._is_tree else b""
        return self._last_byte + end

    def _header(self, entry: Entry) -> bytes:
        if not entry.parts and entry.kind is Kind.FILE:
            time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=entry.mtime)
            return f"file {entry.size} {entry.mode:o} {time:%Y%m%d%H%M.%S}\n".encode()
        self._is_tree = True
        info = tarfile.TarInfo("/".join(("item", *entry.parts)))
        info.type, info.mode, info.mtime, info.size = entry.kind.value, entry.mode, entry.mtime, entry.size
        info.linkname = f"item/{entry.link}" if entry.kind is Kind.HARD_LINK else entry.link
        return (b"" if entry.parts else b"tree\n") + self._tar_header(info)

    def _tar_header(self, info: tarfile.TarInfo) -> bytes:
        padding, self._padding = self._padding, -info.size % _BLOCK
        return bytes(padding) + info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")


class Decoder:
    """Turns the stream that `_send` writes into pieces, however it is split.

    It trusts nothing in it: every entry that it lets through lies directly in a folder that came before.
    """

    def __init__(self, source: str) -> None:
        self.total = 0
        self._source = source
        self._data, self._position = b"", 0
        self._folders: set[tuple[str, ...]] = set()
        self._pieces: list[Piece] = []
        # For each file of a tree: the hash of its parts, its size and its checksum. Arrays keep a million files small.
        self._names, self._sizes, self._checksums = array.array("q"), array.array("q"), array.array("L")
        self._whole = False
        self._parser = self._parse()

    def decode(self, data: bytes) -> list[Piece]:
        self._data, self._position = self._data[self._position :] + data, 0
        next(self._parser)
        pieces, self._pieces = self._pieces, []
        return pieces

    def finish(self) -> None:
        if not self._whole:
            raise shrank(self._source)

    # Each of these generators yields when it needs more data.

    def _parse(self) -> Generator[None, None, None]:
        while (end := self._data.find(b"\n", 0, _BLOCK)) < 0:
            if len(self._data) >= _BLOCK:
                raise self._refuse("has no first line")
            yield
        line = yield from self._take(end + 1)
        self.total = announced_size(line)
        yield from self._tree() if line.startswith(b"tree") else self._file(line)
        while True:
            self._position = len(self._data)
            yield

    def _file(self, line: bytes) -> Generator[None, None, None]:
        status = parse_stat(line.removeprefix(b"file"))
        self._pieces.append(Entry((), Kind.FILE, status.st_mode & 0o777, int(status.st_mtime), self.total))
        checksum = yield from self._content(self.total)
        self._whole = True
        yield from self._take(1)  # A newline says that the file has changed, and follows once more.
        self._whole = False
        if (yield from self._content(self.total, keep=False)) != checksum:
            raise rewritten(self._source)
        self._whole = True

    def _tree(self) -> Generator[None, None, None]:
        while entry := (yield from self._entry()):
            self._pieces.append(entry)
            checksum = yield from self._content(entry.size)
            yield from self._take(-entry.size % _BLOCK)
            if entry.kind is Kind.FILE:
                self._names.append(hash(entry.parts))
                self._sizes.append(entry.size)
                self._checksums.append(checksum)
        index = 0
        while True:  # A second archive may follow, of the files that have changed, in the same order.
            self._whole = True
            if entry := (yield from self._entry()):
                self._whole = False
                try:
                    index = self._names.index(hash(entry.parts), index)
                except ValueError:
                    raise self._refuse("goes on past its end") from None
                yield from self._compare(entry, self._sizes[index], self._checksums[index])

    def _compare(self, again: Entry, size: int, checksum: int) -> Generator[None, None, None]:
        """Refuse a file whose second reading does not start with its first."""
        filename = posixpath.join(self._source, *again.parts)
        if again.size < size:
            raise shrank(filename)
        if (yield from self._content(size, keep=False)) != checksum:
            raise rewritten(filename)
        yield from self._content(again.size - size + -again.size % _BLOCK, keep=False)

    def _take(self, size: int) -> Generator[None, None, bytes]:
        while len(self._data) - self._position < size:
            yield
        self._position += size
        return self._data[self._position - size : self._position]

    def _content(self, size: int, *, keep: bool = True) -> Generator[None, None, int]:
        """Read so many bytes, and return their checksum."""
        checksum = 0
        while size:
            if piece := (yield from self._take(min(size, len(self._data) - self._position))):
                if keep:
                    self._pieces.append(piece)
                checksum = zlib.crc32(piece, checksum)
                size -= len(piece)
            else:
                yield
        return checksum

    def _entry(self) -> Generator[None, None, Entry | None]:
        long: dict[bytes, str] = {}
        while (block := (yield from self._take(_BLOCK))) != bytes(_BLOCK):
            try:
                info = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
            except tarfile.HeaderError as error:
                raise self._refuse(f"is damaged ({error})") from None
            if info.type in (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK) and 0 < info.size <= _LONGEST_NAME:
                text = yield from self._take(info.size + -info.size % _BLOCK)
                long[info.type] = decode(text.partition(b"\0")[0])
                continue
            info.name = long.get(tarfile.GNUTYPE_LONGNAME, info.name)
            info.linkname = long.get(tarfile.GNUTYPE_LONGLINK, info.linkname)
            return self._admit(info)
        if not self._folders:
            raise self._refuse("is empty")
        return None

    def _admit(self, info: tarfile.TarInfo) -> Entry:
        if info.type not in {kind.value for kind in Kind} or info.size < 0:
            raise self._refuse(f"holds {info.name!r}, which is no file, folder or link")
        kind = Kind(info.type)
        is_root = not self._folders and kind is Kind.FOLDER and info.name == "."
        parts = () if is_root else self._place(info.name)
        link = "/".join(self._place(info.linkname)) if kind is Kind.HARD_LINK else info.linkname
        if kind is Kind.FOLDER:
            self._folders.add(parts)
        return Entry(parts, kind, info.mode & 0o777, int(info.mtime), info.size if kind is Kind.FILE else 0, link)

    def _place(self, name: str) -> tuple[str, ...]:
        parts = tuple(name.removeprefix("./").removesuffix("/").split("/"))
        if parts[-1] in ("", ".", "..") or parts[:-1] not in self._folders or parts in self._folders:
            raise self._refuse(f"names {name!r}, which is not a new place inside the tree")
        return parts

    def _refuse(self, problem: str) -> OSError:
        return os_error(errno.EINVAL, self._source, f"The archive that the host sent {problem}")


def announced_size(line: bytes) -> int:
    """The bytes in a file or a tree, from the line that `_announce` prints."""
    kind, _, rest = line.partition(b" ")
    return int(rest) if kind == b"tree" else parse_stat(rest).st_size
