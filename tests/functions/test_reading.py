"""A map's own reads on the cluster: they are bounded, ride out trouble, and fail only the items that it concerns."""

import asyncio
import os
import signal
import stat
import weakref
from pathlib import Path

import pytest

from cerulean_async import Outcome, RecordError, WorkerDiedError
from cerulean_async.functions.storage import result_reader
from tests.functions.kit import gated_from, map_folders, note, once_each, outcomes, pool_on, runs
from tests.kit.shims import local_tools
from tests.kit.tools import every_bash, open_to_group_by_default, use_bash, use_busybox
from tests.kit.waiting import until

blocks_in_memory = weakref.WeakSet()


class Block:
    def __init__(self, size):
        self.data = bytes(size)

    def __setstate__(self, state):
        vars(self).update(state)
        blocks_in_memory.add(self)


def own_file(suffix):
    """On a node: the result file or the log of this job."""
    return Path(os.readlink("/proc/self/fd/1")).with_suffix(suffix)


def replace_with_pipe(path):
    path.unlink()
    os.mkfifo(path)


@pytest.fixture
def tools(cluster, monkeypatch):
    return local_tools(cluster, monkeypatch)


@pytest.mark.on("direct")
async def test_unordered_map_holds_only_a_few_results_at_a_time(cluster, monkeypatch):
    """It is scaled down to an eighth: results of 4 MiB and one of 20 MiB would behave like these."""
    monkeypatch.setattr(result_reader, "_DOWNLOAD_SIZE", result_reader._DOWNLOAD_SIZE // 8)
    small, large = 2**19, 5 * 2**19
    scheduler, most_held, sizes = cluster.connect(), 0, []
    results = pool_on(cluster, scheduler).map_unordered(Block, [0, large] + [small] * 38, chunk_size=20)

    async for block in results:
        if not sizes:
            await outcomes(scheduler)  # Now all the others are there to be fetched.
        sizes.append(len(block.data))
        most_held = max(most_held, len(blocks_in_memory))

    assert sorted(sizes) == [0] + [small] * 38 + [large]
    assert 1 <= most_held <= 10


@pytest.mark.on("direct")
async def test_pipe_for_a_result_file_fails_its_own_item_only(cluster):
    def spoil_one(item):
        if note(item) and item == 1:
            replace_with_pipe(own_file(".out"))
        return item

    async with asyncio.timeout(60):
        first, error, last = await pool_on(cluster).map(spoil_one, range(3), return_exceptions=True)

    assert (first, type(error), last) == (0, RecordError, 2)
    assert "0-1.out" in str(error)
    assert runs(cluster) == once_each(3)


@pytest.mark.on("direct")
async def test_dead_workers_with_a_pipe_for_a_log_or_with_huge_files_are_reported(cluster):
    def die(how):
        if how == "pipe":
            replace_with_pipe(own_file(".log"))
        else:
            os.truncate(own_file(how), 2**36)  # It takes no room.
        os.kill(os.getpid(), signal.SIGKILL)

    async with asyncio.timeout(60):
        errors = await pool_on(cluster).map(die, ["pipe", ".log", ".out"], retries=0, return_exceptions=True)

    assert [type(error) for error in errors] == [WorkerDiedError] * 3
    assert max(len(str(error)) for error in errors) < 2000


@pytest.mark.on("direct")
async def test_result_file_that_vanishes_in_mid_look_is_absent(cluster, tools, caplog):
    hide = '[[ $* == *0-0.out* ]] && mkdir "$here/once" 2>/dev/null && mv 0-0.out "$here/hidden"; real "$@"'
    for name in ("ls", "wc"):
        tools.replace(name, hide)
    call = asyncio.create_task(pool_on(cluster, cluster.connect(grace_period=60)).run(note, 0))
    await until(lambda: call.done() or (tools.calls("ls") and (tools.folder / "hidden").exists()))
    await asyncio.wait([call], timeout=1)

    (tools.folder / "hidden").rename(map_folders(cluster)[0] / "0-0.out")

    assert await call == 1
    assert caplog.text == ""


@pytest.mark.on("direct")
async def test_killed_tools_are_ridden_out_and_no_finished_item_runs_again(cluster, tools, caplog):
    def die_once_on_one(item):
        if note(item) == 1 and item == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return item

    for name, times in (("ls", 2), ("wc", 1), ("tail", 3)):
        count = f'echo >>"$here/{name}.killed"; (($(grep -c "" "$here/{name}.killed") > {times})) || kill -KILL $$'
        tools.replace(name, f'if [[ $* == *0-0.out* ]]; then {count}; fi; real "$@"')

    assert await pool_on(cluster, cluster.connect(grace_period=60)).map(die_once_on_one, [0, 1], chunk_size=2) == [0, 1]
    assert runs(cluster) == {0: 1, 1: 2}
    assert "cannot be used" in caplog.text
    assert "cannot be read for now" in caplog.text


@pytest.mark.on("direct+ssh", "slurm+ssh")
async def test_state_directory_that_is_unreadable_for_several_seconds_is_ridden_out(cluster, caplog):
    mapping = asyncio.create_task(pool_on(cluster).map(gated_from(0), range(2), chunk_size=2, retries=0))
    await until(lambda: runs(cluster))

    state = Path(cluster.folder, "state")
    state.chmod(0)
    await until(lambda: mapping.done() or caplog.text.count("cannot be used") >= 6)  # The pauses add up to about 7 s.
    state.chmod(0o700)
    await cluster.open_gate()

    assert await mapping == [0, 2]
    assert runs(cluster) == once_each(2)


@pytest.mark.on("slurm+ssh")
async def test_state_directory_that_stays_unreadable_fails_the_map_and_ends_its_jobs(cluster):
    scheduler = cluster.connect(submit_timeout=3, grace_period=3)
    mapping = asyncio.create_task(pool_on(cluster, scheduler).map(gated_from(0), range(2), chunk_size=2))
    await until(lambda: runs(cluster))
    [job] = await scheduler.list_jobs()

    await cluster.shell("chmod 0 state")
    try:
        with pytest.raises(RecordError, match=r"state.directory"):
            await mapping
    finally:
        await cluster.shell("chmod 700 state")

    assert (await scheduler.wait(job.job_id, timeout=60)).outcome is Outcome.CANCELLED


async def use_every_request(cluster):
    def die_on_one(item):
        print("last words")
        return os.kill(os.getpid(), signal.SIGKILL) if item == 1 else bytes(item)

    scheduler = cluster.connect()
    pool = pool_on(cluster, scheduler)
    small, error, large = await pool.map(die_on_one, [2, 1, 3 * 2**20], retries=0, return_exceptions=True)
    assert (len(small), len(large)) == (2, 3 * 2**20)
    assert "last words" in str(error)
    for _ in range(2):
        assert await pool.map(note, [0], key="k") == [1]
    await scheduler.prune(0)
    assert [folder.name[:4] for folder in map_folders(cluster)] == ["key-"]


@pytest.mark.on("direct")
async def test_maps_work_with_busybox(cluster, tmp_path, monkeypatch):
    (use_busybox(tmp_path, monkeypatch) / "ps").unlink()  # Direct needs that of procps.
    await use_every_request(cluster)


@pytest.mark.on("direct")
@every_bash
async def test_maps_work_with_every_bash(cluster, bash, tmp_path, monkeypatch):
    use_bash(bash, tmp_path, monkeypatch)
    await use_every_request(cluster)


@pytest.mark.on("direct")
async def test_folders_are_private_under_a_default_acl(cluster):
    open_to_group_by_default(cluster.folder)

    for key in (None, "k"):
        await pool_on(cluster).map(lambda item: 1 / item, [0], key=key, return_exceptions=True)

    folders = [Path(cluster.folder, "state"), Path(cluster.folder, "state/functions"), *map_folders(cluster)]
    assert [stat.S_IMODE(folder.stat().st_mode) for folder in folders] == [0o700] * 4
