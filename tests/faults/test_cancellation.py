"""A caller is cancelled, or runs out of time, at every point of every call, while another shares its round trips."""

import asyncio
import itertools
import logging
from pathlib import Path
from types import SimpleNamespace

import pytest

from cerulean_async import DeadlineError, JobStatus, Outcome
from tests.kit.clusters import ONE_OF_EACH
from tests.kit.relay import DOWN
from tests.kit.waiting import until
from tests.kit.witness import BATCH_SYSTEMS, HeldSubmit, final_runs, relayed, runs, submissions, witness

MAX_TRIPS = 5  # Calls that poll would never run out of them.


def points():
    """Where a call can be: queued, or with its nth request sent or answered."""
    yield 0, "queued"
    yield from itertools.product(range(1, MAX_TRIPS + 1), ["sent", "answered"])


async def interrupt(scheduler, point, call, other):
    """Start both calls, cancel the first at that point, and return the second's result and whether it came to that."""
    terminal, trips = scheduler.terminal, itertools.count(1)
    request = terminal._request

    async def cancel_at(here):
        if here == point:
            victim.cancel()
            for _ in range(3):  # The cancellation runs its course while the request is in the air.
                await asyncio.sleep(0)

    async def watched_request(*arguments, **options):
        trip = next(trips)
        await cancel_at((trip, "sent"))
        reply = await request(*arguments, **options)
        await cancel_at((trip, "answered"))
        return reply

    terminal._request = watched_request
    try:
        victim, bystander = asyncio.create_task(call), asyncio.create_task(other)  # The victim begins each batch.
        await asyncio.sleep(0)
        await cancel_at((0, "queued"))
        async with asyncio.timeout(200):
            await asyncio.wait([victim, bystander])
    finally:
        del terminal._request
    assert victim.cancelled() or not victim.exception()
    return bystander.result(), victim.cancelled()


async def collect(iterator):
    return [item async for item in iterator]


async def outcomes(infos):
    return [info.outcome for info in await infos]


async def outcome(info):
    return (await info).outcome


QUESTIONS = {
    "get_status": (lambda s, jobs: s.get_status(jobs.done), JobStatus.DONE),
    "get_exit_code": (lambda s, jobs: s.get_exit_code(jobs.done), 3),
    "get_info": (lambda s, jobs: outcome(s.get_info(jobs.done)), Outcome.FAILED),
    "find": (lambda s, jobs: outcome(s.find("done")), Outcome.FAILED),
    "wait": (lambda s, jobs: outcome(s.wait(jobs.done)), Outcome.FAILED),
    "as_completed": (lambda s, jobs: outcomes(collect(s.as_completed([jobs.done]))), [Outcome.FAILED]),
    "follow": (lambda s, jobs: collect(s.follow(jobs.done)), ["output\n"]),
    "list_jobs": (lambda s, jobs: outcomes(s.list_jobs()), [Outcome.FAILED]),
    "cancel": (lambda s, jobs: s.cancel(jobs.done), None),
    "withdraw": (lambda s, jobs: s.withdraw(jobs.done), False),
    "prune": (lambda s, jobs: s.prune(3600), []),
}


@pytest.mark.on("direct+ssh")
@pytest.mark.parametrize("name", QUESTIONS)
async def test_a_cancelled_question_harms_no_other(cluster, scheduler, name):
    ask, answer = QUESTIONS[name]
    jobs = SimpleNamespace(done=(await scheduler.run(cluster.job("echo output; exit 3"), key="done")).job_id)
    interruptions = 0
    for point in points():
        result, interrupted = await interrupt(scheduler, point, ask(scheduler, jobs), ask(scheduler, jobs))
        assert result == answer, point
        if not interrupted:
            break
        interruptions += 1
    assert interruptions >= 3


@pytest.mark.on("direct+ssh")
async def test_cancelling_the_call_that_connects_harms_no_other(cluster):
    for point in itertools.islice(points(), 3):
        scheduler = cluster.connect()
        found, interrupted = await interrupt(scheduler, point, scheduler.describe(), scheduler.describe())
        assert (found.scheduler, interrupted) == ("direct", True)


@pytest.mark.on("direct+ssh")
async def test_a_cancelled_forget_is_done_whole_or_not_at_all(cluster, scheduler):
    for point in points():
        first, second = await asyncio.gather(*(scheduler.run(cluster.job("true"), key=f"{point}{n}") for n in "ab"))
        forgotten, _ = await interrupt(scheduler, point, *map(scheduler.forget, [first.job_id, second.job_id]))
        listed = {job.key for job in await scheduler.list_jobs()}
        assert forgotten
        assert second.key not in listed
        assert (await scheduler.find(first.key) is not None) == (first.key in listed)


@pytest.mark.on("direct+ssh", "slurm+ssh")
async def test_a_cancelled_cancel_does_not_spare_the_others_job(cluster, scheduler):
    others = []
    for point in itertools.islice(points(), 7):
        first, second = await asyncio.gather(*(scheduler.submit(cluster.gated_job()) for _ in range(2)))
        await interrupt(scheduler, point, scheduler.cancel(first), scheduler.cancel(second))
        await scheduler.cancel(first)
        others.append(second)
    assert set(await outcomes(asyncio.gather(*map(scheduler.wait, others)))) == {Outcome.CANCELLED}


SUBMIT_POINTS = [(0, "queued"), (1, "sent"), (1, "answered")]


async def test_a_cancelled_submit_with_a_key_can_be_repeated(cluster, scheduler):
    await scheduler.describe()
    for number, point in enumerate(SUBMIT_POINTS):
        job, key = witness(cluster, f"victim{number}"), f"key{number}"
        other = scheduler.submit(witness(cluster, f"other{number}"))
        assert (await interrupt(scheduler, point, scheduler.submit(job, key=key), other))[1]
        await scheduler.submit(job, key=key)
    assert await final_runs(cluster) == {f"{who}{number}": 1 for who in ("victim", "other") for number in range(3)}


