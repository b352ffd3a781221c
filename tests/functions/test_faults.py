"""Lost links, outages, full queues and late files cost a map nothing. All of these run with no retries."""

import asyncio
import os
from pathlib import Path

import pytest

from cerulean_async import Outcome, SubmitRefusedError, WorkerDiedError
from tests import standins
from tests.functions.kit import gated_from, note, once_each, outcomes, pool_on, runs, warned, working_files
from tests.kit.cancelling import Call, both_ways
from tests.kit.relay import DOWN, UP
from tests.kit.shims import local_tools
from tests.kit.waiting import until
from tests.kit.witness import HeldSubmit, relayed


@pytest.mark.on("slurm+ssh")
async def test_link_is_cut_in_the_upload_while_jobs_run_and_in_the_download(cluster):
    ballast, wait = os.urandom(3_000_000), gated_from(0)
    with relayed(cluster) as (relay, url, options):
        async with cluster.connect(url, **options) as scheduler:
            await scheduler.describe()
            relay.cut_after(1_000_000, UP)
            pool = pool_on(cluster, scheduler)
            mapping = asyncio.create_task(pool.map(lambda item: (wait(item), ballast), range(2), retries=0))
            await until(lambda: len(runs(cluster)) == 2)
            relay.cut()
            relay.cut_after(1_000_000, DOWN)
            await cluster.open_gate()

            assert await mapping == [(0, ballast), (2, ballast)]
        assert relay.cuts == 3
    assert runs(cluster) == once_each(2)


@pytest.mark.on("slurm+ssh")
async def test_link_is_cut_in_the_middle_of_the_submit(cluster):
    held = HeldSubmit(cluster, "after")
    with relayed(cluster) as (relay, url, options):
        async with cluster.connect(url, prefix=held.prefix, **options) as scheduler:
            mapping = asyncio.create_task(pool_on(cluster, scheduler).map(note, range(2), retries=0))
            await held.reached()
            relay.cut()
            held.release()

            assert await mapping == [1, 1]
    assert runs(cluster) == once_each(2)


@pytest.mark.on("slurm+ssh")
@both_ways
async def test_cancelling_in_the_middle_of_the_submit_leaves_no_job_running(cluster, way):
    held = HeldSubmit(cluster, "after")
    scheduler = cluster.connect(prefix=held.prefix)
    mapping = Call(way, pool_on(cluster, scheduler).map(gated_from(0), range(2)))
    await held.reached()

    mapping.cancel()
    held.release()
    await asyncio.wait([mapping.task])

    assert await outcomes(scheduler) == [Outcome.CANCELLED] * 2


@pytest.mark.on("torque+ssh")
async def test_scheduler_is_down_for_longer_than_a_submit_waits_and_again_while_jobs_run(cluster, caplog):
    server, scheduler = Path(cluster.folder, "torque"), cluster.connect(submit_timeout=1, grace_period=1)
    await scheduler.describe()
    standins.server_down(server)
    mapping = asyncio.create_task(pool_on(cluster, scheduler).map(gated_from(0), range(2), retries=0))
    await warned(caplog, "will submit its other jobs later")
    standins.server_up(server)
    await until(lambda: len(runs(cluster)) == 2)

    standins.server_down(server)
    await cluster.open_gate()
    await warned(caplog, "Still waiting")
    standins.server_up(server)

    assert await mapping == [0, 2]
    assert runs(cluster) == once_each(2)


@pytest.mark.on("torque+ssh")
async def test_full_queue_is_waited_out(cluster, caplog):
    standins.uninstall(server := Path(cluster.folder, "torque"))
    standins.install("torque", server, max_user_queuable=2)

    mapping = asyncio.create_task(pool_on(cluster).map(gated_from(0), range(5), retries=0))
    await warned(caplog, "takes no more jobs for now")
    await cluster.open_gate()

    assert await mapping == [0, 2, 4, 6, 8]
    assert runs(cluster) == once_each(5)


@pytest.mark.on("slurm+ssh")
async def test_refused_job_fails_at_once_and_leaves_nothing(cluster):
    with pytest.raises(SubmitRefusedError, match="partition"):
        await pool_on(cluster, queue_name="nowhere").map(abs, [1])

    assert working_files(cluster) == []


def hide_results(item):
    """The worker goes on writing to its file, which the client no longer sees."""
    note(item)
    for path in Path("state/functions").glob("*/*.out"):
        Path("shown-as").write_text(str(path.absolute()))
        path.rename("hidden")
    return item


@pytest.mark.on("direct")
async def test_result_file_that_shows_up_late_and_in_stages_is_waited_for(cluster, monkeypatch):
    tools, reports = local_tools(cluster, monkeypatch), []
    tools.restore("cat")
    scheduler = cluster.connect(grace_period=120)
    pool = pool_on(cluster, scheduler)
    mapping = asyncio.create_task(pool.map(hide_results, range(2), chunk_size=2, retries=0, progress=reports.append))
    await until(lambda: len(runs(cluster)) == 2)
    assert await outcomes(scheduler) == [Outcome.SUCCEEDED]
    content, path = Path(cluster.folder, "hidden").read_bytes(), Path(await cluster.read("shown-as"))

    await tools.more_calls("cat", 3)  # Each look at the files runs it.
    path.write_bytes(content[:-9] + bytes(9))  # Over NFS, the last bytes can read as zeros for a while.
    await until(lambda: reports[-1].done == 1)
    assert not mapping.done()
    path.write_bytes(content)

    assert await mapping == [0, 1]
    assert runs(cluster) == once_each(2)


@pytest.mark.on("direct")
async def test_result_file_that_never_shows_up_is_an_error_and_no_reason_to_run_again(cluster):
    with pytest.raises(WorkerDiedError, match=r"SUCCEEDED.*did not show it within the grace_period of 1 s"):
        await pool_on(cluster, cluster.connect(grace_period=1)).map(hide_results, [0])

    assert runs(cluster) == once_each(1)
