"""A job that is LOST may only be missing from the listings, so no item of it runs again until it has been ended."""

import asyncio
import fcntl
import os
import signal
import types
from pathlib import Path

import pytest

from cerulean_async import JobInfo, JobStatus, Outcome, SchedulerUnavailableError
from cerulean_async.concurrency import clock
from cerulean_async.functions.run.lost_jobs import end_lost_job
from tests.functions.kit import note, pass_gate, pool_on, runs, warned
from tests.kit.shims import Shims
from tests.kit.virtual_time import in_virtual_time
from tests.kit.waiting import until


def run_alone(item):
    """The first run waits at the gate. Each returns its number, or fails if another is under way."""
    with open("lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if (number := note(item)) == 1:
            pass_gate()
    return number


def hide_job(shims, job_id):
    """Slurm's answers are whole and well-formed, and lack this job."""
    for name in ("squeue", "sacct"):
        shims.replace(name, f'real "$@" | grep -vw {job_id}; true')


@pytest.mark.on("slurm+ssh")
async def test_lost_job_that_still_runs_is_cancelled_before_its_item_runs_again(cluster):
    shims = Shims(cluster)
    shims.restore("squeue", "sacct")
    scheduler = shims.connect(grace_period=4)
    call = asyncio.create_task(pool_on(cluster, scheduler).run(run_alone, 0))
    await until(Path(cluster.folder, "gate.reached").exists)

    hide_job(shims, (await scheduler.list_jobs())[0].job_id)

    assert await call == 2


@pytest.mark.on("slurm+ssh")
async def test_lost_job_that_cannot_be_cancelled_gets_no_twin_and_its_result_counts(cluster, caplog):
    shims = Shims(cluster)
    shims.restore("squeue", "sacct", "sbatch")
    shims.fail("scancel", "scancel: error: Unable to contact slurm controller (connect failure)")
    scheduler = shims.connect(grace_period=1)
    call = asyncio.create_task(pool_on(cluster, scheduler).run(run_alone, 0))
    await until(Path(cluster.folder, "gate.reached").exists)

    hide_job(shims, (await scheduler.list_jobs())[0].job_id)
    await until(lambda: call.done() or shims.calls("scancel") >= 3)
    assert shims.calls("sbatch") == 1
    await warned(caplog, "wait until it can be cancelled")
    shims.restore("squeue", "sacct")
    await cluster.open_gate()

    assert await call == 1
    assert runs(cluster) == {0: 1}


@pytest.mark.on("direct+ssh")
async def test_item_of_a_job_that_is_really_lost_runs_again(cluster):
    def vanish_once(item):
        if (number := note(item)) == 1:
            os.kill(os.getsid(0), signal.SIGKILL)
            os.killpg(0, signal.SIGKILL)
        return number

    assert await pool_on(cluster, cluster.connect(grace_period=1)).run(vanish_once, 0) == 2


class ScriptedScheduler:
    """Its one job has each of `outcomes` in turn, and the first few cancels fail."""

    def __init__(self, outcomes, *, started=True, failing_cancels=0, key="k"):
        self._backend = types.SimpleNamespace(
            settings=types.SimpleNamespace(poll_interval=2, submit_timeout=10, grace_period=600)
        )
        self._endings = (JobInfo(job_id="7", key=key, status=JobStatus.DONE, outcome=name) for name in outcomes)
        self._started, self._failing_cancels = started, failing_cancels
        self.calls = []

    async def wait_for_job(self):
        return next(self._endings)

    async def withdraw(self, job_id):
        self.calls.append("withdraw")
        return not self._started

    async def cancel(self, job_id):
        self.calls.append("cancel")
        if self.calls.count("cancel") <= self._failing_cancels:
            raise SchedulerUnavailableError("it is down")


LOST, CANCELLED, SUCCEEDED = Outcome.LOST, Outcome.CANCELLED, Outcome.SUCCEEDED


@pytest.mark.parametrize(
    ("outcomes", "script", "ending", "cancels", "waits_for_signal"),
    [
        pytest.param([LOST, CANCELLED], {}, LOST, 1, True, id="running"),
        pytest.param([LOST, CANCELLED], {"started": False}, LOST, 1, False, id="never started"),
        pytest.param([LOST, LOST, CANCELLED, CANCELLED], {"failing_cancels": 2}, LOST, 3, True, id="cancels fail"),
        pytest.param([LOST, SUCCEEDED], {"failing_cancels": 9}, SUCCEEDED, 1, False, id="ends by itself"),
        pytest.param([CANCELLED], {}, CANCELLED, 0, False, id="cancelled by somebody else"),
        pytest.param([LOST], {"key": None}, LOST, 0, False, id="id may be another job's"),
    ],
)
@in_virtual_time
async def test_lost_job_is_withdrawn_and_cancelled_until_it_cannot_run(
    outcomes, script, ending, cancels, waits_for_signal
):
    scheduler = ScriptedScheduler(outcomes, **script)

    info = await end_lost_job(scheduler, scheduler.wait_for_job)

    assert (info.outcome, scheduler.calls) == (ending, ["withdraw", "cancel"] * cancels)
    assert (clock.now() >= 600) == waits_for_signal
