"""What a copy needs of each of its two ends, beyond `transfer/`."""

import contextlib
import os
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import attrs

from cerulean_async.files.entries import Parts

SECOND = 10**9
PART_UNIT = 2**20  # A part is taken up at a multiple of this, which `_write_part` in sync.sh relies on.

Write = Callable[[bytes], Awaitable[None]]


class Item(NamedTuple):
    """What a listing says of a file, a folder or a link."""

    mode: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    readable: bool = True

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_read_only(self) -> bool:
        return not self.mode & stat.S_IWUSR

    @property
    def mtime(self) -> int:
        return self.mtime_ns // SECOND

    @property
    def content_size(self) -> int:
        return self.size if self.is_file else 0


@attrs.define
class Listing:
    """One answer of `Side.survey`."""

    real: str = ""
    """The side's path from the root, with all links resolved."""
    holds_home: bool = False
    """Whether that is the home, or a folder above it."""
    takes_loose_files: bool = False
    """Whether files can be sent there without their folders, as shell/merging.sh describes."""
    now: float = 0
    """The side's clock was at least this when the listing ended."""
    items: dict[Parts, Item] = attrs.Factory(dict)
    """The path itself has no parts, and is absent if it is missing. Unless it is a folder, the rest lie beside it."""
    stopped: set[Parts] = attrs.Factory(set)
    """The folders that were not entered."""
    missed: bool = False
    """Whether a folder that was asked for, or a name that was seen in one, was not there when it was looked at."""


class Removal(NamedTuple):
    """What to remove below a folder."""

    files: list[Parts]
    folders: list[Parts]
    """The deepest come first."""
    parents: list[Parts]
    """All folders above those. Nothing is removed if one of them has become a link."""
    locked: list[Parts]
    """The parents that are to be writable meanwhile."""


class Side(Protocol):
    """One end of a copy. Paths that its methods take are built on `Listing.real`."""

    path: str
    """The source or the target, as the caller has named it."""

    async def survey(self, folders: Sequence[Parts], stops: Sequence[tuple[str, str]]) -> Listing:
        """List those of these folders that exist. It may go deeper, into folders that pass no test in `stops`."""

    async def read_bytes(self, path: str) -> bytes: ...

    async def remove(self, root: str, removal: Removal) -> None: ...

    async def set_times(self, root: str, times: Mapping[Parts, int]) -> None: ...

    async def stat(self, path: str) -> os.stat_result: ...

    async def checksum(self, path: str, size: int) -> tuple[int, int]:
        """What `cksum` prints for the first `size` bytes of a file: their checksum, and how many there are."""

    def read_range(
        self, path: str, start: int, end: int
    ) -> contextlib.AbstractAsyncContextManager[AsyncIterator[bytes]]:
        """Those bytes of a file in batches, or fewer if it has shrunk."""

    def write_part(self, part: str, start: int, end: int) -> contextlib.AbstractAsyncContextManager[Write]:
        """Write a file from `start` to `end`. It raises `FileNotFoundError` unless the bytes before that are there."""

    async def finish_part(self, part: str, own: str, target: str, item: Item) -> None:
        """Rename a part to `own`, where no other copy looks, and then to `target` with the item's mode and time.

        Unless it is whole, it is removed instead, and this raises `FileNotFoundError`.
        """

    async def set_metadata(self, path: str, item: Item) -> None:
        """Give a file the item's mode and time."""
