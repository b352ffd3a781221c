"""A copy as bytes on the link: a first line, then a file's content or a tree's tar archive. Nothing here does I/O.

shell/transfer.sh writes and reads the same format on the cluster.
"""

import array
import errno
import posixpath
import tarfile
import zlib
from collections.abc import Generator, Iterable, Set

from cerulean_async.files.entries import FileEntry, FileKind, Parts, Piece
from cerulean_async.files.os_errors import os_error, rewritten_error, shrank_error
from cerulean_async.files.scripts import decode_name, name_list, parse_stat, touch_time
from cerulean_async.files.transfer.tar_headers import Header, read_header, write_header

_BLOCK = tarfile.BLOCKSIZE
_LONGEST_NAME = 2**16
_KINDS = {kind.value: kind for kind in FileKind}


class ArchiveEncoder:
    """Turns pieces into the stream that `_receive` in transfer.sh reads.

    The folders in `omitted` are left out, and their files are sent loose, as merging.sh describes.
    """

    def __init__(self, omitted: Set[Parts]) -> None:
        self._omitted = omitted
        self._loose: dict[Parts, str] = {}
        """The name in the archive of each loose file."""
        self._places = bytearray()
        self._is_tree = False
        self._padding = 0
        self._last_byte = b""

    def encode(self, pieces: Iterable[Piece]) -> bytes:
        """The bytes for these pieces, but for the last one so far.

        That byte is held back, or the receiver would put a file in place before its source has been checked.
        """
        encoded = (self._header(piece) if isinstance(piece, FileEntry) else piece for piece in pieces)
        *first, last = self._last_byte, *filter(None, encoded)
        self._last_byte = last[-1:]
        return b"".join((*first, memoryview(last)[:-1]))

    def finish(self) -> bytes:
        """The last bytes, which tell the receiver that nothing is missing."""
        end = [self._last_byte]
        if self._places:
            end += [self._tar_header(Header("places", size=len(self._places))), bytes(self._places)]
        if self._is_tree:
            end += [self._tar_header(Header("whole")), bytes(2 * _BLOCK)]
        return b"".join(end)

    def _header(self, entry: FileEntry) -> bytes:
        if not entry.parts and entry.kind is FileKind.FILE:
            return f"file {entry.size} {entry.mode:o} {touch_time(entry.mtime)}\n".encode()
        self._is_tree = True
        if entry.kind is FileKind.FOLDER and entry.parts in self._omitted:
            self._places += name_list([entry.parts], f"d,{entry.mode},{entry.mtime} ")
            return b""
        if entry.parts[:-1] in self._omitted:
            number = self._loose[entry.parts] = str(len(self._loose))
            self._places += name_list([entry.parts], f"{number} ")
        link = self._name(tuple(entry.link.split("/"))) if entry.kind is FileKind.HARD_LINK else entry.link
        header = Header(self._name(entry.parts), entry.kind.value, entry.mode, entry.mtime, entry.size, link)
        return (b"" if entry.parts else b"tree\n") + self._tar_header(header)

    def _name(self, parts: Parts) -> str:
        return self._loose.get(parts) or "/".join(("item", *parts))

    def _tar_header(self, header: Header) -> bytes:
        """The padding that ends the previous file's last block, and then this header."""
        padding = bytes(self._padding)
        self._padding = -header.size % _BLOCK
        return padding + write_header(header)


