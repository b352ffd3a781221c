"""`ClusterExecutor` on real jobs. test_cpython_suite.py and test_executor_programs.py have more."""

import asyncio
import contextlib
import dataclasses
import gc
import itertools
import os
import signal
import sys
import threading
import time
import weakref
from concurrent import futures
from pathlib import Path

import numpy
import pytest

import cerulean_async
from cerulean_async import (
    ClusterExecutor,
    InvalidInputError,
    JobDescription,
    JobStatus,
    Outcome,
    RemoteTraceback,
    SetupError,
    SubmitRefusedError,
    WorkerDiedError,
    blocking,
)
from cerulean_async.blocking.executor import batching
from tests.environments.kit import serving_index
from tests.functions.kit import BARE_PYTHON, gated_from, map_folders, note, once_each, pass_gate, runs
from tests.kit.shims import Shims
from tests.kit.waiting import until

PATIENCE = 120


@pytest.fixture
def executor_on(cluster):
    """Makes executors whose jobs work in the scratch folder. After the test, their jobs are cancelled as by Ctrl-C."""
    made = []

    def make(*, python=BARE_PYTHON, max_running=None, connect_options=(), **fields):
        executor = ClusterExecutor(
            cluster.url,
            connect_options=cluster.options | dict(connect_options),
            python=python,
            max_running=max_running or (8 if cluster.kind == "direct" else None),
            job=JobDescription(working_directory=cluster.folder, **fields),
        )
        made.append(executor)
        return executor

    yield make
    for executor in made:
        executor.__exit__(KeyboardInterrupt, None, None)


def counting_sbatch(cluster):
    shims = Shims(cluster)
    shims.restore("sbatch")
    return shims


def results(submitted):
    return [future.result(PATIENCE) for future in submitted]


def is_collected(reference):
    gc.collect()
    return reference() is None


def test_it_is_exported_twice_and_is_an_executor():
    assert cerulean_async.ClusterExecutor is blocking.ClusterExecutor
    assert issubclass(ClusterExecutor, futures.Executor)
    assert "ClusterExecutor" in cerulean_async.__all__


@pytest.mark.parametrize(
    ("cluster_name", "options", "kind", "words"),
    [
        (4, {}, TypeError, "cluster: expected a URL"),
        ("nowhere", {}, InvalidInputError, "nowhere"),
        ("direct", {"connect_options": ["prefix"]}, TypeError, "connect_options"),
        ("direct", {"connect_options": {"prefx": ""}}, (TypeError, InvalidInputError), "prefx"),
        ("direct", {"max_workers": 4}, TypeError, "max_running"),
        ("direct", {"max_running": 0}, ValueError, "max_running"),
        ("direct", {"retries": 2}, TypeError, "retries"),
        ("direct", {"job": JobDescription(rerunnable=True)}, InvalidInputError, "rerunnable"),
    ],
)
def test_bad_arguments_raise_at_construction(cluster_name, options, kind, words):
    with pytest.raises(kind, match=words):
        ClusterExecutor(cluster_name, **options)


def test_on_every_scheduler_a_call_returns_or_raises_or_is_taken_out_of_the_queue(cluster, executor_on):
    with executor_on(max_running=1) as executor:
        first, failing, unwanted = (
            executor.submit(gated_from(0), 0),
            executor.submit(int, "x"),
            executor.submit(note, 1),
        )
        asyncio.run(until(first.running))
        assert (first.cancel(), unwanted.running(), unwanted.cancel()) == (False, False, True)
        Path(cluster.folder, "gate").touch()
    assert (first.result(0), first.running(), unwanted.cancelled(), runs(cluster)) == (0, False, True, {0: 1})
    assert isinstance(failing.exception(0), ValueError)
    assert isinstance(failing.exception().__cause__, RemoteTraceback)


