"""What is particular to Slurm, on the real daemon."""

import asyncio
import os
import subprocess
import sys

import pytest

from cerulean_async import JobStatus, Outcome, SetupError, SubmitRefusedError, UnknownJobError
from tests.kit import testbed
from tests.kit.private import private_daemons
from tests.kit.waiting import until

pytestmark = pytest.mark.on("slurm+ssh")


async def shown(cluster, job_id):
    words = (await cluster.shell("scontrol -o show job", job_id)).split()
    return dict(word.split("=", 1) for word in words if "=" in word)


async def test_resources_are_read_back_from_slurm(cluster, scheduler):
    job = cluster.job(
        "true",
        name="sim",
        queue_name="parked",
        account="physics",
        time_reserved=3601,
        num_nodes=2,
        mpi_processes_per_node=3,
        cpus_per_process=2,
        gpus_per_node=1,
        memory="1.5G",
        notify_email="me@example.org",
        extra_scheduler_options=["--comment='a,b'  # why", "##SBATCH --nice=9", "#SBATCH --nice=5"],
    )
    job_id = await scheduler.submit(job)
    expected = {
        "JobName": "sim",
        "Partition": "parked",
        "Account": "physics",
        "TimeLimit": "01:01:00",
        "NumNodes": "2-2",
        "NumTasks": "6",
        "CPUs/Task": "2",
        "TresPerNode": "gres:gpu:1",
        "MinMemoryNode": "1.50G",
        "MailUser": "me@example.org",
        "MailType": "FAIL",
        "Comment": "a,b",
        "Nice": "5",
        "Requeue": "0",
    }
    found = await shown(cluster, job_id)
    assert {name: found[name] for name in expected} == expected
    info = await scheduler.get_info(job_id)
    assert (info.status, info.native_state, info.time_reserved, info.memory) == (
        JobStatus.WAITING,
        "PENDING",
        3660,
        1536,
    )


async def test_jobs_keep_to_and_off_hosts(cluster, scheduler):
    lists = [
        {"include_nodes": ["n2"]},
        {"exclude_nodes": ["n2"]},
        {"include_nodes": ["n2", "elsewhere"]},
        {"include_nodes": ["n1", "n2"]},
    ]
    infos = await asyncio.gather(*(scheduler.run(cluster.job("true", **fields)) for fields in lists))
    assert [info.nodes for info in infos[:3]] == [("n2",), ("n1",), ("n2",)]
    assert len(infos[3].nodes) == 1


async def test_an_impossible_request_waits_with_slurms_reason(cluster, scheduler):
    job_id = await scheduler.submit(cluster.job("true", queue_name="short", time_reserved=600))

    async def explained():
        info = await scheduler.get_info(job_id)
        return (info.status, info.reason) == (JobStatus.WAITING, "PartitionTimeLimit")

    await until(explained)


async def test_an_unknown_queue_is_refused_in_slurms_words(cluster, scheduler):
    with pytest.raises(SubmitRefusedError, match="invalid partition specified: nosuch"):
        await scheduler.submit(cluster.job("true", queue_name="nosuch"))


async def test_a_missing_sbatch_and_a_failing_prefix_say_what_to_do(cluster):
    with pytest.raises(SetupError, match=r"sbatch is not on PATH.*module load slurm"):
        await cluster.connect(prefix="PATH=/nowhere").submit(cluster.job("true"))
    with pytest.raises(SetupError, match=r"prefix failed.*module: command not found"):
        await cluster.connect(prefix="module load slurm;").wait("1")


async def test_jobs_submitted_by_other_means_can_be_queried_and_cancelled(cluster, scheduler):
    sbatch = "sbatch --parsable -o /dev/null"
    failing, parked, array = (
        await cluster.shell(
            f"{sbatch} --wrap 'exit 200'; {sbatch} -H -J $'a\\nb' --wrap true; {sbatch} -a 1-2 --wrap true"
        )
    ).split()
    child = await scheduler.submit(cluster.job("touch ran", after=[parked]))
    info = await scheduler.wait(failing)
    assert (info.outcome, info.exit_code, info.key) == (Outcome.FAILED, 200, None)
    assert (await scheduler.wait(array)).outcome is (await scheduler.wait(f"{array}_2")).outcome is Outcome.SUCCEEDED
    assert (await scheduler.get_info(parked)).name == "a\nb"
    await scheduler.cancel(parked)
    info = await scheduler.wait(parked)
    assert (info.outcome, info.exit_code) == (Outcome.CANCELLED, None)
    assert (await scheduler.wait(child)).outcome is Outcome.DEPENDENCY_FAILED


async def test_queued_tasks_that_scancel_picks_by_a_filter_end_as_cancelled(cluster, scheduler):
    name = cluster.folder.name
    jobs = [cluster.job("true", name=name), *[cluster.gated_job(name=name)] * 3]
    job_ids = await scheduler.submit_many(jobs, max_running=1)
    await until(lambda: cluster.exists("gate.reached"))
    await cluster.shell("scancel --name", name)
    endings = await asyncio.gather(*map(scheduler.wait, job_ids))
    assert [info.outcome for info in endings] == [Outcome.SUCCEEDED, *[Outcome.CANCELLED] * 3]


