"""A caller is cancelled, or runs out of time, at every point of every call, while another shares its round trips.

Each test runs with `Task.cancel()`, and with an anyio scope.
"""

import asyncio
import itertools
import logging
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

from cerulean_async import DeadlineError, JobStatus, Outcome
from tests.kit.cancelling import WAYS, Call, both_ways
from tests.kit.relay import DOWN
from tests.kit.shims import Shims
from tests.kit.waiting import until
from tests.kit.witness import BATCH_SYSTEMS, HeldSubmit, final_runs, relayed, runs, submissions, witness

MAX_TRIPS = 5  # Calls that poll would never run out of them.


def points():
    """Where a call can be: queued, or with its nth request sent or answered."""
    yield 0, "queued"
    yield from itertools.product(range(1, MAX_TRIPS + 1), ["sent", "answered"])


async def interrupt(way, scheduler, point, call, other):
    """Start both calls, cancel the first at that point, and return the second's result and whether it came to that."""
    terminal, trips = scheduler.terminal, itertools.count(1)
    request = terminal._transport.request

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

    terminal._transport.request = watched_request
    try:
        victim, bystander = Call(way, call), asyncio.create_task(other)  # The victim begins each batch.
        await asyncio.sleep(0)
        await cancel_at((0, "queued"))
        async with asyncio.timeout(200):
            await asyncio.wait([victim.task, bystander])
    finally:
        del terminal._transport.request
    assert victim.task.cancelled() or not victim.task.exception()
    return bystander.result(), victim.task.cancelled()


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


@pytest.mark.on("direct")
@pytest.mark.parametrize("name", QUESTIONS)
@both_ways
async def test_a_cancelled_question_harms_no_other(cluster, scheduler, name, way):
    ask, answer = QUESTIONS[name]
    jobs = SimpleNamespace(done=(await scheduler.run(cluster.job("echo output; exit 3"), key="done")).job_id)
    interruptions = 0
    for point in points():
        result, interrupted = await interrupt(way, scheduler, point, ask(scheduler, jobs), ask(scheduler, jobs))
        assert result == answer, point
        if not interrupted:
            break
        interruptions += 1
    assert interruptions >= 3


@pytest.mark.on("direct+ssh")
@both_ways
async def test_cancelling_the_call_that_connects_harms_no_other(cluster, way):
    for point in itertools.islice(points(), 3):
        scheduler = cluster.connect()
        found, interrupted = await interrupt(way, scheduler, point, scheduler.describe(), scheduler.describe())
        assert (found.scheduler, interrupted) == ("direct", True)


@pytest.mark.on("direct")
@both_ways
async def test_a_cancelled_forget_is_done_whole_or_not_at_all(cluster, scheduler, way):
    for point in points():
        first, second = await asyncio.gather(*(scheduler.run(cluster.job("true"), key=f"{point}{n}") for n in "ab"))
        forgotten, _ = await interrupt(way, scheduler, point, *map(scheduler.forget, [first.job_id, second.job_id]))
        listed = {job.key for job in await scheduler.list_jobs()}
        assert forgotten
        assert second.key not in listed
        assert (await scheduler.find(first.key) is not None) == (first.key in listed)


@pytest.mark.on("direct")
@both_ways
async def test_a_cancelled_cancel_does_not_spare_the_others_job(cluster, scheduler, way):
    others = []
    for point in itertools.islice(points(), 7):
        first, second = await asyncio.gather(*(scheduler.submit(cluster.gated_job()) for _ in range(2)))
        await interrupt(way, scheduler, point, scheduler.cancel(first), scheduler.cancel(second))
        await scheduler.cancel(first)
        others.append(second)
    assert set(await outcomes(asyncio.gather(*map(scheduler.wait, others)))) == {Outcome.CANCELLED}


SUBMIT_POINTS = [(0, "queued"), (1, "sent"), (1, "answered")]


@pytest.mark.on("direct", "slurm+ssh", way=WAYS)
async def test_a_cancelled_submit_with_a_key_can_be_repeated(cluster, scheduler, way):
    await scheduler.describe()
    for number, point in enumerate(SUBMIT_POINTS):
        job, key = witness(cluster, f"victim{number}"), f"key{number}"
        other = scheduler.submit(witness(cluster, f"other{number}"))
        assert (await interrupt(way, scheduler, point, scheduler.submit(job, key=key), other))[1]
        await scheduler.submit(job, key=key)
    assert await final_runs(cluster) == {f"{who}{number}": 1 for who in ("victim", "other") for number in range(3)}


@pytest.mark.on("direct", *BATCH_SYSTEMS, method=["submit_many", "submit", "run"], way=WAYS)
async def test_a_cancelled_call_without_a_key_leaves_no_job_behind(cluster, scheduler, method, way):
    endless = cluster.gated_job(name="victim")
    await scheduler.describe()
    reachable = [*SUBMIT_POINTS, (3, "sent")] if method == "run" else SUBMIT_POINTS
    for number, point in enumerate(reachable):
        # The requests that take the last call back would otherwise count as this one's.
        await until(lambda: not scheduler._backend.engine.clean_ups._to_cancel)
        call = getattr(scheduler, method)([endless] * 2 if method == "submit_many" else endless)
        assert (await interrupt(way, scheduler, point, call, scheduler.submit(witness(cluster, f"other{number}"))))[1]
    await scheduler.aclose()
    observer = cluster.connect()
    jobs = await asyncio.gather(*(observer.wait(job.job_id, timeout=120) for job in await observer.list_jobs()))
    victims = [job.outcome for job in jobs if job.name == "victim"]
    assert set(victims) == {Outcome.CANCELLED}
    assert len(victims) >= number  # Each call but the first had been sent.
    assert runs(cluster) == {f"other{each}": 1 for each in range(number + 1)}


