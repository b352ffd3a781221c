"""What is particular to HTCondor, on the real daemon."""

import asyncio
import json
import socket

import pytest

from cerulean_async import JobStatus, Outcome, SetupError, SubmitRefusedError
from tests.kit.waiting import until

pytestmark = pytest.mark.on("condor+ssh")


async def test_resources_are_read_back_from_the_job_ad(cluster, scheduler):
    job = cluster.job(
        "true",
        name="sim",
        account="physics",
        time_reserved=3601,
        mpi_processes_per_node=3,
        cpus_per_process=2,
        gpus_per_node=1,
        memory="1.5G",
        exclude_nodes=["bad.example.org"],
        notify_email="me@example.org",
        extra_scheduler_options=["Requirements = TARGET.Mips > 1", "rank = Memory", "periodic_remove = QDate < 5"],
    )
    job_id = await scheduler.submit(job)
    (ad,) = json.loads(await cluster.shell("condor_q -json", job_id))
    expected = {
        "JobBatchName": "sim",
        "AcctGroup": "physics",
        "AllowedJobDuration": 3601,
        "RequestCpus": 6,
        "RequestGPUs": 1,
        "RequestMemory": 1536,
        "NotifyUser": "me@example.org",
        "JobNotification": 3,
        "Rank": "/Expr(Memory)/",
    }
    assert {name: ad[name] for name in expected} == expected
    assert "TARGET.Mips > 1" in ad["Requirements"]
    assert "bad[.]example[.]org" in ad["Requirements"]
    assert "QDate < 5" in ad["PeriodicRemove"]
    assert "HoldReasonCode" in ad["PeriodicRemove"]
    info = await scheduler.get_info(job_id)
    assert (info.status, info.time_reserved, info.memory) == (JobStatus.WAITING, 3601, 1536)


async def test_jobs_keep_to_and_off_hosts(cluster, scheduler):
    here = socket.gethostname()
    lists = [{"include_nodes": ["elsewhere", here]}, {"exclude_nodes": ["elsewhere"]}]
    lists += [{"include_nodes": ["elsewhere"]}, {"exclude_nodes": [here]}]
    job_ids = await asyncio.gather(*(scheduler.submit(cluster.job("true", **fields)) for fields in lists))
    assert [(await scheduler.wait(job_id)).outcome for job_id in job_ids[:2]] == [Outcome.SUCCEEDED] * 2
    for job_id in job_ids[2:]:
        assert "No machines matched" in await cluster.shell("condor_q -better-analyze", job_id)


async def test_a_job_held_by_its_user_waits_until_it_is_released(cluster, scheduler):
    job_id = await scheduler.submit(cluster.job("true", extra_scheduler_options="requirements = MY.Go =?= true"))
    await cluster.shell("condor_hold", job_id)
    info = await scheduler.get_info(job_id)
    assert (info.status, info.native_state) == (JobStatus.WAITING, "Held")
    assert "condor_hold" in info.reason
    await cluster.shell(f"condor_qedit {job_id} Go true && condor_release {job_id}")
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED


async def test_a_job_held_by_an_error_is_removed(cluster, scheduler):
    info = await scheduler.run(cluster.job("true", system_out_file="/proc/absent/out"))
    assert info.outcome is Outcome.START_FAILURE
    assert "/proc/absent/out" in info.reason

    async def gone():
        return not await cluster.shell(f"condor_q {info.job_id} -af JobStatus")

    await until(gone)


async def test_the_ending_needs_no_look_at_the_pools_history(cluster):
    await cluster.shell("mkdir bin; cat >bin/condor_history; chmod +x bin/*", stdin=SPY)
    scheduler = cluster.connect(prefix=f"{cluster.options['prefix']} PATH={cluster.folder}/bin:$PATH;")
    job_id = await scheduler.submit(cluster.job("touch running; sleep 600"))
    await until(lambda: cluster.exists("running"))
    await cluster.shell("condor_rm -reason 'behind our back'", job_id)
    info = await scheduler.wait(job_id)
    assert info.outcome is Outcome.CANCELLED
    assert "behind our back" in info.reason
    assert {line.split()[0] for line in (await cluster.read("bin/calls")).splitlines()} == {"-userlog"}


SPY = """#!/bin/bash
echo "$*" >>"${0%/*}/calls"
PATH=${PATH#*:} exec condor_history "$@"
"""


async def test_jobs_submitted_by_other_means_can_be_queried_and_cancelled(cluster, scheduler):
    submit = "executable = /bin/sh\narguments = \"-c 'exit 3'\"\nhold = $(Process) == 1\nqueue 2\n"
    number = (await cluster.shell("condor_submit -terse", stdin=submit)).partition(".")[0]
    info = await scheduler.wait(f"{number}.0")
    assert (info.outcome, info.exit_code, info.key) == (Outcome.FAILED, 3, None)
    assert await scheduler.get_status(f"{number}.1") is JobStatus.WAITING
    await scheduler.cancel(f"{number}.1")
    assert (await scheduler.wait(f"{number}.1")).outcome is Outcome.CANCELLED


async def test_errors_come_in_condors_words(cluster, scheduler):
    with pytest.raises(SubmitRefusedError, match="Parse error in expression"):
        await scheduler.submit(cluster.job("true", extra_scheduler_options="rank = Memory +"))
    with pytest.raises(SetupError, match="CONDOR_CONFIG"):
        await cluster.connect(prefix=f"{cluster.options['prefix']} unset CONDOR_CONFIG").describe()