@pytest.mark.slow
@pytest.mark.on("slurm+ssh")
async def test_200_calls_through_run_in_executor_take_at_most_three_sbatch(cluster, executor_on):
    shims = counting_sbatch(cluster)
    executor = executor_on(connect_options={"prefix": shims.prefix})
    calls = []
    for item in range(200):
        calls.append(asyncio.get_running_loop().run_in_executor(executor, gated_from(200), item))
        if item in (50, 100, 150):  # A loaded machine holds up the thread that submits.
            time.sleep(0.5)
    assert await asyncio.gather(*calls) == list(range(0, 400, 2))
    await asyncio.to_thread(executor.shutdown)
    assert 1 <= shims.calls("sbatch") <= 3
    assert (runs(cluster), map_folders(cluster)) == (once_each(200), [])


@pytest.mark.on("slurm+ssh", max_running=[None, 10])
async def test_200_calls_leave_together_and_a_shutdown_takes_them_out_of_the_queue(
    cluster, scheduler, executor_on, max_running, monkeypatch
):
    if max_running:
        # Held jobs never free their slots, so a call that misses the first batch under load would never leave.
        monkeypatch.setattr(batching, "_WHEN_IDLE", batching._Gathering(quiet=3, longest=PATIENCE))
    shims = counting_sbatch(cluster)
    executor = executor_on(connect_options={"prefix": shims.prefix}, max_running=max_running, hold=True)
    shared = numpy.random.default_rng(0).random(2**17), [str(number) for number in range(10**4)]
    table = os.urandom(2**20)
    submitted = [executor.submit(lambda *args, **kwargs: table, item, shared[0], x=shared[1]) for item in range(200)]
    await until(scheduler.list_jobs, lambda jobs: len(jobs) == 200)
    assert 1 <= shims.calls("sbatch") <= 3
    sent = [path.stat().st_size for folder in map_folders(cluster) for path in folder.iterdir()]
    assert 2 * 2**20 < sum(sent) < 3 * 2**20 * shims.calls("sbatch")

    await asyncio.to_thread(executor.shutdown, cancel_futures=True)
    assert all(future.cancelled() for future in submitted)
    assert futures.wait(submitted, timeout=0).not_done == set()
    assert await scheduler.list_jobs(active=True) == []


@pytest.mark.on("slurm")
def test_scipy_takes_it_as_workers(cluster, executor_on):
    from scipy.optimize import differential_evolution

    def cost(point):
        return float((point[0] - 1) ** 2)

    options = {"bounds": [(-5, 5)], "popsize": 5, "maxiter": 1, "polish": False, "updating": "deferred", "seed": 1}
    shims = counting_sbatch(cluster)
    # SciPy's wrapper of the function needs SciPy on the nodes.
    with executor_on(connect_options={"prefix": shims.prefix}, python=Path(sys.executable)) as executor:
        found = differential_evolution(cost, workers=executor.map, **options)
    expected = differential_evolution(cost, workers=map, **options)
    assert (found.x, found.fun, found.nfev) == (expected.x, expected.fun, 10)
    assert shims.calls("sbatch") < found.nfev


@pytest.mark.on("direct")
def test_a_failure_stays_with_its_own_call_which_is_not_run_again(cluster, executor_on):
    class NeedsPackage:
        def __reduce__(self):
            return __import__, ("no_such_package",)

    def die():
        note(0)
        os.kill(os.getpid(), signal.SIGKILL)

    with executor_on() as executor:
        dead = executor.submit(die)
        bad_argument = executor.submit(dict, a=1, lock=threading.Lock())
        bad_result = executor.submit(threading.Lock)
        unloadable = executor.submit(id, NeedsPackage())
        no_function = executor.submit(4)
        good = executor.submit(note, 1)
    assert isinstance(dead.exception(0), WorkerDiedError)
    assert "kwargs['lock'] cannot be pickled" in bad_argument.exception(0).__notes__[0]
    assert "cannot pickle" in str(bad_result.exception(0))
    assert unloadable.exception(0).name == "no_such_package"
    assert isinstance(no_function.exception(0), TypeError)
    assert (good.result(0), runs(cluster)) == (1, once_each(2))