async def test_a_warning_signal_reaches_the_program(cluster, scheduler):
    await cluster.shell("cat >program", stdin="trap 'echo warned; exit 0' USR1; touch ready; sleep 600 & wait")
    job_id = await scheduler.submit(cluster.job("bash program"))
    await until(lambda: cluster.exists("ready"))
    await cluster.shell("scancel -b -s USR1", job_id)
    info = await scheduler.wait(job_id)
    assert (info.outcome, await cluster.read(info.stdout_file)) == (Outcome.SUCCEEDED, "warned\n")


MPI_PROGRAM = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    int rank, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d %s %s %s\n", sum, getenv("SLURMD_NODENAME"), getenv("GREETING"), argv[1]);
    return MPI_Finalize();
}
"""


@pytest.mark.parametrize("launcher", ["mpirun", "srun"])
async def test_an_mpi_program_runs_across_both_nodes(cluster, scheduler, launcher):
    await cluster.shell("mpicc -x c -o program -", stdin=MPI_PROGRAM)
    # Both nodes are this host, so their ranks must not take each other's shared memory for their own.
    setup = "export OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo"
    setup += " OMPI_MCA_pml=ob1 OMPI_MCA_hwloc_base_binding_policy=none SLURM_MPI_TYPE=pmix PMIX_MCA_gds=hash"
    job = cluster.job("./program", "x y", launcher=launcher, num_nodes=2, mpi_processes_per_node=2, setup=setup)
    job.environment["GREETING"], job.time_reserved = "a;b,c", 120
    info = await scheduler.run(job)
    assert (info.outcome, info.nodes) == (Outcome.SUCCEEDED, ("n1", "n2")), await cluster.read(info.stderr_file)
    lines = sorted((await cluster.read(info.stdout_file)).splitlines())
    assert lines == [f"6 {node} a;b,c x y" for node in ("n1", "n1", "n2", "n2")]


ASK = """
import asyncio, sys
from cerulean_async import connect

async def main(prefix, ssh_config, state, *job_ids):
    async with connect("slurm+ssh://testbed", prefix=prefix, ssh_config=ssh_config, state_directory=state) as slurm:
        for info in await asyncio.gather(*map(slurm.wait, job_ids)):
            print(info.outcome, info.exit_code)

asyncio.run(main(*sys.argv[1:]))
"""


async def purged(slurm):
    await until(lambda: not slurm.run("squeue", "-h", "-t", "all"), timeout=200, interval=1)


@pytest.mark.slow
async def test_a_new_process_gets_the_true_outcome_after_the_purge_with_no_accounting(cluster):
    hog = "/usr/bin/python3 -c 'import time; data = b\"x\" * (300 << 20); time.sleep(5)'; exit 0"
    jobs = {
        "SUCCEEDED 0": cluster.job("true"),
        "FAILED 3": cluster.job("exit 3"),
        "FAILED 137": cluster.job("kill -9 $$"),
        "TIMEOUT 143": cluster.job("touch timed; sleep 600", time_reserved=60),
        "CANCELLED 143": cluster.job("touch running; sleep 600"),
        "CANCELLED None": cluster.job("true", queue_name="parked"),
    }
    if os.access("/sys/fs/cgroup/memory/tasks", os.W_OK):  # Otherwise Slurm kills the whole job, and the code differs.
        jobs["OUT_OF_MEMORY None"] = cluster.job(hog, memory=50)
    with private_daemons("slurm", MIN_JOB_AGE="2") as slurm:
        async with cluster.connect(prefix=slurm.prefix) as scheduler:
            job_ids = await asyncio.gather(*map(scheduler.submit, jobs.values()))
            child = await scheduler.submit(cluster.job("true", after=[job_ids[3]]))
            job_ids += [child, await scheduler.submit(cluster.job("true", after=[child]))]
            await scheduler.cancel(job_ids[5])
        await until(lambda: cluster.exists("running"))
        slurm.run("scancel", job_ids[4])  # Behind our back.
        await until(lambda: cluster.exists("timed"))
        slurm.run("scontrol", "update", f"JobId={job_ids[3]}", "EndTime=now+5")  # No limit is shorter than a minute.
        await purged(slurm)
        arguments = [slurm.prefix, testbed.SSH_CONFIG, cluster.options["state_directory"], *job_ids]
        answer = subprocess.run([sys.executable, "-c", ASK, *arguments], capture_output=True, text=True, timeout=50)
    assert (answer.stdout.splitlines(), answer.stderr) == ([*jobs, *["DEPENDENCY_FAILED None"] * 2], "")


async def test_accounting_knows_jobs_that_left_no_other_trace(cluster):
    with private_daemons("slurm", accounting=True, MIN_JOB_AGE="2") as slurm:
        async with cluster.connect(prefix=slurm.prefix) as scheduler:
            ours = await scheduler.submit(cluster.job("true", queue_name="parked"))
            ran = await scheduler.submit(cluster.job("exit 137"))
            slurm.run("scancel", ours)
            sbatch = ["sbatch", "--parsable", "-o", "/dev/null", "-D", "/", f"--uid={testbed.USER}", "--wrap"]
            good, bad = (slurm.run(*sbatch, command).strip() for command in ("true", "exit 137"))
            await purged(slurm)
            infos = await asyncio.gather(*map(scheduler.wait, (ours, ran, good, bad)))
            with pytest.raises(UnknownJobError):
                await scheduler.get_status("99999")
    # sacct says 9 for 137, so it is not believed.
    endings = [(Outcome.CANCELLED, None), (Outcome.FAILED, 137), (Outcome.SUCCEEDED, 0), (Outcome.FAILED, None)]
    assert [(info.outcome, info.exit_code) for info in infos] == endings
