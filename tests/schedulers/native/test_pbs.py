"""What is particular to PBS. With CERULEAN_TEST_URL, the tests that need no stand-in also run on a real server."""

import asyncio
import re

import pytest

from cerulean_async import JobStateError, JobStatus, Outcome, SetupError
from tests.kit.clusters import EXTERNAL_URL
from tests.kit.private import StandIn
from tests.kit.shims import Shims
from tests.kit.waiting import is_empty, until

pytestmark = pytest.mark.on("pbs+ssh")


async def set_up(cluster, **settings):
    """Change the stand-in's settings. A real server keeps its own."""
    if not EXTERNAL_URL:
        await StandIn(cluster).start_afresh(**settings)


async def outcomes(scheduler, job_ids):
    return [info.outcome for info in await asyncio.gather(*map(scheduler.wait, job_ids))]


async def attributes(cluster, job_id):
    return dict(re.findall(r"^    (\S+) = (.*)", await cluster.shell("qstat -f -w", job_id), re.MULTILINE))


async def test_fields_and_pasted_lines_are_read_back(cluster, scheduler):
    pasted = "#PBS -N pasted\n#PBS -l select=1:ncpus=8:mem=1gb -l walltime=40\n#PBS -q short\n#PBS -m e"
    fields = {"mpi_processes_per_node": 2, "cpus_per_process": 3, "account": "physics", "notify_email": "a@b.org"}
    job_id = await scheduler.submit(cluster.job("true", hold=True, extra_scheduler_options=pasted, **fields))

    expected = {
        "Job_Name": "pasted",
        "Resource_List.select": "1:ncpus=6:mem=1gb:mpiprocs=2:ompthreads=3",
        "Account_Name": "physics",
        "Mail_Points": "ae",
        "Mail_Users": "a@b.org",
        "Rerunable": "False",
    }
    assert (await attributes(cluster, job_id)).items() >= expected.items()
    info = await scheduler.get_info(job_id)
    assert (info.queue_name, info.time_reserved, info.memory) == ("short", 40, 1024)


async def test_pasted_files_and_folders_are_reported_as_pbs_names_them(cluster, scheduler):
    await cluster.shell("mkdir logs")
    options = ["-o logs -e logs/", "-j eo -e logs/", "-o out.^array_index^ -j oe -W umask=027"]
    jobs = [cluster.job("umask; echo err >&2", extra_scheduler_options=each) for each in options]
    job_ids = await scheduler.submit_many([jobs[0], *jobs])
    task, _, joined, indexed = await asyncio.gather(*map(scheduler.wait, job_ids))

    assert (task.stdout_file, task.stderr_file) == tuple(
        f"{cluster.folder}/logs/{job_ids[0]}.{s}" for s in ("OU", "ER")
    )
    assert await cluster.read(task.stderr_file) == "err\n"
    assert (await cluster.read(joined.stdout_file)).endswith("\nerr\n")
    assert (indexed.stdout_file, await cluster.read("out.3")) == (f"{cluster.folder}/out.3", "0027\nerr\n")


async def test_an_array_is_held_and_released_only_as_a_whole(cluster, scheduler):
    first, second = await scheduler.submit_many([cluster.gated_job(), cluster.job("touch ran")], max_running=1)
    array = re.sub(r"\[0\]", "", first)
    await until(lambda: cluster.exists("gate.reached"))
    with pytest.raises(JobStateError, match=f"only whole arrays; name this one as {array}"):
        await scheduler.hold(second)

    await scheduler.hold(array)
    await cluster.open_gate()
    await scheduler.wait(first)

    assert (await scheduler.get_info(second)).reason == "it is held by its user"
    with pytest.raises(JobStateError, match="only whole arrays"):
        await scheduler.release(second)
    assert not await cluster.exists("ran")
    await scheduler.release(array)
    assert await outcomes(scheduler, [first, second]) == [Outcome.SUCCEEDED] * 2


