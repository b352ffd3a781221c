"""`copy` with `exclude`, `skip_unchanged`, `delete` and `overwrite`. test_sync_properties.py has the random trees."""

import asyncio
import os
import stat
import subprocess
import sys
import time

import pytest

from cerulean_async import CopyResult, InvalidInputError, LocalTerminal, RemotePath, copy
from cerulean_async.files.sync import plan
from cerulean_async.files.sync.disk_side import DiskSide
from cerulean_async.files.sync.remote_side import RemoteSide
from cerulean_async.files.sync.side import SECOND, Item
from cerulean_async.terminals.transport import Transport
from tests.files.trees import (
    Route,
    copy_as,
    describe,
    hand_over,
    litter,
    make_tree,
    make_varied_tree,
    old_tree,
    texts,
)
from tests.kit.tools import every_bash, use_bash, use_busybox

ways = pytest.mark.parametrize("way", ["up", "down", "within"])


@pytest.mark.parametrize("step", [plan.STEP_SIZE, 8], ids=["at once", "in steps"])
async def test_all_is_kept_and_a_second_copy_sends_only_what_has_changed(route, folder, monkeypatch, step):
    monkeypatch.setattr(plan, "STEP_SIZE", step)
    source, target, calls = make_varied_tree(folder / "source"), folder / "target", []
    first = await copy(*route(source, target), skip_unchanged=True, progress=lambda *call: calls.append(call))
    assert describe(target) == describe(source)
    assert (calls[0], calls[-1], sorted(calls)) == ((0, first.bytes_sent), (first.bytes_sent,) * 2, calls)
    assert all(done < total for done, total in calls[:-1])
    assert await copy(*route(source, folder / "plain")) == first
    assert await copy(*route(source, target), skip_unchanged=True, delete=True) == CopyResult(skipped=first.sent)
    (source / "a/b/c/deep").write_text("edit")
    os.utime(source / "a/b/c/deep", (5, 5))
    second = await copy(*route(source, target), skip_unchanged=True)
    assert (second.sent, second.bytes_sent, (target / "a/b/c/deep").read_text()) == (("a/b/c/deep",), 4, "edit")
    assert litter(folder) == []


@every_bash
async def test_every_bash_lists_sends_and_removes(bash, folder, tmp_path, monkeypatch):
    use_bash(bash, tmp_path, monkeypatch)
    monkeypatch.setattr(plan, "STEP_SIZE", 2**20)
    source, target = make_varied_tree(folder / "source"), make_tree(folder / "target", {"old/file": ""})
    async with LocalTerminal() as terminal:
        await copy(*Route("within", terminal, None)(source, target), exclude="*.o", skip_unchanged=True, delete=True)
    assert describe(target)[2] == describe(source)[2]


async def test_with_busybox_a_tree_can_be_pushed_again(terminal, folder, tmp_path, monkeypatch):
    use_busybox(tmp_path, monkeypatch)
    monkeypatch.setattr(plan, "STEP_SIZE", 4)
    source = old_tree(folder / "source", {"a/small": "1", "a/large": "12345", ".git/x": ""})
    target = RemotePath(terminal, make_tree(folder / "target", {"old/file": "", ".git/y": ""}))
    options = {"exclude": ".git", "skip_unchanged": True, "delete": True}
    assert (await copy(source, target, **options)).removed == ("old/", "old/file")
    assert await copy(source, target, **options) == CopyResult(skipped=("a/large", "a/small"))
    assert texts(folder / "target") == {"a/small": "1", "a/large": "12345", ".git/y": ""}


async def test_a_lone_file_is_skipped_kept_or_replaced(route, folder):
    old_tree(folder, {"source": "new", "target": "older"})
    ends = route(folder / "source", folder / "target")
    assert await copy(*ends, overwrite=False) == CopyResult(skipped=("source",))
    assert await copy(*ends, skip_unchanged=True, delete=True) == CopyResult(sent=("source",), bytes_sent=3)
    assert await copy(*ends, skip_unchanged=True) == CopyResult(skipped=("source",))
    assert await copy(*ends) == CopyResult(sent=("source",), bytes_sent=3)
    assert texts(folder) == {"source": "new", "target": "new"}
    for source, target, error in [
        ("source", ".", IsADirectoryError),
        (".", "target", FileExistsError),
        ("source", "missing/target", FileNotFoundError),
    ]:
        with pytest.raises(error):
            await copy(*route(folder / source, folder / target), skip_unchanged=True, dry_run=True)


