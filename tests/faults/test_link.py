"""The link fails under a scheduler."""

import asyncio
import logging

import pytest

from cerulean_async import (
    ConnectionLostError,
    DeadlineError,
    JobStatus,
    LoginError,
    Outcome,
    SubmitUnsettledError,
)
from tests.kit import testbed
from tests.kit.clusters import ONE_OF_EACH
from tests.kit.relay import DOWN, UP
from tests.kit.sshd import private_sshd
from tests.kit.waiting import until
from tests.kit.witness import BATCH_SYSTEMS, HeldSubmit, final_runs, relayed, runs, submissions, witness

both_terminals = pytest.mark.on("slurm+ssh", "direct+openssh")


@pytest.fixture
def link(cluster):
    with relayed(cluster) as (relay, url, options):
        relay.connect = lambda **more: cluster.connect(url, **options, **more)
        yield relay


def complaints(caplog):
    return [
        record for record in caplog.records if record.name == "cerulean_async" and record.levelno == logging.WARNING
    ]


ACCEPTED = {"accepted": 0, "reply": 200}  # How many bytes of the reply get through.
STAGES = ["before", "request", "begun", *ACCEPTED]


async def submit_through_a_cut(cluster, stage, submit, logging_in):
    with relayed(cluster) as (relay, url, options):
        async with cluster.connect(url, **options) as scheduler:
            async with logging_in:
                await scheduler.describe()
            if stage == "before":
                relay.cut()
            elif stage in ACCEPTED:
                relay.freeze(DOWN, new_too=False)
            else:
                relay.cut_after(*{"request": (3000, UP), "begun": (50, DOWN)}[stage])
            call = asyncio.create_task(submit(scheduler, stage))
            if stage in ACCEPTED:  # By the time the client looks, the job may be long over.
                await until(lambda: any(name.startswith(stage) for name in runs(cluster)), timeout=200)
                relay.cut_after(ACCEPTED[stage], DOWN)
                relay.thaw()
            result = await call
            assert relay.cuts == 1
            return result


async def submit_at_each_stage(cluster, submit):
    logging_in = asyncio.Lock()  # sshd drops logins beyond ten at once, and other tests share it.
    return await asyncio.gather(*(submit_through_a_cut(cluster, stage, submit, logging_in) for stage in STAGES))


@pytest.mark.on(*ONE_OF_EACH, "slurm+openssh")
async def test_a_cut_at_any_stage_of_a_submit_gives_one_job_that_runs_once(cluster, scheduler):
    def submit(client, stage):
        return client.submit(witness(cluster, stage))

    job_ids = await submit_at_each_stage(cluster, submit)
    infos = await asyncio.gather(*map(scheduler.wait, job_ids))
    assert [(info.name, info.outcome) for info in infos] == [(stage, Outcome.SUCCEEDED) for stage in STAGES]
    assert await final_runs(cluster) == dict.fromkeys(STAGES, 1)
    assert len(submissions(cluster)) == len(STAGES)


@pytest.mark.on("direct+ssh", "slurm+ssh")
async def test_a_cut_at_any_stage_of_an_array_runs_each_task_once(cluster):
    def submit(client, stage):
        return client.submit_many([witness(cluster, f"{stage}{task}") for task in range(2)])

    await submit_at_each_stage(cluster, submit)
    assert await final_runs(cluster) == {f"{stage}{task}": 1 for stage in STAGES for task in range(2)}


@pytest.mark.on(*BATCH_SYSTEMS, when=["after", "before"])
async def test_a_submit_command_outlives_a_cut_and_is_not_repeated(cluster, link, when):
    held = HeldSubmit(cluster, when)
    scheduler = link.connect(prefix=held.prefix)
    call = asyncio.create_task(scheduler.submit(witness(cluster, "job")))
    await held.reached()
    link.cut()
    await held.more_requests(3, call)  # It lists the queue, finds the attempt under way, and goes round again.
    held.release()
    assert (await scheduler.wait(await call)).outcome is Outcome.SUCCEEDED
    assert (held.calls, await final_runs(cluster)) == (1, {"job": 1})


@both_terminals
async def test_a_cut_in_a_shared_batch_loses_and_doubles_nothing(cluster, link):
    scheduler, names = link.connect(), [f"job{number}" for number in range(16)]
    await scheduler.describe()
    link.cut_after(400, DOWN)
    job_ids = await asyncio.gather(*(scheduler.submit(witness(cluster, name)) for name in names))
    assert link.cuts == 1
    assert [info.name for info in await asyncio.gather(*map(scheduler.wait, job_ids))] == names
    assert await final_runs(cluster) == dict.fromkeys(names, 1)


@pytest.mark.on("direct+ssh")
async def test_a_request_that_arrives_after_its_repeat_does_nothing(cluster, link):
    stranded = link.connect()
    await stranded.describe()
    link.freeze(UP)
    late = asyncio.create_task(stranded.submit(witness(cluster, "job"), key="key"))
    job_id = await cluster.connect().submit(witness(cluster, "job"), key="key")
    link.thaw()
    assert await late == job_id
    assert await final_runs(cluster) == {"job": 1}


@both_terminals
@pytest.mark.parametrize("ending", ["the link stays down", "the scheduler is closed"])
async def test_an_unsettled_submit_gives_the_key_that_settles_it(cluster, link, ending):
    scheduler = link.connect(submit_timeout=1)
    await scheduler.describe()
    link.freeze(DOWN)
    call = asyncio.create_task(scheduler.submit(witness(cluster, "job")))
    await until(lambda: submissions(cluster))
    if ending == "the link stays down":
        link.refuse()
        link.cut()
    else:
        await scheduler.aclose()
    with pytest.raises(SubmitUnsettledError, match="may or may not exist") as caught:
        await call
    assert {await cluster.connect().submit(witness(cluster, "job"), key=caught.value.key)} == {
        job.job_id for job in await cluster.connect().list_jobs()
    }
    assert await final_runs(cluster) == {"job": 1}


