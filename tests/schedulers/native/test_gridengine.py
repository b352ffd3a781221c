"""What is particular to Grid Engine, on the real daemon."""

import asyncio
import re

import pytest

from cerulean_async import JobStatus, Outcome, SetupError, SubmitRefusedError
from tests.kit.shims import Shims
from tests.kit.waiting import until

pytestmark = pytest.mark.on("gridengine+ssh")


async def shown(cluster, job_id):
    return dict(re.findall(r"^(\w[\w ]*): +(.*)", await cluster.shell("qstat -j", job_id), re.MULTILINE))


async def test_resources_are_read_back_with_memory_for_each_slot(cluster, scheduler):
    job = cluster.job(
        "true",
        name="1 sim",
        queue_name="all.q",
        account="physics",
        time_reserved=3601,
        mpi_processes_per_node=3,
        cpus_per_process=2,
        memory="1.5G",
        include_nodes=["localhost", "other"],
        notify_email="me@example.org",
        extra_scheduler_options="-h -p -5",
    )
    job_id = await scheduler.submit(job)
    found = await shown(cluster, job_id)
    assert set(found["hard resource_list"].split(",")) == {"h_rt=3601", "h_vmem=256M", "hostname=localhost|other"}
    assert found["parallel environment"] == "smp range: 6"
    assert (found["hard_queue_list"], found["account"], found["priority"]) == ("all.q", "physics", "-5")
    assert (found["mail_options"], found["mail_list"]) == ("a", "me@example.org")
    assert found["job_name"].startswith("_1_sim.")
    info = await scheduler.get_info(job_id)
    assert (info.status, info.name, info.time_reserved, info.memory) == (JobStatus.WAITING, "1 sim", 3601, 1536)


async def test_the_sites_names_are_settings(cluster):
    scheduler = cluster.connect(memory_resource="mem_free", gpu_resource="num_proc", multi_node_environment="smp")
    job = cluster.job(
        "true", num_nodes=2, cpus_per_process=2, memory=100, gpus_per_node=1, extra_scheduler_options="-h"
    )
    found = await shown(cluster, await scheduler.submit(job))
    assert {"mem_free=50M", "num_proc=1"} <= set(found["hard resource_list"].split(","))
    assert found["parallel environment"] == "smp range: 4"
    with pytest.raises(SubmitRefusedError, match='parallel environment "threads" does not exist'):
        await cluster.connect(parallel_environment="threads").submit(cluster.job("true", cpus_per_process=2))


async def test_jobs_keep_to_and_off_hosts(cluster, scheduler):
    barred = await scheduler.submit(cluster.job("true", exclude_nodes=["localhost", "other"]))
    lists = [{"include_nodes": ["localhost"]}, {"exclude_nodes": ["other"]}]
    infos = await asyncio.gather(*(scheduler.run(cluster.job("true", **fields)) for fields in lists))
    assert [info.outcome for info in infos] == [Outcome.SUCCEEDED] * 2
    assert await scheduler.get_status(barred) is JobStatus.WAITING


async def test_a_job_in_the_error_state_is_removed_with_its_reason(cluster, scheduler):
    info = await scheduler.run(cluster.job("true", system_out_file="/proc/absent/out"))
    assert (info.outcome, info.exit_code) == (Outcome.START_FAILURE, None)
    assert "/proc/absent/out" in info.reason

    async def gone():
        return not re.search(rf"^ *{info.job_id} ", await cluster.shell("qstat"), re.MULTILINE)

    await until(gone)


async def test_jobs_submitted_by_other_means_can_be_queried_and_cancelled(cluster, scheduler):
    qsub = "qsub -terse -o /dev/null -e /dev/null"
    failing, stuck = (await cluster.shell(f"{qsub} <<<'exit 3'; {qsub} -wd /proc/absent <<<true")).split()
    info = await scheduler.wait(failing)
    assert (info.outcome, info.exit_code, info.key) == (Outcome.FAILED, 3, None)

    async def in_error():
        info = await scheduler.get_info(stuck)
        return (info.status, info.native_state) == (JobStatus.WAITING, "Eqw")

    await until(in_error)  # It is not ours to remove.
    await scheduler.cancel(stuck)
    assert (await scheduler.wait(stuck)).outcome is Outcome.START_FAILURE


async def test_errors_come_in_grid_engines_words(cluster, scheduler):
    with pytest.raises(SubmitRefusedError, match='unknown queue "nosuch"'):
        await scheduler.submit(cluster.job("true", queue_name="nosuch"))
    with pytest.raises(SetupError, match="SGE_ROOT"):
        await cluster.connect(prefix=f"{cluster.options['prefix']} unset SGE_ROOT").describe()


async def test_it_is_not_taken_for_torque(cluster):
    with pytest.raises(SetupError, match=r"Grid Engine 8\.1\.9, not to Torque"):
        await cluster.connect(cluster.url.replace("gridengine", "torque")).get_status("1")


async def test_a_kill_at_h_rt_is_found_where_qacct_reads_no_standard_input(cluster):
    shims = Shims(cluster)
    shims.replace(
        "qacct", '[[ " $* " != *" -f - "* ]] || { echo "-: No such file or directory" >&2; exit 1; }; real "$@"'
    )
    scheduler = shims.connect()
    info = await scheduler.wait(await scheduler.submit(cluster.job("sleep 600", time_reserved=3)), timeout=90)
    assert (info.outcome, len(info.nodes)) == (Outcome.TIMEOUT, 1)
    assert info.started_at < info.ended_at
