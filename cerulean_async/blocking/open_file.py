"""A `RemoteFile` as one of Python's own file objects, which `csv`, `zipfile` or NumPy can take."""

import io
import os
from typing import IO, Any

from cerulean_async.blocking.wrapping import call
from cerulean_async.files.open_file import FIRST_PIECE, LARGEST_PIECE, RemoteFile
from cerulean_async.files.path import RemotePath


def open_file(path: RemotePath, mode: Any, encoding: str | None, errors: str | None, newline: str | None) -> IO[Any]:
    path.open(mode, encoding, errors, newline)  # This checks the arguments, and does no I/O.
    binary_mode: Any = mode.strip("bt") + "b"
    raw = _RawFile(call(path.open(binary_mode).__aenter__), str(path), binary_mode)
    file: Any = io.BufferedReader(raw, FIRST_PIECE) if "r" in mode else io.BufferedWriter(raw, LARGEST_PIECE)
    if "b" in mode:
        return file  # type: ignore[no-any-return]
    # Lines that are written end as on Linux, whatever this machine is.
    return io.TextIOWrapper(file, encoding or "utf-8", errors, "\n" if newline is None and "r" not in mode else newline)


class _RawFile(io.RawIOBase):
    """Each call waits for the event loop's thread. All that is written goes out at once, so closing needs no I/O."""

    def __init__(self, file: RemoteFile[bytes], path: str, mode: str) -> None:
        self._file = file
        self._path = path
        self.mode = mode

    def __repr__(self) -> str:
        return f"<blocking RemoteFile {self._path!r}>"

    def readable(self) -> bool:
        return self.mode == "rb"

    def writable(self) -> bool:
        return not self.readable()

    def seekable(self) -> bool:
        return True  # Otherwise a text file would not ask for its place, and append a second byte order mark.

    def tell(self) -> int:
        return self._file.tell()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return call(self._file.seek, offset, whence)

    def readall(self) -> bytes:
        return call(self._file.read)

    def readinto(self, buffer: Any) -> int:
        data = call(self._file.read, min(len(buffer), LARGEST_PIECE))
        buffer[: len(data)] = data
        return len(data)

    def write(self, buffer: Any) -> int:
        data = bytes(buffer[:LARGEST_PIECE])

        async def write_through() -> None:
            await self._file.write(data)
            await self._file.flush()

        try:
            call(write_through)
        except BaseException:
            self.close()  # Otherwise the buffer would try again as it closes, and hide this error behind another.
            raise
        return len(data)
