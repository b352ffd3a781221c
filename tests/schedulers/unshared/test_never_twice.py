"""A job that cannot see its record runs at most once, and only after its parents, whatever is done to it."""

import asyncio

import pytest

from cerulean_async import JobStatus, Outcome, SchedulerUnavailableError, SubmitUnsettledError
from tests.faults.test_submit import TIMED_OUT, delay_first_submit
from tests.kit.clusters import UNSHARED, open_cluster
from tests.kit.private import private_daemons
from tests.kit.shims import Shims
from tests.kit.waiting import is_empty, until

pytestmark = pytest.mark.on(UNSHARED)


async def starts(cluster):
    return len(await cluster.read("gate.reached"))


async def start(cluster, scheduler, **fields):
    job_id = await scheduler.submit(cluster.gated_job(**fields))
    await until(lambda: cluster.exists("gate.reached"))
    return job_id


def has_left(cluster, job_id):
    return until(lambda: cluster.shell("condor_q -af ClusterId -constraint", f"ClusterId == {job_id[:-2]}"), is_empty)


async def no_node_takes(cluster, job_id):
    """Release the job as `condor_release -all` would, and wait until the pool has looked for a node in vain."""
    await cluster.shell(f"condor_release {job_id}")
    await until(lambda: cluster.shell(f"condor_q {job_id} -af LastRejMatchReason"), lambda why: "no match" in why)


@pytest.mark.parametrize(
    "interruption", ["condor_vacate_job $1", "condor_hold $1; until condor_release $1; do :; done"]
)
async def test_a_job_that_is_interrupted_does_not_start_again(cluster, scheduler, interruption):
    job_id = await start(cluster, scheduler, setup="echo begun")
    await cluster.shell(f"f() {{ {interruption}; }}; f", job_id)
    await has_left(cluster, job_id)  # The job's own policy ends it, with no client.

    info = await scheduler.wait(job_id)
    assert (info.outcome, await starts(cluster), await cluster.read(info.stdout_file)) == (
        Outcome.PREEMPTED,
        1,
        "begun\n",
    )
    assert "not rerunnable" in info.reason
    assert not await scheduler.withdraw(job_id)


async def test_a_job_that_a_node_has_turned_away_gets_another_node_but_no_second_run(cluster, scheduler):
    """The edit leaves the ad as a claim does that has just been given up, which cannot be brought about at will."""
    job_id = await scheduler.submit(cluster.gated_job(hold=True))
    await cluster.shell("condor_qedit", job_id, "NumShadowStarts=1", 'VacateReason="Failed to activate claim"')
    await scheduler.release(job_id)
    await until(lambda: cluster.exists("gate.reached"))
    await cluster.shell("condor_vacate_job", job_id)
    assert ((await scheduler.wait(job_id)).outcome, await starts(cluster)) == (Outcome.PREEMPTED, 1)


async def test_a_rerunnable_job_does(cluster, scheduler):
    job_id = await start(cluster, scheduler, rerunnable=True, then="exit 3")
    await cluster.shell("condor_vacate_job", job_id)
    await until(lambda: starts(cluster), lambda count: count == 2)
    await cluster.open_gate()
    info = await scheduler.wait(job_id)
    assert (info.outcome, info.exit_code) == (Outcome.FAILED, 3)


async def test_a_second_start_leaves_at_once_where_the_site_has_rewritten_the_policy(cluster, scheduler):
    job_id = await start(cluster, scheduler)
    await cluster.shell(f"condor_qedit {job_id} Requirements=true PeriodicHold=false; condor_vacate_job {job_id}")
    info = await scheduler.wait(job_id)
    assert (info.outcome, await starts(cluster)) == (Outcome.NODE_FAILURE, 1)
    assert "started it again" in info.reason


async def test_a_job_that_appears_after_a_retry_cannot_start(cluster):
    shims = Shims(cluster)
    appear, scheduler = delay_first_submit(cluster, shims), shims.connect()
    job_id = await start(cluster, scheduler, rerunnable=True)
    ghost = (await cluster.shell(appear)).split()[0]
    try:
        await no_node_takes(cluster, ghost)
        await cluster.open_gate()
        assert ((await scheduler.wait(job_id)).outcome, await starts(cluster)) == (Outcome.SUCCEEDED, 1)
    finally:
        await cluster.shell("condor_rm", ghost)


@pytest.mark.parametrize("command", ["condor_submit", "condor_qedit", "condor_release"])
@pytest.mark.parametrize("works", [False, True])
async def test_a_submit_that_breaks_off_at_any_step_runs_once(cluster, command, works):
    shims = Shims(cluster)
    (shims.succeed_but_fail if works else shims.fail)(command, TIMED_OUT["condor"], times=1)
    info = await shims.connect().run(cluster.job("echo >>ran"))
    assert (info.outcome, await cluster.read("ran")) == (Outcome.SUCCEEDED, "\n")


