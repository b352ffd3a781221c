"""Copies with `skip_unchanged` that go on where a cut left them. benchmarks/files.py does the same with 1 GB."""

import asyncio
import os
import subprocess

import pytest

from cerulean_async import ConnectionLostError, RemotePath, SshTerminal, copy
from cerulean_async.files.sync import plan
from cerulean_async.files.sync.disk_side import DiskSide
from cerulean_async.files.sync.resuming import LargeFile
from tests.files.trees import LONG_AGO, Route, describe, hand_over, make_tree, noise
from tests.kit.relay import DOWN, UP, Relay
from tests.kit.waiting import until

MB = 2**20
ways = pytest.mark.parametrize("way", [UP, DOWN])


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(plan, "STEP_SIZE", 2 * MB)


def put(path, data, time=LONG_AGO):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    os.utime(path, (time, time))


def parts(folder):
    return sorted(folder.rglob(".cerulean-part-*"))


def bytes_under(folder):
    du = subprocess.run(["du", "-sb", folder], capture_output=True, check=False)  # Files are renamed meanwhile.
    return int(du.stdout.split()[0])


async def leave_part(terminal, source, target):
    """Stop a download halfway, and return its part. Any other route gives a part the same name."""

    def stop(done, total):
        if done > total / 2:
            raise InterruptedError

    before = parts(target.parent)
    with pytest.raises(InterruptedError):
        await copy(RemotePath(terminal, source), target, skip_unchanged=True, progress=stop)
    (part,) = set(parts(target.parent)) - set(before)
    return part