@pytest.mark.on("direct")
def test_calls_are_captured_at_their_submit_and_results_are_of_our_classes(executor_on):
    @dataclasses.dataclass
    class Point:
        x: float

    async def later(value):
        return value

    values, array, scale = [], numpy.asfortranarray(numpy.zeros((200, 100))), 0
    with executor_on(python=None) as executor:
        submitted = []
        for scale in (1, 2):
            values.append(scale)
            array[0, 1] = scale
            submitted.append(
                executor.submit(lambda a, b, c: (a, a is b[0], c[0, 1], Point(scale)), values, [values], array)  # noqa: B023
            )
        values.clear()
        awaited = executor.submit(later, 1), executor.map(later, [Point(2), 3], chunksize=2)
    assert results(submitted) == [([1], True, 1, Point(1)), ([1, 2], True, 2, Point(2))]
    assert (awaited[0].result(0), list(awaited[1])) == (1, [Point(2), 3])


@pytest.mark.on("direct")
async def test_a_quick_result_passes_a_slow_call_and_is_not_kept_alive(cluster, executor_on):
    executor = executor_on()
    slow, quick = executor.submit(pass_gate), executor.submit(set, "a")
    assert next(futures.as_completed([slow, quick], PATIENCE)) is quick
    result = weakref.ref(quick.result())
    del quick
    await until(lambda: is_collected(result), timeout=20)
    assert not slow.done()


@pytest.mark.on("direct", "slurm+ssh")
async def test_max_running_holds_across_batches(cluster, scheduler, executor_on):
    def crowd(gate):
        (mine := Path(f"{os.getpid()}.here")).touch()
        pass_gate(gate)
        count = len(list(Path().glob("*.here")))
        mine.unlink()
        return count

    executor = executor_on(max_running=2)
    first = executor.submit(crowd, "first")
    await until(lambda: cluster.exists("first.reached"))
    others = [executor.submit(crowd, "others") for _ in range(4)]
    await until(lambda: cluster.exists("others.reached"))
    jobs = await until(scheduler.list_jobs, lambda jobs: sum(job.status is JobStatus.RUNNING for job in jobs) >= 2)
    assert len(jobs) == 3  # One slot of two was free, so half of the calls have left.
    await cluster.open_gate("others")
    assert await asyncio.to_thread(results, others) == [2] * 4
    await cluster.open_gate("first")
    assert first.result(PATIENCE) == 1


@pytest.mark.on("direct")
def test_cancel_is_true_only_of_calls_that_never_run(cluster, executor_on):
    """The cancels race the submit and the start of the jobs."""
    with executor_on(max_running=3) as executor:
        submitted = [executor.submit(note, item) for item in range(16)]
        answers = {0: submitted[0].cancel()}
        submitted[1].result(PATIENCE)
        with futures.ThreadPoolExecutor(7) as threads:
            answers.update(zip(range(2, 16, 2), threads.map(lambda f: f.cancel(), submitted[2::2]), strict=True))
    assert answers == {item: submitted[item].cancelled() for item in answers}
    assert runs(cluster) == {item: 1 for item in range(16) if not answers.get(item)}
    assert all(future.cancelled() or future.result(0) == 1 for future in submitted)


@pytest.mark.on("direct")
async def test_a_cancelled_await_and_an_abandoned_map_withdraw_their_jobs(cluster, scheduler, executor_on):
    executor = executor_on(max_running=1)
    executor.submit(pass_gate)
    awaited = asyncio.get_running_loop().run_in_executor(executor, note, 0)
    mapped = executor.map(note, [1, 2], timeout=0)
    await until(scheduler.list_jobs, lambda jobs: len(jobs) == 4)
    awaited.cancel()
    with pytest.raises(TimeoutError):
        next(mapped)
    await until(scheduler.list_jobs, lambda jobs: [job.outcome for job in jobs[1:]] == [Outcome.CANCELLED] * 3)
    await cluster.open_gate()
    await asyncio.to_thread(executor.shutdown)
    assert runs(cluster) == {}


