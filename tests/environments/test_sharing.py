"""Callers that race for one environment, and builders that are killed, cut off, cancelled or taken for dead."""

import asyncio
import contextlib
import signal

import pytest

from cerulean_async import CeruleanError, FunctionPool, JobDescription, RecordError, SetupError, python_environment
from cerulean_async.environments import LazyEnvironment, folder
from cerulean_async.testing import FakeScheduler
from tests.environments.kit import WHOLE, contents, start_client, versions
from tests.kit.cancelling import Call
from tests.kit.relay import Relay
from tests.kit.waiting import until

pytestmark = pytest.mark.on("direct+ssh")
BOTH = {"tinyapp": "1.0", "tinylib": "1.0"}


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


async def test_ten_processes_build_it_once(cluster, scheduler, index, stack):
    index.open.clear()
    clients = [await start_client(stack, cluster, index.setup) for _ in range(10)]
    await asyncio.gather(*(client.reaches("Building", "Waiting") for client in clients))
    index.open.set()
    (python,) = {await client.result() for client in clients}
    assert sum(client.builds for client in clients) == 1
    assert index.downloads == {"tinyapp": 1, "tinylib": 1}
    assert await versions(scheduler, python) == BOTH
    assert contents(cluster) == [WHOLE]


async def test_a_builder_that_is_killed_spoils_nothing(cluster, scheduler, index, stack, monkeypatch):
    index.open.clear()
    builder = await start_client(stack, cluster, index.setup)
    await until(lambda: index.downloads)
    await builder.aclose()
    assert contents(cluster) == [["build", "lock"]]
    index.open.set()
    monkeypatch.setattr(folder, "PATIENCE", 1)
    assert await versions(scheduler, await python_environment(scheduler, ["tinyapp"], setup=index.setup)) == BOTH
    assert contents(cluster) == [WHOLE]


async def test_a_builder_that_was_taken_for_dead_uses_its_successors_work(
    cluster, scheduler, index, stack, monkeypatch
):
    """Its program sleeps, as on a laptop, while its pip on the login node goes on."""
    index.open.clear()
    sleeper = await start_client(stack, cluster, index.setup)
    await until(lambda: index.downloads)
    sleeper.process.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(folder, "PATIENCE", 1)
    successor = asyncio.create_task(python_environment(scheduler, ["tinyapp"], setup=index.setup))
    await until(lambda: index.downloads["tinyapp"] == 2)
    index.open.set()
    python = await successor
    sleeper.process.send_signal(signal.SIGCONT)
    assert await sleeper.result() == str(python)
    assert await versions(scheduler, python) == BOTH
    assert contents(cluster) == [WHOLE]


async def test_only_a_living_holder_of_the_lock_keeps_it_and_publishes(cluster, scheduler, monkeypatch):
    monkeypatch.setattr(folder, "TOUCH_INTERVAL", 0.1)
    place = cluster.folder / "state/environments/one"
    first, second = folder.Build(scheduler, place), folder.Build(scheduler, place)
    assert await first.claim(30)
    age_lock = f"touch -d '1 hour ago' {place}/lock"
    await cluster.shell(age_lock)
    aged = (place / "lock").stat().st_mtime
    async with first.keeping_lock():
        await until(lambda: (place / "lock").stat().st_mtime > aged)
    assert await second._call("cr_claim", "30") == ["busy"]

    await cluster.shell(age_lock)
    assert await second.claim(30)
    await cluster.shell(f"for b in {first.path} {second.path}; do mkdir $b/bin; touch $b/bin/python; done")
    assert not await first.publish()
    assert not await first.release()
    assert await second.publish()
    await second.release()
    assert (place / "env").resolve(strict=True) == second.path
    assert contents(cluster) == [WHOLE]


async def test_a_lock_that_nobody_has_or_can_take_is_not_waited_for(cluster, scheduler):
    place = cluster.folder / "state/environments/one"
    await cluster.shell(f"mkdir -p {place}/lock; touch {place}/lock/.DS_Store")
    with pytest.raises(RecordError, match=r"one/lock.*not empty"):
        await folder.Build(scheduler, place).claim(30)
    assert contents(cluster) == [["lock"]]


@pytest.mark.on("direct+ssh", way=["scope", "task"])
async def test_a_cancelled_build_leaves_nothing(cluster, scheduler, index, offline, way):
    """One is cancelled while the cluster installs, and the other while this machine fetches."""
    index.open.clear()
    call = Call(way, python_environment(scheduler, ["tinyapp"], setup=index.setup if way == "task" else offline))
    await until(lambda: index.downloads)
    await call.cancelled()
    await until(lambda: contents(cluster) == [])


async def test_closing_the_scheduler_ends_a_build(scheduler, index):
    index.open.clear()
    call = asyncio.create_task(python_environment(scheduler, ["tinyapp"], setup=index.setup))
    await until(lambda: index.downloads)
    await scheduler.aclose()
    with pytest.raises(CeruleanError, match="the scheduler was closed"):
        await call


async def test_a_build_rides_out_a_cut_link(cluster, index):
    with Relay() as relay:
        async with cluster.connect(f"direct+ssh://{relay.alias}", ssh_config=relay.ssh_config) as scheduler:
            index.open.clear()
            call = asyncio.create_task(python_environment(scheduler, ["tinyapp"], setup=index.setup))
            await until(lambda: index.downloads)
            relay.cut()
            index.open.set()
            assert await versions(scheduler, await call) == BOTH
    assert contents(cluster) == [WHOLE]


async def test_the_calls_of_a_pool_share_one_failure(cluster, scheduler):
    job = JobDescription(setup=f"echo >>{cluster.folder}/tries; false")
    pool = FunctionPool(scheduler, job=job, requirements=["tinyapp"], max_running=5)
    errors = await asyncio.gather(*(pool.run(int) for _ in range(5)), return_exceptions=True)
    assert {type(error) for error in errors} == {SetupError}
    assert await cluster.read("tries") == "\n"
    with pytest.raises(SetupError, match="setup failed"):
        await pool.run(int)
    assert await cluster.read("tries") == "\n\n"


async def test_a_pool_keeps_its_environment_until_that_is_removed(cluster, scheduler, index, install_here):
    def version():
        import tinylib

        return tinylib.VERSION

    index.add("tinylib", "2.0")
    install_here("tinylib", "1.0")
    pool = FunctionPool(scheduler, job=JobDescription(setup=index.setup), requirements=["tinylib"])
    assert await pool.run(version) == "1.0"
    await cluster.shell("rm -r state/environments")
    assert await asyncio.gather(pool.run(version), pool.run(version)) == ["1.0", "1.0"]
    install_here("tinylib", "2.0")
    assert await pool.run(version) == "1.0"
    assert index.downloads == {"tinylib": 2}


async def test_the_next_caller_builds_if_the_first_is_cancelled():
    begun = []

    async def ensure():
        begun.append(asyncio.Event())
        await begun[-1].wait()
        return "path"

    lazy = LazyEnvironment(FakeScheduler(), ensure)
    first, second, third = (asyncio.create_task(lazy.python()) for _ in range(3))
    await until(lambda: begun)
    first.cancel()
    await until(lambda: len(begun) == 2)
    begun[1].set()
    assert [await second, await third, len(begun)] == ["path", "path", 2]
