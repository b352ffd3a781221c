"""Today's code picks up the keyed maps that the first release stored, and runs no item twice."""

import asyncio

import pytest

from cerulean_async import InvalidInputError, JobStatus, KeyConflictError, Outcome, RemoteTraceback
from tests.kit.releases import call_in
from tests.kit.waiting import until
from tests.releases import map_program
from tests.releases.map_program import FIRST_GATED, ITEMS, OwnError, Square

pytestmark = pytest.mark.on("direct")  # What a map stores does not depend on the scheduler.


def runs(folder):
    return sorted(map(int, (folder / "ran").read_text().split()))


def check(results):
    errors = {item: result for item, result in enumerate(results) if isinstance(result, Exception)}
    assert {item: type(error) for item, error in errors.items()} == {1: OwnError, 2: InvalidInputError, 8: OwnError}
    assert (str(errors[1]), errors[1].item, errors[8].item, errors[2].field) == ("1 will not do", 1, 8, "item")
    for item, error in errors.items():
        assert isinstance(error.__cause__, RemoteTraceback)
        assert error.__cause__.index == item
        assert "in square" in error.__cause__.traceback
    # Instances of a dataclass are equal only if their class is the very same.
    expected = [errors.get(item, Square(item * item, "direct", Outcome.SUCCEEDED)) for item in ITEMS]
    assert results == expected
    assert results[0].outcome is Outcome.SUCCEEDED


async def test_a_finished_map_gives_its_results_and_keeps_its_key(first_release, cluster, scheduler):
    folder = cluster.folder
    await call_in(first_release, map_program.store_finished, folder)
    jobs = await scheduler.list_jobs()

    check(await map_program.run_map(folder))

    assert (runs(folder), await scheduler.list_jobs()) == (list(ITEMS), jobs)
    pool = map_program.pool_in(folder, scheduler)
    with pytest.raises(KeyConflictError):
        await pool.map(map_program.square, ITEMS[1:], key="squares")
    assert await pool.forget("squares")
    assert list(folder.glob("state/functions/*")) == []


async def test_a_half_done_map_is_finished(first_release, cluster, scheduler):
    folder = cluster.folder
    await call_in(first_release, map_program.store_half_done, folder)
    jobs = await scheduler.list_jobs()
    assert [job.status for job in jobs] == ["DONE", "DONE", "RUNNING", "WAITING", "WAITING"]
    # Today's code must then submit a job of its own, which runs the worker and the function that were stored.
    assert await scheduler.withdraw(jobs[-1].job_id)

    reports = []
    mapping = asyncio.create_task(map_program.run_map(folder, reports.append))
    await until(lambda: mapping.done() or any(report.done >= FIRST_GATED for report in reports))
    assert (await scheduler.get_status(jobs[2].job_id)) is JobStatus.RUNNING
    await cluster.open_gate()

    check(await mapping)
    assert runs(folder) == list(ITEMS)
