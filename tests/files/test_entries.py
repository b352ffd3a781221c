"""What a host may put in an archive, and what becomes of it."""

import contextlib
import io
import os
import tarfile

import pytest
from hypothesis import given, strategies

from cerulean_async.files.entries import FileEntry
from cerulean_async.files.transfer.archive import ArchiveDecoder
from cerulean_async.files.transfer.disk_sink import DiskSink, is_plain_on_windows
from tests.files.trees import make_tree, texts

FILE, FOLDER, SYMLINK, HARD_LINK = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE


def stream(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, kind, *link in [(".", FOLDER), *members]:
            info = tarfile.TarInfo(name)
            info.type, info.linkname, info.size, info.mode = kind, "".join(link), 3 * (kind == FILE), 0o755
            archive.addfile(info, io.BytesIO(b"new"))
    return b"tree 0\n" + buffer.getvalue()


async def download(data, target):
    decoder = ArchiveDecoder("source")
    async with contextlib.aclosing(DiskSink(str(target))) as sink:
        await sink.write(decoder.decode(data))
        decoder.finish()
        await sink.commit()


@pytest.mark.parametrize(
    "members",
    [
        [("../../outside/file", FILE)],
        [("./..", FOLDER)],
        [("{outside}/file", FILE)],
        [("./link", SYMLINK, "{outside}"), ("./link/file", FILE)],
        [("./link", SYMLINK, "{outside}"), ("./link", FOLDER), ("./link/file", FILE)],
        [("./link", FOLDER), ("./link", SYMLINK, "{outside}"), ("./link/file", FILE)],
        [("./link", SYMLINK, "{outside}/file"), ("./link", FILE)],
        [("./link", HARD_LINK, "{outside}/file")],
        [("./link", SYMLINK, "{outside}"), ("./copy", HARD_LINK, "./link/file")],
        [("./device", tarfile.CHRTYPE)],
    ],
)
async def test_an_archive_that_reaches_outside_its_target_is_refused_whole(members, tmp_path):
    outside = make_tree(tmp_path / "outside", {"file": "old"})
    filled = [[item.format(outside=outside) if isinstance(item, str) else item for item in row] for row in members]
    with pytest.raises(OSError, match=r"The archive|File exists"):
        await download(stream(("./harmless", FILE), *filled), tmp_path / "target")
    assert (os.listdir(tmp_path), texts(outside)) == (["outside"], {"file": "old"})


async def test_hard_links_as_bsd_tar_sends_them_arrive(tmp_path):
    await download(stream(("./one", FILE), ("./two", HARD_LINK, "./one")), tmp_path / "target")
    assert texts(tmp_path / "target") == {"one": "new", "two": "new"}


@given(strategies.integers(1, 3000))
def test_an_archive_reads_the_same_however_it_is_split(step):
    data, decoder = stream(("./" + "long" * 50, FILE), ("./link", SYMLINK, "far" * 50)), ArchiveDecoder("source")
    pieces = [piece for start in range(0, len(data), step) for piece in decoder.decode(data[start : start + step])]
    decoder.finish()
    entries = [(piece.parts, piece.link) for piece in pieces if isinstance(piece, FileEntry)]
    assert entries == [((), ""), (("long" * 50,), ""), (("link",), "far" * 50)]
    assert b"".join(piece for piece in pieces if isinstance(piece, bytes)) == b"new"


def test_names_that_mean_something_else_on_windows_are_known():
    assert not any(map(is_plain_on_windows, ["..\\up", "C:file", "file:stream", "NUL", "com1.txt", ".. ", "dot."]))
    assert all(map(is_plain_on_windows, ["two words.txt", ".hidden", "console"]))


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"x" * 600, "has no first line"),
        (b"tree 0\n" + b"x" * 512, "is damaged"),
        (b"tree 0\n" + bytes(512), "is empty"),
        (stream() + stream(("./unknown", FILE))[7 + 512 :], "goes on past its end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_stream_that_is_no_archive_of_ours_is_refused(data, problem):
    with pytest.raises(OSError, match=f"The archive that the host sent {problem}"):
        ArchiveDecoder("source").decode(data)
