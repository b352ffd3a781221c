"""The controller is down for 30 s while jobs run, end and are submitted."""

import asyncio

import pytest

from cerulean_async import JobStatus, Outcome, SchedulerUnavailableError
from tests.kit.private import BATCH_KINDS, private_cluster
from tests.kit.watching import in_background, never_done, start_gated, starts
from tests.kit.witness import runs, witness

OUTAGE = 30


@pytest.mark.slow
@pytest.mark.parametrize("kind", BATCH_KINDS)
async def test_outage_changes_no_state_and_waiters_get_the_true_outcomes(kind):
    async with private_cluster(kind) as (cluster, daemons):
        scheduler = cluster.connect(grace_period=2)
        finished = await scheduler.run(cluster.job("exit 5"))
        ending, lasting = await asyncio.gather(
            start_gated(cluster, scheduler, "ending", "exit 3"), start_gated(cluster, scheduler, "lasting")
        )

        async with in_background(asyncio.gather(scheduler.wait(ending), scheduler.wait(lasting))) as waiting:
            await daemons.stop_controller()
            if kind == "slurm":  # Each of its commands would take 9 s to give up.
                await daemons.admin("echo MessageTimeout=3 >>$SLURM_CONF")
            async with (
                in_background(cluster.connect().wait(lasting)) as newcomer,
                in_background(cluster.connect().run(witness(cluster, "during"))) as submitted,
            ):
                await cluster.open_gate("ending")
                answers, code = await asyncio.gather(
                    never_done(scheduler, lasting, OUTAGE), scheduler.get_exit_code(finished.job_id)
                )
                assert (answers[-1], code) == (None, 5)
                assert JobStatus.WAITING not in answers
                with pytest.raises(SchedulerUnavailableError):
                    await scheduler.cancel(lasting)

                if kind == "slurm":
                    await daemons.admin("sed -i /MessageTimeout/d $SLURM_CONF")
                await daemons.start_controller()
                assert (await submitted).outcome is Outcome.SUCCEEDED
                assert await scheduler.get_status(lasting) is JobStatus.RUNNING
                await cluster.open_gate("lasting")
                infos = [*await waiting, await newcomer]

        assert [info.exit_code for info in infos] == [3, 0, 0]
        assert (starts(cluster, "ending"), starts(cluster, "lasting"), runs(cluster)) == (1, 1, {"during": 1})
