"""Results and exceptions, on the real daemons with a bare Python."""

import asyncio
import contextlib
import functools
import io
import os
import stat
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import pytest

from cerulean_async import (
    DirectScheduler,
    FunctionPool,
    LocalTerminal,
    MapProgress,
    Outcome,
    RemoteError,
    RemoteTraceback,
)
from tests.functions.kit import (
    BARE_PYTHON,
    gated_from,
    note,
    once_each,
    outcomes,
    pass_gate,
    pool_on,
    runs,
    working_files,
)
from tests.kit.cancelling import Call
from tests.kit.waiting import until


class Refusal(Exception):
    def __init__(self, code, *, why):
        super().__init__(f"refused with {code}: {why}")
        self.code = code


def fail_on_one(item):
    note(item)
    print("working on", item)
    if item == 1:
        raise Refusal(7, why="it is odd")
    return item


async def test_results_come_in_order_from_one_array_and_nothing_is_left(cluster, scheduler):
    pool, offset = pool_on(cluster, scheduler), 100

    mapped, called = await asyncio.gather(
        pool.map(lambda item: (item + offset, os.environ["CERULEAN_ARRAY_INDEX"]), iter(range(7)), chunk_size=3),
        pool.run(functools.partial(int, base=2), "101"),
    )

    assert mapped == [(item + 100, str(item // 3)) for item in range(7)]
    assert called == 5
    assert list(Path(cluster.folder, "state/functions").iterdir()) == []
    assert await scheduler.list_jobs() == []


async def test_exception_has_its_type_and_origin_and_spares_the_other_items(cluster, scheduler):
    first, error, last = await pool_on(cluster, scheduler).map(
        fail_on_one, range(3), chunk_size=3, return_exceptions=True
    )

    assert (first, last) == (0, 2)
    assert (type(error), error.code, str(error)) == (Refusal, 7, "refused with 7: it is odd")
    origin, (job,) = error.__cause__, await scheduler.list_jobs()
    assert isinstance(origin, RemoteTraceback)
    assert (origin.index, origin.job_id, origin.log_file) == (1, job.job_id, job.stdout_file)
    assert origin.host in (*job.nodes, os.uname().nodename)
    assert 'in fail_on_one\n    raise Refusal(7, why="it is odd")' in "".join(traceback.format_exception(error))
    assert "working on 1" in await cluster.read(origin.log_file)
    assert runs(cluster) == once_each(3)


@pytest.mark.on("direct")
async def test_first_failure_cancels_the_rest_and_keeps_private_files(cluster, scheduler):
    def fail_or_wait(item):
        if item == 1:
            raise KeyError(item)
        pass_gate()

    with pytest.raises(KeyError) as raised:
        await pool_on(cluster, scheduler).map(fail_or_wait, range(1, 5), chunk_size=2)

    assert await outcomes(scheduler) == [Outcome.CANCELLED] * 2
    folder = Path(raised.value.__cause__.log_file).parent
    assert {"function", "items", "0-0.log"} <= set(working_files(cluster))
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder.parent)] == [0o700] * 2


@pytest.mark.on("slurm+ssh", "direct+ssh")
async def test_cancelling_the_call_cancels_the_jobs(cluster, scheduler):
    """A scope is the harder way to be cancelled. test_cleanup.py tries both ways, on one scheduler."""
    mapping = Call("scope", pool_on(cluster, scheduler).map(gated_from(0), range(2)))
    await until(lambda: len(runs(cluster)) == 2)

    await mapping.cancelled()

    assert await outcomes(scheduler) == [Outcome.CANCELLED] * 2
    assert working_files(cluster) == []


@pytest.mark.on("direct+openssh")
async def test_unordered_results_and_progress_come_while_a_chunk_is_still_at_work(cluster):
    reports = []
    results = pool_on(cluster).map_unordered(gated_from(2), [0, 2, 1], chunk_size=2, progress=reports.append)

    async with contextlib.aclosing(results):
        assert {await anext(results), await anext(results)} == {0, 2}
        assert reports[-1] == MapProgress(done=2, failed=0, total=3)
        await cluster.open_gate()
        assert [result async for result in results] == [4]

    assert (reports[0].done, reports[-1].done) == (0, 3)


@pytest.mark.on("direct")
async def test_leaving_an_unordered_map_cancels_its_jobs(cluster, scheduler):
    results = pool_on(cluster, scheduler).map_unordered(gated_from(1), range(2), chunk_size=2)
    async with contextlib.aclosing(results):
        assert await anext(results) == 0

    assert await outcomes(scheduler) == [Outcome.CANCELLED]


@pytest.mark.on("direct")
async def test_awkward_exceptions_and_results_stay_readable(cluster):
    def misbehave(how):
        if how == "holds a lock":
            error = Refusal(3, why="locked")
            error.lock = threading.Lock()
            raise error
        if how == "lock in args":
            raise ValueError(threading.Lock())
        if how == "class of the node":
            exec("class Foreign(Exception): pass", vars(module := type(sys)("only_on_the_node")))
            sys.modules[module.__name__] = module
            raise module.Foreign("from afar")
        if how == "exits":
            sys.exit(4)
        if how == "stops":
            return next(iter(()))
        if how == "opens":
            return open("/no/such/file")
        return threading.Lock()

    ways = ["holds a lock", "lock in args", "class of the node", "exits", "stops", "opens", "returns a lock"]
    errors = await pool_on(cluster).map(misbehave, ways, chunk_size=7, return_exceptions=True)

    kinds = [Refusal, ValueError, RemoteError, RemoteError, RemoteError, FileNotFoundError, TypeError]
    assert list(map(type, errors)) == kinds
    assert (errors[0].code, str(errors[0])) == (3, "refused with 3: locked")
    assert "_thread.lock" in str(errors[1])
    assert [str(error) for error in errors[2:5]] == ["Foreign: from afar", "SystemExit: 4", "StopIteration"]
    assert errors[5].filename == "/no/such/file"
    assert errors[6].__notes__ == ["The function returned a lock, which cannot be pickled."]
    assert [error.__cause__.index for error in errors] == list(range(7))


@pytest.mark.on("direct")
async def test_children_that_the_function_forks_neither_answer_nor_take_items(cluster):
    class Dataset:
        """It can be iterated, but has no `__iter__`."""

        def __getitem__(self, position):
            return range(3)[position]

    def fork(item):
        note(item)
        if child := os.fork():
            return os.waitpid(child, 0)[1]
        return sys.exit() if item else "from the child"

    assert await pool_on(cluster).map(fork, Dataset(), chunk_size=3) == [0, 0, 0]
    assert runs(cluster) == once_each(3)


@pytest.mark.on("slurm+ssh")
async def test_job_carries_resources_setup_and_environment(cluster):
    pool = pool_on(
        cluster,
        python="$CHOSEN",
        setup=f"CHOSEN={BARE_PYTHON}; set -eu",
        environment={"GREETING": "a 'b' $c"},
        queue_name="short",
        memory="150M",
        time_reserved=60,
        include_nodes=["n2"],
    )

    async def look(*names, function):
        return [os.environ[name] for name in (*names, function)]

    seen = await pool.run(look, "SLURM_JOB_PARTITION", "SLURM_MEM_PER_NODE", "SLURMD_NODENAME", function="GREETING")
    assert seen == ["short", "150", "n2", "a 'b' $c"]


@pytest.mark.on("direct")
async def test_100_000_items_come_back_in_order_from_a_few_jobs(cluster):
    def tag(item):
        return item, os.environ["CERULEAN_JOB_ID"]

    results = await pool_on(cluster, max_running=1).map(tag, range(100_000))

    assert [item for item, _ in results] == list(range(100_000))
    assert len({job for _, job in results}) == 4


async def test_pool_on_a_laptop_uses_this_interpreter_and_no_more_jobs_than_cores(folder, monkeypatch):
    cores, screen = len(os.sched_getaffinity(0)), io.StringIO()
    monkeypatch.setattr(sys, "stderr", screen)

    def crowd(item):
        (mine := folder / f"{item}.busy").touch()
        threading.Event().wait(0.3)  # Long enough for jobs that were let in together to meet.
        count = len(list(folder.glob("*.busy")))
        mine.unlink()
        return count, sys.executable

    async with LocalTerminal() as terminal, DirectScheduler(terminal, state_directory=folder / "a b'$c") as scheduler:
        pool = FunctionPool(scheduler)
        seen = await pool.map(crowd, range(cores + 2), progress=True)
        seen += await asyncio.gather(*(pool.run(crowd, item) for item in range(cores + 2)))

    assert max(count for count, _ in seen) <= cores
    assert {python for _, python in seen} == {sys.executable}
    assert "crowd" in screen.getvalue()
    assert f"{cores + 2}/{cores + 2}" in screen.getvalue()


def test_importing_the_pool_loads_no_heavy_dependency():
    check = "import sys; from cerulean_async import FunctionPool; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout.split()

    assert "cerulean_async.functions.pool" in loaded
    assert {"cloudpickle", "rich", "click", "yaml"}.isdisjoint(loaded)
