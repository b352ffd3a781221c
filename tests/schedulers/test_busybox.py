"""Hosts whose tools are BusyBox's."""

import asyncio

import pytest

from cerulean_async import Outcome, SetupError
from tests.kit.tools import use_busybox
from tests.kit.watching import start_gated


@pytest.fixture
def busybox(folder, monkeypatch):
    return use_busybox(folder, monkeypatch)


@pytest.mark.on("direct")
async def test_direct_names_ps_before_it_starts_anything(busybox, cluster, scheduler):
    with pytest.raises(SetupError, match=r"\bps\b.*procps"):
        await scheduler.submit(cluster.job("touch ran"))

    assert not await cluster.exists("state")


@pytest.mark.on("direct", "slurm")
async def test_jobs_run_with_all_of_its_other_tools(busybox, cluster, scheduler):
    (busybox / "ps").unlink()
    assert "BusyBox" in await cluster.shell("awk --help 2>&1; true")
    tasks = await scheduler.submit_many([cluster.job("echo", number) for number in range(3)], max_running=2)
    failing = await scheduler.submit(cluster.job("true", setup="echo why >&2; false"))
    children = [await scheduler.submit(cluster.job("true", after=[parent])) for parent in (tasks[2], failing)]
    cancelled = await start_gated(cluster, scheduler)
    await scheduler.cancel(cancelled)

    infos = await asyncio.gather(*map(scheduler.wait, [*tasks, *children, failing, cancelled]))

    endings = [Outcome.DEPENDENCY_FAILED, Outcome.START_FAILURE, Outcome.CANCELLED]
    assert [info.outcome for info in infos] == [Outcome.SUCCEEDED] * 4 + endings
    assert await cluster.read(infos[2].stdout_file) == "2\n"
    await scheduler.forget(tasks[0])
    await scheduler.prune(0)
    assert await scheduler.list_jobs() == []