class ArchiveDecoder:
    """Turns the stream that `_send` in transfer.sh writes into pieces, however it is split.

    It trusts nothing in it: every entry that it lets through lies directly in a folder that came before.
    """

    def __init__(self, source: str) -> None:
        self.total = 0
        self._source = source
        self._data = b""
        self._position = 0
        self._folders: set[tuple[str, ...]] = set()
        self._pieces: list[Piece] = []
        # These hold the hash of each file's parts, its size and its checksum. As arrays, a million files take little.
        self._names, self._sizes, self._checksums = array.array("q"), array.array("q"), array.array("L")
        self._is_whole = False
        self._parser = self._parse()

    def decode(self, data: bytes) -> list[Piece]:
        """Take the next bytes of the stream, and return the pieces that they complete."""
        self._data = self._data[self._position :] + data
        self._position = 0
        next(self._parser)
        pieces, self._pieces = self._pieces, []
        return pieces

    def finish(self) -> None:
        """Raise if the stream has ended too early."""
        if not self._is_whole:
            raise shrank_error(self._source)

    # The parser is made of generators, each of which yields when it needs more data.

    def _parse(self) -> Generator[None, None, None]:
        while (end := self._data.find(b"\n", 0, _BLOCK)) < 0:
            if len(self._data) >= _BLOCK:
                raise self._invalid("has no first line")
            yield
        line = yield from self._take(end + 1)
        self.total = announced_size(line)
        yield from self._tree() if line.startswith(b"tree") else self._file(line)
        while True:  # Whatever follows is ignored.
            self._position = len(self._data)
            yield

    def _file(self, line: bytes) -> Generator[None, None, None]:
        status = parse_stat(line.removeprefix(b"file"))
        self._pieces.append(FileEntry((), FileKind.FILE, status.st_mode & 0o777, int(status.st_mtime), self.total))
        checksum = yield from self._content(self.total)
        self._is_whole = True
        yield from self._take(1)  # A newline says that the file has changed, and follows once more.
        self._is_whole = False
        if (yield from self._content(self.total, keep=False)) != checksum:
            raise rewritten_error(self._source)
        self._is_whole = True

    def _tree(self) -> Generator[None, None, None]:
        while entry := (yield from self._entry()):
            self._pieces.append(entry)
            checksum = yield from self._content(entry.size)
            yield from self._take(-entry.size % _BLOCK)
            if entry.kind is FileKind.FILE:
                self._names.append(hash(entry.parts))
                self._sizes.append(entry.size)
                self._checksums.append(checksum)
        index = 0
        while True:  # A second archive may follow, of the files that have changed, in the same order.
            self._is_whole = True
            if entry := (yield from self._entry()):
                self._is_whole = False
                try:
                    index = self._names.index(hash(entry.parts), index)
                except ValueError:
                    raise self._invalid("goes on past its end") from None
                yield from self._compare(entry, self._sizes[index], self._checksums[index])

    def _compare(self, again: FileEntry, size: int, checksum: int) -> Generator[None, None, None]:
        """Refuse a file whose second reading does not start with its first."""
        filename = posixpath.join(self._source, *again.parts)
        if again.size < size:
            raise shrank_error(filename)
        if (yield from self._content(size, keep=False)) != checksum:
            raise rewritten_error(filename)
        yield from self._content(again.size - size + -again.size % _BLOCK, keep=False)

    def _take(self, size: int) -> Generator[None, None, bytes]:
        while len(self._data) - self._position < size:
            yield
        self._position += size
        return self._data[self._position - size : self._position]

    def _content(self, size: int, *, keep: bool = True) -> Generator[None, None, int]:
        """Read `size` bytes of a file, pass them on if `keep` is set, and return their checksum."""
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

    def _entry(self) -> Generator[None, None, FileEntry | None]:
        """The next entry of a tar archive, or `None` at a block of zeros, which ends the archive."""
        long_names: dict[bytes, str] = {}
        while (block := (yield from self._take(_BLOCK))) != bytes(_BLOCK):
            try:
                info = read_header(block)
            except tarfile.HeaderError as error:
                raise self._invalid(f"is damaged ({error})") from None
            if info.type in (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK) and 0 < info.size <= _LONGEST_NAME:
                text = yield from self._take(info.size + -info.size % _BLOCK)
                long_names[info.type] = decode_name(text.partition(b"\0")[0])
                continue
            if long_names:
                name = long_names.get(tarfile.GNUTYPE_LONGNAME, info.name)
                info = info._replace(name=name, link=long_names.get(tarfile.GNUTYPE_LONGLINK, info.link))
            return self._checked_entry(info)
        if not self._folders:
            raise self._invalid("is empty")
        return None

    def _checked_entry(self, info: Header) -> FileEntry:
        if info.type not in _KINDS or info.size < 0:
            raise self._invalid(f"holds {info.name!r}, which is no file, folder or link")
        kind = _KINDS[info.type]
        is_root = not self._folders and kind is FileKind.FOLDER and info.name == "."
        parts = () if is_root else self._checked_parts(info.name)
        link = "/".join(self._checked_parts(info.link)) if kind is FileKind.HARD_LINK else info.link
        if kind is FileKind.FOLDER:
            self._folders.add(parts)
        return FileEntry(parts, kind, info.mode & 0o777, info.mtime, info.size if kind is FileKind.FILE else 0, link)

    def _checked_parts(self, name: str) -> tuple[str, ...]:
        parts = tuple(name.removeprefix("./").removesuffix("/").split("/"))
        if parts[-1] in ("", ".", "..") or parts[:-1] not in self._folders or parts in self._folders:
            raise self._invalid(f"names {name!r}, which is not a new place inside the tree")
        return parts

    def _invalid(self, problem: str) -> OSError:
        return os_error(errno.EINVAL, self._source, f"The archive that the host sent {problem}")


def announced_size(line: bytes) -> int:
    """The bytes in a file or a tree, from the line that `_announce` prints."""
    kind, _, rest = line.partition(b" ")
    return int(rest) if kind == b"tree" else parse_stat(rest).st_size
