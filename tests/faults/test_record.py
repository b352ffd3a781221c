"""A state directory that is out of the nodes' sight, full, read-only or gone gives a clear error or the true answer."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from cerulean_async import JobStatus, Outcome, RecordError
from tests.kit.disks import small_disk
from tests.kit.private import private_cluster
from tests.kit.shims import LISTING, Shims
from tests.kit.waiting import until
from tests.kit.watching import RELEASE, in_background, left_the_queue, record_folder, start_gated, starts
from tests.kit.witness import BATCH_SYSTEMS, runs, witness

PAGE = os.sysconf("SC_PAGE_SIZE")


class Disk:
    """A small file system that a test fills or makes read-only."""

    def __init__(self, path):
        self.path = path

    def fill(self, spare_pages=0):
        (self.path / "filler").write_bytes(b"")
        (self.path / "filler").write_bytes(bytes(shutil.disk_usage(self.path).free - spare_pages * PAGE))

    def make_room(self):
        (self.path / "filler").unlink()

    def protect(self):
        """Make all files read-only. Unlike a remount, this works while jobs have files open."""
        subprocess.run(["chmod", "-R", "a-w", self.path], check=True)


@pytest.fixture
def disk(cluster):
    """The state directory, on a small file system of its own."""
    path = Path(cluster.options["state_directory"])
    with small_disk(path):
        yield Disk(path)


@pytest.mark.on("slurm+ssh", "gridengine+ssh", "torque+ssh")
async def test_job_on_a_node_that_cannot_see_the_state_directory_says_so(cluster, scheduler):
    job_id = await scheduler.submit(cluster.job("echo ran >>ran", **await cluster.parked(scheduler)))

    await cluster.shell(f"mv state hidden; {RELEASE[cluster.kind]} {job_id}")
    await left_the_queue(cluster, job_id)
    await cluster.shell("mv hidden state")

    info = await scheduler.wait(job_id)
    assert (info.outcome, info.exit_code, runs(cluster)) == (Outcome.START_FAILURE, None, {})
    assert "state_directory" in info.reason


@pytest.mark.parametrize("domain", ["testbed", "elsewhere"], ids=["said to be shared", "known not to be"])
async def test_condor_pool_without_a_shared_file_system_says_so(folder, domain):
    config = (
        f"MOUNT_UNDER_SCRATCH = {folder}\nSTARTD.FILESYSTEM_DOMAIN = {domain}\nSTARTER.FILESYSTEM_DOMAIN = {domain}"
    )
    async with private_cluster("condor", EXTRA_CONFIG=config) as (cluster, _):
        scheduler = cluster.connect(state_directory=folder / "state")

        info = await scheduler.wait(await scheduler.submit(witness(cluster, "ran")), timeout=90)

        assert (info.outcome, info.exit_code, runs(cluster)) == (Outcome.START_FAILURE, None, {})
        assert "state_directory" in info.reason


@pytest.mark.on("direct+ssh", "slurm+ssh", fault=["full", "read-only"])
async def test_submit_that_cannot_write_its_record_makes_no_job(cluster, scheduler, disk, fault):
    if fault == "full":
        disk.fill()
    else:
        subprocess.run(["mount", "-o", "remount,ro", disk.path], check=True)

    with pytest.raises(RecordError, match=f"{disk.path}.*({'No space' if fault == 'full' else 'Read-only'})"):
        await scheduler.submit(witness(cluster, "first"), key="k")

    subprocess.run(["mount", "-o", "remount,rw,size=2m", disk.path], check=True)
    await scheduler.run(witness(cluster, "second"), key="k")
    assert runs(cluster) == {"second": 1}


@pytest.mark.on("direct+ssh", "torque+ssh")
async def test_disk_that_fills_at_any_point_of_a_submit_gives_an_error_or_the_truth(cluster, disk):
    scheduler, outcomes = cluster.connect(grace_period=1), []
    while Outcome.SUCCEEDED not in outcomes:
        name = f"job{len(outcomes)}"
        disk.fill(spare_pages=len(outcomes))
        outcomes.append(None)
        with contextlib.suppress(RecordError):
            job_id = await scheduler.submit(witness(cluster, name))
            await left_the_queue(cluster, job_id)
            info = await scheduler.wait(job_id, timeout=60)
            outcomes[-1] = info.outcome
            assert info.outcome is Outcome.SUCCEEDED or "state_directory" in info.reason, info
        assert runs(cluster)[name] == (outcomes[-1] is Outcome.SUCCEEDED)

    assert outcomes[0] is None


@pytest.mark.on("direct+ssh")
async def test_job_whose_id_could_not_be_noted_on_a_full_disk_notes_it_when_it_starts(cluster, scheduler):
    job_id = await scheduler.submit(cluster.job("echo >>gate.reached; exit 3", **await cluster.parked(scheduler)))
    (pointer,) = Path(cluster.folder).glob(f"state/v1/*/ids/{job_id}")
    pointer.write_text("")

    await cluster.open_gate("parking")
    await until(lambda: starts(cluster))
    await left_the_queue(cluster, job_id)

    assert (await cluster.connect().wait(job_id)).exit_code == 3


@pytest.mark.on("direct+ssh", "slurm+ssh")
async def test_withdrawal_that_fails_on_a_full_disk_is_completed_by_the_next(cluster, scheduler, disk):
    job_id = await scheduler.submit(cluster.gated_job(**await cluster.parked(scheduler)))
    usage = os.statvfs(disk.path)
    subprocess.run(["mount", "-o", f"remount,nr_inodes={usage.f_files - usage.f_ffree}", disk.path], check=True)
    with pytest.raises(RecordError, match="No space"):
        await scheduler.withdraw(job_id)
    subprocess.run(["mount", "-o", f"remount,nr_inodes={usage.f_files}", disk.path], check=True)
    disk.fill()  # It takes a file, but no room.

    assert await scheduler.withdraw(job_id)

    assert ((await scheduler.wait(job_id)).outcome, starts(cluster)) == (Outcome.CANCELLED, 0)


@pytest.mark.on("direct+ssh")
async def test_login_node_that_has_no_room_for_a_log_of_its_own_can_cancel_and_forget(cluster, scheduler, disk):
    running, finished = await scheduler.submit_many([cluster.gated_job(), cluster.job("true")])
    await until(lambda: starts(cluster))
    await scheduler.wait(finished)
    record = record_folder(cluster) / "record"
    record.write_text(re.sub(r"record 2 \S+", "record 2 another/host", record.read_text()))
    usage = os.statvfs(disk.path)
    subprocess.run(["mount", "-o", f"remount,nr_inodes={usage.f_files - usage.f_ffree}", disk.path], check=True)

    await scheduler.cancel(running)

    assert (await scheduler.wait(running)).outcome is Outcome.CANCELLED
    assert await scheduler.forget(finished)


async def test_job_whose_record_turns_read_only_gets_the_schedulers_verdict(cluster, disk):
    scheduler = cluster.connect(grace_period=1 if cluster.kind == "direct" else 60)
    job_id = await start_gated(cluster, scheduler, then="exit 3")
    disk.protect()
    await cluster.open_gate()

    info = await scheduler.wait(job_id, timeout=60)

    assert (info.outcome, info.exit_code) == ((Outcome.LOST, None) if cluster.kind == "direct" else (Outcome.FAILED, 3))
    assert (await scheduler.get_info(job_id)).outcome is info.outcome


@pytest.mark.on("condor+ssh")
async def test_condor_job_whose_log_lacks_its_ending_is_found_in_the_pools_history(cluster):
    scheduler = cluster.connect(grace_period=1)
    job_id = await scheduler.submit(cluster.job("kill -KILL $PPID"))
    await left_the_queue(cluster, job_id)
    await until(lambda: cluster.shell(f"condor_history {job_id} -limit 1 -af JobStatus"), interval=0.3)
    log = record_folder(cluster) / "userlog"
    log.write_text(log.read_text().partition("005 (")[0])  # As a full disk leaves it.

    info = await scheduler.wait(job_id)

    assert (info.outcome, info.exit_code) == (Outcome.FAILED, 137)


async def test_job_whose_record_turns_read_only_can_be_cancelled(cluster, disk):
    scheduler = cluster.connect(grace_period=1 if cluster.kind == "direct" else 60)
    job_id = await start_gated(cluster, scheduler)
    disk.protect()

    await scheduler.cancel(job_id)

    # Grid Engine and Direct keep no word of who killed a job.
    expected = {"direct": Outcome.LOST, "gridengine": Outcome.FAILED}.get(cluster.kind, Outcome.CANCELLED)
    assert (await scheduler.wait(job_id, timeout=60)).outcome is expected


async def test_job_whose_state_directory_is_deleted_goes_on_and_gets_the_schedulers_verdict(cluster):
    shims, listing = Shims(cluster), LISTING[cluster.kind]
    shims.restore(listing)
    scheduler = shims.connect(grace_period=1 if cluster.kind == "direct" else 60)
    job_id = await start_gated(cluster, scheduler, then="exit 3")

    async with in_background(scheduler.wait(job_id)) as waiting:
        await shims.more_calls(listing, 2)
        shutil.rmtree(cluster.options["state_directory"])
        assert await scheduler.get_status(job_id) is JobStatus.RUNNING
        await cluster.open_gate()
        info = await waiting

    assert (info.outcome, info.exit_code) == ((Outcome.LOST, None) if cluster.kind == "direct" else (Outcome.FAILED, 3))
    assert (await scheduler.run(cluster.job("true"))).outcome is Outcome.SUCCEEDED


@pytest.mark.on(*BATCH_SYSTEMS)
async def test_queued_job_whose_state_directory_is_deleted_does_not_run_and_does_not_wait(cluster, scheduler):
    job_id = await scheduler.submit(cluster.job("echo ran >>ran", **await cluster.parked(scheduler)))
    await cluster.shell(f"rm -r state; {RELEASE[cluster.kind]} {job_id}")

    try:
        info = await scheduler.wait(job_id, timeout=60)
    finally:
        await scheduler.cancel(job_id)

    assert (info.outcome, info.exit_code, runs(cluster)) == (Outcome.START_FAILURE, None, {})
    assert "state_directory" in info.reason
    await left_the_queue(cluster, job_id)


@pytest.mark.on("direct+ssh")
@pytest.mark.parametrize("name", ["record", "0.events"])
async def test_record_that_cannot_be_read_is_an_error_and_no_ending(cluster, name, monkeypatch):
    monkeypatch.setattr("cerulean_async.schedulers.engine.wait.UNREADABLE_TIMEOUT", 2)
    scheduler = cluster.connect(grace_period=1)
    job_id = await scheduler.submit(cluster.job("echo >>gate.reached; exit 3"))
    await until(lambda: starts(cluster))
    await left_the_queue(cluster, job_id)
    path = record_folder(cluster) / name
    path.chmod(0o200)

    with pytest.raises(RecordError, match="cannot be read"):
        await scheduler.wait(job_id)

    path.chmod(0o600)
    assert (await scheduler.wait(job_id)).exit_code == 3
