"""What flows through a copy, from its source to its sink.

A copy is a series of pieces: a `FileEntry` for each file, folder and link, parents first, and after a file its bytes.
"""

import enum
import secrets
import tarfile
from collections.abc import Mapping
from typing import NamedTuple

BATCH_SIZE = 2**20  # About this many bytes are read or written at a time. Less than this needs no stream.
STAGING_PREFIX = ".cerulean-part-"


class FileKind(enum.Enum):
    """What an entry is. The values are the types of tar."""

    FILE = tarfile.REGTYPE
    FOLDER = tarfile.DIRTYPE
    SYMLINK = tarfile.SYMTYPE
    HARD_LINK = tarfile.LNKTYPE


class FileEntry(NamedTuple):
    """One file, folder or link of a copy, with the metadata that a copy keeps."""

    parts: tuple[str, ...]
    """Its place below the thing that is copied, which itself has no parts."""
    kind: FileKind
    mode: int
    mtime: int
    size: int = 0
    link: str = ""
    """A symbolic link's text, or the parts of a hard link's original, joined by slashes."""


Piece = FileEntry | bytes

Parts = tuple[str, ...]
"""A place below the thing that is copied, which itself has no parts."""

Choice = Mapping[Parts, int]
"""The places that a transfer takes, depth first and with all their folders, and the time that each had when listed.

A copy gets that time, so a file that has changed since it was listed will not pass for unchanged later.
"""


class Moved(NamedTuple):
    """The files and links that a transfer has put in place, and their bytes. A lone file's name is empty."""

    names: list[str]
    size: int


def staging_name() -> str:
    """A new name for the folder in which a copy is put together before it is renamed into place."""
    return STAGING_PREFIX + secrets.token_hex(8)