async def test_an_edit_of_the_same_size_right_after_a_copy_is_sent(terminal, folder):
    async def edit_and_copy(way, first_skips):
        source, target = folder / f"{way}{first_skips}", folder / f"{way}{first_skips}-copy"
        for text, skip in (("one", first_skips), ("two", True)):
            await asyncio.sleep(0.02)  # Files get their times from a clock with ticks of some milliseconds.
            make_tree(source, {"file": text})
            await copy(*Route(way, terminal, None)(source, target), skip_unchanged=skip)
        return texts(target)

    await asyncio.sleep(1 - time.time() % 1)  # Both edits would fall into one second.
    results = await asyncio.gather(edit_and_copy("up", False), *(edit_and_copy(w, True) for w in Route.NAMES[:3]))
    assert results == [{"file": "two"}] * 4


@pytest.mark.parametrize(
    ("mtime", "mode", "copy_mtime", "arrival", "unchanged"),
    [
        (100.5, 0o644, 100, 200, True),
        (100, 0o644, 100.5, 100.5, True),  # The copy goes back to where it came from.
        (100.5, 0o644, 100.5, 200, True),
        (100.5, 0o644, 100.25, 200, False),
        (101.5, 0o644, 100, 200, False),
        (99.5, 0o644, 100, 200, False),
        (100.25, 0o644, 100, 100.5, True),
        (100.75, 0o644, 100, 100.5, False),
        (100, 0o644, 100, 100.5, False),  # The source has whole seconds only, so the order is not known.
        (100.5, 0o644, 100, 100, False),  # Here the target has.
        (100.5, 0o755, 100, 200, False),
    ],
)
def test_what_counts_as_unchanged(mtime, mode, copy_mtime, arrival, unchanged):
    item = Item(stat.S_IFREG | mode, 1, 10, int(mtime * SECOND), 0)
    there = Item(stat.S_IFREG | 0o644, 2, 10, int(copy_mtime * SECOND), int(arrival * SECOND))
    assert (plan.is_unchanged(item, there), plan.is_unchanged(item, there._replace(size=9))) == (unchanged, False)


async def test_round_trips_do_not_grow_with_the_tree(terminal, folder, monkeypatch):
    source = old_tree(folder / "source", {f"{n}/a/b/c/{n}": "" for n in range(150)} | {"1/a/.venv/x": ""})
    requests, exchange = [], Transport._exchange
    monkeypatch.setattr(Transport, "_exchange", lambda *arguments, **k: requests.append(1) or exchange(*arguments, **k))
    for way in ("up", "down"):
        for sent, trips in ((150, 2), (0, 1)):
            requests.clear()
            ends = Route(way, terminal, None)(source, folder / way)
            result = await copy(*ends, exclude=[".venv/", "*.py[cod]"], skip_unchanged=True, delete=way == "up")
            assert (len(result.sent), len(requests)) == (sent, trips)


@ways
@pytest.mark.parametrize("gitignore", [False, True])
async def test_an_excluded_folder_is_not_entered_on_either_side(user, way, gitignore, folder):
    """Entering one would fail, as its user may not."""
    shut = [".git", "a/.venv", "a/b/out1", "é/x"]
    patterns = [".venv/", "**/b/out[0-9]", "/?/x"]
    files = {"a/file": "", ".gitignore": "\n".join(patterns), **{f"{name}/file": "" for name in shut}}
    source, target = old_tree(folder / "source", files), make_tree(folder / "target", files)
    await hand_over(user, folder)
    for name in shut:
        (source / name).chmod(0), (target / name).chmod(0)
    await copy(source / "a/file", folder / "any", exclude="*")  # That user may be unable to import what this does.
    b"a".decode("utf-8-sig")
    options = {"gitignore": True} if gitignore else {"exclude": [".git", *patterns]}
    result = await copy_as(user, way, source, target, delete=True, **options)
    assert (result.sent, result.removed) == ((".gitignore", "a/file"), ())


