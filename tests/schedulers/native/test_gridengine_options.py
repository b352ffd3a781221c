"""Pasted `#$` lines, beside qsub with the same lines."""

import asyncio
import re

import pytest

from cerulean_async import JobDescription, JobStatus, Outcome
from tests.schedulers.native.comparing import compare_all

pytestmark = pytest.mark.on("gridengine+ssh")

COMPARED = re.compile(
    r"^(account|priority|context|notify|mail_\w+|\w+_queue_list|\w+ resource_list|parallel environment): +(.*)",
    re.MULTILINE,
)


async def qsub(cluster, lines, command="true"):
    return (await cluster.shell("qsub -terse -S /bin/bash", stdin="\n".join([*lines, command]))).strip()


async def shown(cluster, job_id):
    found = dict(COMPARED.findall(await cluster.shell("qstat -j", job_id)))
    return {name: sorted(value.split(",")) for name, value in found.items()}


async def beside_qsub(cluster, job_id, lines):
    """What the scheduler shows of our job, and of a native one with these lines."""
    native = await qsub(cluster, ["#$ -h", *lines])
    try:
        return await shown(cluster, job_id), await shown(cluster, native)
    finally:
        await cluster.shell("qdel", native)


async def assert_like_qsub(cluster, job_id, lines):
    ours, native = await beside_qsub(cluster, job_id, lines)
    assert ours == native


async def held(cluster, scheduler, lines, **fields):
    return await scheduler.submit(cluster.job("true", extra_scheduler_options=[*lines, "#$ -h"], **fields))


LINES = [
    ["#$ -l hostname=(localhost|other)&!bad*", "#$ -ac note=a;b<c>{d}"],
    ["#$-ac one=a#b", "#$\t-p -5 # it's minor", "##$ -A off", "# $ -A off"],
    [r"#$ -ac two=c\d -ac 'one=a b'"],
    ["#$ -A first -l h_rt=5", "#$ -clear", "#$ -b n -sync n -soft -q all.q -l arch=* -hard -l h_rt=9"],
]
# The fields, the pasted options, and the native options that they amount to.
MERGES = [
    ({"queue_name": "all.q"}, "-q all.q@localhost", "-q all.q"),
    ({"queue_name": "all.q"}, "-l q=other.q,h_rt=9", "-q all.q -l h_rt=9"),
    ({"time_reserved": 60}, "-l h_rt=9,s_rt=5 -soft -q all.q", "-l h_rt=60,s_rt=5 -soft -q all.q"),
    ({"memory": 400}, "-pe smp 4 -l h_vmem=1G", "-pe smp 4 -l h_vmem=100M"),
    ({"memory": 400}, "-pe smp 3", "-pe smp 3 -l h_vmem=136533K"),
    ({"cpus_per_process": 1}, "-pe smp 4", "-pe smp 1"),
    ({"num_nodes": 2}, "-pe smp 2-4", "-pe smp 2-4"),
    ({"exclude_nodes": ["bad"]}, "-l h=local*", "-l hostname=(local*)&!(bad)"),
    ({"notify_email": "me@example.org"}, "-m e -M you@example.org", "-m ea -M me@example.org"),
]


async def test_lines_mean_what_they_do_to_qsub(cluster, scheduler):
    async def compare(lines):
        return await beside_qsub(cluster, await held(cluster, scheduler, lines), lines)

    await compare_all([(lines,) for lines in LINES], compare)


async def test_fields_and_options_are_merged_and_a_field_wins(cluster, scheduler):
    async def compare(fields, pasted, meant):
        job_id = await held(cluster, scheduler, [f"#$ {pasted}"], **fields)
        return await beside_qsub(cluster, job_id, [f"#$ {meant}"])

    await compare_all(MERGES, compare)


async def test_variables_are_left_to_grid_engine_only_in_paths(cluster):
    scheduler = cluster.connect(prefix=f"{cluster.options['prefix']} JOB_NAME=outer; USERS=all;")
    job_id = await held(cluster, scheduler, ["#$ -A $JOB_NAME.$USERS.$(echo x | cat)"])
    await assert_like_qsub(cluster, job_id, ["#$ -A outer.all.x"])


async def test_files_and_the_directory_are_those_that_qsub_uses(cluster, scheduler):
    command, work = "cat; pwd; echo oops >&2", cluster.folder / "work"
    await cluster.shell("mkdir -p work/logs; echo input >work/in")

    async def check(files, output, errors):
        lines = [f"#$ -wd {work} -N sim -i in", f"#$ {files}"]
        native = await qsub(cluster, lines, command)
        job_id = await scheduler.submit(JobDescription(command=command, extra_scheduler_options=lines))

        followed = "".join([text async for text in scheduler.follow(job_id)])
        info, _ = await asyncio.gather(scheduler.wait(job_id), scheduler.wait(native))
        assert (info.name, followed.startswith(f"input\n{work}\n")) == ("sim", True), files
        for ours, name in ((info.stdout_file, output), (info.stderr_file, errors)):
            assert ours == f"{work}/{name.format(job_id)}"
            assert await cluster.read(ours) == await cluster.read(work / name.format(native)), files

    await asyncio.gather(
        check("-o $JOB_NAME_$USER.$JOB_ID -j y", "sim_hpcuser.{}", "sim_hpcuser.{}"),
        check("-o logs -e logs/", "logs/sim.o{}", "logs/sim.e{}"),
        check("-o logs -j y", "logs/sim.o{}", "logs/sim.o{}"),
    )


async def test_tasks_with_files_of_their_own_stay_one_array(cluster, scheduler):
    jobs = [cluster.job(f"echo {n}", extra_scheduler_options="#$ -o out.$JOB_ID.$TASK_ID") for n in range(2)]
    for n, job_id in enumerate(await scheduler.submit_many(jobs)):
        await scheduler.wait(job_id)
        assert await cluster.read(f"out.{job_id}") == f"{n}\n"


async def test_output_is_appended_to_and_a_name_stays_text_in_it(cluster, scheduler):
    await cluster.shell("echo before >a__b")
    job = cluster.job("echo after", name="a,$b", extra_scheduler_options="#$ -o $JOB_NAME")
    assert (await scheduler.run(job)).outcome is Outcome.SUCCEEDED
    assert await cluster.read("a__b") == "before\nafter\n"


async def test_joined_errors_go_to_the_default_output(cluster, scheduler):
    info = await scheduler.run(cluster.job("echo out; echo oops >&2", extra_scheduler_options="#$ -j y"))
    assert await cluster.read(info.stdout_file) == "out\noops\n"


async def test_a_pasted_rerun_flag_means_rerunnable(cluster, scheduler):
    job = cluster.job("echo >>runs; [[ $RESTARTED != 0 ]] || exit 99", extra_scheduler_options="#$ -r y")
    assert ((await scheduler.run(job)).outcome, await cluster.read("runs")) == (Outcome.SUCCEEDED, "\n\n")


async def test_a_hold_on_a_name_waits_for_our_job_of_that_name_beside_after(cluster, scheduler):
    name = f"first-{cluster.folder.name}"
    named, other = await held(cluster, scheduler, [], name=name), await held(cluster, scheduler, [])
    job_id = await scheduler.submit(cluster.job("true", after=[other], extra_scheduler_options=f"#$ -hold_jid {name}"))
    (awaited,) = re.findall(r"^jid_predecessor_list: +(.*)", await cluster.shell("qstat -j", job_id), re.MULTILINE)
    assert set(awaited.split(",")) == {named, other}
    assert await scheduler.get_status(job_id) is JobStatus.WAITING
