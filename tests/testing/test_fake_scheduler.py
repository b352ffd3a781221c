"""Steering a `FakeScheduler`, and what it does beyond the contract suite, which also runs on it."""

import asyncio
import inspect
import signal
import threading

import attrs
import pytest

from cerulean_async import (
    CeruleanError,
    ConnectionLostError,
    DeadlineError,
    FunctionPool,
    InvalidInputError,
    JobDescription,
    JobStateError,
    JobStatus,
    JobUsage,
    KeyConflictError,
    Outcome,
    QueueFullError,
    QueueInfo,
    SchedulerUnavailableError,
    SubmitUnsettledError,
    UnknownJobError,
)
from cerulean_async.schedulers.backend import Backend, PoolSupport
from cerulean_async.testing import FakeScheduler
from cerulean_async.testing.backend import FakeBackend
from tests.kit.virtual_time import in_virtual_time

WAITING, RUNNING, DONE = JobStatus


@pytest.fixture
def fake():
    return FakeScheduler()


def job(**fields):
    return JobDescription(command="./simulate", **fields)


async def collect(items):
    return [item async for item in items]


async def begun(work):
    """A task that has gone as far as it can."""
    task = asyncio.create_task(work)
    for _ in range(10):
        await asyncio.sleep(0)
    return task


def test_the_backend_has_every_method_of_the_interface():
    declared = {name for kind in (Backend, PoolSupport) for name in vars(kind) if not name.startswith("_")}
    assert "watch" in declared
    assert declared - set(vars(FakeBackend)) == set()


async def test_submitted_has_each_description_as_it_was(fake):
    description = job(arguments=[1], environment={"A": "b"}, memory="4G")
    job_id = await fake.submit(description)
    description.arguments.append(2)
    description.environment.clear()
    description.memory = None
    assert fake.submitted == {job_id: job(arguments=[1], environment={"A": "b"}, memory="4G")}
    assert (await fake.get_info(job_id)).memory == 4096
    with pytest.raises(InvalidInputError, match="memory"):
        await fake.submit(job(memory="lots"))
    with pytest.raises(InvalidInputError, match="after"):
        await fake.submit(job(after=["first"]))
    assert list(fake.submitted) == [job_id]


async def test_a_field_that_needs_another_may_get_it_from_the_defaults_or_the_options(fake):
    for fields in ({"warn_before": 60}, {"warn_before": 60, "time_reserved": 60}, {"gpu_type": "a100"}):
        with pytest.raises(InvalidInputError, match=next(iter(fields))):
            await fake.submit(job(**fields))
    await fake.submit(job(warn_before=60, extra_scheduler_options="--time=10"))
    site = FakeScheduler(job_defaults={"time_reserved": 600, "queue_name": "short", "gpu_type": "a100"})
    info = await site.get_info(await site.submit(job(warn_before=60, queue_name="long")))
    assert (info.time_reserved, info.queue_name) == (600, "long")
    with_gpus = FakeScheduler(job_defaults={"gpus_per_node": 4})
    await with_gpus.submit(job(gpu_type="a100"))
    with pytest.raises(InvalidInputError, match="gpu_type"):
        await with_gpus.submit(job(gpu_type="a100", gpus_per_node=0))


async def test_jobs_with_equal_resources_share_an_array_and_keep_their_order(fake):
    jobs = [job(name=f"task {number}", time_reserved=600 if number % 3 else 1200) for number in range(4)]
    job_ids = await fake.submit_many([*jobs, job(name="alone")])
    assert job_ids == ["1_0", "2_0", "2_1", "1_1", "3"]
    assert [fake.submitted[job_id] for job_id in job_ids[:4]] == jobs


