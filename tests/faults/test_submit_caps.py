"""Sites that cap the size of arrays, and the number of queued jobs."""

import contextlib
import re

import pytest

from cerulean_async import Outcome, PartialSubmitError, QueueFullError
from tests.kit.private import private_cluster
from tests.kit.shims import Shims
from tests.kit.waiting import until
from tests.kit.witness import runs, witness


@contextlib.asynccontextmanager
async def capped(kind, *, array, queued):
    """Slurm counts each user's jobs only with accounting, so there a shim has the cap on the queue."""
    condor = f"MAX_JOBS_PER_SUBMISSION = {array}\nMAX_JOBS_PER_OWNER = {queued}"
    async with private_cluster(kind, EXTRA_CONFIG=condor) as (cluster, daemons):
        if kind == "torque":
            await daemons.start_afresh(max_job_array_size=array, max_user_queuable=queued)
        elif kind == "pbs":
            await daemons.start_afresh(max_array_size=array, max_queued=queued)
        elif kind == "gridengine":
            await daemons.admin(
                f"cd $SGE_ROOT/spool; sed -i -e 's/^max_aj_tasks .*/max_aj_tasks {array}/' "
                f"-e 's/^max_u_jobs .*/max_u_jobs {queued // array}/' global; qconf -Mconf global"
            )
        elif kind == "slurm":
            await daemons.stop_controller()
            await daemons.admin(f"sed -i 's/^MaxArraySize=.*/MaxArraySize={array}/' $SLURM_CONF")
            await daemons.start_controller()
            shims = Shims(cluster)
            shims.replace(
                "sbatch",
                f"[[ $* =~ array=0-([0-9]+) ]]; (($(squeue -hr | wc -l) + BASH_REMATCH[1] >= {queued})) || "
                '{ real "$@"; exit; }\n'
                "printf 'sbatch: error: %s\\n' AssocMaxSubmitJobLimit \"Batch job submission failed: Job violates "
                "accounting/QOS policy (job submit limit, user's size and/or time limits)\" >&2; exit 1",
            )
            cluster.options["prefix"] = shims.prefix
        yield cluster


@pytest.mark.parametrize("kind", ["slurm", "condor", "gridengine", "torque", "pbs"])
async def test_arrays_are_split_and_a_full_queue_is_an_error_that_a_repeat_mends(kind):
    async with capped(kind, array=2, queued=4) as cluster:
        scheduler = cluster.connect()
        jobs = [cluster.gated_job(then=f"echo {position} >>ran") for position in range(7)]

        with pytest.raises(PartialSubmitError) as stopped:
            await scheduler.submit_many(jobs)
        partial = stopped.value
        assert isinstance(partial.__cause__, QueueFullError)
        assert [job_id is not None for job_id in partial.job_ids] == [True] * 4 + [False] * 3
        assert len({re.match(r"\d+", job_id)[0] for job_id in partial.job_ids[:4]}) == 2
        with pytest.raises(QueueFullError):
            await scheduler.submit(witness(cluster, "refused"), key="single")

        await cluster.open_gate()

        async def repeat():
            with contextlib.suppress(PartialSubmitError):
                return await cluster.connect().submit_many(jobs, key=partial.key)

        job_ids = await until(repeat, interval=1)
        assert job_ids[:4] == partial.job_ids[:4]
        assert [info.outcome async for info in scheduler.as_completed(job_ids)] == [Outcome.SUCCEEDED] * 7
        assert runs(cluster) == dict.fromkeys("0123456", 1)
        assert await scheduler.find("single") is None


async def test_array_larger_than_the_cap_on_the_queue_goes_in_as_far_as_it_fits():
    async with capped("torque", array=100, queued=3) as cluster:
        with pytest.raises(PartialSubmitError) as stopped:
            await cluster.connect().submit_many([cluster.gated_job()] * 8)

        assert [job_id is not None for job_id in stopped.value.job_ids] == [True] * 3 + [False] * 5
