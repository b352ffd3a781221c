"""Copies into read-only, shared, full and deep folders, and with BusyBox's tools."""

import errno
import os
import stat
import subprocess

import pytest

from cerulean_async import LocalTerminal, RemotePath, SetupError, copy
from tests.files.trees import (
    AWKWARD_NAMES,
    LONG_AGO,
    Route,
    copy_as,
    describe,
    hand_over,
    litter,
    make_tree,
    noise,
    texts,
)
from tests.kit.disks import small_disk
from tests.kit.tools import use_busybox
from tests.kit.waiting import until

routes = pytest.mark.parametrize("way", ["up", "down", "within"])


@routes
async def test_a_tree_with_read_only_folders_can_be_copied_twice(user, way, folder):
    source = make_tree(folder / "source", {"file": "old", "open/sealed/file": "old"})
    for files in ({}, {"file": "new", "open/sealed/file": "new", "open/sealed/more/file": "new"}):
        make_tree(source, files)
        for path in (source, source / "open/sealed"):
            path.chmod(0o555)
        await copy_as(user, way, source, folder / "target")
    assert texts(folder / "target") == texts(source)
    assert [describe(folder / "target" / name)[0] for name in ("", "open/sealed")] == ["dr-xr-xr-x"] * 2
    assert not litter(folder)


@routes
async def test_a_folder_that_only_the_target_protects_is_named_and_left_alone(user, way, folder):
    source = make_tree(folder / "source", {"sub/sealed/file": "new"})
    target = make_tree(folder / "target", {"sub/sealed/file": "old"})
    await hand_over(user, folder)
    (target / "sub/sealed").chmod(0o555)
    with pytest.raises(PermissionError) as caught:
        await copy_as(user, way, source, target)
    assert caught.value.filename == str(target / "sub/sealed/file")
    assert texts(target) == {"sub/sealed/file": "old"}


def groups_and_bits(root):
    statuses = {str(path.relative_to(root)): path.lstat() for path in root.rglob("*")}
    return {name: (status.st_gid, stat.filemode(status.st_mode)) for name, status in statuses.items()}


@routes
async def test_what_is_copied_into_a_set_group_id_folder_inherits_as_with_cp(user, way, folder):
    """The user is no member of the group, and so could not set the bit afterwards."""
    source = make_tree(folder / "source", {"file": "text", "a/b/file": "text"})
    for name in ("ours", "theirs"):
        (folder / name).mkdir()
        os.chown(folder / name, -1, 4242)
        (folder / name).chmod(0o2777)
    assert (await user.run("umask 22; cp -r", [source, source / "file", folder / "theirs"])).exit_code == 0
    await copy_as(user, way, source, folder / "ours/source")
    await copy_as(user, way, source / "file", folder / "ours/file")
    assert groups_and_bits(folder / "ours") == groups_and_bits(folder / "theirs")
    assert groups_and_bits(folder / "ours")["source/a/b"] == (4242, "drwxr-sr-x")


@routes
@pytest.mark.skipif(os.getuid() != 0, reason="needs to be in several groups")
async def test_each_folder_of_a_merge_passes_on_its_own_group_as_with_cp(terminal, way, folder):
    source = make_tree(folder / "source", {f"{name}/new/file": "text" for name in (".", "other", "plain")})
    for target in (folder / "ours", folder / "theirs"):
        for name, group, mode in (("", 4242, 0o2755), ("other", 4343, 0o2755), ("plain", 4444, 0o755)):
            (target / name).mkdir()
            os.chown(target / name, -1, group)
            (target / name).chmod(mode)
    subprocess.run(["cp", "-rT", source, folder / "theirs"], check=True)
    await copy(*Route(way, terminal, None)(source, folder / "ours"))
    assert groups_and_bits(folder / "ours") == groups_and_bits(folder / "theirs")


@routes
async def test_a_full_disk_is_reported_as_such(terminal, way, folder):
    source = make_tree(folder / "source", {"first": "text"})
    (source / "large").write_bytes(noise(3 * 2**20 + 1))
    with small_disk(folder / "disk") as disk:
        for name in ("source", "source/large"):
            with pytest.raises(OSError, match="No space left") as caught:
                await copy(*Route(way, terminal, None)(folder / name, disk / "target"))
            assert caught.value.errno == errno.ENOSPC
            await until(lambda: not os.listdir(disk))


@routes
async def test_a_very_deep_tree_can_be_copied_twice(terminal, way, folder):
    bottom = "d/" * 1200 + "file"
    try:
        subprocess.run(["mkdir", "-p", (folder / "source" / bottom).parent], check=True)
        for text in ("old", "new"):
            (folder / "source" / bottom).write_text(text)
            await copy(*Route(way, terminal, None)(folder / "source", folder / "target"))
            assert (folder / "target" / bottom).read_text() == text
        assert os.listdir(folder / "target") == ["d"]
    finally:  # Python's own rmtree recurses.
        subprocess.run(["rm", "-rf", folder / "source", folder / "target"], check=True)


@pytest.mark.parametrize("way", Route.NAMES)
@pytest.mark.parametrize("text", ["new", ""])
async def test_progress_starts_at_zero_where_raising_changes_nothing(terminal, way, text, folder):
    make_tree(folder, {"source/file": text, "target/file": "old"})
    calls = []

    def refuse(done, total):
        calls.append((done, total))
        raise KeyError

    async with LocalTerminal() as second:
        for name in ("file", ""):
            with pytest.raises(KeyError):
                await copy(
                    *Route(way, terminal, second)(folder / "source" / name, folder / "target" / name), progress=refuse
                )
    assert calls == [(0, len(text))] * 2
    await until(lambda: not litter(folder))
    assert texts(folder / "target") == {"file": "old"}


@routes
async def test_with_busybox_times_are_right_and_files_are_copied(terminal, way, folder, tmp_path, monkeypatch):
    use_busybox(tmp_path, monkeypatch)
    (source := folder / "file").write_bytes(noise(2**21))
    os.utime(source, (LONG_AGO, LONG_AGO))
    assert (await RemotePath(terminal, source).stat()).st_mtime == LONG_AGO
    await copy(*Route(way, terminal, None)(source, folder / "copy"), progress=lambda *_: None)
    assert describe(folder / "copy") == describe(source)


async def test_with_busybox_a_tree_can_be_sent_and_reading_one_names_the_tool(terminal, folder, tmp_path, monkeypatch):
    use_busybox(tmp_path, monkeypatch)
    source = make_tree(folder / "source", {f"{name}/{name}": name for name in AWKWARD_NAMES if name.isascii()})
    (source / "link").symlink_to("..")
    for _ in range(2):
        await copy(source, RemotePath(terminal, folder / "target"))
    assert (texts(folder / "target"), os.readlink(folder / "target/link")) == (texts(source), "..")
    assert [path async for path in RemotePath(terminal, folder / "target").glob("-*/*")] == [
        RemotePath(terminal, folder / "target" / name / name) for name in ("--checkpoint=1", "-rf")
    ]
    for target in (folder / "copy", RemotePath(terminal, folder / "copy")):
        with pytest.raises(SetupError, match="BusyBox's find and tar"):
            await copy(RemotePath(terminal, source), target)
