"""Calls of `run` that come together share an array, and each keeps its own meaning."""

import asyncio
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from cerulean_async import InvalidInputError, Outcome, RecordError, SetupError, SubmitRefusedError, WorkerDiedError
from cerulean_async.errors import ClosedError
from cerulean_async.functions.packing.runs import Call, pack_runs
from cerulean_async.functions.plan import gathering
from tests import standins
from tests.functions.kit import gated_from, map_folders, note, once_each, outcomes, pass_gate, pool_on, runs, warned
from tests.kit import cancelling
from tests.kit.shims import Shims, local_tools
from tests.kit.waiting import until
from tests.kit.witness import HeldSubmit


async def warm_pool(cluster, scheduler, **options):
    """A pool that has imported its parts, which it does in a thread. So calls of one turn of the loop stay together."""
    pool = pool_on(cluster, scheduler, **options)
    with pytest.raises(InvalidInputError):
        await pool.run(abs, threading.Lock())
    return pool


def start(pool, function, items):
    return [asyncio.create_task(pool.run(function, item)) for item in items]


async def test_calls_share_one_array_run_side_by_side_and_leave_nothing(cluster, scheduler):
    calls = start(await warm_pool(cluster, scheduler), gated_from(0), range(2))
    await until(lambda: len(runs(cluster)) == 2)
    assert len({job.key for job in await scheduler.list_jobs()}) == 1
    await cluster.open_gate()

    assert await asyncio.gather(*calls) == [0, 2]
    assert (map_folders(cluster), await scheduler.list_jobs()) == ([], [])


@pytest.mark.on("slurm+ssh")
async def test_500_calls_take_a_few_submits(cluster):
    asyncio.get_running_loop().set_debug(False)  # Its tracebacks would take most of the time.
    shims = Shims(cluster)
    shims.restore("sbatch")
    scheduler = shims.connect()
    calls = start(pool_on(cluster, scheduler, max_running=None, **await cluster.parked(scheduler)), abs, range(500))

    await until(scheduler.list_jobs, lambda jobs: len(jobs) == 500, interval=1)

    assert shims.calls("sbatch") <= 5
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    await scheduler.aclose()
    assert all(call.cancelled() for call in calls)
    assert (map_folders(cluster), {job.outcome for job in await scheduler.list_jobs()}) == ([], {Outcome.CANCELLED})


@pytest.mark.on("direct")
async def test_closing_the_scheduler_ends_the_calls_and_their_jobs(cluster, scheduler):
    calls = start(await warm_pool(cluster, scheduler), gated_from(0), range(2))
    await until(lambda: len(runs(cluster)) == 2)

    await scheduler.aclose()

    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert [isinstance(error, ClosedError | WorkerDiedError) for error in errors] == [True, True]
    assert await outcomes(scheduler) == [Outcome.CANCELLED] * 2


@pytest.mark.on("direct")
async def test_missing_python_is_the_error_of_each_call(cluster, scheduler):
    calls = start(await warm_pool(cluster, scheduler, python="python9"), abs, range(2))

    errors = await asyncio.gather(*calls, return_exceptions=True)

    for error, job in zip(errors, await scheduler.list_jobs(), strict=True):
        assert isinstance(error, SetupError)
        assert f"job {job.job_id} could not start `python9`" in str(error)


@pytest.mark.on("direct")
async def test_each_call_has_its_own_ending_and_only_failed_ones_stay_on_record(cluster, scheduler):
    def act(item):
        if isinstance(item, str):
            return ValueError(item)
        tries = note(item)
        if item == 3 or (item == 2 and tries == 1):
            os.kill(os.getpid(), signal.SIGKILL)
        return 1 / item

    calls = start(await warm_pool(cluster, scheduler), act, [threading.Lock(), 1, 0, np.float64(1), 2, 3, "text"])
    unpicklable, fine, raised, unloadable, retried, died, value = await asyncio.gather(*calls, return_exceptions=True)

    assert (fine, retried, value.args, calls[-1].exception()) == (1, 0.5, ("text",), None)
    assert (type(unpicklable), unpicklable.field) == (InvalidInputError, "args[0]")
    assert (type(raised), raised.__cause__.index) == (ZeroDivisionError, 0)
    assert Path(raised.__cause__.log_file).exists()
    assert isinstance(unloadable, SetupError)
    assert "lacks the package 'numpy'" in str(unloadable)
    assert (type(died), died.index) == (WorkerDiedError, 0)
    assert runs(cluster) == {0: 1, 1: 1, 2: 2, 3: 3}
    assert len(await scheduler.list_jobs()) == 5  # Those of `raised`, `unloadable` and `died`.


@pytest.mark.on("direct")
async def test_retry_that_cannot_be_written_to_the_record_fails_only_its_own_call(cluster, monkeypatch):
    def act(item):
        note(item)
        pass_gate(f"gate{item}")
        return item or os.kill(os.getpid(), signal.SIGKILL)

    tools = local_tools(cluster, monkeypatch)
    tools.restore("tee")
    dying, other = start(await warm_pool(cluster, cluster.connect(submit_timeout=2)), act, range(2))
    await until(lambda: len(runs(cluster)) == 2)

    tools.fail("tee", "No space left on device")
    await cluster.open_gate("gate0")
    with pytest.raises(RecordError):
        await dying

    await cluster.open_gate("gate1")
    assert await other == 1


