"""Submit commands that fail, lie or stall."""

import asyncio
from pathlib import Path

import pytest

from cerulean_async import (
    ConnectionLostError,
    JobStatus,
    Outcome,
    SchedulerUnavailableError,
    SubmitRefusedError,
    SubmitUnsettledError,
)
from cerulean_async.schedulers.engine.record import RecordStore
from tests.kit.private import private_cluster
from tests.kit.shims import LISTING, SUBMIT, Shims
from tests.kit.waiting import is_empty, until
from tests.kit.watching import RELEASE, in_background, left_the_queue, start_gated, starts
from tests.kit.witness import BATCH_SYSTEMS, runs, witness

pytestmark = pytest.mark.on(*BATCH_SYSTEMS)

TIMED_OUT = {
    "slurm": "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation",
    "condor": "ERROR: SECMAN:2007:Read failure during security negotiation.",
    "gridengine": "error: failed receiving gdi request response for mid=1 (got syncron message receive timeout error).",
    "torque": "qsub: submit error (End of File)",
    "pbs": "qsub: End of File",
}
UNREACHABLE = {
    "slurm": "sbatch: error: Batch job submission failed: Unable to contact slurm controller (connect failure)",
    "condor": "ERROR: Can't find address of local schedd",
    "gridengine": "error: commlib error: got select error (Connection refused)",
    "torque": "qsub: cannot connect to server vm (errno=111) Connection refused",
    "pbs": "Connection refused\nqsub: cannot connect to server vm",
}


@pytest.fixture
def shims(cluster):
    return Shims(cluster)


@pytest.mark.parametrize("answer", ["time-out", "nothing", "half an id"])
async def test_job_whose_id_is_hidden_is_found_in_the_queue(cluster, shims, answer):
    await submit_with_the_id_hidden(cluster, shims, answer)


@pytest.mark.on("slurm+ssh")
@pytest.mark.parametrize("answer", ["refusal", "hang"])
async def test_job_is_looked_for_after_a_refusal_or_a_hang_too(cluster, shims, answer):
    await submit_with_the_id_hidden(cluster, shims, answer)


async def submit_with_the_id_hidden(cluster, shims, answer):
    name = SUBMIT[cluster.kind]
    scheduler = shims.connect(**{"command_timeout": 8} if answer == "hang" else {})
    fields = await cluster.parked(scheduler)  # A job that starts would note its id itself.
    if answer == "hang":
        shims.block(name, after=True)
    elif answer == "nothing":
        shims.replace(name, 'real "$@" >/dev/null')
    elif answer == "half an id":
        shims.replace(name, 'real "$@" | head -c 1')
    else:
        shims.succeed_but_fail(name, TIMED_OUT[cluster.kind] if answer == "time-out" else "error: not today")

    job_id = await scheduler.submit(cluster.job("echo once >>ran", **fields))
    await cluster.shell(RELEASE[cluster.kind], job_id)

    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED
    assert (shims.calls(name), runs(cluster)) == (1, {"once": 1})


def delay_first_submit(cluster, shims):
    """The first submit times out. Return a command that has the controller act on it after all."""
    name, ghost = SUBMIT[cluster.kind], shims.folder / "ghost"
    note = f'{{ printf "cd %q && " "$PWD"; printf "%q " {name} "$@"; printf "<<<%q" "$(cat)"; }} >{ghost}'
    shims.replace(name, f"{note}; echo '{TIMED_OUT[cluster.kind]}' >&2; exit 1", times=1)
    return f". {ghost}"


@pytest.mark.on(*BATCH_SYSTEMS, when=["while the job runs", "after it has ended"])
async def test_job_that_appears_after_a_retry_does_not_run(cluster, shims, when):
    appear, scheduler = delay_first_submit(cluster, shims), shims.connect()
    job_id = await start_gated(cluster, scheduler, then="exit 3", key="k", rerunnable=True)
    if when == "after it has ended":
        await cluster.open_gate()
        await left_the_queue(cluster, job_id)

    ghost = (await cluster.shell(appear)).split()[0]
    await left_the_queue(cluster, ghost)
    await cluster.open_gate()

    info = await scheduler.wait(job_id)
    assert ghost != job_id
    assert (info.outcome, info.exit_code, starts(cluster)) == (Outcome.FAILED, 3, 1)
    assert (await scheduler.find("k")).job_id == job_id


