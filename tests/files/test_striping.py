"""Large uploads, which go over several sessions."""

import asyncio
import collections
import errno
import os
import shutil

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
from cerulean_async.files import streams, striping
from cerulean_async.files.striping import Pace
from cerulean_async.files.sync import plan
from cerulean_async.terminals.pool import ShellPool
from tests.files.test_faults import over_ssh
from tests.files.trees import LONG_AGO, describe, litter, make_tree, noise
from tests.kit.cancelling import Call, both_ways
from tests.kit.disks import small_disk
from tests.kit.relay import UP, Relay
from tests.kit.sshd import private_sshd
from tests.kit.tools import every_bash, use_bash, use_busybox
from tests.kit.virtual_time import in_virtual_time
from tests.kit.waiting import until
from tests.terminals.test_pool import fake_server, served

MB = 2**20
SIZE = 16 * MB + 1


class Watch:
    """What the sessions of an upload carry."""

    def __init__(self, monkeypatch):
        self.offered = None
        """How many further shells the pool has lent."""
        self.answered = 0
        self.carried = collections.Counter()
        acquire, add, write = ShellPool.acquire_surplus, striping.StripedStream._add, streams.Stream.write

        async def count_shells(pool):
            shells = await acquire(pool)
            self.offered, self.answered = len(shells), 0
            return shells

        async def count_answers(*arguments):
            joined = await add(*arguments)
            self.answered += 1
            return joined

        async def count_bytes(stream, data):
            self.carried[stream] += len(data)
            await write(stream, data)

        monkeypatch.setattr(ShellPool, "acquire_surplus", count_shells)
        monkeypatch.setattr(striping.StripedStream, "_add", count_answers)
        monkeypatch.setattr(streams.Stream, "write", count_bytes)

    @property
    def sessions(self):
        return sum(size >= MB for size in self.carried.values())

    def progress(self, halfway=None):
        """It holds the upload until all sessions have joined, and awaits `halfway` once each has carried a block."""
        pending = [halfway] if halfway else []

        async def progress(done, total):
            if done > 4 * MB:
                await until(lambda: self.answered == self.offered)
            if done > 9 * MB and pending:
                await pending.pop()()

        return progress


@pytest.fixture
def watch(monkeypatch):
    """Uploads of a few megabytes are striped, on a local terminal too."""
    monkeypatch.setattr(striping, "STRIPING_SIZE", 3 * MB)
    monkeypatch.setattr(plan, "STEP_SIZE", 3 * MB)
    monkeypatch.setattr(striping, "LocalTerminal", ())
    return Watch(monkeypatch)


@pytest.fixture
def large(folder):
    (path := make_tree(folder / "source", {"small": "text"}) / "large").write_bytes(noise(SIZE))
    os.utime(path, (LONG_AGO, LONG_AGO))
    path.chmod(0o604)
    return path


@over_ssh
async def test_a_file_a_tree_and_a_part_go_over_four_sessions_of_one_link(kind, watch, large, folder):
    with Relay() as relay:
        async with kind(relay.alias, ssh_config=relay.ssh_config) as terminal:
            for number, (source, resumable) in enumerate([(large, False), (large.parent, False), (large, True)]):
                watch.carried.clear()
                watch.offered = None
                target = RemotePath(terminal, folder / str(number))
                await copy(source, target, skip_unchanged=resumable, progress=watch.progress())
                assert (describe(folder / str(number)), watch.sessions) == (describe(source), 4)
        assert relay.connections == 1


async def test_an_upload_of_unknown_size_is_striped_once_it_has_proved_large(watch, large, terminal, folder):
    async with LocalTerminal() as other:
        await copy(RemotePath(other, large), RemotePath(terminal, folder / "target"), progress=watch.progress())
    assert (describe(folder / "target"), watch.sessions) == (describe(large), 4)


@pytest.mark.parametrize("beyond", [-1, 0, 1])
async def test_only_a_stream_that_goes_beyond_its_lead_has_blocks(beyond, watch, terminal, folder):
    data = noise(3 * MB - len("file 3145728\n") + beyond)
    await RemotePath(terminal, folder / "target").write_bytes(data)
    assert ((folder / "target").read_bytes() == data, watch.carried.total() > 3 * MB) == (True, beyond > 0)
    assert beyond > 0 or watch.offered is None