@pytest.mark.parametrize("rerunnable", [False, True])
async def test_a_task_that_pbs_starts_again_runs_again_only_if_it_is_rerunnable(cluster, scheduler, rerunnable):
    await set_up(cluster, operators=True)
    task, _ = await scheduler.submit_many(
        [cluster.gated_job(gate, rerunnable=rerunnable) for gate in ("gate", "other")]
    )
    await until(lambda: cluster.exists("gate.reached"))

    if "Unauthorized" in await until(
        lambda: cluster.shell(f"qrerun '{task}' 2>&1; echo $?"), lambda t: "state" not in t
    ):
        pytest.skip("only an operator may run a job again")
    if rerunnable:
        await until(lambda: cluster.read("gate.reached"), lambda starts: starts == "\n\n")
        await cluster.open_gate()

    assert await outcomes(scheduler, [task]) == [Outcome.SUCCEEDED if rerunnable else Outcome.PREEMPTED]
    assert await cluster.read("gate.reached") == ("\n\n" if rerunnable else "\n")


async def test_endings_need_no_job_history(cluster, scheduler):
    await set_up(cluster, job_history_enable=False)
    late = cluster.job("sleep 600", time_reserved=2)
    job_ids = await scheduler.submit_many([cluster.job("true"), cluster.job("exit 3"), late, late])
    job_ids.append(await scheduler.submit(late))
    await until(lambda: cluster.shell(f"qstat -f {job_ids[-1]} 2>/dev/null; true"), is_empty, timeout=120)

    infos = await asyncio.gather(*map(cluster.connect().wait, job_ids))

    assert [info.outcome for info in infos] == [Outcome.SUCCEEDED, Outcome.FAILED, *[Outcome.TIMEOUT] * 3]
    assert infos[1].exit_code == 3


@pytest.mark.parametrize("count", [1, 21])
async def test_a_child_runs_though_its_parents_leave_during_the_submit(cluster, count):
    await set_up(cluster, job_history_enable=False)
    parents = await cluster.connect().submit_many(cluster.gated_job(time_reserved=600 + n) for n in range(count))
    wait = f"for id in {' '.join(parents)}; do while qstat -f $id &>/dev/null; do sleep 0.3; done; done"
    gone = f"touch {cluster.folder}/gate; {wait}"
    shim = f'#!/bin/bash\nPATH=${{PATH#*:}}\n{gone}\nqsub "$@"\n'
    await cluster.shell("mkdir bin; cat >bin/qsub; chmod +x bin/qsub", stdin=shim)
    scheduler = cluster.connect(prefix=f"{cluster.options['prefix']} PATH={cluster.folder}/bin:$PATH;")

    assert (await scheduler.run(cluster.job("echo >>ran", after=parents))).outcome is Outcome.SUCCEEDED
    assert await cluster.read("ran") == "\n"


async def test_descendants_of_a_job_that_is_deleted_by_hand_in_the_queue_do_not_wait(cluster):
    scheduler = cluster.connect(grace_period=1)
    parent = await scheduler.submit(cluster.job("true", hold=True))
    child = await scheduler.submit(cluster.job("true", after=[parent]))
    grandchild = await scheduler.submit(cluster.job("true", after=[child]))

    await cluster.shell("qdel", parent)

    assert await outcomes(scheduler, [grandchild, child]) == [Outcome.DEPENDENCY_FAILED] * 2
    assert await cluster.shell(f"qstat -f {child} {grandchild} 2>/dev/null; true") == ""


