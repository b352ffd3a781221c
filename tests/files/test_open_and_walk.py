"""`RemotePath.open` and `walk`, beside Python's own, with and without `async`."""

import asyncio
import csv
import errno
import io
import os
import random
import tracemalloc
import zipfile

import pytest

from cerulean_async import ConnectionLostError, InvalidInputError, LocalTerminal, RemotePath, SshTerminal, blocking
from cerulean_async.files import open_file, walking
from tests.files.trees import hand_over, make_tree, make_varied_tree, noise
from tests.kit.relay import UP, Relay
from tests.kit.tools import every_bash, use_bash, use_busybox
from tests.terminals.kinds import every_terminal, on_terminals

MB = 2**20


@pytest.fixture
def blocking_remote(folder):
    with blocking.BlockingTerminal(LocalTerminal()) as terminal:
        yield blocking.RemotePath(terminal, folder)


@every_terminal
async def test_bytes_are_written_and_read_in_pieces(remote, folder):
    data = noise(9 * MB + 5)
    async with (remote / "new\nfile").open("wb") as file:
        assert await file.write(data[:10]) == 10
        await file.flush()
        assert (folder / "new\nfile").read_bytes() == data[:10]
        await file.writelines([data[10:MB], memoryview(data)[MB:]])
    assert (folder / "new\nfile").read_bytes() == data
    async with (remote / "new\nfile").open("rb") as file:
        assert [await file.read(3), await file.read(5 * MB), file.tell()] == [
            data[:3],
            data[3 : 5 * MB + 3],
            5 * MB + 3,
        ]
        assert [await file.seek(-4, os.SEEK_END), await file.read(9), await file.read()] == [9 * MB + 1, data[-4:], b""]
        assert [await file.seek(7), await file.seek(-2, os.SEEK_CUR), await file.read()] == [7, 5, data[5:]]


@pytest.mark.parametrize(("newline", "encoding"), [(None, None), ("", "utf-16"), ("\n", None), ("\r\n", "utf-8")])
async def test_text_is_as_pythons_wherever_a_piece_ends(remote, folder, monkeypatch, newline, encoding):
    monkeypatch.setattr(open_file, "FIRST_PIECE", 7)
    monkeypatch.setattr(open_file, "LARGEST_PIECE", 7)
    chance = random.Random(1)
    text = "".join(chance.choices(["a", "é", "🙂", "\n", "\r", "\r\n"], k=40))
    for mode in "wa":
        async with (remote / "ours").open(mode, encoding, newline=newline) as file:
            assert await file.write(text) == len(text)
        with (folder / "theirs").open(mode, encoding=encoding or "utf-8", newline=newline) as theirs:
            theirs.write(text)
    assert (folder / "ours").read_bytes() == (folder / "theirs").read_bytes()
    with (folder / "ours").open(encoding=encoding or "utf-8", newline=newline) as theirs:
        async with (remote / "ours").open("r", encoding, newline=newline) as file:
            for method, size in zip(["read", "readline"] * 6, [0, 0, 3, -1, 9, 2, 1, 50, 4, -1, 2, 1], strict=True):
                assert await getattr(file, method)(size) == getattr(theirs, method)(size)
            assert [line async for line in file] == list(theirs)


async def test_a_large_file_takes_little_memory(remote):
    tracemalloc.start()
    try:
        async with (remote / "large").open("wb") as file:
            for _ in range(64):
                await file.write(bytes(MB))
        size = 0
        async with (remote / "large").open("rb") as file:
            while data := await file.read(MB):
                size += len(data)
        assert (size, tracemalloc.get_traced_memory()[1] < 40 * MB) == (64 * MB, True)
    finally:
        tracemalloc.stop()


@every_bash
async def test_open_fails_as_pythons_does(bash, folder, tmp_path, monkeypatch):
    use_bash(bash, tmp_path, monkeypatch)
    make_tree(folder, {"file": "old"})
    os.mkfifo(folder / "pipe")
    async with LocalTerminal() as terminal:
        remote = RemotePath(terminal, folder)
        cases = [("missing", "r", errno.ENOENT), ("missing/file", "w", errno.ENOENT), ("file", "x", errno.EEXIST)]
        cases += [(name, mode, code) for name, code in ((".", errno.EISDIR), ("pipe", errno.EINVAL)) for mode in "ra"]
        for name, mode, code in cases:
            with pytest.raises(OSError, match=str(remote / name)) as caught:
                await (remote / name).open(mode)
            assert caught.value.errno == code
        for mode, options in [("r+", {}), ("wb", {"encoding": "ascii"}), ("w", {"newline": "x"})]:
            with pytest.raises(InvalidInputError):
                (remote / "file").open(mode, **options)
        async with (remote / "file").open() as reader, (remote / "new").open("x") as writer:
            with pytest.raises(io.UnsupportedOperation):
                await reader.write("text")
            with pytest.raises(TypeError, match="a string"):
                await writer.write(b"bytes")
            await writer.write(await reader.read())
        with pytest.raises(ValueError, match="closed"):
            await reader.read()
    assert (folder / "new").read_text() == "old"


async def test_a_file_may_grow_while_it_is_open_but_not_be_replaced(remote, folder):
    path = remote / "log"
    async with path.open("w") as writer, path.open() as reader:
        assert await reader.read() == ""
        await writer.write("one\n")
        await writer.flush()
        assert await reader.read() == "one\n"
        await path.write_text("another file\n")
        await writer.write("two\n")
        for call in (reader.read, writer.flush):
            with pytest.raises(OSError, match="replaced while it was open"):
                await call()
    assert (folder / "log").read_text() == "another file\n"


