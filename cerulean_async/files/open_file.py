"""`RemoteFile`, which `RemotePath.open` returns: the client's half of shell/pieces.sh."""

import asyncio
import codecs
import io
import os
import re
from collections.abc import Generator, Iterable
from typing import Any, AnyStr, Generic, Literal, Self

from cerulean_async.errors import InvalidInputError, WrongTypeError
from cerulean_async.files.scripts import parse_stat, run_script, script
from cerulean_async.files.streams import STALL_DEADLINE
from cerulean_async.jobs import checks
from cerulean_async.terminals import Terminal

TextMode = Literal["r", "w", "a", "x", "rt", "wt", "at", "xt"]
BinaryMode = Literal["rb", "wb", "ab", "xb"]

# Reading starts with small pieces, which suit a header or a search, and goes on with ever larger ones.
FIRST_PIECE = 2**16
LARGEST_PIECE = 4 * 2**20


class RemoteFile(Generic[AnyStr]):
    """A file that is read or written in pieces. Open it with `async with`, or await it and call `aclose` later.

    Each piece is a request of its own, so an open file holds no shell, and goes on after a reconnect.
    """

    def __init__(
        self, terminal: Terminal, path: str, mode: str, encoding: str | None, errors: str | None, newline: str | None
    ) -> None:
        letters = checks.text(mode, "mode")
        if not re.fullmatch("[rwax][bt]?|[bt][rwax]", letters):
            raise InvalidInputError("mode", f"must be r, w, a or x, with b for bytes, not {letters!r}")
        self._is_binary = "b" in letters
        if self._is_binary and (encoding, errors, newline) != (None, None, None):
            raise InvalidInputError("mode", "is binary, so it takes no encoding, errors or newline")
        if newline not in (None, "", "\n", "\r", "\r\n"):
            raise InvalidInputError("newline", f"must be None, empty or a line's end, not {newline!r}")
        self._terminal, self._path, self._access = terminal, path, letters.strip("bt")
        self._newline = newline
        self._encoder = codecs.getincrementalencoder(encoding or "utf-8")(errors or "strict")
        decoder = codecs.getincrementaldecoder(encoding or "utf-8")(errors or "strict")
        self._decoder = decoder if newline else io.IncrementalNewlineDecoder(decoder, translate=newline is None)
        line_end: Any = b"\n" if self._is_binary else "\r\n?|\n" if newline == "" else newline or "\n"
        self._line_end: re.Pattern[AnyStr] = re.compile(line_end)
        self._empty: AnyStr = line_end[:0]
        self._lock = asyncio.Lock()
        self._inode: int | None = None
        self._closed = False
        self._offset = 0
        """Where in the file the next piece starts."""
        self._piece_size = FIRST_PIECE
        self._unread: AnyStr = self._empty
        self._position = 0
        """How much of `_unread` has been read after all."""
        self._unwritten = bytearray()

    def __repr__(self) -> str:
        return f"<RemoteFile {self._path!r}>"

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._inode is None and self._access == "r":
            await self._read_piece()
        elif self._inode is None:
            status = parse_stat(await self._call("_create", self._access))
            self._inode, self._offset = status.st_ino, status.st_size
            if status.st_size:
                self._encoder.setstate(0)  # Only the start of a file gets a byte order mark.
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind and not issubclass(kind, Exception):  # A task that is cancelled must not wait for the link.
            self._closed = True
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AnyStr:
        if line := await self.readline():
            return line
        raise StopAsyncIteration

    @property
    def closed(self) -> bool:
        return self._closed

    async def aclose(self) -> None:
        """Write what is left. Closing again does nothing."""
        try:
            if self._access != "r" and not self._closed:
                async with self._lock:  # Another task may be in the middle of a write.
                    await self._write_piece()
        finally:
            self._closed = True
            self._unread, self._position = self._empty, 0

    async def read(self, size: int | None = -1) -> AnyStr:
        """`size` bytes or characters, or all that is left. There are fewer only at the end of the file."""
        self._check(reading=True)
        async with self._lock:
            await self._fill(size, to_line_end=False)
            return self._take(size)

    async def readline(self, size: int | None = -1) -> AnyStr:
        """The next line with its end, but at most `size` of it. At the end of the file it is empty."""
        self._check(reading=True)
        async with self._lock:
            if not (end := self._line_end.search(self._unread, self._position)):
                await self._fill(size, to_line_end=True)
                end = self._line_end.search(self._unread, self._position)
            if end and (size is None or not 0 <= size < end.end() - self._position):
                size = end.end() - self._position
            return self._take(size)

    async def write(self, data: AnyStr) -> int:
        """Add to the file, and return the length of `data`. Up to 4 MB wait here for `flush` or `aclose`."""
        self._check(reading=False)
        if not isinstance(data, bytes | bytearray | memoryview if self._is_binary else str):
            raise WrongTypeError("data", "bytes" if self._is_binary else "a string", data)
        encoded = self._encoder.encode(data.replace("\n", self._newline or "\n")) if isinstance(data, str) else data
        rest = memoryview(encoded).cast("B")
        length = len(data) if isinstance(data, str) else len(rest)
        async with self._lock:
            self._check(reading=False)  # The write before this one may have failed.
            while len(rest) >= (room := LARGEST_PIECE - len(self._unwritten)):
                self._unwritten += rest[:room]
                rest = rest[room:]
                await self._write_piece()
            self._unwritten += rest
        return length

    async def writelines(self, lines: Iterable[AnyStr]) -> None:
        for line in lines:
            await self.write(line)

    async def flush(self) -> None:
        """Write all that waits, so that others can read it."""
        async with self._lock:
            self._check(reading=self._access == "r")
            await self._write_piece()

    async def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Go to another place in a file that is open as `rb`, and return that place."""
        self._check(reading=True)
        async with self._lock:
            starts = {os.SEEK_SET: 0, os.SEEK_CUR: self.tell()}
            if whence == os.SEEK_END:
                starts[whence] = parse_stat(await self._call("_read_piece", f"{self._inode} 0 0")).st_size
            if whence not in starts:
                raise InvalidInputError("whence", f"must be 0, 1 or 2, not {whence!r}")
            if not isinstance(offset, int) or (place := starts[whence] + offset) < 0:
                raise InvalidInputError("offset", "must be a whole number that leads to the file's start or beyond")
            self._position = place - (self._offset - len(self._unread))
            if not 0 <= self._position <= len(self._unread):
                self._unread, self._position, self._offset, self._piece_size = self._empty, 0, place, FIRST_PIECE
            return place

    def tell(self) -> int:
        """The place in a binary file."""
        if not self._is_binary:
            raise io.UnsupportedOperation("only a file that is open for bytes has a place")
        return self._offset - (len(self._unread) - self._position) + len(self._unwritten)

    def _check(self, *, reading: bool) -> None:
        if self._closed or self._inode is None:
            raise ValueError(f"{self._path} is {'closed' if self._closed else 'not open yet; use `async with`'}")
        if reading != (self._access == "r"):
            raise io.UnsupportedOperation(f"{self._path} is not open for {'reading' if reading else 'writing'}")

    def _take(self, size: int | None) -> AnyStr:
        taken = self._unread[self._position : None if size is None or size < 0 else self._position + size]
        self._position += len(taken)
        return taken

    async def _fill(self, size: int | None, *, to_line_end: bool) -> None:
        """Read on until `size` is unread, or a line's end if asked. If that fails, nothing that has come is lost."""
        length = len(self._unread) - self._position
        if size is not None and 0 <= size <= length:
            return
        held = [self._unread[self._position :]]
        try:
            while size is None or not 0 <= size <= length:
                self._unread = self._empty
                goes_on = await self._read_piece()
                length += len(self._unread)
                held.append(self._unread)
                if not goes_on or (to_line_end and self._line_end.search(held[-2][-1:] + held[-1])):
                    break
        finally:
            self._unread, self._position = self._empty.join(held), 0

    async def _read_piece(self) -> bool:
        """Put the next piece in `_unread`, and return whether the file may go on."""
        asked = self._piece_size
        inode = "''" if self._inode is None else self._inode
        line, _, data = (await self._call("_read_piece", f"{inode} {self._offset} {asked}")).partition(b"\n")
        self._inode = parse_stat(line).st_ino
        piece: Any = data if self._is_binary else self._decoder.decode(data, final=len(data) < asked)
        self._unread, self._position = piece, 0
        self._offset += len(data)
        self._piece_size = min(asked * 8, LARGEST_PIECE)
        return len(data) == asked

    async def _write_piece(self) -> None:
        if not self._unwritten:
            return
        data, self._unwritten = bytes(self._unwritten), bytearray()
        try:
            await self._call("_write_piece", str(self._inode), data)
        except BaseException:
            self._closed = True  # Nobody knows how much of it was written, so nothing can follow it.
            raise
        self._offset += len(data)

    async def _call(self, function: str, words: str, stdin: bytes = b"") -> bytes:
        code = script("pieces.sh", function, self._path, rest=words)
        return await run_script(self._terminal, code, self._path, stdin=stdin, timeout=STALL_DEADLINE)
