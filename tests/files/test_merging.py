"""Copies onto an earlier copy, whose folders are neither staged nor given a process each."""

import contextlib
import errno
import os
import shutil
import stat
import subprocess

import pytest

from cerulean_async import LocalTerminal, LoginError, RemotePath, SshTerminal, copy
from cerulean_async.files.sync.disk_side import DiskSide
from cerulean_async.files.transfer.disk_sink import DiskSink
from cerulean_async.terminals import transport_of
from tests.files.test_targets import groups_and_bits
from tests.files.trees import (
    AWKWARD_NAMES,
    LONG_AGO,
    Route,
    copy_as,
    describe,
    hand_over,
    litter,
    make_tree,
    old_tree,
    texts,
)
from tests.kit.relay import Relay
from tests.kit.sshd import private_sshd
from tests.kit.waiting import until

ways = pytest.mark.parametrize("way", ["up", "down"])
FILES = ["top", "a/file", "a/b/file", "a/b/c/file"]


def trees(folder, names=FILES):
    """A source, and a target with other content under the same names."""
    source = old_tree(folder / "source", dict.fromkeys(names, "newer"))
    return source, old_tree(folder / "target", dict.fromkeys(names, "old"))


def shim(folder, monkeypatch, tool, code):
    (make_tree(folder / "bin", {tool: f'#!/bin/sh\n{code}\nexec {shutil.which(tool)} "$@"'}) / tool).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)


def at_first(action):
    """A `progress` that acts once, when both sides have been listed."""
    pending = [action]
    return lambda *_: pending and pending.pop()()


@pytest.mark.parametrize("options", [{}, {"skip_unchanged": True}], ids=["all", "listed"])
async def test_any_name_arrives_in_folders_old_and_new(route, options, folder):
    source, target = trees(folder, [f"{name}/{name}/{name}" for name in [*AWKWARD_NAMES, "0", "places", "item"]])
    old_tree(source, {"0/new/below/file": "new", "item/item/0": "new"})
    (source / "places/link").symlink_to("/var/empty")
    os.utime(source / "places/link", (LONG_AGO, LONG_AGO), follow_symlinks=False)
    (source / "0/new").chmod(0o750)
    await copy(*route(source, target), **options)
    assert (texts(target), litter(folder)) == (texts(source), [])
    for name in ("0/new", "places/link", "item/item/item"):
        assert describe(target / name) == describe(source / name)


@pytest.mark.parametrize("way", ["up", "within"])
@pytest.mark.parametrize("options", [{}, {"skip_unchanged": True}], ids=["all", "listed"])
async def test_no_process_is_started_for_each_folder(way, options, folder, monkeypatch):
    source, target = trees(folder, [f"{number % 7}/{number}/file" for number in range(150)])
    for tool in ("mv", "find"):
        shim(folder, monkeypatch, tool, f"echo {tool} >>{folder}/calls")
    (folder / "calls").touch()
    async with LocalTerminal() as terminal:
        await copy(*Route(way, terminal, None)(source, target), **options)
    calls = (folder / "calls").read_text().split()
    assert (texts(target), calls.count("mv")) == (texts(source), 0)
    assert calls.count("find") <= (1 if way == "up" else 4)


async def test_only_new_folders_and_those_above_them_are_staged(folder, monkeypatch):
    source, target = trees(folder)
    old_tree(source, {"a/new/file": "new"})
    shim(folder, monkeypatch, "perl", f'[ ! -d "$3" ] || (cd "$3" && find item -type d) >{folder}/staged')
    async with LocalTerminal() as terminal:
        await copy(source, RemotePath(terminal, target), skip_unchanged=True)
    assert (folder / "staged").read_text().split() == ["item", "item/a", "item/a/new"]


@pytest.mark.parametrize("options", [{}, {"skip_unchanged": True}], ids=["all", "listed"])
async def test_perl_is_not_needed(options, folder, monkeypatch):
    source, target = trees(folder)
    shim(folder, monkeypatch, "perl", "echo 'perl: command not found' >&2; exit 127")
    async with LocalTerminal() as terminal:
        await copy(source, RemotePath(terminal, target), **options)
    assert texts(target) == texts(source)


async def test_the_accounts_settings_for_perl_change_nothing(folder, monkeypatch):
    source, target = trees(folder, [f"{name}/{name}" for name in AWKWARD_NAMES])
    for name, value in {"PERL5OPT": "-MMissing", "PERL_UNICODE": "SDA", "PERLIO": ":crlf"}.items():
        monkeypatch.setenv(name, value)
    shim(folder, monkeypatch, "mv", "exit 1")
    async with LocalTerminal() as terminal:
        await copy(source, RemotePath(terminal, target), skip_unchanged=True)
    assert texts(target) == texts(source)


def change_when_staged(way, change, monkeypatch):
    """Options for a copy whose target changes after it has been looked at, and before the files are put in place."""
    if way == "down":
        commit = DiskSink._commit
        monkeypatch.setattr(DiskSink, "_commit", lambda sink: (change(), commit(sink)))
    return {"skip_unchanged": True, "progress": at_first(change) if way == "up" else None}


@ways
async def test_a_folder_that_goes_meanwhile_is_made_again(way, terminal, folder, monkeypatch):
    source, target = trees(folder)
    (source / "a/b").chmod(0o750)
    options = change_when_staged(way, lambda: shutil.rmtree(target / "a"), monkeypatch)
    await copy(*Route(way, terminal, None)(source, target), **options)
    assert describe(target / "a") == describe(source / "a")


