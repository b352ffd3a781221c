"""Following a job through a fault."""

import asyncio
import contextlib
from pathlib import Path

from cerulean_async import JobStatus, SchedulerUnavailableError
from tests.kit.waiting import is_empty, until

KILL_WRAPPER = "kill -KILL $PPID; exit 7"  # So that there is no receipt, and only the scheduler knows the ending.
RELEASE = {
    "slurm": "scontrol release",
    "condor": "condor_release",
    "gridengine": "qrls",
    "torque": "qrls",
    "pbs": "qrls",
}


def starts(cluster, gate="gate"):
    """How often a gated job's command has begun."""
    path = Path(cluster.folder, f"{gate}.reached")
    return path.stat().st_size if path.exists() else 0


async def start_gated(cluster, scheduler, gate="gate", then="true", *, key=None, **fields):
    """The id of a gated job whose command has begun."""
    job_id = await scheduler.submit(cluster.gated_job(gate, then, **fields), key=key)
    await until(lambda: starts(cluster, gate))
    return job_id


def record_folder(cluster):
    """The folder that holds the record of the test's only submission."""
    (folder,) = Path(cluster.options["state_directory"]).glob("v1/*/jobs/*")
    return folder


async def left_the_queue(cluster, job_id):
    """Wait until the scheduler has done with a job. The record is neither read nor written."""
    alive = {
        "direct": f"ps -ww -U $UID -o args= | grep '/jobs/{int(job_id) if job_id.isdecimal() else 0:012x}.*job[.]sh'",
        "slurm": f"squeue -h -j {job_id}",
        "condor": f"condor_q {job_id} -af JobStatus",
        "gridengine": f"qstat | awk '$1 == {job_id} && $5 !~ /E/'",
        "torque": f"qstat -x {job_id} | grep 'job_state>[^C]<'",
        "pbs": f"qstat -f {job_id} | grep job_state",
    }[cluster.kind]
    await until(lambda: cluster.shell(f"{alive}; true"), is_empty, interval=0.3)


async def purged(cluster, job_id):
    """Wait until Slurm has forgotten a job."""
    await until(lambda: cluster.shell(f"squeue -h -t all -j {job_id},{job_id}"), is_empty, interval=0.5)


async def never_done(scheduler, job_id, seconds):
    """Keep asking, at least three times. Return the statuses that came, and `None` for each error."""
    answers, clock = [], asyncio.get_running_loop()
    end = clock.time() + seconds
    while clock.time() < end or len(answers) < 3:
        answers.append(None)
        with contextlib.suppress(SchedulerUnavailableError):
            answers[-1] = await scheduler.get_status(job_id)
        assert answers[-1] is not JobStatus.DONE, await scheduler.get_info(job_id)
        await asyncio.sleep(0.5)
    return answers


@contextlib.asynccontextmanager
async def in_background(coroutine):
    """A task that is cancelled at the end of the block."""
    task = asyncio.ensure_future(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
