"""How jobs end: the same on every scheduler, over every terminal."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from cerulean_async import JobStatus, Outcome, UnknownJobError
from tests.kit.clusters import CHEAPEST_ROUTE, EVERY_ROUTE, EVERY_WAY_TO_START
from tests.kit.waiting import is_empty, until


@pytest.mark.on(*EVERY_ROUTE)
async def test_a_job_goes_from_submit_to_its_exit_code(cluster, scheduler):
    job_id = await scheduler.submit(cluster.gated_job(then="echo out; echo err >&2", name="main"), key="main")
    assert await scheduler.get_status(job_id) in (JobStatus.WAITING, JobStatus.RUNNING)
    await until(lambda: cluster.exists("gate.reached"))

    info = await until(lambda: scheduler.get_info(job_id), lambda info: info.status is JobStatus.RUNNING)
    assert (info.outcome, info.exit_code, info.ended_at) == (None, None, None)
    assert await scheduler.get_exit_code(job_id) is None

    await cluster.open_gate()
    info = await scheduler.wait(job_id)
    assert (info.job_id, info.key, info.name) == (job_id, "main", "main")
    assert (info.status, info.outcome, info.exit_code) == (JobStatus.DONE, Outcome.SUCCEEDED, 0)
    assert info.submitted_at <= info.started_at <= info.ended_at
    assert abs(datetime.now(UTC) - info.ended_at) < timedelta(minutes=10)
    assert len(info.nodes) == 1
    assert (await cluster.read(info.stdout_file), await cluster.read(info.stderr_file)) == ("out\n", "err\n")
    assert await scheduler.get_status(job_id) is JobStatus.DONE
    assert await cluster.connect().get_info(job_id) == info


@pytest.mark.on(*EVERY_WAY_TO_START)
async def test_exit_codes_and_signals_come_back(cluster, scheduler):
    expected = {f"echo >>ran-{code}; exit {code}": code for code in (0, 3, 97, 99, 100, 128, 137, 255)}
    expected |= {"kill -KILL $$": 137, "kill -TERM $$": 143, "kill -INT $$": 130, "sh -c 'kill -SEGV $$'": 139}
    expected |= {"no-such-program": 127, "trap 'true' EXIT; false": 1}
    infos = await asyncio.gather(*(scheduler.run(cluster.job(command)) for command in expected))
    assert {command: info.exit_code for command, info in zip(expected, infos, strict=True)} == expected
    assert [info.outcome for info in infos] == [
        Outcome.FAILED if code else Outcome.SUCCEEDED for code in expected.values()
    ]
    assert await asyncio.gather(*(scheduler.get_exit_code(info.job_id) for info in infos)) == list(expected.values())
    assert await cluster.read("ran-99") == "\n"


async def test_a_job_cancelled_while_queued_never_runs(cluster, scheduler):
    job_id = await scheduler.submit(cluster.job("touch ran", **await cluster.parked(scheduler)))
    assert await scheduler.get_status(job_id) is JobStatus.WAITING
    await scheduler.cancel(job_id)
    info = await scheduler.wait(job_id)
    assert (info.outcome, info.exit_code, info.started_at, info.nodes) == (Outcome.CANCELLED, None, None, ())
    assert not await cluster.exists("ran")


@pytest.mark.on(*EVERY_WAY_TO_START)
async def test_a_job_cancelled_while_running_is_no_success_even_if_it_exits_with_0(cluster, scheduler):
    commands = {
        "plain": "echo $$ >plain; sleep 600",
        "trapping": "trap 'exit 0' TERM; echo $$ >trapping; sleep 600 & wait",
        "deaf": "trap '' TERM; echo $$ >deaf; sleep 600",
    }
    jobs = map(cluster.job, commands.values())
    job_ids = await asyncio.gather(*map(scheduler.submit, jobs))
    for name in commands:
        await until(lambda name=name: cluster.exists(name))
    await asyncio.gather(*map(scheduler.cancel, job_ids))
    for info in await asyncio.gather(*map(cluster.connect().wait, job_ids)):
        assert info.outcome is Outcome.CANCELLED
        assert info.exit_code != 0
    survivors = "for file in plain trapping deaf; do ps -o stat= -p $(<$file); done | grep -v Z; true"
    await until(lambda: cluster.shell(survivors), is_empty)


async def test_cancelling_a_finished_job_changes_nothing(cluster, scheduler):
    info = await scheduler.run(cluster.job("true"))
    await scheduler.cancel(info.job_id)
    assert await cluster.connect().get_info(info.job_id) == info
    assert info.outcome is Outcome.SUCCEEDED


async def names_of_queues(cluster, scheduler):
    """A job of HTCondor or Direct is in no queue."""
    return [None] if cluster.kind in ("condor", "direct") else [queue.name for queue in await scheduler.queues()]


@pytest.mark.slow
@pytest.mark.on(*EVERY_WAY_TO_START)
async def test_a_job_over_its_time_ends_as_timeout(cluster, scheduler):
    jobs = [cluster.job(command, time_reserved=2) for command in ("sleep 600", "trap 'exit 0' TERM; sleep 600 & wait")]
    for info in await asyncio.gather(*map(scheduler.run, jobs)):
        assert info.outcome is Outcome.TIMEOUT
        assert info.exit_code != 0
        assert info.reason
        assert info.queue_name in await names_of_queues(cluster, scheduler)


@pytest.mark.on("slurm+ssh", "condor+ssh", "gridengine+ssh")
async def test_a_job_over_its_memory_is_no_success_even_if_it_exits_with_0(cluster, scheduler):
    # Several processes, as Grid Engine makes the allocation of a single one fail.
    hog = "/usr/bin/python3 -c 'import time; data = b\"x\" * (70 << 20); time.sleep(60)'"
    command = f"for _ in 1 2 3 4; do {hog} & done; wait -n; kill $(jobs -p); exit 0"
    info = await scheduler.run(cluster.job(command, memory="128M"))
    assert info.outcome is Outcome.OUT_OF_MEMORY
    assert info.exit_code != 0
    assert info.queue_name in await names_of_queues(cluster, scheduler)


async def test_what_keeps_the_command_from_starting_is_a_start_failure(cluster, scheduler):
    ran = f"touch {cluster.folder}/ran"
    reasons = {
        "working directory": cluster.job(ran, working_directory=cluster.folder / "absent"),
        "no such module": cluster.job(ran, setup="echo 'no such module' >&2\nfalse\ntrue"),
        "no-such-tool": cluster.job(ran, setup=["true", "no-such-tool load"]),
        "setup": cluster.job(ran, setup="exit 0"),
        "syntax error": cluster.job(ran, setup="if then"),
        "input file": cluster.job(ran, stdin_file="absent"),
        "output file": cluster.job(ran, stdout_file="/dev/null/out"),
        "environment": cluster.job(ran, environment={"UID": "5"}),
    }
    for reason, info in zip(reasons, await asyncio.gather(*map(scheduler.run, reasons.values())), strict=True):
        assert (info.outcome, info.exit_code) == (Outcome.START_FAILURE, None), reason
        assert reason in info.reason
    assert not await cluster.exists("ran")
    assert not await cluster.exists("absent")


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_a_wait_that_runs_out_leaves_the_job_be(cluster, scheduler):
    job_id = await scheduler.submit(cluster.gated_job())
    with pytest.raises(TimeoutError, match="has not ended"):
        await scheduler.wait(job_id, timeout=0.2)
    with pytest.raises(TimeoutError):
        await scheduler.wait(job_id, timeout=0)
    await cluster.open_gate()
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED
    assert (await scheduler.wait(job_id, timeout=0)).outcome is Outcome.SUCCEEDED


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_cancelling_run_cancels_the_job_unless_it_has_a_key(cluster, scheduler):
    runs = [
        asyncio.create_task(scheduler.run(cluster.gated_job("anonymous", name="anonymous"))),
        asyncio.create_task(scheduler.run(cluster.gated_job("keyed", name="keyed"), key="keyed")),
    ]
    await until(lambda: cluster.exists("anonymous.reached"))
    await until(lambda: cluster.exists("keyed.reached"))
    for run in runs:
        run.cancel()
    await asyncio.wait(runs)
    await cluster.open_gate("keyed")
    infos = await asyncio.gather(*(scheduler.wait(job.job_id) for job in await scheduler.list_jobs()))
    assert {info.name: info.outcome for info in infos} == {"anonymous": Outcome.CANCELLED, "keyed": Outcome.SUCCEEDED}


@pytest.mark.on(CHEAPEST_ROUTE)
async def test_as_completed_gives_jobs_in_the_order_in_which_they_end(cluster, scheduler):
    slow, quick = await scheduler.submit(cluster.gated_job()), await scheduler.submit(cluster.job("true"))
    order = []
    async for info in scheduler.as_completed([slow, quick]):
        order.append(info.job_id)
        await cluster.open_gate()
    assert order == [quick, slow]


async def test_withdraw_takes_only_a_job_that_has_not_started(cluster, scheduler):
    running = await scheduler.submit(cluster.gated_job())
    queued = await scheduler.submit(cluster.job("touch ran", **await cluster.parked(scheduler)))
    await until(lambda: cluster.exists("gate.reached"))
    assert await asyncio.gather(scheduler.withdraw(running), scheduler.withdraw(queued)) == [False, True]
    assert await scheduler.withdraw(queued)
    await cluster.open_gate()
    assert (await scheduler.wait(running)).outcome is Outcome.SUCCEEDED
    assert (await scheduler.wait(queued)).outcome is Outcome.CANCELLED


async def test_an_unknown_id_fails_alone(cluster, scheduler):
    job_id = await scheduler.submit(cluster.job("true"))
    calls = [call("98765432") for call in (scheduler.get_status, scheduler.wait, scheduler.cancel, scheduler.forget)]
    *errors, info = await asyncio.gather(*calls, scheduler.wait(job_id), return_exceptions=True)
    assert [type(error) for error in errors] == [UnknownJobError] * 4
    assert info.outcome is Outcome.SUCCEEDED
