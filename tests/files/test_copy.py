"""The contract of `copy`, in every direction. What passes through the link in bulk is tested on every terminal."""

import asyncio
import errno
import os

import pytest

from cerulean_async import InvalidInputError, LocalTerminal, RemotePath, copy
from tests.files.trees import (
    AWKWARD_NAMES,
    LONG_AGO,
    describe,
    litter,
    make_tree,
    make_varied_tree,
    noise,
    texts,
)
from tests.terminals.kinds import every_terminal, on_terminals


@pytest.fixture(autouse=True)
def no_litter(folder):
    yield
    assert not litter(folder)


@every_terminal
async def test_a_tree_arrives_with_modes_times_links_empty_folders_and_awkward_names(route, folder):
    source = make_varied_tree(folder / "source")
    await copy(*route(source, folder / "target"))
    assert describe(folder / "target") == describe(source)


@on_terminals("local", "ssh")
async def test_a_file_arrives_with_its_mode_and_time_in_place_of_the_last(route, folder):
    for size in (5, 0, 2**20, 3 * 2**20 + 1):
        (source := folder / f"source{size}").write_bytes(noise(size))
        source.chmod(0o555)
        os.utime(source, (LONG_AGO, LONG_AGO))
        await copy(*route(source, folder / "target"))
        assert describe(folder / "target") == describe(source)


@pytest.mark.parametrize("route", ["up", "down", "within"], indirect=True)
async def test_either_end_may_have_an_awkward_name(route, folder):
    """A copy between two terminals runs the scripts of a download and an upload."""
    for name in AWKWARD_NAMES:
        make_tree(folder / name, {name: "text"})
        await copy(*route(folder / name, folder / f"{name}2"))
        await copy(*route(folder / name / name, folder / f"{name}3"))
        assert describe(folder / f"{name}2") == describe(folder / name)
        assert (folder / f"{name}3").read_text() == "text"


async def test_a_tree_is_merged_into_a_folder_which_keeps_its_mode(route, folder):
    source = make_tree(folder / "source", {"both": "new", "sub/both": "new", "sub/new/file": "new", ".dot": "new"})
    target = make_tree(folder / "target", {"both": "old", "sub/both": "old", "sub/old": "old"})
    target.chmod(0o700)
    await copy(*route(source, target))
    assert texts(target) == {**texts(source), "sub/old": "old"}
    assert target.stat().st_mode & 0o777 == 0o700


async def test_a_merge_never_writes_through_a_link_in_the_target(route, folder):
    outside = make_tree(folder / "outside", {"file": "outside"})
    (target := folder / "target").mkdir()
    (target / "file").symlink_to(outside / "file")
    (target / "link").symlink_to(outside)
    (target / "sub").symlink_to(outside)
    await copy(*route(make_tree(folder / "files", {"file": "new", "link": "new"}), target))
    with pytest.raises(FileExistsError) as caught:
        await copy(*route(make_tree(folder / "folders", {"sub/file": "new"}), target))
    assert caught.value.filename == str(target / "sub")
    assert texts(target) == {"file": "new", "link": "new"}
    assert texts(outside) == {"file": "outside"}


async def test_links_that_the_caller_names_are_followed(route, folder):
    make_tree(folder, {"tree/file": "new", "scratch/old": "old"})
    for name, text in {"from": "tree", "to": "scratch", "file": "tree/file", "latest": "scratch/old"}.items():
        (folder / name).symlink_to(text)
    await copy(*route(folder / "from", folder / "to"))
    await copy(*route(folder / "file", folder / "latest"))
    assert texts(folder / "scratch") == {"file": "new", "old": "new"}


async def test_errors_are_those_of_pathlib_and_name_the_path_at_fault(route, folder):
    make_tree(folder, {"file": "text", "tree/inner": "text", "clash/inner/kept": "kept"})
    (folder / "large").write_bytes(bytes(20 * 2**20))
    os.mkfifo(folder / "pipe")
    for source, target, code, culprit in [
        ("missing", "new", errno.ENOENT, "missing"),
        ("file/below", "new", errno.ENOTDIR, "file/below"),
        ("file", "missing/new", errno.ENOENT, "missing/new"),
        ("large", "missing/new", errno.ENOENT, "missing/new"),
        ("tree", "missing/new", errno.ENOENT, "missing/new"),
        ("tree", "file/new", errno.ENOTDIR, "file/new"),
        ("file", "tree", errno.EISDIR, "tree"),
        ("tree", "file", errno.EEXIST, "file"),
        ("tree", "clash", errno.EISDIR, "clash/inner"),
        ("pipe", "new", errno.EINVAL, "pipe"),
        ("file", "pipe", errno.EINVAL, "pipe"),
    ]:
        with pytest.raises(type(OSError(code, ""))) as caught:
            await copy(*route(folder / source, folder / target))
        assert (caught.value.errno, caught.value.filename) == (code, str(folder / culprit))
    assert not (folder / "new").exists()
    assert texts(folder / "clash") == {"inner/kept": "kept"}


