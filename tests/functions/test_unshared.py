"""Maps on HTCondor without shared files."""

import os
import signal
import time
from pathlib import Path

import pytest

from cerulean_async import Outcome, WorkerDiedError
from tests.functions.kit import map_folders, pool_on
from tests.kit.clusters import UNSHARED

pytestmark = pytest.mark.on(UNSHARED)


async def test_a_map_reads_its_inputs_and_what_it_prints_spoils_no_result(cluster):
    def scale(item):
        print("working on", item)
        factor = int(Path("data/factor").read_text())
        return bytes(3_000_000) if item == 5 else item * factor

    await cluster.shell("mkdir data; echo 3 >data/factor")
    pool = pool_on(cluster, input_files=["data/factor"], setup="echo from setup")

    assert await pool.map(scale, range(6), chunk_size=2, key="k") == [0, 3, 6, 9, 12, bytes(3_000_000)]
    assert await pool.run(os.path.exists, str(cluster.folder)) is False
    assert await pool.map(scale, range(6), chunk_size=2, key="k") == [0, 3, 6, 9, 12, bytes(3_000_000)]
    assert await pool.forget("k")
    assert map_folders(cluster) == []


async def test_the_results_of_a_job_that_is_killed_are_kept_and_the_item_at_fault_is_named(cluster):
    def work(item):
        if item == 1:
            os.kill(os.getpid(), signal.SIGSEGV)
        time.sleep(600 if item == 3 else 0)
        return item

    pool = pool_on(cluster, time_reserved=10)
    results = await pool.map(work, range(5), chunk_size=5, retries=0, return_exceptions=True)

    assert [type(each) for each in results] == [int, WorkerDiedError, int, WorkerDiedError, int]
    assert "Segmentation fault" in str(results[1])
    assert results[3].info.outcome is Outcome.TIMEOUT