@pytest.mark.parametrize("method", ["submit", "submit_many", "run"])
async def test_a_cancelled_call_without_a_key_leaves_no_job_behind(cluster, scheduler, method):
    endless = cluster.gated_job(name="victim")
    await scheduler.describe()
    for number, point in enumerate([*SUBMIT_POINTS, *[(3, "sent")] * (method == "run")]):
        call = getattr(scheduler, method)([endless] * 2 if method == "submit_many" else endless)
        assert (await interrupt(scheduler, point, call, scheduler.submit(witness(cluster, f"other{number}"))))[1]
    await scheduler.aclose()
    observer = cluster.connect()
    jobs = await asyncio.gather(*(observer.wait(job.job_id, timeout=120) for job in await observer.list_jobs()))
    assert {job.outcome for job in jobs if job.name == "victim"} == {Outcome.CANCELLED}
    assert runs(cluster) == {f"other{each}": 1 for each in range(number + 1)}


@pytest.mark.on(*BATCH_SYSTEMS)
async def test_a_submit_that_times_out_inside_the_submit_command_is_taken_back(cluster):
    held = HeldSubmit(cluster, "before")
    scheduler = cluster.connect(prefix=held.prefix)

    async def submit():
        async with deadline:
            await scheduler.submit(cluster.gated_job())

    deadline = asyncio.timeout(None)
    call = asyncio.create_task(submit())
    await held.reached()
    deadline.reschedule(0)
    with pytest.raises(TimeoutError):
        await call
    held.release()
    await scheduler.aclose()
    [job] = await scheduler.list_jobs()
    assert (await scheduler.wait(job.job_id, timeout=120)).outcome is Outcome.CANCELLED


@pytest.mark.on("direct+ssh", "slurm+ssh")
async def test_a_cancelled_submit_is_taken_back_across_a_cut(cluster):
    with relayed(cluster) as (relay, url, options):
        async with cluster.connect(url, **options) as scheduler:
            await scheduler.describe()
            relay.freeze(DOWN, new_too=False)
            call = asyncio.create_task(scheduler.submit(cluster.gated_job()))
            [job_id] = await until(lambda: submissions(cluster))
            call.cancel()
            relay.cut()
            await asyncio.wait([call])
            assert (await scheduler.wait(job_id, timeout=60)).outcome is Outcome.CANCELLED


@pytest.mark.on("direct+ssh")
async def test_a_cancelled_submit_that_the_server_acts_on_late_makes_no_job(cluster):
    stall, stalled, acted = (Path(cluster.folder, name) for name in ("stall", "stalled", "acted"))
    prefix = (
        f"if mv {stall} {stalled} 2>/dev/null; then "
        f"trap 'touch {acted}' EXIT; while [[ -e {stalled} ]]; do sleep 0.1; done; fi"
    )
    with relayed(cluster) as (relay, url, options):
        async with cluster.connect(url, **options, prefix=prefix, keepalive=1) as scheduler:
            await scheduler.describe()
            stall.touch()
            call = asyncio.create_task(scheduler.submit(cluster.gated_job()))
            await until(stalled.exists)
            relay.freeze(new_too=False)  # The client gives the link up, and the server never hears of that.
            call.cancel()
            await asyncio.wait([call])
            await scheduler._engines.get()._retractions.finish()
        stalled.unlink()
        await until(acted.exists)
    assert await cluster.connect().list_jobs() == []


@pytest.mark.on("direct")
async def test_prune_clears_away_what_interrupted_submits_left_long_ago(cluster, scheduler):
    await scheduler.run(cluster.job("true"), key="kept")
    leave = "mkdir jobs/{old,new}; touch keys/{old,new}; touch -d '2 hours ago' {jobs,keys}/[!n]*"
    await cluster.shell(f"cd state/*/* && {leave}")
    await scheduler.prune(3600)
    assert await cluster.shell("cd state/*/* && echo {jobs,keys}/[on]*") == "jobs/new keys/new\n"
    assert await scheduler.find("kept")


@pytest.mark.on("direct+ssh")
async def test_a_job_that_cannot_be_taken_back_is_logged_with_its_key(cluster, caplog):
    with relayed(cluster) as (relay, url, options):
        async with cluster.connect(url, **options, submit_timeout=0.5) as scheduler:
            call = asyncio.create_task(scheduler.run(cluster.gated_job()))
            await until(lambda: cluster.exists("gate.reached"))
            relay.refuse()
            relay.cut()
            call.cancel()
            await asyncio.wait([call])
    [job] = await cluster.connect().list_jobs()
    assert any(record.levelno == logging.WARNING and job.key in record.message for record in caplog.records)


@pytest.mark.on(*ONE_OF_EACH)
async def test_giving_up_on_a_wait_or_a_keyed_run_leaves_the_job_running(cluster, scheduler):
    job = cluster.gated_job()
    keyed = asyncio.create_task(scheduler.run(job, key="key"))
    job_id = (await until(lambda: scheduler.find("key"), interval=0.3)).job_id
    cancelled, patient = (asyncio.create_task(scheduler.wait(job_id)) for _ in range(2))
    with pytest.raises(DeadlineError, match="it goes on"):
        await scheduler.wait(job_id, timeout=0.2)
    keyed.cancel()
    cancelled.cancel()
    await asyncio.wait([keyed, cancelled])
    await cluster.open_gate()
    assert (await patient).outcome is (await scheduler.run(job, key="key")).outcome is Outcome.SUCCEEDED
    assert await cluster.read("gate.reached") == "\n"