@pytest.mark.parametrize(
    ("steering", "outcome", "exit_code", "ran"),
    [
        ({}, Outcome.SUCCEEDED, 0, True),
        ({"exit_code": 3}, Outcome.FAILED, 3, True),
        ({"outcome": Outcome.FAILED}, Outcome.FAILED, None, True),
        ({"outcome": Outcome.OUT_OF_MEMORY, "exit_code": 137}, Outcome.OUT_OF_MEMORY, 137, True),
        ({"outcome": Outcome.START_FAILURE}, Outcome.START_FAILURE, None, False),
        ({"outcome": Outcome.CANCELLED}, Outcome.CANCELLED, None, False),
        ({"outcome": Outcome.CANCELLED, "stdout": "text"}, Outcome.CANCELLED, None, True),
    ],
)
async def test_finish_gives_an_ending_that_a_real_job_could_have(fake, steering, outcome, exit_code, ran):
    job_id = await fake.submit(job())
    fake.finish(job_id, **steering)
    info = await fake.wait(job_id)
    assert (info.status, info.outcome, info.exit_code) == (DONE, outcome, exit_code)
    assert [bool(info.started_at), bool(info.nodes), bool(info.usage)] == [ran] * 3
    with pytest.raises(JobStateError, match="has ended already"):
        fake.finish(job_id)


@pytest.mark.parametrize(
    ("steering", "field"),
    [
        ({"outcome": Outcome.SUCCEEDED, "exit_code": 1}, "exit_code"),
        ({"outcome": Outcome.TIMEOUT, "exit_code": 0}, "exit_code"),
        ({"outcome": Outcome.START_FAILURE, "exit_code": 1}, "exit_code"),
        ({"exit_code": 256}, "exit_code"),
        ({"outcome": 3}, "outcome"),
        ({"stdout": 3}, "stdout"),
        ({"usage": {"cpu_time": 3}}, "usage"),
    ],
)
async def test_an_ending_that_no_real_job_has_is_refused_and_changes_nothing(fake, steering, field):
    job_id = await fake.submit(job())
    with pytest.raises(InvalidInputError, match=field):
        fake.finish(job_id, **steering)
    assert await fake.get_status(job_id) is WAITING


async def test_info_has_what_the_description_and_the_test_gave(fake):
    fields = {"working_directory": "~/work", "stdout_file": "out", "num_nodes": 2, "exclude_nodes": ["node1"]}
    job_id = await fake.submit(job(**fields))
    fake.finish(job_id, Outcome.TIMEOUT, reason="too slow", usage=JobUsage(peak_memory=120))
    info = await fake.get_info(job_id)
    assert info.stdout_file == f"{(await fake.describe()).home}/work/out"
    assert (info.nodes, info.reason, info.usage.peak_memory) == (("node2", "node3"), "too slow", 120)


async def test_a_job_cannot_start_past_a_hold_a_parent_or_max_running(fake):
    first, second = await fake.submit_many([job()] * 2, max_running=1)
    held, child = await fake.submit(job(hold=True)), await fake.submit(job(after=[first]))
    fake.start(first)
    for job_id, why in {second: "max_running", held: "held", child: "depends on", first: "is RUNNING"}.items():
        with pytest.raises(JobStateError, match=why):
            fake.start(job_id)
    with pytest.raises(UnknownJobError):
        fake.start("99")
    fake.finish(first)
    await fake.release(held)
    for job_id in (second, held, child):
        fake.start(job_id)
    assert [info.status for info in await fake.list_jobs(active=True)] == [RUNNING] * 3


async def test_hold_and_signal_need_the_right_state_and_release_needs_none(fake):
    job_id = await fake.submit(job())
    await fake.release(job_id)
    with pytest.raises(JobStateError):
        await fake.signal(job_id, "USR1")
    fake.start(job_id)
    with pytest.raises(JobStateError):
        await fake.hold(job_id)
    await fake.signal(job_id, signal.SIGUSR1)
    fake.finish(job_id)
    for refused in (fake.hold(job_id), fake.signal(job_id, "TERM")):
        with pytest.raises(JobStateError):
            await refused
    await fake.release(job_id)
    assert fake.signals[job_id] == ["USR1"]
    assert (await fake.get_info(job_id)).outcome is Outcome.SUCCEEDED


