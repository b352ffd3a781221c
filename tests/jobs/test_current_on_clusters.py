"""`current_job` inside real jobs."""

import asyncio
import importlib.util
import json
import shlex
import shutil
from pathlib import Path

import pytest

from tests.kit import testbed
from tests.kit.clusters import EXTERNAL_URL

pytestmark = pytest.mark.skipif(bool(EXTERNAL_URL), reason="the jobs need this machine's packages")

# Prints what `current_job` finds, and as "native" what it finds from the scheduler's own variables alone.
REPORT = """
import json, os
from cerulean_async.jobs.current import current_job
job = current_job()
os.environ = {name: value for name, value in os.environ.items() if not name.startswith("CERULEAN_")}
native = current_job()
more = {"slots": job.slots, "cluster_id": job.job_ad.get("ClusterId"), "native": native and native.summary()}
print(json.dumps(job.summary() | more))
"""


@pytest.fixture(scope="module")
def report():
    """A command that runs `REPORT`. Its packages are copied, as the testbed's user may be unable to read them here."""
    with testbed.shared_folder() as folder:
        names = ["cerulean_async", "attr", "attrs", "humanfriendly", "anyio", "defusedxml", "idna"]
        if importlib.util.find_spec("sniffio"):  # Older versions of anyio need it.
            names.append("sniffio")
        for name in names:
            shutil.copytree(Path(importlib.import_module(name).__file__).parent, folder / name)
        shutil.copy(importlib.import_module("typing_extensions").__file__, folder)
        (folder / "report.py").write_text(REPORT)
        yield f"/usr/bin/python3 {folder}/report.py"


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
    if cluster.kind != "direct":  # The scheduler's own variables give the same ids. The last two jobs are one array.
        first = 1 if cluster.kind == "gridengine" else 0
        assert [job["native"]["job_id"] for job in seen] == job_ids
        assert [job["native"]["array_index"] for job in seen] == [None, None, first, first + 1]


@pytest.mark.on("slurm")
async def test_a_job_on_two_nodes_knows_both(cluster, scheduler, report):
    job_id = await scheduler.submit(cluster.job(report, num_nodes=2, mpi_processes_per_node=1))
    hosts = (await printed(cluster, scheduler, job_id))["hosts"]
    assert len(hosts) == 2
    assert hosts == dict.fromkeys((await scheduler.get_info(job_id)).nodes, 1)


@pytest.mark.daemon("slurm")
@pytest.mark.on("direct", "slurm")
async def test_a_job_submitted_by_hand_from_ours_is_not_taken_for_it(cluster, scheduler, report):
    # `sbatch --wait` would look only every few seconds.
    outer = cluster.job(f"sbatch --parsable -o inner.json --wrap {shlex.quote(report)}")
    job_id, _ = await scheduler.submit_many([outer, cluster.job("true")])
    inner_id = str(await printed(cluster, scheduler, job_id))
    inner = await printed(cluster, cluster.connect("slurm"), inner_id, "inner.json")
    assert (inner["scheduler"], inner["job_id"], inner["array_index"]) == ("slurm", inner_id, None)
