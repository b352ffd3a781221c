"""Workers that really die, and nodes that fail. test_retries.py has the rules for what follows."""

import asyncio
import ctypes
import os
import signal
from pathlib import Path

import pytest

from cerulean_async import Outcome, WorkerDiedError
from tests.functions.kit import gated_from, note, once_each, pass_gate, pool_on, runs
from tests.kit.private import private_cluster
from tests.kit.waiting import until


def die_once_on_one(item):
    if note(item) == 1 and item == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return item


def hang_once_on_one(item):
    if note(item) == 1 and item == 1:
        pass_gate()
    return item


def crash_on_one(item):
    note(item)
    return ctypes.string_at(0) if item == 1 else item


async def test_dead_worker_is_retried_for_its_unfinished_items_only(cluster, scheduler):
    """HTCondor and Grid Engine have one node here, so the retry has to come back to it."""
    assert await pool_on(cluster, scheduler).map(die_once_on_one, range(3), chunk_size=3) == [0, 1, 2]

    assert runs(cluster) == {0: 1, 1: 2, 2: 1}
    assert await scheduler.list_jobs() == []


@pytest.mark.on("direct")
async def test_item_that_always_kills_its_worker_fails_alone(cluster):
    results = await pool_on(cluster).map(crash_on_one, range(5), chunk_size=5, return_exceptions=True)

    error = results.pop(1)
    assert results == [0, 2, 3, 4]
    assert isinstance(error, WorkerDiedError)
    assert (error.index, error.info.exit_code) == (1, 128 + signal.SIGSEGV)
    assert "SIGSEGV" in str(error)
    assert "in crash_on_one" in str(error)
    assert runs(cluster) == once_each(5) | {1: 3}


@pytest.mark.on("slurm+ssh")
async def test_retry_avoids_the_node_that_fails_every_job(cluster):
    spoil_first_node = "[[ -e bad ]] || echo $SLURMD_NODENAME >bad; [[ $(<bad) != $SLURMD_NODENAME ]]"
    pool = pool_on(cluster, setup=spoil_first_node)

    nodes = await pool.map(lambda _: os.environ["SLURMD_NODENAME"], range(2), chunk_size=2, retries=1)

    assert {*nodes, (await cluster.read("bad")).strip()} == {"n1", "n2"}


@pytest.mark.on("slurm+ssh")
async def test_item_that_runs_out_of_memory_is_named_with_the_outcome(cluster):
    with pytest.raises(WorkerDiedError, match=r"item 1 .*OUT_OF_MEMORY") as raised:
        await pool_on(cluster, memory="60M").map(lambda size: len(b"x" * size), [1, 2**29], chunk_size=2, retries=0)

    assert raised.value.info.outcome is Outcome.OUT_OF_MEMORY


async def test_chunk_whose_node_is_lost_goes_on_on_another():
    async with private_cluster("slurm") as (cluster, daemons):
        mapping = asyncio.create_task(pool_on(cluster).map(hang_once_on_one, range(3), chunk_size=3, retries=1))
        await until(Path(cluster.folder, "gate.reached").exists)
        (node,) = (await cluster.shell("squeue -ho %N")).split()

        await daemons.admin(f"scontrol update nodename={node} state=down reason=test")

        assert await mapping == [0, 1, 2]
        assert runs(cluster) == {0: 1, 1: 2, 2: 1}


@pytest.mark.on("direct")
async def test_worker_that_exits_with_zero_is_no_success(cluster):
    with pytest.raises(WorkerDiedError, match="exited with 0 before it had finished"):
        await pool_on(cluster).map(os._exit, [0], retries=0)


@pytest.mark.on("direct")
async def test_failing_setup_is_reported_in_its_own_words(cluster):
    with pytest.raises(WorkerDiedError, match=r"START_FAILURE.*no such module") as raised:
        await pool_on(cluster, setup="echo no such module >&2; false").map(abs, [1], retries=1)

    assert "last of 2 tries" in str(raised.value)


@pytest.mark.on("direct")
async def test_job_that_somebody_cancels_is_not_retried(cluster, scheduler):
    mapping = asyncio.create_task(
        pool_on(cluster, scheduler).map(gated_from(1), range(3), chunk_size=3, return_exceptions=True)
    )
    await until(Path(cluster.folder, "gate.reached").exists)

    await cluster.connect().cancel((await scheduler.list_jobs())[0].job_id)

    first, *errors = await mapping
    assert first == 0
    assert [(error.index, error.info.outcome) for error in errors] == [(1, Outcome.CANCELLED), (2, Outcome.CANCELLED)]
    assert runs(cluster) == once_each(2)