@pytest.mark.daemon("sshd")
@ways
@pytest.mark.parametrize("files", [1, 20])
async def test_a_copy_that_is_cut_at_nine_tenths_sends_little_more_than_the_rest(way, files, folder):
    size, source, target = 30 * MB, folder / "source", folder / "target"
    for number in range(files):
        put(source / str(number) if files > 1 else source, os.urandom(size // files))

    def let_it_arrive():
        asyncio.run(until(lambda: bytes_under(folder) - size > size * 9 // 10 - 2 * MB))

    with Relay() as relay:
        async with SshTerminal(relay.alias, ssh_config=relay.ssh_config) as terminal:
            await hand_over(terminal, folder)
            ends = Route(way, terminal, None)(source, target)
            relay.cut_after(size * 9 // 10, way, first=let_it_arrive)
            with pytest.raises(ConnectionLostError):
                await copy(*ends, skip_unchanged=True)
            assert files > 1 or not target.exists()
            before = relay.passed[way]
            result = await copy(*ends, skip_unchanged=True)
            assert size // 10 <= result.bytes_sent < relay.passed[way] - before < size // 10 + 4 * MB
    await until(lambda: not parts(folder))
    assert describe(target)[2] == describe(source)[2]


async def test_every_route_takes_up_a_part(route, terminal, folder):
    put(folder / "source/sub/large", noise(6 * MB + 1))
    part = await leave_part(terminal, folder / "source", folder / "target")
    rest = 6 * MB + 1 - part.stat().st_size // MB * MB
    part.chmod(0o444)
    ends = route(folder / "source", folder / "target")
    assert (await copy(*ends, skip_unchanged=True, delete=True, dry_run=True)).bytes_sent == rest
    assert (await copy(*route(folder / "target", folder / "plain"))).sent == ()
    assert (await copy(*route(folder / "target", folder / "listed"), skip_unchanged=True)).sent == ()
    result = await copy(*ends, skip_unchanged=True, delete=True)
    assert (result.bytes_sent, result.removed, parts(folder)) == (rest, (), [])
    assert describe(folder / "target/sub/large") == describe(folder / "source/sub/large")


@ways
@pytest.mark.parametrize("change", ["newer", "same size and time", "smaller", "damaged part"])
async def test_a_change_since_the_cut_never_gives_a_mixed_file(way, change, terminal, folder):
    put(source := folder / "source", noise(6 * MB))
    part = await leave_part(terminal, source, folder / "target")
    if change == "damaged part":
        put(part, bytes(4 * MB))
    else:
        put(source, os.urandom(5 if change == "smaller" else 6 * MB), LONG_AGO + (change == "newer"))
    result = await copy(*Route(way, terminal, None)(source, folder / "target"), skip_unchanged=True)
    assert (describe(folder / "target"), result.bytes_sent, parts(folder)) == (
        describe(source),
        source.stat().st_size,
        [],
    )


@ways
@pytest.mark.parametrize("change", ["rewritten", "shrank", "grew"])
async def test_a_file_that_changes_while_it_is_taken_up(way, change, terminal, folder):
    put(source := folder / "source", data := noise(6 * MB))
    put(target := folder / "target", b"old")
    await leave_part(terminal, source, target)

    def meddle(done, total):
        if 0 < done < total:
            with source.open("r+b") as file:
                file.write(b"other") if change == "rewritten" else file.truncate(7 * MB if change == "grew" else 5)

    copying = copy(*Route(way, terminal, None)(source, target), skip_unchanged=True, progress=meddle)
    if change == "grew":
        await copying
    else:
        with pytest.raises(OSError, match=change):
            await copying
    assert (target.read_bytes(), parts(folder)) == (data if change == "grew" else b"old", [])


@pytest.mark.parametrize("way", [UP, DOWN, "within"])
@pytest.mark.parametrize("size", [0, 3 * MB, 5 * MB])
async def test_a_file_that_is_replaced_after_the_listing_arrives_whole(way, size, terminal, folder):
    put(source := folder / "source", noise(4 * MB))
    put(new := folder / "new", noise(size), LONG_AGO + 1)
    ends = Route(way, terminal, None)(source, folder / "target")
    result = await copy(*ends, skip_unchanged=True, progress=lambda *_: new.exists() and new.replace(source))
    assert ((folder / "target").read_bytes() == noise(size), result.bytes_sent, parts(folder)) == (True, size, [])


async def test_a_file_that_is_replaced_just_before_it_is_read_is_not_cut_off(terminal, folder, monkeypatch):
    put(source := folder / "source", noise(4 * MB))
    put(new := folder / "new", noise(5 * MB))
    fill = LargeFile._fill
    monkeypatch.setattr(LargeFile, "_fill", lambda *arguments: new.replace(source) and fill(*arguments))
    with pytest.raises(OSError, match="rewritten"):
        await copy(source, RemotePath(terminal, folder / "target"), skip_unchanged=True)
    assert os.listdir(folder) == ["source"]


@ways
async def test_leftovers_that_may_be_another_copys_stay_until_they_are_old(way, terminal, folder, monkeypatch):
    put(folder / "other/large", noise(4 * MB))
    put(folder / "source/small", b"text")
    part = await leave_part(terminal, folder / "other", folder / "target")
    staging = make_tree(folder / "target/busy/.cerulean-part-0123456789abcdef", {"item": ""})
    ends = Route(way, terminal, None)(folder / "source", folder / "target")
    await copy(*ends, skip_unchanged=True)
    assert parts(folder) == [part, staging]
    with monkeypatch.context() as later:
        later.setattr(plan, "_PART_LIFETIME", -5)
        await copy(*ends, skip_unchanged=True)
    assert parts(folder) == [staging]
    await leave_part(terminal, folder / "other", folder / "target")
    assert ((await copy(*ends, delete=True)).removed, parts(folder)) == ((), [staging])


@ways
async def test_copies_of_one_file_can_run_side_by_side(way, terminal, folder):
    put(source := folder / "source", noise(8 * MB))
    ends = Route(way, terminal, None)(source, folder / "target")
    await asyncio.gather(*(copy(*ends, skip_unchanged=True) for _ in range(6)))
    assert (describe(folder / "target"), parts(folder)) == (describe(source), [])


@ways
async def test_a_link_in_the_place_of_a_part_is_not_followed(way, terminal, folder):
    put(source := folder / "source", noise(4 * MB))
    put(folder / "outside", b"kept")
    (part := await leave_part(terminal, source, folder / "target")).unlink()
    part.symlink_to("outside")
    with pytest.raises(OSError, match="Not a regular file"):
        await copy(*Route(way, terminal, None)(source, folder / "target"), skip_unchanged=True)
    assert (folder / "outside").read_bytes() == b"kept"


@pytest.mark.parametrize("size", [0, 1, 256, MB + 3])
async def test_the_checksum_is_that_of_cksum(size, folder):
    put(folder / "file", noise(size) + b"more")
    expected = subprocess.check_output(["cksum"], input=noise(size)).split()
    assert await DiskSide("").checksum(str(folder / "file"), size) == tuple(map(int, expected))


@ways
async def test_a_part_that_another_copy_has_begun_anew_does_not_get_the_files_name(way, terminal, folder, monkeypatch):
    put(source := folder / "source", noise(4 * MB))
    put(target := folder / "target", b"old")
    seen, check = [], LargeFile._check_source

    async def begin_anew(large):
        seen.append(target.read_bytes())
        if len(seen) == 1:
            os.truncate(large.part, MB)
        await check(large)

    monkeypatch.setattr(LargeFile, "_check_source", begin_anew)
    await copy(*Route(way, terminal, None)(source, target), skip_unchanged=True)
    assert (seen, describe(target), parts(folder)) == ([b"old", b"old"], describe(source), [])
