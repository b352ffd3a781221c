"""What is left of maps that are cancelled or that fail, and what `prune` makes of it."""

import asyncio
import contextlib
import os
import socket
import tempfile
import time
from pathlib import Path

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from cerulean_async import Outcome
from tests.functions.kit import gated_from, map_folders, once_each, outcomes, pool_on, runs
from tests.kit.cancelling import Call, both_ways
from tests.kit.shims import local_tools
from tests.kit.waiting import until
from tests.kit.witness import submissions


async def collect(results):
    return [result async for result in results]


def renamed(function, name):
    function.__name__ = name
    return function


CALLS = {
    "run": lambda pool: pool.run(gated_from(0), 0),
    "map": lambda pool: pool.map(gated_from(0), [0]),
    "map_unordered": lambda pool: collect(pool.map_unordered(gated_from(0), [0])),
}


@pytest.fixture
def local_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


@pytest.mark.on("direct")
@pytest.mark.parametrize("method", CALLS)
@both_ways
async def test_cancelled_call_has_cleaned_up_when_it_returns(cluster, scheduler, local_temporary_folder, method, way):
    call = Call(way, CALLS[method](pool_on(cluster, scheduler)))
    await until(lambda: runs(cluster))

    await call.cancelled()

    assert (map_folders(cluster), list(local_temporary_folder.iterdir())) == ([], [])
    assert [job.outcome for job in await scheduler.list_jobs()] == [Outcome.CANCELLED]


@pytest.mark.on("direct")
@pytest.mark.parametrize("key", [None, "k"])
@both_ways
async def test_call_that_is_cancelled_in_its_upload_leaves_no_folder(cluster, monkeypatch, key, way):
    """The command that makes the folder is slow, and outlives the shell that it was sent to."""
    tools = local_tools(cluster, monkeypatch)
    late = 'touch "$0/begun"; until [[ -e $0/go || ! -e $0 ]]; do sleep 0.1; done; mkdir "$@"; touch "$0/done"'
    tools.replace("mkdir", f"""[[ $* == */map-* ]] || exec mkdir "$@"; setsid -w bash -c '{late}' "$here" "$@" """)
    call = Call(way, pool_on(cluster).map(abs, [0], key=key))
    await until((tools.folder / "begun").exists)

    call.cancel()
    await asyncio.wait([call.task], timeout=1)
    (tools.folder / "go").touch()
    await asyncio.wait([call.task])

    await until((tools.folder / "done").exists)
    assert (call.task.cancelled(), map_folders(cluster), submissions(cluster)) == (True, [], set())


@pytest.mark.on("direct")
async def test_cancelled_call_does_not_finish_a_large_upload(cluster, monkeypatch):
    tools = local_tools(cluster, monkeypatch)
    tools.replace("tar", 'until [[ -e $here/go || ! -e $here ]]; do sleep 0.1; done; cat >"$here/received"')
    call = Call("task", pool_on(cluster).run(len, bytes(64 * 2**20)))
    await until(lambda: tools.calls("tar"))

    call.cancel()
    (tools.folder / "go").touch()
    await asyncio.wait([call.task])

    assert (call.task.cancelled(), map_folders(cluster)) == (True, [])
    assert 0 < (tools.folder / "received").stat().st_size < 32 * 2**20


@pytest.mark.on("slurm+ssh")
async def test_500_cancelled_calls_leave_no_folder(cluster, scheduler, local_temporary_folder):
    """Some are caught in the upload, and the others in the submit or in the queue."""
    asyncio.get_running_loop().set_debug(False)  # Its tracebacks would take most of the time.
    pool = pool_on(cluster, scheduler, max_running=None, **await cluster.parked(scheduler))
    # Calls share a submit only if their functions have one name, so these take 50.
    functions = [renamed(lambda way: way, f"call{number % 50}") for number in range(500)]
    calls = [Call(way, pool.run(each, way)) for each, way in zip(functions, ["task", "scope"] * 250, strict=True)]
    await until(lambda: len(submissions(cluster)) >= 20, timeout=200, interval=0.5)

    await asyncio.gather(*(call.cancelled() for call in calls))
    await scheduler.aclose()

    assert (map_folders(cluster), list(local_temporary_folder.iterdir())) == ([], [])
    assert {job.outcome for job in await scheduler.list_jobs()} == {Outcome.CANCELLED}


