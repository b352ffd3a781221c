"""The headers of a tar archive. `tarfile` needs longer for one than a small file takes, so it gets only rare ones."""

import struct
import tarfile
import zlib
from typing import NamedTuple

from cerulean_async.files.scripts import decode_name
from cerulean_async.terminals import encode

_LONGEST_TEXT = 100
_NUMBER_LIMIT = 8**11
# The name, mode, owner and group, size, time, checksum, type, link and magic. All that follows is empty.
_LAYOUT = struct.Struct("100s 8s 16s 12s 12s 8s c 100s 8s 247x")
_OWNERS = b"0000000\0" * 2
_CHECKSUM = slice(148, 156)
_BLANK_CHECKSUM = b" " * 8
_PREFIX_START = 345  # A POSIX header has the start of a long name here.


class Header(NamedTuple):
    """The fields that a copy uses."""

    name: str
    type: bytes = tarfile.REGTYPE
    mode: int = 0o644
    mtime: int = 0
    size: int = 0
    link: str = ""


def write_header(header: Header) -> bytes:
    """One block in GNU's format, after any that a long name or link needs."""
    name = encode(f"{header.name}/" if header.type == tarfile.DIRTYPE else header.name)
    link = encode(header.link)
    if (
        max(len(name), len(link)) > _LONGEST_TEXT
        or header.size >= _NUMBER_LIMIT
        or not 0 <= header.mtime < _NUMBER_LIMIT
    ):
        info = tarfile.TarInfo()
        info.name, info.type, info.mode, info.mtime, info.size, info.linkname = header
        return info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
    numbers = b"%07o" % header.mode, _OWNERS, b"%011o" % header.size, b"%011o" % header.mtime
    block = bytearray(_LAYOUT.pack(name, *numbers, _BLANK_CHECKSUM, header.type, link, tarfile.GNU_MAGIC))
    block[_CHECKSUM] = b"%06o\0 " % _byte_sum(block)
    return bytes(block)


def read_header(block: bytes) -> Header:
    """The fields of one block. A damaged one raises `tarfile.HeaderError`."""
    name, mode, _, size, mtime, checksum, kind, link, _ = _LAYOUT.unpack(block)
    try:
        numbers = int(mode.rstrip(b"\0"), 8), int(mtime.rstrip(b"\0"), 8), int(size.rstrip(b"\0"), 8)
        is_intact = int(checksum.rstrip(b"\0 "), 8) == _byte_sum(block) - sum(checksum) + sum(_BLANK_CHECKSUM)
    except ValueError:
        is_intact = False
    if is_intact and kind != tarfile.AREGTYPE and not block[_PREFIX_START]:
        text = _text(name)
        return Header(text.rstrip("/") if kind == tarfile.DIRTYPE else text, kind, *numbers, _text(link))
    info = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    return Header(info.name, info.type, info.mode, int(info.mtime), info.size, info.linkname)


def _text(field: bytes) -> str:
    return decode_name(field.partition(b"\0")[0])


def _byte_sum(block: bytes | bytearray) -> int:
    """The low half of an Adler-32 is the sum of the bytes, as long as that stays below 65,521."""
    return (zlib.adler32(block[:256], 0) & 0xFFFF) + (zlib.adler32(block[256:], 0) & 0xFFFF)
