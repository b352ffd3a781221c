"""Signals, warnings and requeues, with which a simulation outlasts its time limit."""

import asyncio
import signal

import pytest

from cerulean_async import InvalidInputError, JobStatus, Outcome
from tests.kit.clusters import EXTERNAL_URL, FAKE, ONE_OF_EACH
from tests.kit.waiting import until

CAN_REQUEUE = [route for route in ONE_OF_EACH if not route.startswith(("torque", "pbs"))]

# Each leg works until it is warned. It then adds a line to its checkpoint, and the third such line is the last.
SIMULATION = """#!/usr/bin/env python3
import os, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("leg", os.environ["CERULEAN_REQUEUES"], flush=True)
while time.process_time() < 0.2:
    pass
signal.sigwait([signal.SIGUSR1])
with open("checkpoint", "a") as checkpoint:
    print(os.environ["CERULEAN_JOB_ID"], file=checkpoint)
sys.exit(0 if len(open("checkpoint").readlines()) == 3 else 75)
"""
# `listen NAME` notes the first of these signals in the file NAME, and ends.
LISTENER = """#!/usr/bin/env python3
import os, signal, sys, time
def note(number, _):
    with open(sys.argv[1], "a") as file:
        print(signal.Signals(number).name, file=file)
    os._exit(0)
for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM):
    signal.signal(number, note)
open(sys.argv[1] + ".ready", "w").close()
while os.path.exists(sys.argv[1] + ".ready"):
    time.sleep(0.2)
"""


async def install(cluster, name, text):
    await cluster.shell(f"mkdir -p x && cat >x/{name} && chmod +x x/{name}", stdin=text)


@pytest.mark.slow
@pytest.mark.on(*CAN_REQUEUE)
async def test_simulation_that_needs_three_time_limits_succeeds_under_one_id_with_no_client(cluster):
    await install(cluster, "simulate", SIMULATION)
    job = cluster.job("cd x && ./simulate", time_reserved=60, warn_before=54, requeue_on=[75])
    client = cluster.connect()
    job_id = await client.submit(job)
    child = await client.submit(cluster.job("wc -l <x/checkpoint >legs", after=[job_id]))
    await client.aclose()

    await until(lambda: cluster.exists("legs"), timeout=240 if not EXTERNAL_URL else 900)

    scheduler = cluster.connect()
    info, _ = await asyncio.gather(scheduler.wait(job_id), scheduler.wait(child))
    assert (info.outcome, info.exit_code) == (Outcome.SUCCEEDED, 0)
    assert await cluster.read("x/checkpoint") == f"{job_id}\n" * 3
    assert int(await cluster.read("legs")) == 3
    assert "".join([text async for text in scheduler.follow(job_id)]) == "leg 0\nleg 1\nleg 2\n"
    assert info.usage.cpu_time >= 0.55


@pytest.mark.slow
@pytest.mark.on(*CAN_REQUEUE, FAKE)
async def test_only_a_listed_code_requeues_and_only_up_to_max_requeues(cluster, scheduler):
    endless = cluster.job("echo >>endless; exit 99", requeue_on=[98, 99], max_requeues=1)
    unlisted = cluster.job("echo >>unlisted; exit 99", requeue_on=[75])
    worn_out, failed = await asyncio.gather(scheduler.run(endless), scheduler.run(unlisted))

    assert [(info.outcome, info.exit_code) for info in (worn_out, failed)] == [(Outcome.FAILED, 99)] * 2
    assert "max_requeues" in worn_out.reason
    assert (await cluster.read("endless"), await cluster.read("unlisted")) == ("\n\n", "\n")


@pytest.mark.on(*CAN_REQUEUE)
async def test_job_that_is_cancelled_is_not_requeued_whatever_its_exit_code(cluster, scheduler):
    command = "trap 'exit 75' TERM; echo >>runs; sleep 600 & wait"
    job_id = await scheduler.submit(cluster.job(command, requeue_on=[75]))
    await until(lambda: cluster.exists("runs"))

    await scheduler.cancel(job_id)

    assert (await scheduler.wait(job_id)).outcome is Outcome.CANCELLED
    assert await cluster.read("runs") == "\n"


@pytest.mark.on("torque+ssh", "pbs+ssh")
async def test_requeue_on_is_refused_where_users_cannot_requeue(cluster, scheduler):
    assert not scheduler.supports("requeue_on")
    with pytest.raises(InvalidInputError, match=r"requeue_on: .*operators"):
        await scheduler.submit(cluster.job("true", requeue_on=[75]))


async def test_signal_reaches_the_program_in_the_foreground_and_the_shell_goes_on(cluster, scheduler):
    await install(cluster, "listen", LISTENER)
    job_id = await scheduler.submit(cluster.job("cd x && ./listen one | cat && ./listen two && touch after"))

    for name, sent in (("one", "usr2"), ("two", signal.SIGTERM)):
        await until(lambda name=name: cluster.exists(f"x/{name}.ready"))
        await until(lambda: scheduler.get_status(job_id), lambda status: status is JobStatus.RUNNING)
        await scheduler.signal(job_id, sent)

    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED
    assert (await cluster.read("x/one"), await cluster.read("x/two")) == ("SIGUSR2\n", "SIGTERM\n")
    assert await cluster.exists("x/after")


async def test_warning_waits_for_the_end_of_setup_and_comes_once(cluster, scheduler):
    # The warning is due at once. It would end the shell before the trap is set.
    setup = "sleep 2; trap 'echo >>warned' USR1"
    command = "until [[ -e warned ]]; do sleep 0.2; done; sleep 1"
    job = cluster.job(command, setup=setup, time_reserved=60, warn_before=59)

    assert (await scheduler.run(job)).outcome is Outcome.SUCCEEDED
    assert await cluster.read("warned") == "\n"
