"""What `list_jobs`, `queues` and `watch` cost, and what they do when the scheduler's answers fail."""

import asyncio
import contextlib

import pytest

from cerulean_async import JobStatus, Outcome, SchedulerUnavailableError
from cerulean_async.schedulers.engine.connection import Connection
from tests.kit.shims import LISTING, Shims
from tests.kit.waiting import until
from tests.kit.watching import start_gated


@pytest.fixture
def trips(monkeypatch):
    """Each round trip of the engine, as a pair of its kind and the replies."""
    made = []

    def noting(kind):
        real = getattr(Connection, kind)

        async def ask(self, *arguments, **options):
            trip = await real(self, *arguments, **options)
            made.append((kind, trip.replies))
            return trip

        return ask

    for kind in ("ask_files", "ask_scheduler"):
        monkeypatch.setattr(Connection, kind, noting(kind))
    return made


@pytest.mark.on("direct")
async def test_active_jobs_cost_the_same_however_many_have_ended(cluster, scheduler, trips):
    running = await start_gated(cluster, scheduler)

    async def files_read(**options):
        trips.clear()
        jobs = await scheduler.list_jobs(**options)
        replies = [reply for kind, each in trips if kind == "ask_files" for reply in each]
        # The lines of a file come behind a space, and any other line names a file or a folder.
        return len(jobs), sum(not line.startswith(" ") for reply in replies for line in reply.stdout.splitlines())

    before = await files_read(active=True)
    await asyncio.gather(*(scheduler.run(cluster.job("true")) for _ in range(30)))

    assert await files_read(active=True) == before
    assert [info.job_id for info in await scheduler.list_jobs(active=True)] == [running]
    count, files = await files_read()
    assert count == 31
    assert files > 20 * before[1] > 0


@pytest.mark.on("direct")
async def test_a_job_that_a_check_has_missed_is_still_active(cluster):
    shims = Shims(cluster)
    job_id = await start_gated(cluster, cluster.connect())
    shims.replace("ps", 'real "$@" | grep -v /jobs/')
    assert await shims.connect().get_status(job_id) is JobStatus.RUNNING

    (info,) = await shims.connect().list_jobs(active=True)

    assert (info.job_id, info.status) == (job_id, JobStatus.RUNNING)
    assert "not in the queue" in info.reason


async def test_a_listing_that_fails_or_is_cut_gives_no_short_list(cluster):
    shims, name = Shims(cluster), LISTING[cluster.kind]
    scheduler = shims.connect()
    await scheduler.submit(cluster.job("true", **await cluster.parked(scheduler)))

    for fault in (shims.fail, shims.half):
        fault(name)
        for options in ({"active": True}, {"foreign": True}):
            with pytest.raises(SchedulerUnavailableError):
                await scheduler.list_jobs(**options)


@pytest.mark.on("torque")
async def test_a_row_that_cannot_be_read_fails_only_the_lists_that_it_belongs_in(cluster):
    shims = Shims(cluster)
    scheduler = shims.connect()
    job_id = await scheduler.submit(cluster.job("true", name="ours", **await cluster.parked(scheduler)))
    await cluster.shell("echo true | qsub -h -N theirs")

    shims.replace("qstat", "real \"$@\" | sed 's/>theirs</>a \\& b</'")
    assert [info.job_id for info in await scheduler.list_jobs(active=True)] == [job_id]
    with pytest.raises(SchedulerUnavailableError, match="cannot be read"):
        await scheduler.list_jobs(active=True, foreign=True)

    shims.replace("qstat", "real \"$@\" | sed 's/>ours</>a \\& b</'")
    with pytest.raises(SchedulerUnavailableError, match="cannot be read"):
        await scheduler.list_jobs(active=True)


@pytest.mark.on("slurm+ssh")
async def test_calls_of_queues_share_one_round_trip(scheduler, trips):
    await scheduler.describe()
    trips.clear()

    answers = await asyncio.gather(*(scheduler.queues() for _ in range(100)))

    assert len(trips) == 1
    answers.pop().clear()
    assert {len(answer) for answer in answers} == {3}


@pytest.mark.on("slurm+ssh")
async def test_1000_watchers_share_their_queries_and_see_a_requeue_after_an_outage(cluster):
    asyncio.get_running_loop().set_debug(False)
    shims = Shims(cluster)
    shims.restore("squeue")
    job_id = await start_gated(cluster, cluster.connect(), rerunnable=True)
    scheduler = shims.connect()

    async with contextlib.AsyncExitStack() as stack:
        watchers = [await stack.enter_async_context(contextlib.aclosing(scheduler.watch(job_id))) for _ in range(1000)]
        assert {info.status for info in await asyncio.gather(*map(anext, watchers))} == {JobStatus.RUNNING}
        assert shims.calls("squeue") == 1

        shims.fail("squeue")
        await cluster.shell("scontrol requeuehold", job_id)
        await shims.more_calls("squeue", 2)
        shims.restore("squeue")
        await until(lambda: anext(watchers[0]), lambda info: info.status is JobStatus.WAITING)
        await scheduler.cancel(job_id)

        for watcher in watchers[1:]:
            *earlier, last = [info async for info in watcher]
            assert JobStatus.WAITING in {info.status for info in earlier}
            assert last.outcome is Outcome.CANCELLED


@pytest.mark.on("slurm+ssh")
async def test_a_scripts_array_is_listed_and_found_under_its_own_indices(scheduler, tmp_path):
    script = tmp_path / "array.sh"
    script.write_text("#!/bin/bash\n#SBATCH --hold --array=3-9:3 --output=/dev/null\ntrue\n")
    job_ids = await scheduler.submit_script(script, key="k")

    assert [job_id.partition("_")[2] for job_id in job_ids] == ["3", "6", "9"]
    assert [info.job_id for info in await scheduler.list_jobs(active=True)] == job_ids
    assert (await scheduler.find("k")).job_id == job_ids[0]
    listed = {info.job_id: info.key for info in await scheduler.list_jobs(active=True, foreign=True)}
    assert [listed[job_id] for job_id in job_ids] == ["k"] * 3
