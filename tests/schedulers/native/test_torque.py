"""What is particular to Torque: on the stand-in, or on a real server named by CERULEAN_TEST_URL."""

import pytest
from defusedxml.ElementTree import fromstring

from cerulean_async import JobStatus, Outcome, SetupError, SubmitRefusedError
from tests.kit.shims import Shims

pytestmark = pytest.mark.on("torque")


async def test_resources_are_read_back_from_qstat(cluster, scheduler):
    job = cluster.job(
        "true",
        name="my sim",
        queue_name="parked",
        account="physics",
        time_reserved=90_061,
        mpi_processes_per_node=3,
        cpus_per_process=2,
        memory="1.5G",
        notify_email="me@example.org",
    )
    job_id = await scheduler.submit(job)
    found = fromstring(await cluster.shell("qstat -x", job_id)).find("Job")
    expected = {
        "Job_Name": "my_sim",
        "queue": "parked",
        "Account_Name": "physics",
        "Resource_List/walltime": "25:01:01",
        "Resource_List/nodes": "1:ppn=6",
        "Resource_List/mem": "1536mb",
        "Mail_Users": "me@example.org",
        "Rerunable": "False",
    }
    assert {name: found.findtext(name) for name in expected} == expected
    info = await scheduler.get_info(job_id)
    assert (info.status, info.time_reserved, info.memory) == (JobStatus.WAITING, 90_061, 1536)


async def test_a_job_keeps_to_its_hosts(cluster, scheduler):
    (host,) = (await scheduler.run(cluster.job("true"))).nodes
    info = await scheduler.run(cluster.job("true", include_nodes=[host]))
    found = fromstring(await cluster.shell("qstat -x", info.job_id))
    assert (info.outcome, found.findtext("Job/Resource_List/nodes")) == (Outcome.SUCCEEDED, f"{host}:ppn=1")


async def test_jobs_submitted_by_other_means_can_be_queried_and_cancelled(cluster, scheduler):
    qsub = "qsub -j oe -o /dev/null"
    failing, held = (await cluster.shell(f"{qsub} <<<'exit 3'; {qsub} -h <<<true")).split()
    info = await scheduler.wait(failing.partition(".")[0])
    assert (info.job_id, info.outcome, info.exit_code, info.key) == (failing, Outcome.FAILED, 3, None)
    assert await scheduler.get_status(held) is JobStatus.WAITING
    await scheduler.cancel(held)
    assert (await scheduler.wait(held)).outcome is Outcome.CANCELLED


async def test_an_unknown_queue_is_refused_in_torques_words(cluster, scheduler):
    with pytest.raises(SubmitRefusedError, match="Unknown queue"):
        await scheduler.submit(cluster.job("true", queue_name="nosuch"))


async def test_it_is_not_taken_for_grid_engine(cluster):
    with pytest.raises(SetupError, match=r"Torque 6\.1\.3, not to Grid Engine"):
        await cluster.connect(cluster.url.replace("torque", "gridengine")).get_status("1")


async def test_other_users_jobs_do_not_reach_the_client(cluster):
    other = f"<Job><Job_Id>9999.vm</Job_Id><Job_Owner>other@vm</Job_Owner><comment>{'x' * 4000}</comment></Job>"
    shims = Shims(cluster)
    scheduler = shims.connect()
    job_id = await scheduler.submit(cluster.job("true", queue_name="parked"))
    crowd = f"yes '{other}' | head -n 17000 | tr -d '\\n'"  # Over 64 MiB.
    shims.replace("qstat", f'ours=$(real "$@"); printf %s "${{ours%</Data>}}"; {crowd}; echo "</Data>"', times=1)
    assert await scheduler.get_status(job_id) is JobStatus.WAITING