@pytest.mark.on("direct")
async def test_jobs_are_named_after_their_own_functions(cluster, scheduler):
    def other():
        return gated_from(0)(1)

    pool = await warm_pool(cluster, scheduler)
    calls = asyncio.gather(pool.run(gated_from(0), 0), pool.run(other))
    await until(lambda: len(runs(cluster)) == 2)

    assert {job.name for job in await scheduler.list_jobs()} == {"double", "other"}
    await cluster.open_gate()
    assert await calls == [0, 2]


@pytest.mark.on("direct", "slurm+ssh")
@cancelling.both_ways
async def test_call_neither_waits_for_the_others_nor_takes_them_along_when_cancelled(cluster, scheduler, way):
    pool, double = await warm_pool(cluster, scheduler), gated_from(1)
    quick, cancelled, slow = (cancelling.Call(way, pool.run(double, item)) for item in range(3))
    assert await quick.task == 0
    await until(lambda: len(runs(cluster)) == 3)

    await cancelled.cancelled()

    assert [job.outcome for job in await scheduler.list_jobs()] == [Outcome.SUCCEEDED, Outcome.CANCELLED, None]
    await cluster.open_gate()
    assert await slow.task == 4
    assert (runs(cluster), map_folders(cluster)) == (once_each(3), [])
    assert await outcomes(scheduler) == [Outcome.CANCELLED]


@pytest.mark.on("direct")
async def test_call_that_is_cancelled_in_the_upload_gets_no_job(cluster, scheduler, monkeypatch):
    tools = local_tools(cluster, monkeypatch)
    tools.replace("tar", 'until [[ -e $here/go || ! -e $here ]]; do sleep 0.1; done; real "$@"')
    cancelled, kept = start(await warm_pool(cluster, scheduler), note, range(2))
    await until(lambda: tools.calls("tar"))

    cancelled.cancel()
    await asyncio.wait([cancelled])
    (tools.folder / "go").touch()

    assert await kept == 1
    assert (runs(cluster), await scheduler.list_jobs()) == ({1: 1}, [])


@pytest.mark.on("slurm+ssh")
async def test_call_that_is_cancelled_in_the_submit_does_not_run(cluster):
    held = HeldSubmit(cluster, "before")
    scheduler = cluster.connect(prefix=held.prefix)
    cancelled, kept = start(await warm_pool(cluster, scheduler), note, range(2))
    await held.reached()

    cancelled.cancel()
    await until(lambda: any(path.stat().st_size for path in map_folders(cluster)[0].glob("*.out")))
    held.release()

    assert await kept == 1
    await asyncio.wait([cancelled])
    assert (cancelled.cancelled(), runs(cluster), map_folders(cluster)) == (True, {1: 1}, [])


@pytest.mark.on("torque+ssh")
async def test_call_that_is_cancelled_while_the_queue_is_full_does_not_run(cluster, caplog):
    standins.uninstall(server := Path(cluster.folder, "torque"))
    standins.install("torque", server, max_user_queuable=1)
    first, cancelled, last = start(await warm_pool(cluster, cluster.connect()), gated_from(0), range(3))
    await warned(caplog, "takes no more jobs for now")

    cancelled.cancel()
    await asyncio.wait([cancelled])
    await cluster.open_gate()

    assert await asyncio.gather(first, last) == [0, 4]
    assert runs(cluster) == {0: 1, 2: 1}


@pytest.mark.on("slurm+ssh")
async def test_refusal_fails_each_call_and_leaves_nothing(cluster, scheduler):
    calls = start(await warm_pool(cluster, scheduler, queue_name="nowhere"), abs, range(2))

    assert [type(error) for error in await asyncio.gather(*calls, return_exceptions=True)] == [SubmitRefusedError] * 2
    assert map_folders(cluster) == []


@pytest.mark.on("direct")
async def test_calls_for_which_a_batch_has_no_room_get_the_next(cluster, scheduler, monkeypatch):
    def size(data):
        return gated_from(0)(len(data))

    monkeypatch.setattr("cerulean_async.functions.run.call_batches._ROOM", 20_000)
    pool = await warm_pool(cluster, scheduler, python=sys.executable)
    calls = start(pool, size, [os.urandom(100_000 + extra) for extra in range(3)])
    await until(lambda: len(runs(cluster)) == 3)

    assert len(map_folders(cluster)) == len({job.key for job in await scheduler.list_jobs()}) == 2
    await cluster.open_gate()
    assert await asyncio.gather(*calls) == [200_000, 200_002, 200_004]


def test_what_calls_have_in_common_is_packed_once_and_nothing_of_an_unpicklable_one(tmp_path):
    common, secret = os.urandom(100_000), os.urandom(100_000)
    calls = [Call(max, (secret, common, threading.Lock()), {}), *(Call(max, (common, item), {}) for item in range(50))]

    packed = pack_runs(calls, tmp_path, room=2**20)

    content = (tmp_path / "items").read_bytes()
    assert (packed.map.manifest.count, list(packed.errors)) == (51, [0])
    assert (content.count(common), content.count(secret)) == (1, 0)


def test_lone_call_does_not_wait_and_a_stream_of_calls_does_not_wait_for_ever():
    assert gathering.is_lone(now=10, previous_call_at=9)
    assert not gathering.is_lone(now=10, previous_call_at=9.9)
    assert gathering.departure(first_call_at=10, last_call_at=11) == pytest.approx(11.1)
    assert gathering.departure(first_call_at=10, last_call_at=11.95) == 12