@ways
async def test_nothing_is_deleted_if_the_source_is_missing_or_a_part_is_unreadable(user, way, folder):
    source = old_tree(folder / "source", {"sub/file": "same"})
    target = old_tree(folder / "target", {"sub/file": "same", "extra": "kept"})
    await hand_over(user, folder)
    with pytest.raises(FileNotFoundError):
        await copy_as(user, way, folder / "missing", target, delete=True)
    for name, mode in [("", 0), ("", 0o100), ("sub", 0), ("sub", 0o400), ("sub", 0o100), ("sub/file", 0)]:
        (source / name).chmod(mode)
        with pytest.raises(PermissionError, match="source"):
            await copy_as(user, way, source, target, delete=True, skip_unchanged=True)
        (source / name).chmod(0o755)
    assert texts(target) == {"sub/file": "same", "extra": "kept"}


@ways
async def test_delete_works_in_the_copy_of_a_read_only_folder(user, way, folder):
    source = old_tree(folder / "source", {"sealed/file": ""})
    target = old_tree(folder / "target", {"sealed/file": "", "sealed/extra": "", "gone/file": ""})
    await hand_over(user, folder)
    for path in (source / "sealed", target / "sealed", target / "gone"):
        path.chmod(0o555)
    await copy_as(user, way, source, target, delete=True, skip_unchanged=True)
    assert (texts(target), stat.filemode((target / "sealed").stat().st_mode)) == ({"sealed/file": ""}, "dr-xr-xr-x")


@pytest.mark.parametrize("remote", [False, True])
async def test_delete_is_refused_for_the_home_however_it_is_spelt(remote, folder, monkeypatch):
    home = make_tree(folder / "users/home", {"a/precious": "kept"})
    source = old_tree(folder / "source", {"file": ""})
    (folder / "link").symlink_to(home)
    monkeypatch.setenv("HOME", str(folder / "link"))
    monkeypatch.chdir(home)
    async with LocalTerminal() as terminal:
        assert await RemotePath(terminal, "~/a/precious").exists()  # The terminal has this home too.
        for name in ["~", "~/", ".", "a/..", "..", home, f"{home}//", folder / "link", "../../link/"]:
            with pytest.raises(InvalidInputError, match="the home"):
                await copy(source, RemotePath(terminal, name) if remote else name, delete=True)
        with pytest.raises((InvalidInputError, FileNotFoundError)):
            await copy(source, RemotePath(terminal, "missing/..") if remote else "missing/..", delete=True)
        assert texts(home) == {"a/precious": "kept"}
        assert (await copy(source, RemotePath(terminal, "a") if remote else "a", delete=True)).removed == ("precious",)


async def test_the_root_counts_as_above_the_home_even_if_there_is_no_home(folder, monkeypatch):
    """This only looks."""
    monkeypatch.setenv("HOME", str(folder / "missing"))
    async with LocalTerminal() as terminal:
        for path in ("/", "/tmp/..", "//"):
            for side in (DiskSide(path), RemoteSide(terminal, path)):
                assert (await side.survey([], [])).holds_home


@ways
async def test_delete_stops_at_a_folder_that_has_become_a_link_meanwhile(way, terminal, folder):
    make_tree(folder, {"source/new": "text", "target/sub/file": "", "outside/file": "kept"})

    def swap(done, total):
        if not done:
            (folder / "target/sub").rename(folder / "moved")
            (folder / "target/sub").symlink_to(folder / "outside")

    with pytest.raises(NotADirectoryError, match="target/sub"):
        await copy(*Route(way, terminal, None)(folder / "source", folder / "target"), delete=True, progress=swap)
    assert texts(folder / "outside") == {"file": "kept"}


@ways
async def test_one_tree_inside_the_other(way, terminal, folder):
    route = Route(way, terminal, None)
    project = old_tree(folder / "project", {"sub/file": "text"})
    with pytest.raises(InvalidInputError, match="inside the target"):
        await copy(*route(project / "sub", project), delete=True)
    with pytest.raises(InvalidInputError, match=r"a part of the source.*exclude /sub"):
        await copy(*route(project, project / "sub"), delete=True)
    for options in ({"delete": True}, {"skip_unchanged": True}, {"delete": True, "exclude": "/backup"}):
        await copy(*route(project, project / "backup"), **options)
    assert texts(project) == {"sub/file": "text", "backup/sub/file": "text"}