@pytest.mark.on("slurm+ssh")
@both_ways
async def test_a_submit_that_times_out_inside_the_submit_command_is_taken_back(cluster, way):
    held = HeldSubmit(cluster, "before")
    scheduler = cluster.connect(prefix=held.prefix)

    if way == "task":
        deadline = asyncio.timeout(None)

        async def submit():
            async with deadline:
                await scheduler.submit(cluster.gated_job())
    else:

        async def submit():
            nonlocal deadline
            with anyio.fail_after(None) as deadline:
                await scheduler.submit(cluster.gated_job())

    call = asyncio.create_task(submit())
    await held.reached()
    if way == "task":
        deadline.reschedule(0)
    else:
        deadline.deadline = 0
    with pytest.raises(TimeoutError):
        await call
    held.release()
    await scheduler.aclose()
    [job] = await scheduler.list_jobs()
    assert (await scheduler.wait(job.job_id, timeout=120)).outcome is Outcome.CANCELLED


@pytest.mark.on("direct+ssh")
@both_ways
async def test_a_cancelled_submit_is_taken_back_across_a_cut(cluster, way):
    with relayed(cluster) as (relay, url, options):
        async with cluster.connect(url, **options) as scheduler:
            await scheduler.describe()
            relay.freeze(DOWN, new_too=False)
            call = Call(way, scheduler.submit(cluster.gated_job()))
            [job_id] = await until(lambda: submissions(cluster))
            call.cancel()
            relay.cut()
            await asyncio.wait([call.task])
            assert (await scheduler.wait(job_id, timeout=60)).outcome is Outcome.CANCELLED


@pytest.mark.on("direct+ssh")
@both_ways
async def test_a_cancelled_submit_that_the_server_acts_on_late_makes_no_job(cluster, way):
    stall, stalled, acted = (Path(cluster.folder, name) for name in ("stall", "stalled", "acted"))
    prefix = (
        f"if mv {stall} {stalled} 2>/dev/null; then "
        f"trap 'touch {acted}' EXIT; while [[ -e {stalled} ]]; do sleep 0.1; done; fi"
    )
    with relayed(cluster) as (relay, url, options):
        async with cluster.connect(url, **options, prefix=prefix, keepalive=1) as scheduler:
            await scheduler.describe()
            stall.touch()
            call = Call(way, scheduler.submit(cluster.gated_job()))
            await until(stalled.exists)
            relay.freeze(new_too=False)  # The client gives the link up, and the server never hears of that.
            call.cancel()
            await asyncio.wait([call.task])
            await scheduler._backend.engine.clean_ups._tasks.finish()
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
@both_ways
async def test_a_job_that_cannot_be_taken_back_is_logged_with_its_key(cluster, caplog, way):
    with relayed(cluster) as (relay, url, options):
        async with cluster.connect(url, **options, submit_timeout=0.5) as scheduler:
            call = Call(way, scheduler.run(cluster.gated_job()))
            await until(lambda: cluster.exists("gate.reached"))
            relay.refuse()
            relay.cut()
            call.cancel()
            await asyncio.wait([call.task])
    [job] = await cluster.connect().list_jobs()
    assert any(record.levelno == logging.WARNING and job.key in record.message for record in caplog.records)


@pytest.mark.on("direct")
@both_ways
async def test_giving_up_on_a_wait_or_a_keyed_run_leaves_the_job_running(cluster, scheduler, way):
    job = cluster.gated_job()
    keyed = Call(way, scheduler.run(job, key="key"))
    job_id = (await until(lambda: scheduler.find("key"), interval=0.3)).job_id
    impatient, patient = Call(way, scheduler.wait(job_id)), asyncio.create_task(scheduler.wait(job_id))
    with pytest.raises(DeadlineError, match="it goes on"):
        await scheduler.wait(job_id, timeout=0.2)
    await asyncio.gather(keyed.cancelled(), impatient.cancelled())
    await cluster.open_gate()
    assert (await patient).outcome is (await scheduler.run(job, key="key")).outcome is Outcome.SUCCEEDED
    assert await cluster.read("gate.reached") == "\n"


@pytest.mark.on("slurm+ssh")
@both_ways
async def test_a_cancelled_run_has_cancelled_its_job_when_it_returns(cluster, way):
    shims = Shims(cluster)
    shims.restore("scancel")
    call = Call(way, shims.connect().run(cluster.gated_job()))
    await until(lambda: cluster.exists("gate.reached"))

    await call.cancelled()

    assert shims.calls("scancel") == 1


@pytest.mark.on("direct", "direct+ssh", "direct+openssh")
@both_ways
async def test_leaving_a_scheduler_by_cancellation_cancels_its_job_and_leaves_nothing_open(cluster, way):
    async def use():
        async with cluster.connect() as scheduler:
            await scheduler.run(cluster.gated_job())

    tasks_before = asyncio.all_tasks()
    call = Call(way, use())
    await until(Path(cluster.folder, "gate.reached").exists)

    await call.cancelled()

    assert [task for task in asyncio.all_tasks() - tasks_before if task.get_name().startswith("cerulean")] == []
    observer = cluster.connect()
    [job] = await observer.list_jobs()
    assert (await observer.wait(job.job_id, timeout=60)).outcome is Outcome.CANCELLED
