"""A host that has looked for a job's files too early must still see them as soon as another host has made them.

With actimeo=120, a stale answer would outlast every deadline here.
"""

import asyncio
import functools
import re

import pytest

from cerulean_async import FunctionPool, JobDescription, JobStatus, Outcome, UnknownJobError
from cerulean_async.schedulers.engine import wait
from tests.cli.shell import Shell
from tests.kit.site import HOMES
from tests.kit.waiting import until
from tests.kit.watching import in_background, left_the_queue

HOLD = {"extra_scheduler_options": "--hold"}
DEADLINE = 90

one_mount = pytest.mark.parametrize("login1", ["actimeo=120"], indirect=True)


async def test_job_that_was_looked_at_while_queued_has_its_ending_at_the_first_look(login1):
    scheduler = login1.connect(grace_period=10)
    job_id = await scheduler.submit(login1.job("exit 3", **HOLD))
    assert (await scheduler.get_info(job_id)).status is JobStatus.WAITING
    await login1.shell("scontrol release", job_id)
    await left_the_queue(login1, job_id)

    info = await scheduler.get_info(job_id)

    assert (info.status, info.outcome, info.exit_code) == (JobStatus.DONE, Outcome.FAILED, 3)
    assert await scheduler.wait(job_id) == info


async def test_first_job_in_a_new_state_directory_wakes_its_waiter_without_a_poll(login1, login2, monkeypatch):
    monkeypatch.setattr(wait, "Watch", functools.partial(wait.Watch, first_pause=600))
    scheduler = login1.connect(poll_interval=600)
    assert await scheduler.list_jobs() == []
    job_id = await login2.submit(login1.job("exit 3", **HOLD))

    async with in_background(scheduler.wait(job_id, timeout=DEADLINE)) as waiting:
        await until(lambda: any(watch.due > 0 for watch in scheduler._backend.engine.waiter._watches))
        await login1.shell("scontrol release", job_id)
        assert (await waiting).exit_code == 3


@pytest.mark.parametrize("file", [None, "logs/new/out.txt"])
async def test_follow_that_began_while_the_job_was_queued_gives_each_line_while_it_runs(login1, file):
    scheduler = login1.connect()
    wait = "until ls | grep -qx gate; do sleep 0.2; done"
    job_id = await scheduler.submit(login1.job(f"echo first; {wait}; echo second", stdout_file=file, **HOLD))
    output = scheduler.follow(job_id)

    async with asyncio.timeout(DEADLINE), in_background(anext(output)) as first:
        await scheduler.get_info(job_id)
        await login1.shell(f"test -e logs; scontrol release {job_id}")
        assert await first == "first\n"
        await login1.open_gate()
        assert [text async for text in output] == ["second\n"]


@pytest.mark.usefixtures("same_python")
@pytest.mark.parametrize(("login1", "count"), [("actimeo=120", 4), ("home", 8)], indirect=["login1"])
async def test_map_gets_the_results_of_jobs_that_started_after_its_first_look(login1, count):
    scheduler = login1.connect(grace_period=10)
    pool = FunctionPool(scheduler, job=JobDescription(working_directory=login1.folder, **HOLD))

    async with asyncio.timeout(DEADLINE), in_background(pool.map(lambda item: item * item, range(count))) as results:
        job_id = (await until(scheduler.list_jobs, interval=0.5))[0].job_id.partition("_")[0]
        # The map makes such looks too, but at times of its own choosing.
        await login1.shell("cd state/functions/map-*; for task in {0..7}; do test -e 0-$task.out; done; true")
        await login1.shell("scontrol release", job_id)
        assert await results == [item * item for item in range(count)]


async def test_key_and_id_show_on_the_other_login_node_as_they_come_and_go(login1, login2):
    scheduler = login1.connect()
    earlier = await scheduler.submit(login1.job("true", **HOLD))
    with pytest.raises(UnknownJobError):
        await scheduler.get_info(str(int(earlier) + 10**6))
    assert await scheduler.find("key") is None

    first = await login2.submit(login1.job("exit 1", **HOLD), key="key")
    assert (await scheduler.find("key")).job_id == first

    assert await login2.withdraw(first)
    assert (await scheduler.get_info(first)).outcome is Outcome.CANCELLED
    await left_the_queue(login1, first)
    assert await login2.forget(first)
    assert await scheduler.find("key") is None

    second = await login2.submit(login1.job("exit 2", **HOLD), key="key")
    assert await scheduler.submit(login1.job("exit 2", **HOLD), key="key") == second != first