@ways
async def test_a_file_that_goes_after_the_listing_is_passed_over(way, terminal, folder):
    source = old_tree(folder / "source", {"goes": "1", "stays": "2"})
    ends = Route(way, terminal, None)(source, folder / "target")
    result = await copy(*ends, skip_unchanged=True, progress=lambda *_: (source / "goes").unlink(missing_ok=True))
    assert (result.sent, texts(folder / "target")) == (("stays",), {"stays": "2"})


@ways
@pytest.mark.parametrize("step", [plan.STEP_SIZE, 1], ids=["small", "large"])
async def test_nothing_is_deleted_if_the_source_is_rearranged_meanwhile(
    way, step, terminal, folder, monkeypatch, caplog
):
    monkeypatch.setattr(plan, "STEP_SIZE", step)
    source = old_tree(folder / "source", {"second": "text"})
    target = old_tree(folder / "target", {"first": "text"})
    ends = Route(way, terminal, None)(source, target)

    async def copy_and_rename(path, name):
        def rename(done, total):
            if path.exists():
                path.rename(path.with_name(name))

        return await copy(*ends, skip_unchanged=True, delete=True, progress=rename)

    assert await copy_and_rename(source / "second", "third") == CopyResult()
    assert "went during the copy" in caplog.text
    with pytest.raises(FileNotFoundError):
        await copy_and_rename(source, "moved")
    assert texts(target) == {"first": "text"}


@pytest.mark.parametrize(("way", "side"), [("up", DiskSide), ("down", RemoteSide)])
@pytest.mark.parametrize("leaves_link", [False, True])
async def test_a_folder_that_is_renamed_during_the_listing_does_not_pass_for_empty(
    way, side, leaves_link, terminal, folder, monkeypatch
):
    source, target = (old_tree(folder / name, {"data/file": "text"}) for name in ("source", "target"))
    survey = side.survey

    async def rename_and_survey(self, folders, stops):
        if ("data",) in folders and not (source / "moved").exists():
            (source / "data").rename(source / "moved")
            if leaves_link:
                (source / "data").symlink_to("moved")
        return await survey(self, folders, stops)

    monkeypatch.setattr(side, "survey", rename_and_survey)
    result = await copy(*Route(way, terminal, None)(source, target), gitignore=True, delete=True)
    assert (result, texts(target), (source / "moved").exists()) == (CopyResult(), {"data/file": "text"}, True)


async def test_patterns_and_flags_are_checked(folder):
    source = old_tree(folder / "source", {"a": "", "ab": "", "sub/.gitignore": "a\n!ab"})
    assert (await copy(source, folder / "target", exclude="ab", dry_run=True)).sent == ("a", "sub/.gitignore")
    for options, problem in [
        ({"exclude": ["./build"]}, "leading slash"),
        ({"exclude": "a\nb"}, "several lines"),
        ({"exclude": ["a", "b\\"]}, r"exclude\[1\].*backslash"),
        ({"exclude": [1]}, "a string"),
        ({"exclude": None}, "a list"),
        ({"delete": "no"}, "True or False"),
    ]:
        with pytest.raises(InvalidInputError, match=problem):
            await copy(source, folder / "target", **options)
    (source / "sub/.gitignore").write_text(".env", "utf-16")
    with pytest.raises(OSError, match=r"UTF-16.*sub/\.gitignore"):
        await copy(source, folder / "target", gitignore=True)
    assert os.listdir(folder) == ["source"]


def test_pathspec_is_imported_only_for_a_pattern():
    program = "import sys; from cerulean_async import copy; sys.exit('pathspec' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


async def test_a_listing_that_fails_in_any_other_way_deletes_nothing(folder, monkeypatch):
    make_tree(folder, {"source/file": "", "target/file": "", "bin/find": ""})
    (folder / "bin/find").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
    async with LocalTerminal() as terminal:
        for message in ("", "find: './sub': Input/output error", "find: 'sh': No such file or directory"):
            (folder / "bin/find").write_text(f'#!/bin/sh\necho "{message}" >&2; exit 1')
            with pytest.raises(OSError, match="source"):
                await copy(RemotePath(terminal, folder / "source"), folder / "target", delete=True)
    assert os.listdir(folder / "target") == ["file"]