async def test_watch_yields_every_change_however_fast_the_test_steers(fake):
    job_id = await fake.submit(job(requeue_on=[99]))
    changes = await begun(collect(fake.watch(job_id)))
    await fake.hold(job_id)
    await fake.release(job_id)
    fake.finish(job_id, exit_code=99, stdout="no change of status")
    fake.finish(job_id)
    assert [(info.status, bool(info.reason)) for info in await changes] == [
        *[(WAITING, False), (WAITING, True), (WAITING, False)],
        *[(RUNNING, False), (WAITING, False), (RUNNING, False), (DONE, False)],
    ]


@pytest.mark.parametrize(("max_requeues", "legs"), [(2, 3), (None, 101)])
async def test_a_job_that_is_requeued_too_often_fails_and_its_child_waits_until_then(fake, max_requeues, legs):
    job_id = await fake.submit(job(requeue_on=[99], max_requeues=max_requeues))
    child = await fake.submit(job(after=[job_id]))
    for _ in range(legs):
        assert [await fake.get_status(job_id), await fake.get_status(child)] == [WAITING] * 2
        fake.finish(job_id, exit_code=99, stdout="leg\n")
    info = await fake.get_info(job_id)
    assert (info.outcome, info.exit_code) == (Outcome.FAILED, 99)
    assert "max_requeues" in info.reason
    assert "".join(await collect(fake.follow(job_id))) == "leg\n" * legs
    assert (await fake.get_info(child)).outcome is Outcome.DEPENDENCY_FAILED


async def test_an_outage_fails_questions_and_delays_waits(fake):
    job_id = await fake.submit(job())
    early = await begun(collect(fake.watch(job_id)))
    with fake.outage():
        late = [fake.wait(job_id), collect(fake.follow(job_id)), collect(fake.as_completed([job_id]))]
        late = [await begun(work) for work in late]
        fake.finish(job_id, stdout="done")
        for call in (fake.get_status(job_id), fake.submit(job()), fake.cancel(job_id), fake.list_jobs()):
            with pytest.raises(SchedulerUnavailableError):
                await call
        with fake.outage(ConnectionLostError("cut")), pytest.raises(ConnectionLostError, match="cut"):
            await fake.find("key")
        with pytest.raises(DeadlineError):
            await fake.wait(job_id, timeout=0.01)
        assert not any(task.done() for task in (early, *late))
    info = await fake.get_info(job_id)
    assert await asyncio.gather(*late) == [info, ["done"], [info]]
    assert [info.status for info in await early] == [WAITING, DONE]
    assert list(fake.submitted) == [job_id]


async def test_submits_fail_in_order_and_a_lost_answer_leaves_a_job_to_find(fake):
    fake.fail_next_submit(QueueFullError("full"))
    fake.fail_next_submit(SubmitUnsettledError("no answer", key=""), job_exists=True)
    with pytest.raises(QueueFullError):
        await fake.submit_many([job()], key="free")
    assert await fake.find("free") is None
    with pytest.raises(SubmitUnsettledError) as raised:
        await fake.run(job())
    assert [await fake.submit(job(), key=raised.value.key)] == list(fake.submitted)
    with pytest.raises(InvalidInputError, match="an exception"):
        fake.fail_next_submit(QueueFullError)


async def test_when_ready_plays_a_long_chain_and_a_throttled_array_in_order(fake):
    job_ids = await fake.submit_many([job()] * 2000, max_running=2)
    for _ in range(2000):
        job_ids.append(await fake.submit(job(after=job_ids[-1:])))
    held = await fake.submit(job(hold=True))
    order = []
    fake.when_ready(lambda job_id: (order.append(job_id), fake.finish(job_id)))
    assert order == job_ids
    await fake.release(held)
    assert (await fake.run(job(after=[held]))).outcome is Outcome.SUCCEEDED