@pytest.mark.on("slurm+ssh", "torque+ssh")
async def test_job_that_starts_during_the_retry_is_the_one_that_counts(cluster, shims):
    name, appear = SUBMIT[cluster.kind], delay_first_submit(cluster, shims)
    first = (shims.folder / f"{name}.behaviour").read_text().removesuffix('real "$@"\n')
    overtaken = (
        f'({appear}) >"$here/id"; until [[ -e {cluster.folder}/gate.reached || ! -d $here ]]; do sleep 0.1; done'
    )
    shims.replace(name, f'{first}{overtaken}; real "$@" | tee "$here/twin"')
    scheduler = shims.connect()

    job_id = await start_gated(cluster, scheduler, rerunnable=True)
    await left_the_queue(cluster, (shims.folder / "twin").read_text().split()[0])
    await cluster.open_gate()

    assert job_id == (shims.folder / "id").read_text().split()[0]
    assert ((await scheduler.wait(job_id)).outcome, starts(cluster)) == (Outcome.SUCCEEDED, 1)


@pytest.mark.parametrize("kind", ["slurm", "gridengine"])
async def test_submit_to_a_frozen_controller_runs_once(kind):
    async with private_cluster(kind) as (cluster, daemons):
        shims = Shims(cluster)
        shims.restore(LISTING[kind])
        scheduler = shims.connect(command_timeout=4)
        await scheduler.describe()
        async with in_background(scheduler.run(witness(cluster, "once"))) as running:
            with daemons.frozen_controller():
                await shims.more_calls(LISTING[kind], 1)  # The submit has timed out.
            assert (await running).outcome is Outcome.SUCCEEDED

        listing = {"slurm": "squeue -h", "gridengine": "qstat"}[kind]
        await until(lambda: cluster.shell(listing), is_empty, interval=0.3)
        assert runs(cluster) == {"once": 1}


async def test_refusal_comes_at_once_in_the_schedulers_words_and_frees_the_key(cluster, shims):
    shims.restore(SUBMIT[cluster.kind])
    scheduler = shims.connect()
    fields = {"extra_scheduler_options": "rank = (((" if cluster.kind == "condor" else None}
    fields["queue_name"] = None if cluster.kind == "condor" else "nosuch"
    words = {
        "slurm": "invalid partition",
        "condor": "Parse error",
        "gridengine": "unknown queue",
        "torque": "Unknown q",
        "pbs": "Unknown q",
    }

    with pytest.raises(SubmitRefusedError, match=words[cluster.kind]):
        await scheduler.submit(cluster.job("echo refused >>ran", **fields), key="k")

    assert shims.calls(SUBMIT[cluster.kind]) == 1
    assert (await scheduler.find("k"), await scheduler.list_jobs()) == (None, [])
    await scheduler.run(witness(cluster, "corrected"), key="k")
    assert runs(cluster) == {"corrected": 1}


@pytest.mark.on("slurm+ssh")
async def test_controller_that_is_unreachable_twice_gets_one_job(cluster, shims):
    shims.fail(SUBMIT[cluster.kind], UNREACHABLE[cluster.kind], times=2)

    info = await shims.connect().run(witness(cluster, "once"))

    assert (info.outcome, shims.calls(SUBMIT[cluster.kind]), runs(cluster)) == (Outcome.SUCCEEDED, 3, {"once": 1})


@pytest.mark.on("slurm+ssh", "torque+ssh", method=["submit", "submit_many"])
async def test_outage_at_the_first_contact_is_ridden_out_too(cluster, shims, method):
    shims.fail({"slurm": "scontrol", "torque": "qmgr"}[cluster.kind], UNREACHABLE[cluster.kind], times=2)
    scheduler, job = shims.connect(), witness(cluster, "once")

    (job_id,) = await scheduler.submit_many([job]) if method == "submit_many" else [await scheduler.submit(job)]

    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED


async def test_controller_that_stays_unreachable_leaves_the_key_free(cluster, shims):
    shims.fail(SUBMIT[cluster.kind], UNREACHABLE[cluster.kind])

    with pytest.raises(SchedulerUnavailableError, match=UNREACHABLE[cluster.kind][-15:-1]):
        await shims.connect(submit_timeout=1).submit(witness(cluster, "first"), key="k")

    await cluster.connect().run(witness(cluster, "second"), key="k")
    assert runs(cluster) == {"second": 1}


async def test_repeat_returns_the_keys_job_though_its_first_round_trip_takes_all_the_time(cluster, scheduler):
    job_id = await scheduler.submit(witness(cluster, "job"), key="k")

    assert await cluster.connect(submit_timeout=0.001).submit(witness(cluster, "job"), key="k") == job_id


@pytest.mark.on("direct")
async def test_repeat_is_unsettled_if_its_key_is_taken_and_cannot_be_read_in_time(cluster, scheduler, monkeypatch):
    async def lose_the_link(*_):
        raise ConnectionLostError("the link is down")

    await scheduler.submit(witness(cluster, "job"), key="k")
    monkeypatch.setattr(RecordStore, "by_key", lose_the_link)

    with pytest.raises(SubmitUnsettledError, match="the link is down"):
        await cluster.connect(submit_timeout=0.001).submit(witness(cluster, "job"), key="k")


@pytest.mark.on(*BATCH_SYSTEMS, made=[True, False])
async def test_unsettled_submit_names_a_key_that_settles_it(cluster, shims, made):
    name, scheduler = SUBMIT[cluster.kind], shims.connect(submit_timeout=1)
    job = cluster.job("echo once >>ran", **await cluster.parked(scheduler))
    await scheduler.describe()
    (shims.succeed_but_fail if made else shims.fail)(name, TIMED_OUT[cluster.kind])
    shims.fail(LISTING[cluster.kind])

    with pytest.raises(SubmitUnsettledError) as unsettled:
        await scheduler.submit(job)
    with pytest.raises(SchedulerUnavailableError):
        await scheduler.find(unsettled.value.key)

    shims.restore(name, LISTING[cluster.kind])
    later = shims.connect()
    found = await later.find(unsettled.value.key)
    job_id = await later.submit(job, key=unsettled.value.key)
    assert (found and found.job_id, shims.calls(name)) == ((job_id, 1) if made else (None, 2))
    await cluster.shell(RELEASE[cluster.kind], job_id)
    await later.wait(job_id)
    assert runs(cluster) == {"once": 1}


@pytest.mark.on("slurm+ssh")
async def test_slow_submit_holds_up_neither_status_nor_cancel(cluster, shims):
    name, scheduler = SUBMIT[cluster.kind], shims.connect()
    parked = await scheduler.submit(cluster.job("true", **await cluster.parked(scheduler)))
    shims.block(name)

    async with in_background(scheduler.run(witness(cluster, "slow"))) as slow:
        await shims.blocked(name)
        async with asyncio.timeout(50):  # Less than the blocked command's own deadline.
            assert await scheduler.get_status(parked) is JobStatus.WAITING
            await scheduler.cancel(parked)
            assert (await scheduler.wait(parked)).outcome is Outcome.CANCELLED
        assert not Path(cluster.folder, "ran").exists()
        shims.release(name)
        assert (await slow).outcome is Outcome.SUCCEEDED


@pytest.mark.on("direct+ssh", "slurm+ssh")
async def test_prefix_that_leaves_the_shell_in_strict_mode_changes_nothing(cluster):
    scheduler = cluster.connect(prefix="set -Cefuo pipefail; IFS=$'\\n\\t';")
    job_id = await scheduler.submit(cluster.gated_job())
    await until(lambda: cluster.exists("gate.reached"))

    await scheduler.cancel(job_id)

    assert (await scheduler.wait(job_id)).outcome is Outcome.CANCELLED
    assert await cluster.shell("cd state/v1/*/jobs/*; echo record*") == "record\n"