async def test_pipes_and_set_user_id_bits_stay_behind(route, folder):
    source = make_tree(folder / "source", {"program": "text"})
    (source / "program").chmod(0o6755)
    os.mkfifo(source / "pipe")
    await copy(*route(source, folder / "target"))
    assert {path.name: path.stat().st_mode & 0o7777 for path in (folder / "target").iterdir()} == {"program": 0o755}


async def test_a_tree_copied_into_itself_is_copied_once(route, folder):
    source = make_tree(folder / "source", {"file": "text", "sub/file": "text"})
    await copy(*route(source, source / "sub/backup"))
    assert texts(source / "sub/backup") == {"file": "text", "sub/file": "text"}


async def test_progress_rises_to_the_total_which_it_reaches_when_the_copy_stands(route, folder):
    source = make_tree(folder / "source", {"small\nfile": "12345"})
    (source / "large").write_bytes(noise(8 * 2**20))
    for name, total in (("source", 8 * 2**20 + 5), ("source/large", 8 * 2**20)):
        calls, target = [], folder / str(total)
        await copy(*route(folder / name, target), progress=lambda *call: calls.append((*call, target.exists())))  # noqa: B023
        assert calls == sorted(calls)
        assert {call[1] for call in calls} == {total}
        assert [call for call in calls if call[0] == total] == [(total, total, True)]


async def test_copies_at_once_onto_one_new_folder_are_all_merged(route, folder):
    sources = [make_tree(folder / f"source{number}", {f"sub/{number}": "text"}) for number in range(12)]
    await asyncio.gather(*(copy(*route(source, folder / "target")) for source in sources))
    assert texts(folder / "target") == {f"sub/{number}": "text" for number in range(12)}


@on_terminals("ssh")
async def test_a_tree_with_an_unreadable_part_is_not_copied(terminal, folder):
    """It takes an ordinary user, as root can read everything."""
    for name in ("sub", "sub/file"):
        source = make_tree(folder / f"source{len(name)}", {"fine": "text", "sub/file": "text"})
        (source / name).chmod(0)
        for target in (folder / "target", RemotePath(terminal, folder / "target")):
            with pytest.raises(PermissionError) as caught:
                await copy(RemotePath(terminal, source), target)
            assert caught.value.filename == str(source / name)
    assert not (folder / "target").exists()


@every_terminal
async def test_the_rest_of_a_refused_upload_is_not_taken_for_requests(terminal, folder):
    (folder / "data").write_bytes(f"nonce 0\ntouch {folder}/ran\0\n".encode() * 100_000)
    with pytest.raises(FileNotFoundError):
        await copy(folder / "data", RemotePath(terminal, folder / "missing/data"))
    await terminal.aclose()
    assert not (folder / "ran").exists()


async def test_both_ends_may_be_local(folder):
    source = make_varied_tree(folder / "source")
    await copy(source, str(folder / "target"))
    assert describe(folder / "target") == describe(source)


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        ({"source": None}, "source"),
        ({"target": ""}, "target"),
        ({"target": "a\0"}, "target"),
        ({"progress": 1}, "progress"),
    ],
)
async def test_bad_arguments_are_named(folder, arguments, field):
    with pytest.raises(InvalidInputError, match=f"^{field}:"):
        await copy(**{"source": folder, "target": RemotePath(LocalTerminal(), folder / "new"), **arguments})


async def test_a_file_does_not_take_the_name_of_a_missing_folder(tmp_path):
    (tmp_path / "result").write_text("1")
    with pytest.raises(IsADirectoryError):
        await copy(tmp_path / "result", f"{tmp_path}/results/")
    assert not (tmp_path / "results").exists()