@pytest.mark.on("direct")
def test_map_reads_only_buffersize_ahead_and_takes_another_map(executor_on):
    numbers = itertools.count()
    with executor_on() as executor:
        with contextlib.closing(executor.map(abs, numbers, chunksize=2, buffersize=2)) as endless:
            assert (next(endless), next(endless), next(numbers)) == (0, 1, 6)
        assert list(executor.map(str, executor.map(abs, [-1, -2]))) == ["1", "2"]
        assert list(executor.map(abs, [])) == []
        with pytest.raises(ValueError, match="buffersize"):
            executor.map(abs, [], buffersize=0)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.map(abs, [])


@pytest.mark.on("direct")
def test_callbacks_may_block_and_submit_and_shut_down(cluster, executor_on):
    executor = executor_on()
    answer = futures.Future()

    def go_on(future):
        value = executor.submit(abs, -2).result(PATIENCE)
        executor.shutdown()
        answer.set_result(value)

    executor.submit(pass_gate).add_done_callback(go_on)
    Path(cluster.folder, "gate").touch()
    assert answer.result(PATIENCE) == 2


@pytest.mark.on("direct+ssh")
async def test_a_dropped_executor_finishes_its_calls_and_closes_its_connection(cluster):
    executor = ClusterExecutor(cluster.url, connect_options=cluster.options, python=BARE_PYTHON)
    future, scheduler, dropped = executor.submit(abs, -1), weakref.ref(executor._scheduler), weakref.ref(executor)
    del executor
    assert dropped() is None
    assert await asyncio.wrap_future(future) == 1
    del future
    await until(lambda: is_collected(scheduler), timeout=30)


@pytest.mark.on("slurm+ssh")
def test_a_failed_batch_fails_its_futures_and_the_executor_goes_on(cluster, executor_on):
    shims = Shims(cluster)
    shims.fail("sbatch", "sbatch: error: Batch job submission failed: Invalid account or account/partition")
    with executor_on(connect_options={"prefix": shims.prefix}) as executor:
        refused = [executor.submit(abs, item) for item in range(2)]
        assert [type(future.exception(PATIENCE)) for future in refused] == [SubmitRefusedError] * 2
        shims.restore("sbatch")
        assert executor.submit(abs, -1).result(PATIENCE) == 1
    with executor_on(python="/no/such/python") as executor:
        assert isinstance(executor.submit(abs, 1).exception(PATIENCE), SetupError)


def test_a_failed_connect_reaches_the_futures(tmp_path):
    (config := tmp_path / "config").write_text("ProxyCommand false\n")
    options = {"ssh_config": config, "submit_timeout": 1}
    with ClusterExecutor("slurm+ssh://localhost", connect_options=options) as executor:
        submitted = [executor.submit(abs, item) for item in range(2)]
    assert all(isinstance(future.exception(0), ConnectionError) for future in submitted)


@pytest.mark.on("direct")
def test_requirements_are_built_first_and_a_failed_build_reaches_the_futures(cluster, tmp_path):
    with serving_index(tmp_path / "index") as index:
        index.add("apple", "1.5")
        options = {"connect_options": cluster.options, "job": JobDescription(setup=index.setup)}
        with ClusterExecutor(cluster.url, requirements=["apple==1.5"], **options) as executor:
            assert executor.submit(lambda: __import__("apple").VERSION).result(PATIENCE) == "1.5"
        with ClusterExecutor(cluster.url, requirements=["apple==1.5"], python="/no/python", **options) as executor:
            assert isinstance(executor.submit(abs, 1).exception(PATIENCE), SetupError)
