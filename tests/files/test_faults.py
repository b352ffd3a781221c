"""Copies under cut links, cancellation, few sessions and odd accounts."""

import asyncio
import errno
import os
import shutil
import threading

import pytest

from cerulean_async import (
    ConnectionLostError,
    DeadlineError,
    LocalTerminal,
    OpenSshTerminal,
    RemotePath,
    SshTerminal,
    copy,
)
from cerulean_async.files import streams
from cerulean_async.files.scripts import script
from tests.files.trees import Route, describe, hand_over, litter, make_tree, make_varied_tree, noise, texts
from tests.kit.cancelling import Call, both_ways
from tests.kit.processes import is_alive
from tests.kit.relay import DOWN, UP, Relay
from tests.kit.sshd import CHATTY, private_sshd
from tests.kit.waiting import until

MB = 2**20
over_ssh = pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=pytest.mark.daemon("sshd")) for kind in (SshTerminal, OpenSshTerminal)]
)


@over_ssh
@pytest.mark.parametrize("way", [UP, DOWN])
async def test_a_cut_link_leaves_the_target_as_it_was_and_no_litter(kind, way, folder):
    make_tree(folder, {"source/a": "new", "target/a": "old", "target/small": "old", "target/large": "old"})
    (folder / "source/small").write_bytes(noise(MB // 2))
    (folder / "source/large").write_bytes(noise(6 * MB))
    with Relay() as relay:
        async with kind(relay.alias, ssh_config=relay.ssh_config) as terminal:
            route = Route(way, terminal, None)
            for name, allowed in (("small", MB // 4), ("large", 3 * MB), ("", 3 * MB)):
                await hand_over(terminal, folder)
                relay.cut_after(allowed, way)
                with pytest.raises(ConnectionLostError):
                    await copy(*route(folder / "source" / name, folder / "target" / name))
                await until(lambda: not litter(folder))
            assert texts(folder / "target") == dict.fromkeys(["a", "small", "large"], "old")
            await copy(*route(folder / "source", folder / "target"))
    assert describe(folder / "target")[2] == describe(folder / "source")[2]


@pytest.mark.parametrize(
    ("terminal", "route", "way"),
    [
        *(("local", route, way) for route in ("up", "down", "between") for way in ("task", "scope")),
        pytest.param("ssh", "up", "task", marks=pytest.mark.daemon("sshd")),
        pytest.param("ssh", "down", "scope", marks=pytest.mark.daemon("sshd")),
        pytest.param("openssh", "between", "task", marks=pytest.mark.daemon("sshd")),
    ],
    indirect=["terminal", "route"],
)
async def test_a_cancelled_copy_leaves_nothing_and_does_not_hold_up_other_calls(route, terminal, folder, way):
    (source := folder / "source").mkdir()
    (source / "large").write_bytes(bytes(8 * MB))
    for name in (source, source / "large"):
        halfway = asyncio.Event()

        async def hold(done, total, halfway=halfway):
            if done > 2 * MB:
                halfway.set()
                await asyncio.Event().wait()

        call = Call(way, copy(*route(name, folder / "target"), progress=hold))
        await halfway.wait()
        await until(lambda: litter(folder))
        assert not await RemotePath(terminal, folder / "target").exists()
        await call.cancelled()
        await until(lambda: not litter(folder))
        assert os.listdir(folder) == ["source"]


@both_ways
async def test_a_receiver_that_is_killed_is_cleaned_up_after(terminal, folder, way):
    busy_host = 'set() { sleep 1; builtin set "$@"; }'  # The cleaner is slow to leave the process group.
    request = script("transfer.sh", f"{busy_host}; _stage file {folder}/target .cerulean-part-1; sleep 300")
    call = Call(way, terminal._transport.request(request, timeout=300))
    await until(lambda: litter(folder))
    await call.cancelled()  # Upon which the shell kills the request's process group.
    await until(lambda: not os.listdir(folder))


@both_ways
async def test_a_cancelled_copy_waits_idly_for_the_disk_and_then_cleans_up(folder, way, monkeypatch):
    source = make_tree(folder / "source", {"file": "text"})
    reached, go_on, utime = threading.Event(), threading.Event(), os.utime
    monkeypatch.setattr(os, "utime", lambda *arguments: (reached.set(), go_on.wait(), utime(*arguments)))
    (source / "second").write_text("text")
    call = Call(way, copy(source, folder / "target"))
    try:
        await until(reached.is_set)
        call.cancel()
        for _ in range(100):
            await asyncio.sleep(0)
        assert not call.task.done()
        assert call.task.cancelling() < 10  # A scope cancels at every turn of the loop, unless it is shielded.
    finally:
        go_on.set()
        await call.cancelled()
    assert os.listdir(folder) == ["source"]


@both_ways
@pytest.mark.parametrize("method", ["copy", "write_bytes", "read_bytes"])
async def test_a_cancelled_call_ends_its_command_and_leaves_the_terminal_usable(folder, way, method, monkeypatch):
    make_tree(folder, {"bin/chmod": f"#!/bin/sh\necho $$ >{folder}/pid; exec sleep 300", "data/a": "a", "data/b": "b"})
    (folder / "bin/chmod").chmod(0o755)
    if method == "read_bytes":
        (folder / "bin/chmod").rename(folder / "bin/head")
        # The terminal tries `head -c 1` when it starts a shell.
        shim = (folder / "bin/head").read_text().replace("\n", f'\n[ "$2" != 1 ] || exec {shutil.which("head")} "$@"\n')
        (folder / "bin/head").write_text(shim)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
    async with LocalTerminal() as terminal:
        a, b = (RemotePath(terminal, folder / "data" / name) for name in "ab")
        calls = {"copy": lambda: copy(a, b), "write_bytes": lambda: b.write_bytes(b"new"), "read_bytes": b.read_bytes}
        call = Call(way, calls[method]())
        pid = await until(lambda: (folder / "pid").exists() and (folder / "pid").read_text().strip())
        await call.cancelled()
        await until(lambda: not litter(folder) and not is_alive(pid))
        assert await b.exists()
    assert texts(folder / "data") == {"a": "a", "b": "b"}


async def test_an_archive_that_ends_between_two_files_is_not_taken_for_whole(terminal, folder):
    source = make_tree(folder / "source", {"file": "text"})
    archive = (await terminal._transport.request(f"cd {folder} && cp -r source item && tar -cf - item", timeout=60))[1]
    request = script("transfer.sh", f"_receive {folder}/target .cerulean-part-1")
    assert (await terminal._transport.request(request, b"tree\n" + archive, timeout=60))[0] != 0
    assert sorted(os.listdir(folder)) == ["item", source.name]


@pytest.mark.parametrize("way", [UP, DOWN])
@pytest.mark.parametrize("name", ["source", "source/large"])
async def test_a_file_that_shrinks_meanwhile_is_an_error_and_one_that_grows_is_not(way, name, folder):
    large = make_tree(folder / "source", {"large": ""}) / "large"
    os.truncate(large, 24 * MB)
    async with LocalTerminal() as terminal:
        route = Route(way, terminal, None)
        await copy(*route(folder / name, folder / "grown"), progress=lambda *_: os.truncate(large, 25 * MB))
        with pytest.raises(OSError, match="shrank"):
            await copy(*route(folder / name, folder / "shrunk"), progress=lambda *_: os.truncate(large, MB))
    await until(lambda: sorted(os.listdir(folder)) == ["grown", "source"])


async def test_a_file_that_shrinks_during_a_copy_within_one_host_does_not_replace_the_target(folder):
    make_tree(folder, {"source": "new", "target": "old"})
    shrinking = 'cp() { : >"$1"; command cp "$@"; }'
    request = script("transfer.sh", f"{shrinking}; _duplicate {folder}/source {folder}/target .cerulean-part-1")
    async with LocalTerminal() as terminal:
        assert b"shrank" in (await terminal._transport.request(request, timeout=60))[2]
    assert texts(folder) == {"source": "", "target": "old"}


async def test_a_write_that_the_host_refuses_halfway_is_its_error(folder):
    (folder / "large").write_bytes(noise(8 * MB))
    with private_sshd(profile="ulimit -f 2048; trap '' XFSZ\n") as sshd:
        async with SshTerminal(sshd.alias, ssh_config=sshd.ssh_config) as terminal:
            with pytest.raises(OSError, match="too large") as caught:
                await copy(folder / "large", RemotePath(terminal, folder / "target"))
    assert caught.value.errno == errno.EFBIG
    assert os.listdir(folder) == ["large"]


@pytest.mark.daemon("sshd")
@pytest.mark.parametrize("way", [UP, DOWN])
async def test_a_frozen_link_meets_the_deadline(way, folder, monkeypatch):
    (folder / "large").write_bytes(bytes(32 * MB))
    with Relay() as relay:

        def freeze(done, total):
            if done > 2 * MB:
                monkeypatch.setattr(streams, "STALL_DEADLINE", 0.5)
                relay.freeze()

        async with SshTerminal(relay.alias, ssh_config=relay.ssh_config) as terminal:
            with pytest.raises(DeadlineError, match="stood still"):
                await copy(*Route(way, terminal, None)(folder / "large", folder / "target"), progress=freeze)
            relay.cut()
    await until(lambda: os.listdir(folder) == ["large"])


@over_ssh
async def test_every_route_works_at_once_with_one_session_tcsh_and_a_chatty_profile(kind, folder):
    source = make_varied_tree(folder / "source")
    with private_sshd(MaxSessions=1, shell="/usr/bin/tcsh", profile="echo Welcome\n") as sshd:
        (sshd.home / ".bash_profile").write_text(CHATTY + "export TAR_OPTIONS=--exclude=large\n")
        async with kind(sshd.alias, ssh_config=sshd.ssh_config) as a, kind(sshd.alias, ssh_config=sshd.ssh_config) as b:
            routes = [
                *(Route(name, a, b) for name in Route.NAMES),
                *[Route("between", b, a), Route("between", a, b)] * 3,
            ]
            await asyncio.gather(*(copy(*route(source, folder / str(n))) for n, route in enumerate(routes)))
    assert all(describe(folder / str(n)) == describe(source) for n in range(len(routes)))


@over_ssh
async def test_a_download_does_not_run_far_ahead_of_a_slow_disk(kind, folder):
    (folder / "large").touch()
    os.truncate(folder / "large", 80 * MB)
    with Relay() as relay:
        leads = []

        async def dawdle(done, total):
            """Go on only when the link has fallen still."""
            before = None
            while before != (before := relay.passed[DOWN]):
                await asyncio.sleep(0.02)
            leads.append(before - done)

        async with kind(relay.alias, ssh_config=relay.ssh_config) as terminal:
            await copy(RemotePath(terminal, folder / "large"), folder / "target", progress=dawdle)
    assert max(leads) < 24 * MB
