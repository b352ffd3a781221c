"""`current_job` inside real jobs."""

import asyncio
import importlib
import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.kit.clusters import EXTERNAL_URL

pytestmark = pytest.mark.skipif(bool(EXTERNAL_URL), reason="the jobs need this machine's packages")

REPORT = """
import json, cerulean_async
job = cerulean_async.current_job()
print(json.dumps({**job.summary(), "slots": job.slots, "cluster_id": job.job_ad.get("ClusterId")}))
"""


@pytest.fixture
def report(cluster):
    """A command that prints what `current_job` finds."""
    # Copied, as the testbed's user may not be able to read the checkout.
    for name in ("cerulean_async", "attr", "attrs", "anyio", "defusedxml", "humanfriendly"):
        shutil.copytree(Path(importlib.import_module(name).__file__).parent, cluster.folder / name)
    for name in {"sniffio", "typing_extensions"} & set(sys.modules):  # Some versions of anyio need these.
        path = Path(sys.modules[name].__file__)
        shutil.copy(path, cluster.folder) if path.stem == name else shutil.copytree(path.parent, cluster.folder / name)
    script = cluster.folder / "report.py"
    script.write_text(REPORT)
    return f"/usr/bin/python3 {script}"


async def printed(cluster, scheduler, job_id, file=None):
    info = await scheduler.wait(job_id)
    assert info.exit_code == 0, (info, info.stderr_file and await cluster.read(info.stderr_file))
    return json.loads(await cluster.read(file or info.stdout_file))


async def test_a_job_knows_its_id_its_position_and_its_slots(cluster, scheduler, report):
    wide = cluster.job(report, cpus_per_process=2)
    job_ids = [await scheduler.submit(wide), *await scheduler.submit_many([wide, *[cluster.job(report)] * 2])]
    seen = await asyncio.gather(*(printed(cluster, scheduler, job_id) for job_id in job_ids))
    assert [(job["scheduler"], job["job_id"]) for job in seen] == [(cluster.kind, job_id) for job_id in job_ids]
    assert [(job["array_index"], job["slots"]) for job in seen] == [(None, 2), (0, 2), (1, 1), (2, 1)]
    if cluster.kind == "condor":
        assert f"{seen[0]['cluster_id']}.0" == job_ids[0]


@pytest.mark.on("slurm+ssh", "condor+ssh", "gridengine+ssh", "torque+ssh")
async def test_the_schedulers_own_variables_give_the_same_ids(cluster, scheduler, report):
    job = cluster.job(f'unset "${{!CERULEAN_@}}"; {report}')
    job_ids = [await scheduler.submit(job), *await scheduler.submit_many([job, job])]
    seen = await asyncio.gather(*(printed(cluster, scheduler, job_id) for job_id in job_ids))
    first = int(cluster.kind == "gridengine")
    assert [(job["job_id"], job["array_index"]) for job in seen] == [
        *zip(job_ids, [None, first, first + 1], strict=True)
    ]


@pytest.mark.on("slurm+ssh")
async def test_a_job_on_two_nodes_knows_both(cluster, scheduler, report):
    job_id = await scheduler.submit(cluster.job(report, num_nodes=2, mpi_processes_per_node=1))
    hosts = (await printed(cluster, scheduler, job_id))["hosts"]
    assert len(hosts) == 2
    assert hosts == dict.fromkeys((await scheduler.get_info(job_id)).nodes, 1)


@pytest.mark.daemon("slurm")
@pytest.mark.on("direct+ssh", "slurm+ssh")
async def test_a_job_submitted_by_hand_from_ours_is_not_taken_for_it(cluster, scheduler, report):
    outer = cluster.job(f"sbatch --parsable --wait -o inner.json --wrap {shlex.quote(report)} >inner.id")
    job_id, _ = await scheduler.submit_many([outer, cluster.job("true")])
    inner = await printed(cluster, scheduler, job_id, "inner.json")
    inner_id = (await cluster.read("inner.id")).strip()
    assert (inner["scheduler"], inner["job_id"], inner["array_index"]) == ("slurm", inner_id, None)