@pytest.mark.parametrize("call", ["submit", "find"])
async def test_no_id_is_given_out_before_the_job_may_start_and_any_client_can_finish_the_submit(cluster, call):
    shims, job = Shims(cluster), cluster.job("echo >>ran")
    shims.fail("condor_qedit", TIMED_OUT["condor"])
    with pytest.raises(SubmitUnsettledError):
        await shims.connect(submit_timeout=1).submit(job, key="k")
    with pytest.raises(SubmitUnsettledError, match="from this host"):
        await cluster.connect(prefix=f"{cluster.options['prefix']} HOSTNAME=other", submit_timeout=1).submit(
            job, key="k"
        )
    scheduler = cluster.connect()
    (waiting,) = await scheduler.list_jobs()
    assert "repeat it with its key" in waiting.reason

    await (scheduler.submit(job, key="k") if call == "submit" else scheduler.find("k"))
    assert ((await scheduler.wait(waiting.job_id)).outcome, await cluster.read("ran")) == (Outcome.SUCCEEDED, "\n")


async def test_repeating_a_submit_lifts_no_hold(cluster, scheduler):
    job = cluster.job("true", hold=True)
    job_id = await scheduler.submit(job, key="k")
    assert await scheduler.submit(job, key="k") == job_id
    assert await cluster.shell(f"condor_q {job_id} -af JobStatus") == "5\n"


async def test_a_child_that_is_released_by_other_means_still_waits_for_its_parent(cluster, scheduler):
    parent = await start(cluster, scheduler, then="touch parent")
    child = await scheduler.submit(cluster.job("test -e parent", after=[parent]))
    await no_node_takes(cluster, child)
    await cluster.open_gate()
    assert (await scheduler.wait(child)).outcome is Outcome.SUCCEEDED


async def test_such_a_child_does_not_run_either_where_the_site_has_rewritten_its_requirements(cluster, scheduler):
    parent = await scheduler.submit(cluster.job("true", hold=True))
    child = await scheduler.submit(cluster.job("touch ran", after=[parent]))
    await cluster.shell(f"condor_qedit {child} Requirements=true; condor_release {child}")
    info = await scheduler.wait(child)
    assert (info.outcome, await cluster.exists("ran")) == (Outcome.FAILED, False)
    assert "against its requirements" in await cluster.read(info.stderr_file)


async def test_withdraw_is_true_exactly_for_the_jobs_that_never_run(cluster, scheduler):
    job_ids = await scheduler.submit_many([cluster.job("touch", f"ran{n}") for n in range(24)])
    await until(lambda: cluster.shell("ls"), lambda names: "ran" in names, interval=0.01)

    withdrawn = await asyncio.gather(*map(scheduler.withdraw, job_ids))

    infos = await asyncio.gather(*map(scheduler.wait, job_ids))
    assert [info.outcome for info in infos] == [Outcome.CANCELLED if each else Outcome.SUCCEEDED for each in withdrawn]
    assert [await cluster.exists(f"ran{n}") for n in range(24)] == [not each for each in withdrawn]


async def test_withdraw_raises_while_the_job_cannot_be_removed(cluster):
    shims = Shims(cluster)
    scheduler = shims.connect()
    job_id = await scheduler.submit(cluster.job("true", hold=True))
    shims.fail("condor_rm")
    with pytest.raises(SchedulerUnavailableError):
        await scheduler.withdraw(job_id)
    assert await scheduler.get_status(job_id) is JobStatus.WAITING
    shims.restore("condor_rm")
    assert await scheduler.withdraw(job_id)


async def test_a_client_without_the_setting_goes_by_the_jobs_record(cluster, scheduler):
    other = cluster.connect(shared_file_system=True)
    job_id = await start(cluster, scheduler, then="echo out")
    assert not await other.withdraw(job_id)
    await cluster.open_gate()
    assert (await other.wait(job_id)).outcome is Outcome.SUCCEEDED
    assert [text async for text in other.follow(job_id)] == ["out\n"]


async def test_a_job_outlasts_a_restart_of_the_submit_hosts_daemon():
    """This pool also asks for another format of logs, which must not reach the job's."""
    with private_daemons("condor", EXTRA_CONFIG="DEFAULT_USERLOG_FORMAT_OPTIONS = JSON") as daemons:
        async with open_cluster(UNSHARED, prefix=daemons.prefix) as cluster:
            scheduler = cluster.connect()
            job_id = await start(cluster, scheduler, setup="echo before", then="echo after")
            child = await scheduler.submit(cluster.job("true", after=[job_id]))
            await daemons.stop_controller()
            await daemons.start_controller()
            await cluster.open_gate()
            info = await scheduler.wait(job_id)
            assert (info.outcome, await starts(cluster)) == (Outcome.SUCCEEDED, 1)
            assert await cluster.read(info.stdout_file) == "before\nafter\n"
            assert (await scheduler.wait(child)).outcome is Outcome.SUCCEEDED
