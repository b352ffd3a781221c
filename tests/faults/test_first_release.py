"""This client and a real install of the first release share a state directory, with jobs under way."""

import asyncio
import os
from pathlib import Path

import pytest

from cerulean_async import JobStatus, KeyConflictError, Outcome
from tests.kit.releases import FIRST_RELEASE, OldClient, install_once
from tests.kit.shims import Shims
from tests.kit.waiting import until
from tests.kit.watching import RELEASE, left_the_queue, record_folder, starts
from tests.kit.witness import final_runs, runs

pytestmark = pytest.mark.on("slurm+ssh", "direct+ssh")

HELD = "extra_scheduler_options='--hold'"


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    return install_once(FIRST_RELEASE, tmp_path_factory)


@pytest.fixture
def old(installed, cluster):
    return OldClient(installed, cluster)


def gated(cluster, gate, then="true"):
    return f"job({cluster.gated_job(gate, then).command!r})"


async def test_old_key_gives_the_old_job(cluster, scheduler, old):
    job_id = await old("scheduler.submit(job('echo once >>ran; exit 3'), key='k')")

    assert await scheduler.submit(cluster.job("echo once >>ran; exit 3"), key="k") == job_id
    with pytest.raises(KeyConflictError):
        await scheduler.submit(cluster.job("true"), key="k")

    assert ((await scheduler.wait(job_id)).exit_code, runs(cluster)) == (3, {"once": 1})
    assert await old("scheduler.find('k')") == [job_id, "FAILED", 3]


@pytest.mark.on("direct+ssh")
async def test_new_key_makes_the_old_client_ask_for_an_upgrade_and_outlasts_its_prune(cluster, scheduler, old):
    job_id = (await scheduler.run(cluster.job("echo once >>ran"), key="k")).job_id
    files = sorted(Path(cluster.options["state_directory"]).rglob("*"))
    for path in files:
        os.utime(path, (1, 1))

    for call in ["submit(job('echo once >>ran'), key='k')", "find('k')", f"wait('{job_id}')", f"forget('{job_id}')"]:
        answer = await old(f"scheduler.{call}")
        assert answer.startswith("RecordError: ")
        assert answer.endswith("has format 2; upgrade cerulean_async to read it")
    assert await old("scheduler.prune(0)") == []

    assert sorted(Path(cluster.options["state_directory"]).rglob("*")) == files
    assert (await scheduler.submit(cluster.job("echo once >>ran"), key="k"), runs(cluster)) == (job_id, {"once": 1})


@pytest.mark.on("direct+ssh")
async def test_each_key_that_both_clients_race_for_runs_once(cluster, scheduler, old):
    each = "scheduler.submit(job(f'echo {key} >>ran'), key=str(key)) for key in range(12)"
    theirs = asyncio.create_task(old(f"asyncio.gather(*({each}), return_exceptions=True)"))
    await scheduler.describe()
    await until(lambda: list(Path(cluster.folder).glob("state/v1/*/jobs/*")), interval=0.001)

    keys = [str(key) for key in reversed(range(12))]
    await asyncio.gather(*(scheduler.submit(cluster.job(f"echo {key} >>ran"), key=key) for key in keys))

    assert all(answer.isdecimal() or "upgrade" in answer for answer in await theirs)
    assert await final_runs(cluster) == dict.fromkeys(keys, 1)


async def test_old_jobs_that_are_running_can_be_followed_cancelled_awaited_and_forgotten(cluster, scheduler, old):
    jobs = f"[{gated(cluster, 'first', 'echo done')}, {gated(cluster, 'second')}]"
    first, second = await old(f"scheduler.submit_many({jobs})")
    await until(lambda: starts(cluster, "first") and starts(cluster, "second"))
    child = await scheduler.submit(cluster.job("echo child >>ran", after=[first]))
    orphan = await scheduler.submit(cluster.job("echo orphan >>ran", after=[second]))

    assert not await scheduler.withdraw(second)
    await scheduler.cancel(second)
    await cluster.open_gate("first")

    assert [text async for text in scheduler.follow(first)] == ["done\n"]
    outcomes = [(await scheduler.wait(each)).outcome for each in (first, second, child, orphan)]
    assert outcomes == [Outcome.SUCCEEDED, Outcome.CANCELLED, Outcome.SUCCEEDED, Outcome.DEPENDENCY_FAILED]
    assert runs(cluster) == {"child": 1}
    assert (await old(f"scheduler.get_info('{second}')"))[1] == "CANCELLED"
    assert await scheduler.forget(first)
    assert [each[0] for each in await old("scheduler.list_jobs()")] == [second]
    assert sorted(await scheduler.prune(0)) == sorted([second, child, orphan])
    assert list(Path(cluster.folder).glob("state/v1/*/[jki]*/*")) == []


@pytest.mark.on("slurm+ssh")
async def test_old_job_script_obeys_a_withdrawal_that_never_reaches_the_scheduler(cluster, old):
    job_id = await old(f"scheduler.submit(job('echo ran >>ran', {HELD}))")
    shims = Shims(cluster)
    shims.fail("scancel")

    assert await shims.connect().withdraw(job_id)
    await cluster.shell(RELEASE["slurm"], job_id)
    await left_the_queue(cluster, job_id)

    assert (await old(f"scheduler.wait('{job_id}')"), runs(cluster)) == ([job_id, "CANCELLED", None], {})


@pytest.mark.on("slurm+ssh")
async def test_old_submit_that_was_never_settled_is_completed_in_its_own_format(cluster, scheduler, old):
    shims = Shims(cluster)
    shims.fail("sbatch", "Socket timed out on send/recv operation")
    unsettled = await old("scheduler.submit(job('echo once >>ran'), key='k')", prefix=shims.prefix, submit_timeout=0.1)
    assert unsettled.startswith("SubmitUnsettledError")

    info = await scheduler.run(cluster.job("echo once >>ran"), key="k")

    assert (info.outcome, runs(cluster)) == (Outcome.SUCCEEDED, {"once": 1})
    assert await old("scheduler.find('k')") == [info.job_id, "SUCCEEDED", 0]


@pytest.mark.on("direct+ssh")
async def test_start_failure_that_the_old_client_noted_for_a_job_that_ran_is_overruled(cluster, scheduler, old):
    job_id = await old("scheduler.submit(job('exit 3'))")
    await left_the_queue(cluster, job_id)
    with (record_folder(cluster) / "0.events").open("a") as events:  # As it did when NFS hid the file from it.
        events.write('\nend 1 START_FAILURE {"reason": "it never reached its record"} .\n')

    info = await scheduler.get_info(job_id)

    assert (info.status, info.outcome, info.exit_code) == (JobStatus.DONE, Outcome.FAILED, 3)


@pytest.mark.on("slurm+ssh")
async def test_new_job_whose_parent_the_old_client_has_pruned_says_so(cluster, scheduler, old):
    parent, *_ = await old("scheduler.run(job('true'))")
    child = await scheduler.submit(cluster.job("echo ran >>ran", after=[parent], extra_scheduler_options="--hold"))
    assert await old("scheduler.prune(0)") == [parent]
    await cluster.shell(RELEASE["slurm"], child)

    info = await scheduler.wait(child)

    assert (info.outcome, runs(cluster)) == (Outcome.START_FAILURE, {})
    assert info.reason == f"the record of its parent {parent} has been removed"
