"""On NFS, a write to a full disk seems to work, and fails only when the file is closed."""

import pytest

from cerulean_async import Outcome, RecordError
from cerulean_async.schedulers.dialects.slurm.dialect import Slurm
from cerulean_async.schedulers.engine.submit.job_script import job_script
from tests.kit.site import HOMES
from tests.kit.watching import left_the_queue

HOLD = {"extra_scheduler_options": "--hold"}


@pytest.fixture
async def full(site):
    """A cluster whose state directory is on a small export, and a function that leaves so many pages of that free."""
    async with site.small_export() as disk, site.open_cluster(HOMES["home"]) as cluster:
        cluster.options["state_directory"] = f"{disk}/state"

        async def leave(pages):
            filler = disk.replace("/run/", "/home/") + "/filler"
            fill = f"cat /dev/zero 2>/dev/null >{filler}; truncate -s -{4096 * pages} {filler}"
            await site.run("root@server", fill)

        yield cluster, leave


async def test_submit_that_runs_out_of_room_at_any_point_leaves_its_key_usable(full):
    cluster, leave = full
    scheduler, errors = cluster.connect(), []
    least = len(job_script(Slurm())) // 4096  # So many pages all go to job.sh.
    for pages in (0, *range(least, least + 7)):
        job, key, job_id = cluster.job("true", name=f"job{pages}", **HOLD), f"key{pages}", None
        await leave(pages)
        try:
            job_id = await scheduler.submit(job, key=key)
        except RecordError as error:
            errors.append(str(error))
        await leave(30)

        again = await scheduler.submit(job, key=key)

        assert job_id in (None, again)
        queued = await cluster.shell(f"squeue -h -n {job.name} -o '%i %Z' | grep {cluster.options['state_directory']}")
        assert queued.split()[::2] == [again]
        await scheduler.cancel(again)
        await left_the_queue(cluster, again)
        assert await scheduler.forget(again)

    assert 4 <= len(errors) < 8
    assert all("No space left on device" in error for error in errors), errors


async def test_job_whose_start_cannot_be_written_does_not_run_and_says_so(full):
    cluster, leave = full
    scheduler = cluster.connect(grace_period=10)
    job_id = await scheduler.submit(cluster.job("touch ran", **HOLD))
    await leave(0)
    await cluster.shell("scontrol release", job_id)

    info = await scheduler.wait(job_id, timeout=90)

    assert (info.outcome, await cluster.shell("ls")) == (Outcome.START_FAILURE, "")
    assert "state_directory" in info.reason


async def test_waiter_on_a_host_that_cannot_write_notes_still_gets_the_ending(full):
    cluster, leave = full
    job_id = await cluster.connect().submit(cluster.job("true", **HOLD))
    await leave(0)
    other = cluster.connect("slurm+ssh://login2")

    await other.cancel(job_id)

    assert (await other.wait(job_id, timeout=90)).outcome is Outcome.CANCELLED
    assert await other.forget(job_id)
