"""Our own tar headers beside those of `tarfile`."""

import tarfile

import pytest
from hypothesis import given, strategies

from cerulean_async.files.transfer.tar_headers import Header, read_header, write_header

names = strategies.text("a /é\n\udcff", max_size=110)
headers = strategies.builds(
    Header,
    names.map(lambda name: f"{name}z"),
    strategies.sampled_from([tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE]),
    strategies.integers(0, 0o777),
    strategies.integers(-5, 5) | strategies.integers(8**11 - 2, 8**11 + 2) | strategies.integers(0, 2**32),
    strategies.integers(0, 10**6) | strategies.integers(8**11 - 2, 8**11 + 2),
    names,
)


@given(headers, strategies.sampled_from([tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT]), strategies.integers(0, 511))
def test_headers_are_written_and_read_as_by_tarfile(header, format, place):
    info = tarfile.TarInfo()
    info.name, info.type, info.mode, info.mtime, info.size, info.linkname = header
    assert write_header(header) == info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
    try:
        block = info.tobuf(format, "utf-8", "surrogateescape")[-512:]
    except ValueError:  # The older format cannot hold all values.
        return
    read = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    assert read_header(block) == (read.name, read.type, read.mode, read.mtime, read.size, read.linkname)
    if place not in range(148, 156):  # The checksum does not cover itself.
        with pytest.raises(tarfile.HeaderError):
            read_header(block[:place] + bytes([block[place] ^ 1]) + block[place + 1 :])