async def test_a_failure_passes_down_a_long_chain(fake):
    job_ids = [await fake.submit(job())]
    for _ in range(2000):
        job_ids.append(await fake.submit(job(after=job_ids[-1:])))
    fake.finish(job_ids[0], exit_code=1)
    assert (await fake.wait(job_ids[-1])).outcome is Outcome.DEPENDENCY_FAILED


async def test_listings_tell_active_and_foreign_jobs_and_queues_count_the_waiting():
    fake = FakeScheduler(
        queues=[QueueInfo(name="short", default=True), QueueInfo(name="gpu", max_memory=8000, waiting_jobs=5)]
    )
    done, waiting = await fake.submit(job()), await fake.submit(job(queue_name="gpu"))
    foreign = fake.add_foreign_job("by sbatch")
    fake.finish(done)

    async def listed(**options):
        return [info.job_id for info in await fake.list_jobs(**options)]

    assert await listed() == list(fake.submitted) == [done, waiting]
    assert await listed(active=True) == [waiting]
    assert await listed(active=True, foreign=True) == [waiting, foreign]
    assert (await fake.get_info(foreign)).key is None
    assert {queue.name: queue.waiting_jobs for queue in await fake.queues()} == {"short": 1, "gpu": 6}
    assert [queue.max_memory for queue in await fake.queues()] == [None, 8000]


async def test_a_script_is_one_job_whose_key_binds_content_arguments_and_folder(fake, tmp_path):
    script = tmp_path / "job.sh"
    script.write_text("#!/bin/bash\n#SBATCH --array=1-3\n./simulate\n")
    call = {"arguments": [1], "working_directory": "work", "key": "k"}
    (job_id,) = await fake.submit_script(script, **call)
    assert await fake.submit_script(script, **call) == [job_id]
    expected = JobDescription(name="job.sh", command=script.read_text(), arguments=["1"], working_directory="work")
    assert fake.submitted == {job_id: expected}
    for change in ({"arguments": [2]}, {"working_directory": "other"}):
        with pytest.raises(KeyConflictError):
            await fake.submit_script(script, **call | change)
    script.write_text("#!/bin/bash\n./other\n")
    with pytest.raises(KeyConflictError):
        await fake.submit_script(script, **call)


async def test_what_needs_a_machine_is_refused_and_supports_says_so(fake):
    methods = [name for name, _ in inspect.getmembers(FakeScheduler.__base__) if not name.startswith("_")]
    names = [*methods, *attrs.fields_dict(JobDescription)]
    assert {name for name in names if not fake.supports(name)} == {"native", "forward", "terminal"}
    refusal = pytest.raises(InvalidInputError, match="FakeScheduler has no machine")
    with refusal:
        await fake.native("sinfo")
    with refusal:
        fake.forward("1", 8888)
    with refusal:
        await fake.terminal.run("ls")
    with refusal:
        await FunctionPool(fake).run(abs, -1)


async def test_closing_ends_the_waits_and_keeps_the_jobs(fake):
    job_id = await fake.submit(job())
    waiting = await begun(fake.wait(job_id))
    await fake.aclose()
    with pytest.raises(CeruleanError, match="was closed"):
        await waiting
    assert await fake.get_status(job_id) is WAITING


def test_it_can_be_steered_from_another_thread_and_used_on_several_loops(fake):
    job_id = asyncio.run(fake.submit(job()))

    async def watch_while_a_thread_steers():
        changes = fake.watch(job_id)
        await anext(changes)
        threading.Thread(target=fake.finish, args=[job_id]).start()
        return [info.status async for info in changes]

    assert asyncio.run(watch_while_a_thread_steers()) == [RUNNING, DONE]


@in_virtual_time
async def test_it_never_pauses():
    fake = FakeScheduler()
    fake.when_ready(fake.finish)
    assert (await fake.run(job())).outcome is Outcome.SUCCEEDED
    assert len(await fake.list_jobs()) == 1
    assert asyncio.get_running_loop().time() == 0