@ways
async def test_a_folder_that_becomes_a_link_meanwhile_is_not_followed(way, terminal, folder, monkeypatch):
    source, target = trees(folder)

    def swap():
        (target / "a").rename(folder / "outside")
        (target / "a").symlink_to(folder / "outside")

    with pytest.raises(FileExistsError) as caught:
        await copy(*Route(way, terminal, None)(source, target), **change_when_staged(way, swap, monkeypatch))
    assert (caught.value.filename, set(texts(folder / "outside").values())) == (str(target / "a"), {"old"})
    assert not litter(folder)


@ways
async def test_a_file_that_becomes_a_folder_meanwhile_is_named(way, terminal, folder, monkeypatch):
    source, target = trees(folder)

    def swap():
        (target / "a/b/file").unlink()
        (target / "a/b/file").mkdir()

    with pytest.raises(IsADirectoryError) as caught:
        await copy(*Route(way, terminal, None)(source, target), **change_when_staged(way, swap, monkeypatch))
    assert caught.value.filename == str(target / "a/b/file")


@ways
async def test_a_folder_that_only_the_target_protects_is_named(user, way, folder):
    source, target = trees(folder)
    await hand_over(user, folder)
    (target / "a/b/c").chmod(0o555)
    with pytest.raises(PermissionError) as caught:
        await copy_as(user, way, source, target, skip_unchanged=True)
    assert (caught.value.errno, caught.value.filename) == (errno.EACCES, str(target / "a/b/c/file"))
    assert ((target / "a/b/c/file").read_text(), litter(folder)) == ("old", [])


@ways
@pytest.mark.skipif(os.getuid() != 0, reason="needs to be in several groups")
async def test_each_folder_passes_on_its_own_group_as_with_cp(terminal, way, folder):
    source = old_tree(folder / "source", {f"{name}/file": "text" for name in ("same", "other", "plain", "plain/same")})
    for target in (folder / "ours", folder / "theirs"):
        for name, group in {"": 4242, "same": 4242, "other": 4343, "plain": 4444, "plain/same": 4242}.items():
            (target / name).mkdir()
            os.chown(target / name, -1, group)
            (target / name).chmod(0o755 if name == "plain" else 0o755 | stat.S_ISGID)
    subprocess.run(["cp", "-rT", source, folder / "theirs"], check=True)
    await copy(*Route(way, terminal, None)(source, folder / "ours"), skip_unchanged=True)
    assert groups_and_bits(folder / "ours") == groups_and_bits(folder / "theirs")


async def test_more_folders_than_one_command_takes_are_all_listed(terminal, folder):
    source = old_tree(folder / "source", {f"{number:0250}/file": "text" for number in range(300)})
    shutil.copytree(source, folder / "target")
    result = await copy(source, RemotePath(terminal, folder / "target"), skip_unchanged=True)
    assert (result.sent, len(result.skipped)) == ((), 300)


@pytest.mark.daemon("sshd")
async def test_the_login_begins_while_a_tree_is_listed_but_not_for_a_missing_one(folder, monkeypatch):
    source, survey, rounds = old_tree(folder / "source", {"a/file": "text"}), DiskSide.survey, []

    async def wait_for_login(side, folders, stops):
        if folders != [()]:
            rounds.append(await until(lambda: relay.connections))
        return await survey(side, folders, stops)

    monkeypatch.setattr(DiskSide, "survey", wait_for_login)
    with Relay() as relay:
        async with SshTerminal(relay.alias, ssh_config=relay.ssh_config) as terminal:
            with pytest.raises(FileNotFoundError):
                await copy(folder / "missing", RemotePath(terminal, folder / "target"), skip_unchanged=True)
            assert not transport_of(terminal)._pools.get()._opening
            await copy(source, RemotePath(terminal, folder / "target"), skip_unchanged=True)
        assert (rounds, relay.connections, texts(folder / "target")) == ([1], 1, texts(source))


@pytest.mark.daemon("sshd")
async def test_a_login_that_is_refused_during_the_listing_is_not_tried_again(folder, monkeypatch):
    source, survey = old_tree(folder / "source", {"a/file": "text"}), DiskSide.survey

    async def wait_for_refusal(side, folders, stops):
        await transport_of(terminal)._pools.get()._opening_tasks.finish()
        return await survey(side, folders, stops)

    monkeypatch.setattr(DiskSide, "survey", wait_for_refusal)
    with private_sshd() as sshd:
        sshd.authorized_keys.write_text("")
        async with SshTerminal(sshd.alias, ssh_config=sshd.ssh_config) as terminal:
            with pytest.raises(LoginError):
                await copy(source, RemotePath(terminal, folder / "target"), skip_unchanged=True)
        assert sshd.connections == 1


@ways
@pytest.mark.parametrize("clash", [None, "0/0", "1/999"])
async def test_of_a_long_list_every_file_arrives_or_is_named(way, clash, terminal, folder, monkeypatch):
    source, target = trees(folder, [f"{number % 2}/{number}" for number in range(1100)])

    def swap():
        if clash:
            (target / clash).unlink()
            (target / clash).mkdir()

    with pytest.raises(IsADirectoryError, match=clash) if clash else contextlib.nullcontext():
        await copy(*Route(way, terminal, None)(source, target), **change_when_staged(way, swap, monkeypatch))
    assert texts(target) == {name: text for name, text in texts(source).items() if name != clash}