@pytest.mark.parametrize(
    ("kind", "allowed", "used"),
    [(SshTerminal, 1, 1), (OpenSshTerminal, 1, 1), (SshTerminal, 3, 1), (SshTerminal, 5, 3)],
)
async def test_with_few_sessions_other_calls_go_on_as_without_stripes(kind, allowed, used, watch, large, folder):
    async def call():
        assert (await terminal._transport.request("echo reserved", timeout=60))[1] == b"reserved\n"
        assert await RemotePath(terminal, large.with_name("small")).read_text() == "text"

    with private_sshd(MaxSessions=allowed) as sshd:
        async with kind(sshd.alias, ssh_config=sshd.ssh_config) as terminal:
            progress = watch.progress(call if allowed > 2 else None)
            await copy(large, RemotePath(terminal, folder / "target"), progress=progress)
            await call()
    assert (describe(folder / "target"), watch.sessions) == (describe(large), used)


@pytest.mark.parametrize(
    ("sessions", "held", "surplus"), [(10, 1, 3), (10, 3, 1), (10, 4, 0), (5, 1, 2), (4, 1, 1), (3, 1, 0)]
)
@in_virtual_time
async def test_the_pool_lends_a_surplus_only_beside_a_shell_for_each_kind_of_call(sessions, held, surplus):
    async with fake_server(max_sessions=sessions) as server:
        await server.ask_for(held, reserved=False)
        lent = await asyncio.gather(server.pool.acquire_surplus(), server.pool.acquire_surplus())
        assert sum(map(len, lent)) == surplus
        assert served(await server.ask_for(1, reserved=False)) == served(await server.ask_for(1, reserved=True)) == 1


@in_virtual_time
async def test_a_refused_surplus_leaves_the_pool_all_the_sessions_that_it_got(monkeypatch):
    handshake = ShellPool._handshake

    async def slow_handshake(*arguments):
        await asyncio.sleep(0.1)
        await handshake(*arguments)

    monkeypatch.setattr(ShellPool, "_handshake", slow_handshake)
    async with fake_server(max_sessions=3) as server:
        main, surplus = await asyncio.gather(server.pool.acquire(None, reserved=False), server.pool.acquire_surplus())
        server.pool.release(main, reusable=False)
        assert (surplus, served(await server.ask_for(2, reserved=False))) == ([], 2)


@over_ssh
async def test_a_cut_leaves_no_litter_and_no_process_and_a_part_is_taken_up(kind, watch, large, folder):
    async def cut():
        await until(lambda: any(path.stat().st_size >= 8 * MB for path in folder.rglob(written)))
        relay.cut()

    with private_sshd() as sshd, sshd.relay() as relay:
        async with kind(relay.alias, ssh_config=relay.ssh_config) as terminal:
            target = RemotePath(terminal, folder / "target")
            await target.write_text("old")
            for written, resumable in (("item", False), (".cerulean-part-*-*", True)):  # noqa: B007
                watch.offered = None
                with pytest.raises(ConnectionLostError):
                    await copy(large, target, skip_unchanged=resumable, progress=watch.progress(cut))
                await until(lambda: not litter(folder) and not sshd.processes())
                assert (folder / "target").read_text() == "old"
            assert (await copy(large, target, skip_unchanged=True)).bytes_sent <= SIZE - 8 * MB
    assert (describe(folder / "target"), sorted(os.listdir(folder))) == (describe(large), ["source", "target"])


@pytest.mark.daemon("sshd")
async def test_a_frozen_link_meets_the_deadline(watch, folder, monkeypatch):
    async def freeze():
        monkeypatch.setattr(streams, "STALL_DEADLINE", 0.5)
        relay.freeze()

    (folder / "large").touch()
    os.truncate(folder / "large", 64 * MB)
    with Relay() as relay:
        async with SshTerminal(relay.alias, ssh_config=relay.ssh_config) as terminal:
            with pytest.raises(DeadlineError, match="stood still"):
                await copy(folder / "large", RemotePath(terminal, folder / "target"), progress=watch.progress(freeze))
            assert watch.carried.total() - relay.passed[UP] < 15 * MB  # No more than this is held in memory.
            relay.cut()
    await until(lambda: os.listdir(folder) == ["large"])