@pytest.mark.daemon("sshd")
async def test_after_a_cut_reading_goes_on_and_writing_does_not(folder):
    (folder / "data").write_bytes(data := noise(3 * MB))
    with Relay() as relay:
        async with SshTerminal(relay.alias, ssh_config=relay.ssh_config) as terminal:
            async with RemotePath(terminal, folder / "data").open("rb") as file:
                relay.cut_after(MB, "down")
                with pytest.raises(ConnectionLostError):
                    await file.read()
                assert await file.read() == data
            async with RemotePath(terminal, folder / "new").open("wb") as file:
                await file.write(data)
                relay.cut_after(MB, UP)
                with pytest.raises(ConnectionLostError):
                    await file.flush()
                assert file.closed
    assert data.startswith((folder / "new").read_bytes())


def test_a_blocking_file_is_one_that_other_libraries_take(blocking_remote, folder):
    rows = [["é", "two\nlines"], ["1", "2"]]
    for mode, row in zip("wa", rows, strict=True):
        with (blocking_remote / "table").open(mode, "utf-16", newline="") as file:
            csv.writer(file).writerow(row)
    with (blocking_remote / "table").open(encoding="utf-16", newline="") as file:
        assert list(csv.reader(file)) == rows
    with (blocking_remote / "zip").open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("large", noise(5 * MB))
        archive.writestr("small", "text")
    with (blocking_remote / "zip").open("rb") as file, zipfile.ZipFile(file) as archive:
        assert [archive.read("small"), archive.read("large")] == [b"text", noise(5 * MB)]
    with pytest.raises(FileNotFoundError):
        (blocking_remote / "missing").open()


def test_a_blocking_write_that_fails_raises_its_own_error(blocking_remote, folder):
    for mode, data in (("w", "text"), ("wb", b"bytes")):
        file = (blocking_remote / "file").open(mode)
        file.write(data)
        (folder / "file").unlink()
        with pytest.raises(FileNotFoundError), file:
            file.flush()
        assert file.closed


async def test_tasks_that_share_a_file_lose_nothing_silently(remote, folder):
    file = await (remote / "file").open("wb")
    await asyncio.gather(file.write(bytes(4 * MB + 5)), file.aclose())
    assert (folder / "file").stat().st_size == 4 * MB + 5
    file = await (remote / "file").open("wb")
    (folder / "file").unlink()
    errors = await asyncio.gather(file.write(bytes(4 * MB)), file.write(b"more"), return_exceptions=True)
    assert [type(error) for error in errors] == [FileNotFoundError, ValueError]


def like_pathlib(top, *, top_down=True):
    """What pathlib's `walk` gives, which counts a link to a folder as a file."""
    links = [child.name for child in top.iterdir() if child.is_symlink() or not child.is_dir()]
    folders = sorted({child.name for child in top.iterdir()} - set(links), key=os.fsencode)
    below = [step for name in folders for step in like_pathlib(top / name, top_down=top_down)]
    own = [(str(top), folders, sorted(links))]
    return own + below if top_down else below + own


@every_bash
async def test_walk_gives_what_pathlib_does(bash, folder, tmp_path, monkeypatch):
    use_bash(bash, tmp_path, monkeypatch)
    top = make_varied_tree(folder / "top")
    async with LocalTerminal() as terminal:
        for top_down in (True, False):
            steps = [(str(path), *names) async for path, *names in RemotePath(terminal, top).walk(top_down)]
            assert steps == like_pathlib(top, top_down=top_down)


async def test_walk_and_open_work_with_busybox(remote, folder, tmp_path, monkeypatch):
    use_busybox(tmp_path, monkeypatch)
    (folder / "sub").mkdir()
    async with (remote / "sub/file").open("xb") as file:
        await file.write(noise(MB))
    async with (remote / "sub/file").open("rb") as file:
        assert await file.read() == noise(MB)
    assert [names async for _, *names in remote.walk()] == [[["sub"], []], [[], ["file"]]]


async def test_walk_takes_few_round_trips(remote, folder, monkeypatch):
    for number in range(1000):
        (folder / str(number % 50) / str(number) / "leaf").mkdir(parents=True)
    fetches, fetch = [], walking.Walk.fetch
    monkeypatch.setattr(walking.Walk, "fetch", lambda walk: fetches.append(1) or fetch(walk))
    assert [(str(path), *names) async for path, *names in remote.walk()] == like_pathlib(folder)
    assert 1 < len(fetches) <= 3


@on_terminals("ssh")
async def test_walk_can_be_pruned_follows_links_if_asked_and_reports_errors(terminal, remote, folder):
    make_tree(folder, {"top/keep/a": "", "top/prune/b": "", "top/shut/c": "", "other/d": ""})
    (folder / "top/link").symlink_to("../other")
    await hand_over(terminal, folder)
    (folder / "top/shut").chmod(0)
    errors, seen = [], []
    async for path, folders, files in (remote / "top").walk(on_error=errors.append, follow_symlinks=True):
        folders[:] = [name for name in folders if name != "prune"]
        seen += [str(path.relative_to(remote) / name) for name in files]
    assert seen == ["top/keep/a", "top/link/d"]
    for name in ("missing", "other/d"):
        assert [step async for step in (remote / name).walk(on_error=errors.append)] == []
    expected = {"top/shut": errno.EACCES, "missing": errno.ENOENT, "other/d": errno.ENOTDIR}
    assert {os.path.relpath(error.filename, folder): error.errno for error in errors} == expected


def test_a_blocking_walk_can_be_pruned(blocking_remote, folder):
    make_tree(folder, {"keep/a": "", "prune/b": ""})
    seen = []
    for path, folders, files in blocking_remote.walk():
        folders[:] = [name for name in folders if name != "prune"]
        seen += [path / name for name in files]
    assert seen == [blocking_remote / "keep/a"]