@pytest.mark.parametrize("size", [1, 2])
async def test_cancelling_jobs_in_a_throttled_chain_strands_no_other(cluster, scheduler, size):
    # The jobs of an array must have the same folder for their pasted file, so each folder gives one submission.
    folders = [f"{cluster.folder}/{position // size}" for position in range(4 * size)]
    await cluster.shell("mkdir -p", *folders)
    jobs = [
        cluster.gated_job(
            "../gate", f"echo {position} >>../ran", working_directory=folder, extra_scheduler_options="-o ./"
        )
        for position, folder in enumerate(folders)
    ]
    job_ids = await scheduler.submit_many(jobs, max_running=1)
    assert len({re.match(r"\d+", job_id)[0] for job_id in job_ids}) == 4
    await until(lambda: cluster.exists("gate.reached"))

    await asyncio.gather(*map(scheduler.cancel, job_ids[size : 2 * size]))
    assert await scheduler.get_status(job_ids[-1]) is JobStatus.WAITING
    await cluster.open_gate()

    expected = [Outcome.CANCELLED if position // size == 1 else Outcome.SUCCEEDED for position in range(4 * size)]
    assert await outcomes(scheduler, job_ids) == expected
    ran = [position for position, outcome in enumerate(expected) if outcome is Outcome.SUCCEEDED]
    assert sorted(map(int, (await cluster.read("ran")).split())) == ran


async def test_cancelling_the_held_head_of_a_throttled_chain_lets_the_next_job_run(cluster, scheduler):
    jobs = [cluster.job("echo", position, hold=True) for position in range(2)]
    first, second = await scheduler.submit_many(jobs, max_running=1)

    await scheduler.cancel(first)
    await scheduler.release(second)

    assert await outcomes(scheduler, [first, second]) == [Outcome.CANCELLED, Outcome.SUCCEEDED]
    assert not await cluster.exists((await scheduler.get_info(first)).stdout_file)


async def test_a_cancelled_job_that_stays_in_the_queue_for_its_chain_is_done_at_once(cluster, scheduler):
    job = cluster.job("true", queue_name="parked", system_out_file="out")
    first, second = await scheduler.submit_many([job] * 2, max_running=1)
    await scheduler.cancel(first)

    assert (await attributes(cluster, first))["job_state"] == "Q"
    assert await cluster.connect().get_status(first) is JobStatus.DONE
    await scheduler.cancel(second)
    assert await outcomes(cluster.connect(), [first, second]) == [Outcome.CANCELLED] * 2


async def test_a_child_of_many_jobs_is_not_asked_about_parent_by_parent(cluster):
    shims = Shims(cluster)
    shims.replace("qstat", 'echo $# >>"$here/counts"; real "$@"')
    scheduler = shims.connect()
    parents = await scheduler.submit_many([cluster.job("true", hold=True)] * 30)
    child = await scheduler.submit(cluster.job("true", after=parents))
    assert await scheduler.get_status(child) is JobStatus.WAITING
    await cluster.shell("qdel", *parents)
    await cluster.connect(prefix=shims.prefix, state_directory=cluster.folder / "other").list_jobs(foreign=True)
    assert max(map(int, (shims.folder / "counts").read_text().split())) <= 6

    assert await outcomes(scheduler, [child]) == [Outcome.DEPENDENCY_FAILED]


async def test_one_cancel_deletes_scattered_tasks_and_another_job_and_leaves_the_server_up(cluster, scheduler):
    job = cluster.job("true", extra_scheduler_options="-a 203001020304")
    tasks, other = await scheduler.submit_many([job] * 8), await scheduler.submit(job)

    await asyncio.gather(*map(scheduler.cancel, [*(tasks[index] for index in (0, 1, 3, 5, 7)), other]))

    left = await cluster.shell('qstat -f -w -t -u "$(id -un)"')
    queued = re.findall(r"Job Id: (\S+)\n(?:    .*\n)*?    job_state = [QW]\n", left)
    assert [job_id for job_id in [*tasks, other] if job_id in queued] == [tasks[index] for index in (2, 4, 6)]


async def test_torque_says_to_use_pbs(cluster):
    with pytest.raises(SetupError, match=r"qstat belongs to PBS \S+, not to Torque; use pbs in the URL"):
        await cluster.connect(cluster.url.replace("pbs", "torque", 1)).get_status("1")