@both_terminals
async def test_a_submit_rides_out_refused_connections_unless_the_host_was_never_reached(cluster, link):
    scheduler = link.connect()
    link.refuse()
    with pytest.raises(ConnectionLostError, match="Check the address"):
        await scheduler.submit(witness(cluster, "never"))
    link.refuse(False)
    await scheduler.describe()
    link.refuse()
    link.cut()
    call = asyncio.create_task(scheduler.submit(witness(cluster, "job")))
    await until(lambda: link.refused == 2)
    link.refuse(False)
    await call
    assert await final_runs(cluster) == {"job": 1}


@pytest.mark.on("direct+ssh")
async def test_an_outage_makes_status_raise_and_wait_go_on(cluster, link, caplog):
    scheduler = link.connect()
    job_id = await scheduler.submit(cluster.gated_job(then="exit 3"))
    waiter = asyncio.create_task(scheduler.wait(job_id))
    link.refuse()
    link.cut()
    await cluster.open_gate()
    await until(lambda: len(complaints(caplog)) >= 2)
    for question in (scheduler.get_info, scheduler.cancel):
        with pytest.raises(ConnectionLostError):
            await question(job_id)
    assert not waiter.done()
    link.refuse(False)
    info = await waiter
    assert (info.outcome, info.exit_code) == (Outcome.FAILED, 3)


@both_terminals
async def test_half_an_answer_is_never_an_ending(cluster, link):
    scheduler = link.connect()
    job_id = await scheduler.submit(cluster.gated_job())
    for size in (0, 100, 250):
        assert (await scheduler.get_info(job_id)).status is not JobStatus.DONE
        link.cut_after(size, DOWN)
        with pytest.raises(ConnectionLostError):
            await scheduler.get_info(job_id)
    await cluster.open_gate()
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED


@both_terminals
async def test_on_a_frozen_link_calls_meet_their_deadline_and_wait_finds_a_new_link(cluster, link):
    scheduler = link.connect(keepalive=1)
    job_id = await scheduler.submit(cluster.gated_job())
    impatient = link.connect(command_timeout=3)
    await impatient.describe()
    waiter = asyncio.create_task(scheduler.wait(job_id))
    link.freeze(new_too=False)
    await cluster.open_gate()
    with pytest.raises(DeadlineError):
        await impatient.get_status(job_id)
    assert (await waiter).outcome is Outcome.SUCCEEDED


@both_terminals
async def test_follow_loses_and_repeats_nothing_across_cuts(cluster, link):
    scheduler = link.connect()
    job_id = await scheduler.submit(cluster.gated_job(setup="seq 20000", then="seq 20001 40000"))
    text = ""
    async for piece in scheduler.follow(job_id):
        if not text:
            link.cut_after(20_000, DOWN)
            await cluster.open_gate()
        text += piece
    assert link.cuts == 1
    assert text.split() == [str(number) for number in range(1, 40001)]


@pytest.mark.on("direct+ssh", "slurm+ssh")
async def test_jobs_and_waiters_outlive_a_restart_of_sshd(cluster, caplog):
    with private_sshd(user=testbed.USER) as sshd:
        async with cluster.connect(f"{cluster.kind}+ssh://{sshd.alias}", ssh_config=sshd.ssh_config) as scheduler:
            job_id = await scheduler.submit(cluster.gated_job(then="exit 3"))
            waiter = asyncio.create_task(scheduler.wait(job_id))
            await until(lambda: cluster.exists("gate.reached"), timeout=200, interval=0.3)
            sshd.stop()
            meanwhile = asyncio.create_task(scheduler.run(witness(cluster, "meanwhile")))
            await cluster.open_gate()
            await until(lambda: "Still waiting" in caplog.text and "Trying the submit again" in caplog.text)
            sshd.start()
            assert [info.exit_code for info in await asyncio.gather(waiter, meanwhile)] == [3, 0]
    assert runs(cluster) == {"meanwhile": 1}


@both_terminals
async def test_a_refused_login_ends_a_wait_and_is_not_tried_again(cluster):
    with private_sshd(user=testbed.USER) as sshd:
        url = cluster.url.replace(testbed.SSH_HOST, sshd.alias)
        async with cluster.connect(url, ssh_config=sshd.ssh_config) as scheduler:
            job_id = await scheduler.submit(cluster.gated_job())
            waiters = asyncio.gather(*(scheduler.wait(job_id) for _ in range(5)), return_exceptions=True)
            sshd.authorized_keys.write_text("")
            sshd.restart()
            assert {type(error) for error in await waiters} == {LoginError}
            with pytest.raises(LoginError):
                await scheduler.submit(witness(cluster, "job"))
        assert sshd.connections == 2


@pytest.mark.on("slurm+ssh", "slurm+openssh")
async def test_two_hundred_concurrent_submits_use_one_login(cluster, link):
    scheduler = link.connect()
    job_ids = await asyncio.gather(*(scheduler.submit(cluster.job("true", queue_name="parked")) for _ in range(200)))
    await asyncio.gather(*map(scheduler.cancel, job_ids))
    assert (len(set(job_ids)), link.connections) == (200, 1)
