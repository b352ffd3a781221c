"""Pasted `#PBS` lines, beside qsub with the same lines."""

import asyncio

import pytest
from defusedxml.ElementTree import fromstring

from cerulean_async import JobDescription, JobStatus, Outcome
from tests.kit.shims import Shims
from tests.schedulers.native.comparing import compare_all

pytestmark = pytest.mark.on("torque")

COMPARED = ("Job_Name", "queue", "Account_Name", "Rerunable", "Mail_Points", "Mail_Users")


async def qsub(cluster, lines, command="true"):
    return (await cluster.shell("qsub", stdin="\n".join(["#!/bin/bash", *lines, command]))).strip()


async def shown(cluster, job_id):
    job = fromstring(await cluster.shell("qstat -x", job_id)).find("Job")
    return {name: job.findtext(name) for name in COMPARED} | {
        item.tag: item.text for item in job.findall("Resource_List/*")
    }


async def beside_qsub(cluster, job_id, lines):
    """What the scheduler shows of our job, and of a native one with these lines."""
    native = await qsub(cluster, ["#PBS -h -N cerulean -r n -m n", *lines])
    try:
        return await shown(cluster, job_id), await shown(cluster, native)
    finally:
        await cluster.shell("qdel", native)


async def held(cluster, scheduler, lines, **fields):
    return await scheduler.submit(cluster.job("true", extra_scheduler_options=["#PBS -h", *lines], **fields))


LINES = [
    ["#PBS -A a|b&(c;d)<e>*{f,g}#h"],
    ["#PBS-Aone", "  #PBS\t-l walltime=90 # long enough", "##PBS -q short", "# PBS -q short"],
    ["#PBS -N first # -N second", "#PBS -A two words -q parked"],
    [r"""#PBS -A 'it'"'"'s\ '\ "a\b" """],
    ["#PBS -N mine -r y -m be"],
]
# The fields, the pasted options, and the native options that they amount to.
MERGES = [
    ({"num_nodes": 1}, "-l nodes=1:ppn=4", "-l nodes=1:ppn=4"),
    ({"num_nodes": 1}, "-l procs=4,walltime=90", "-l nodes=1:ppn=4,walltime=90"),
    ({"cpus_per_process": 1}, "-l nodes=1:ppn=4", "-l nodes=1:ppn=1"),
    ({"memory": 300, "name": "field"}, "-N pasted -l mem=1gb,vmem=2gb", "-N field -l mem=300mb,vmem=2gb"),
    ({"notify_email": "me@example.org"}, "-m e", "-m ae -M me@example.org"),
]


async def test_lines_mean_what_they_do_to_qsub(cluster, scheduler):
    async def compare(lines):
        return await beside_qsub(cluster, await held(cluster, scheduler, lines), lines)

    await compare_all([(lines,) for lines in LINES], compare)


async def test_fields_and_options_are_merged_and_a_field_wins(cluster, scheduler):
    async def compare(fields, pasted, meant):
        job_id = await held(cluster, scheduler, [f"#PBS {pasted}"], **fields)
        return await beside_qsub(cluster, job_id, [f"#PBS {meant}"])

    await compare_all(MERGES, compare)


async def test_the_properties_and_number_of_pasted_nodes_are_kept(cluster):
    """The server has one plain node, so qsub only repeats what it was asked for."""
    shims = Shims(cluster)
    shims.replace("qsub", 'echo "$*" >"$here/asked"; real -h job.sh')
    fields = {"gpus_per_node": 1, "mpi_processes_per_node": 3, "memory": 100}
    await held(cluster, shims.connect(), ["#PBS -l nodes=2:ppn=8:fast"], **fields)
    assert " -l nodes=2:ppn=3:gpus=1:fast,mem=200mb " in (shims.folder / "asked").read_text()


async def test_a_pasted_dependency_holds_beside_after(cluster, scheduler):
    one, other = [await scheduler.submit(cluster.gated_job(gate)) for gate in ("one", "other")]
    job = cluster.job("test -e one", after=[other], extra_scheduler_options=f"#PBS -W depend=afterany:{one}")
    job_id = await scheduler.submit(job)
    await cluster.open_gate("other")
    await scheduler.wait(other)
    assert await scheduler.get_status(job_id) is JobStatus.WAITING
    await cluster.open_gate("one")
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED


@pytest.mark.parametrize(
    ("files", "output", "errors"),
    [
        ("-o out.$PBS_JOBID -j oe", "out.{id}", "out.{id}"),
        ("-o logs -e logs/", "logs/sim.o{number}", "logs/sim.e{number}"),
    ],
    ids=["variables", "folders"],
)
async def test_files_and_the_directory_are_those_that_qsub_uses(cluster, scheduler, files, output, errors):
    command, work = "pwd; echo oops >&2", cluster.folder / "work"
    await cluster.shell("mkdir -p work/logs")
    lines = [f"#PBS -d {work} -N sim", f"#PBS {files}"]
    native = await qsub(cluster, lines, command)
    job_id = await scheduler.submit(JobDescription(command=command, extra_scheduler_options=lines))

    info, _ = await asyncio.gather(scheduler.wait(job_id), scheduler.wait(native))
    for ours, name in ((info.stdout_file, output), (info.stderr_file, errors)):
        expected, theirs = (work / name.format(id=each, number=each.partition(".")[0]) for each in (job_id, native))
        assert ours == str(expected)
        assert await cluster.read(ours) == await cluster.read(theirs) != ""


async def test_each_job_of_a_list_gets_the_file_with_its_index(cluster, scheduler):
    jobs = [cluster.job(f"echo {n}", extra_scheduler_options="#PBS -o out.${PBS_ARRAYID}") for n in range(2)]
    for n, job_id in enumerate(await scheduler.submit_many(jobs)):
        await scheduler.wait(job_id)
        assert await cluster.read(f"out.{n}") == f"{n}\n"


async def test_what_is_ignored_is_warned_about(cluster, scheduler, caplog):
    await held(cluster, scheduler, ["#PBS -k oe -S /bin/csh -o head:out more", "#SBATCH -p long"])
    for words in ("-k is ignored", "-S /bin/csh is ignored", "The host in -o", "'more' in", "#SBATCH lines"):
        assert words in caplog.text