async def test_child_sees_the_receipt_and_the_files_of_a_parent_on_another_node(login1, site):
    scheduler = login1.connect(grace_period=10)
    make = login1.job("mkdir made; echo data >made/input", include_nodes=["node1"], **HOLD)
    parent = await scheduler.submit(make)
    use = login1.job("cat", stdin_file="made/input", include_nodes=["node2"], after=[parent])
    child = await scheduler.submit(use)
    events = (await scheduler.get_info(parent)).stdout_file.replace(".out", ".events")
    await site.run("node2", f"! test -e {events} && ! test -e {login1.folder}/made")
    await login1.shell("scontrol release", parent)

    info = await scheduler.wait(child, timeout=DEADLINE)

    assert (info.outcome, info.nodes) == (Outcome.SUCCEEDED, ("node2",))
    assert await login1.read(info.stdout_file) == "data\n"


@one_mount
async def test_input_file_that_setup_has_another_host_make_is_found(login1):
    setup = "test -e input || srun -w node2 -N 1 -n 1 bash -c 'echo data >input'"
    job = login1.job("cat", stdin_file="input", setup=setup, num_nodes=2)

    info = await login1.connect().run(job)

    assert await login1.read(info.stdout_file) == "data\n"


@one_mount
async def test_requeued_job_has_a_log_for_each_node_and_a_cancel_from_either_login_node_ends_it(login1, login2):
    scheduler = login1.connect()
    job = login1.job("hostname; sleep 600", rerunnable=True, exclude_nodes=["node2"])
    job_id = await scheduler.submit(job)
    output = scheduler.follow(job_id)
    async with asyncio.timeout(2 * DEADLINE):
        assert await anext(output) == "node1\n"
        await login1.shell(f"scontrol requeuehold {job_id}")
        await until(lambda: login1.shell(f"squeue -h -t PD -j {job_id}"), interval=0.5)
        await login1.shell(f"scontrol update job={job_id} ExcNodeList=node1 StartTime=now; scontrol release {job_id}")
        assert await anext(output) == "node2\n"
        await login2.cancel(job_id)
        info = await scheduler.wait(job_id)
    await output.aclose()

    assert (info.outcome, info.nodes) == (Outcome.CANCELLED, ("node2",))
    logs = await login1.shell("cd state/v1/*/jobs/*; grep -o '^start [0-9]* node.' 0.events*; head -n 1 record*")
    assert re.findall(r"(0\.events\S*):.*(node.)", logs) == [("0.events", "node1"), ("0.events.2", "node2")]
    assert re.findall(r"cerulean-record 2 (login.)", logs) == ["login1", "login2"]


@one_mount
async def test_log_names_the_cause_for_each_task_of_an_array_on_two_nodes_that_slurm_has_forgotten(login1):
    jobs = [login1.job(f"touch {task}.reached; exec sleep 600", cpus_per_process=5) for task in range(4)]
    job_ids = await login1.connect().submit_many(jobs)
    await until(lambda: login1.shell("ls -l state/v1/*/jobs/* >&2; ls | grep -c reached | grep -x 4; true"), interval=1)
    await login1.shell(f"scancel {job_ids[0].partition('_')[0]}")
    await left_the_queue(login1, job_ids[0].partition("_")[0])
    # This squeue knows no job, as after a purge.
    script = '#!/bin/bash\n/usr/bin/squeue "$@" 2>/dev/null | head -n 1\n'
    await login1.shell("mkdir bin; cat >bin/squeue; chmod +x bin/squeue", stdin=script)
    forgetful = login1.connect(prefix=f"PATH={login1.folder}/bin:$PATH")

    infos = await asyncio.gather(*map(forgetful.get_info, job_ids))

    assert [(info.outcome, info.native_state) for info in infos] == [(Outcome.CANCELLED, None)] * 4
    assert {info.nodes for info in infos} == {("node1",), ("node2",)}
    assert await login1.shell("cd state/v1/*/jobs/*; echo log-*") == "log-node1 log-node2\n"


async def test_doctor_names_the_file_system_and_how_soon_a_write_shows(site, folder):
    async with site.open_cluster(HOMES["actimeo=120"]) as cluster:
        options = {"ssh_config": site.ssh_config, "state_directory": cluster.options["state_directory"]}
        findings = await Shell(folder, cluster.url, **options).json("doctor", "--timeout", f"{DEADLINE}s")

    assert re.fullmatch(r".*/state, on nfs4? from server:/home", findings[3]["detail"])
    assert re.search(r"ran on node.*; its write showed here within [0-9.]+ s", findings[4]["detail"])