@pytest.mark.on("direct")
async def test_dropped_starlette_request_cancels_its_job(cluster, scheduler):
    pool, answered = pool_on(cluster, scheduler), asyncio.Event()

    async def body():
        try:
            yield str(await pool.run(gated_from(0), 0))
        finally:
            answered.set()

    app = Starlette(routes=[Route("/", lambda request: StreamingResponse(body()))])
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            _, client = await asyncio.open_connection(*listener.getsockname())
            with contextlib.closing(client):
                client.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
                await until(lambda: runs(cluster))
            await until(answered.is_set)
        finally:
            server.should_exit = True
            await serving

    assert map_folders(cluster) == []
    assert await outcomes(scheduler) == [Outcome.CANCELLED]


def backdate(folders, hours):
    for folder in folders:
        os.utime(folder, (time.time() - hours * 3600,) * 2)


@pytest.mark.on("direct")
async def test_prune_removes_finished_maps_without_a_key_and_spares_all_else(cluster, scheduler):
    pool = pool_on(cluster, scheduler)
    await pool.map(lambda item: 1 / item, [0], key="kept", return_exceptions=True)
    paused = pool.map_unordered(abs, [1, 2], chunk_size=2)  # Its job ends, and its caller has yet to take a result.
    first = await anext(paused)
    await outcomes(scheduler)
    running = asyncio.create_task(pool.run(gated_from(0), 0))
    await until(lambda: runs(cluster))
    spared = map_folders(cluster)
    campaign_log = Path(cluster.folder, "state/campaigns/sweep/0.log")
    await cluster.shell(f"mkdir -p {campaign_log.parent} && touch -d '1 year ago' {campaign_log}")
    with pytest.raises(ZeroDivisionError):
        await pool.run(lambda: 1 / 0)

    await scheduler.prune(3600)
    assert (len(spared), len(map_folders(cluster))) == (3, 4)
    await scheduler.prune(0)
    assert map_folders(cluster) == spared
    assert campaign_log.exists()

    await cluster.open_gate()
    assert (await running, [first, *await collect(paused)]) == (0, [1, 2])
    assert runs(cluster) == once_each(1)


@pytest.mark.on("slurm+ssh")
async def test_prune_removes_the_map_of_a_dead_program_once_its_jobs_are_forgotten(cluster, scheduler):
    await pool_on(cluster, scheduler).map(lambda item: 1 / item, [0], return_exceptions=True)
    [folder] = map_folders(cluster)
    (folder / "ended").unlink(missing_ok=True)  # As when the program is killed.
    backdate([folder], hours=2)

    await cluster.connect(cluster.url.replace("slurm", "direct")).prune(0)  # It shares the state directory.
    assert map_folders(cluster) == [folder]
    await scheduler.prune(0)
    assert map_folders(cluster) == []


@pytest.mark.on("direct")
async def test_running_map_keeps_its_folder_from_looking_abandoned(cluster, scheduler, monkeypatch):
    monkeypatch.setattr("cerulean_async.functions.storage.folder._TOUCH_INTERVAL", 0.2)
    paused = pool_on(cluster, scheduler).map_unordered(abs, [1])
    async with contextlib.aclosing(paused):
        await anext(paused)
        [folder] = map_folders(cluster)
        backdate([folder], hours=2)
        await until(lambda: folder.stat().st_mtime > time.time() - 600)

        await scheduler.prune(0)

        assert map_folders(cluster) == [folder]