@both_ways
async def test_a_cancelled_upload_leaves_nothing_and_gives_its_shells_back(way, watch, large, terminal, folder):
    halfway = asyncio.Event()

    async def hold():
        halfway.set()
        await asyncio.Event().wait()

    target = RemotePath(terminal, folder / "target")
    call = Call(way, copy(large, target, progress=watch.progress(hold)))
    await halfway.wait()
    await until(lambda: litter(folder))
    await call.cancelled()
    await until(lambda: os.listdir(folder) == ["source"])
    watch.offered = None
    await copy(large, target, progress=watch.progress())
    assert watch.offered == 3


@pytest.mark.parametrize("resumable", [False, True])
async def test_a_disk_that_fills_up_is_reported_as_such(resumable, watch, large, terminal, folder):
    with small_disk(folder / "disk", "size=10m") as disk:
        with pytest.raises(OSError, match="No space left") as caught:
            await copy(
                large, RemotePath(terminal, disk / "target"), skip_unchanged=resumable, progress=watch.progress()
            )
        assert (caught.value.errno, watch.sessions, (disk / "target").exists()) == (errno.ENOSPC, 4, False)
        await until(lambda: not litter(disk))


async def test_an_error_that_comes_only_at_close_keeps_the_file_from_its_place(watch, large, folder, monkeypatch):
    fails_at_close = f"""#!/bin/sh
        [ -f /dev/stdout ] || exec {shutil.which("cat")} "$@"
        {shutil.which("cat")}; echo 'cat: write error: Disk quota exceeded' >&2; exit 1"""
    (make_tree(folder / "bin", {"cat": fails_at_close}) / "cat").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
    async with LocalTerminal() as terminal:
        with pytest.raises(OSError, match="quota") as caught:
            await copy(large, RemotePath(terminal, folder / "target"), progress=watch.progress())
    assert (caught.value.errno, watch.sessions, sorted(os.listdir(folder))) == (errno.EDQUOT, 4, ["bin", "source"])


@pytest.mark.parametrize("name", ["source", "source/large"])
async def test_a_session_that_ends_early_is_a_lost_link(name, watch, large, terminal, folder):
    async def end_one():
        list(watch.carried)[-1]._exchange.close_input()

    with pytest.raises(ConnectionLostError):
        await copy(folder / name, RemotePath(terminal, folder / "target"), progress=watch.progress(end_one))
    await until(lambda: os.listdir(folder) == ["source"])


async def test_a_source_that_is_rewritten_meanwhile_is_an_error(watch, large, terminal, folder):
    async def rewrite():
        with large.open("r+b") as file:
            file.write(b"other")

    with pytest.raises(OSError, match="rewritten"):
        await copy(large, RemotePath(terminal, folder / "target"), progress=watch.progress(rewrite))
    await until(lambda: os.listdir(folder) == ["source"])


@pytest.mark.parametrize(
    ("tool", "code"),
    [("perl", "exit 127"), ("stat", 'case "$4" in /proc/*) echo 1; exit; esac')],
    ids=["there is no Perl", "sessions have their own processes"],
)
async def test_a_host_that_cannot_stripe_takes_all_on_one_session(tool, code, watch, large, folder, monkeypatch):
    (make_tree(folder / "bin", {tool: f'#!/bin/sh\n{code}\nexec {shutil.which(tool)} "$@"'}) / tool).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
    async with LocalTerminal() as terminal:
        progress = watch.progress() if tool == "stat" else None
        await copy(large, RemotePath(terminal, folder / "target"), progress=progress)
    assert (describe(folder / "target"), watch.sessions) == (describe(large), 1)


@every_bash
async def test_every_bash_stripes_with_busybox(bash, watch, large, folder, tmp_path, monkeypatch):
    use_busybox(tmp_path, monkeypatch)
    use_bash(bash, tmp_path, monkeypatch)
    async with LocalTerminal() as terminal:
        await copy(large, RemotePath(terminal, folder / "target"), progress=watch.progress())
    assert (describe(folder / "target"), watch.sessions) == (describe(large), 4)


@pytest.mark.parametrize(("seconds_for_a_block", "blocks"), [(30, 3), (0.3, 6), (0.01, 12)])
def test_a_slow_link_gets_no_long_queue(seconds_for_a_block, blocks):
    pace, under_way = Pace(), 0
    for step in range(1, 100):
        now = step * seconds_for_a_block
        if under_way:
            pace.note_arrived(1, now)
            under_way -= 1
        while not pace.is_full(now):
            pace.note_sent(MB)
            under_way += 1
    assert under_way == blocks
