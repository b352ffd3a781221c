"""Pasted `#SBATCH` lines, beside sbatch with the same lines."""

import asyncio
import os
import re

import pytest

from cerulean_async import InvalidInputError, JobDescription, Outcome, SetupError, connect
from tests.campaigns.kit import campaign, site, stage
from tests.cli.shell import Shell
from tests.functions.kit import pool_on
from tests.kit.private import private_cluster
from tests.kit.shims import Shims
from tests.schedulers.native.comparing import compare_all

pytestmark = pytest.mark.on("slurm")

COMPARED = re.compile(
    r"\b(JobName|Partition|Account|Comment|Nice|Requeue|TimeLimit|Dependency|NumNodes|NumCPUs|NumTasks|CPUs/Task|"
    r"NtasksPerN:B:S:C|MinMemory\w+|Tres\w+|ReqNodeList|ExcNodeList|Mail\w+|OverSubscribe)=(.*?)(?= +[\w/:]+=|\s*$)",
    re.MULTILINE,
)


async def sbatch(cluster, lines, *flags, command="true"):
    script = "\n".join(["#!/bin/bash", *lines, command])
    return (await cluster.shell("sbatch --parsable", *flags, stdin=script)).strip()


async def shown(cluster, job_id):
    return COMPARED.findall(await cluster.shell("scontrol show job", job_id))


async def beside_sbatch(cluster, job_id, lines):
    """What the scheduler shows of our job, and of a native one with these lines."""
    native = await sbatch(cluster, ["#SBATCH -H -J cerulean --no-requeue", *lines])
    try:
        return await shown(cluster, job_id), await shown(cluster, native)
    finally:
        await cluster.shell("scancel", native)


async def assert_like_sbatch(cluster, job_id, lines):
    ours, native = await beside_sbatch(cluster, job_id, lines)
    assert ours == native


async def held(cluster, scheduler, lines, **fields):
    return await scheduler.submit(cluster.job("true", extra_scheduler_options=["#SBATCH -H", *lines], **fields))


LINES = [
    ["#SBATCH --comment=intel|amd&(a;b)<c>*{d,e}"],
    ["#SBATCH--comment=a#b --nice=3", "#SBATCH\t-t5 # it's short", "# SBATCH -p short", "##SBATCH -N2"],
    [r"""#SBATCH --comment 'a\b'" c\"d" -w n[1-2]"""],
    ["#SBATCH --job-name=mine --requeue"],
    ["#SBATCH -sJmine --part parked --req", "#SBATCH --no-req -Q"],
    ["#SLURM --comment=old"],
    ["#SBATCH -n1 -J first", "#SBATCH hetjob", "#SBATCH -H -n2 -J second --no-requeue"],
]
# The fields, the pasted options, and the native options that they amount to.
MERGES = [
    ({"gpus_per_node": 1}, "--gres=gpu:a100:1", "--gres=gpu:a100:1"),
    ({"gpus_per_node": 1}, "--gpus-per-node=a100:2", "--gres=gpu:a100:1"),
    ({"num_nodes": 1}, "--ntasks-per-node=4", "-N1 --ntasks-per-node=4"),
    ({"num_nodes": 2}, "-n 6", "-N2 -n6"),
    ({"num_nodes": 2}, "-n 1", "-N2 --ntasks-per-node=1"),
    ({"mpi_processes_per_node": 3}, "-N2", "-N2 --ntasks-per-node=3"),
    ({"mpi_processes_per_node": 2}, "-N1 -n4", "-N1 --ntasks-per-node=2"),
    ({"num_nodes": 1}, "-N2 -n8 --ntasks-per-node=4", "-N1 --ntasks-per-node=4"),
    ({"gpus_per_node": 1}, "-n1 --gpus-per-task=a100:2", "-n1 --gres=gpu:a100:1"),
    ({"time_reserved": 120}, "--time-min=1:00:00", "-t 2"),
    ({"include_nodes": ["n1"]}, "-x n1", "-N1 -w n1"),
    ({"exclude_nodes": ["n1"]}, "-w n[1-2]", "-w n2 -x n1"),
    ({"num_nodes": 1}, "-w n[1-2]", "-N1 --ntasks-per-node=1"),
    ({"memory": 300}, "--mem-per-cpu=100", "--mem=300"),
    ({"gpus_per_node": 2}, "--gpus-per-node=1 -G1", "--gres=gpu:2"),
    ({"exclude_nodes": ["n1"]}, "-x n2 -p parked", "-x n1,n2 -p parked"),
    ({"notify_email": "me@example.org"}, "--mail-type=END", "--mail-type=END,FAIL --mail-user=me@example.org"),
    ({"name": "field", "time_reserved": 120}, "-J pasted -t 9", "-J field -t 2"),
]


async def test_lines_mean_what_they_do_to_sbatch(cluster, scheduler):
    async def compare(lines):
        return await beside_sbatch(cluster, await held(cluster, scheduler, lines), lines)

    await compare_all([(lines,) for lines in LINES], compare)


async def test_fields_and_options_are_merged_and_a_field_wins(cluster, scheduler):
    async def compare(fields, pasted, meant):
        job_id = await held(cluster, scheduler, [pasted], **fields)
        return await beside_sbatch(cluster, job_id, [f"#SBATCH {meant}"])

    await compare_all(MERGES, compare)


async def test_a_profiles_gpus_are_merged_with_the_field(cluster):
    scheduler = cluster.connect(prefix=f"{cluster.options['prefix']} export SBATCH_GPUS_PER_NODE=a100:2;")
    await assert_like_sbatch(
        cluster, await held(cluster, scheduler, [], gpus_per_node=1), ["#SBATCH --gres=gpu:a100:1"]
    )


async def test_a_heterogeneous_job_runs_once_with_the_fields_in_each_component(cluster, scheduler):
    parent = await scheduler.submit(cluster.job("true"))
    command = "echo $SLURM_NTASKS_HET_GROUP_{0,1}"
    job = cluster.job("eval", command, memory=150, after=[parent], extra_scheduler_options="-n1 : -n2")
    info = await scheduler.run(job)
    assert (info.outcome, await cluster.read(info.stdout_file)) == (Outcome.SUCCEEDED, "1 2\n")
    assert (await cluster.shell("scontrol show job", info.job_id)).count("MinMemoryNode=150M") == 2


async def test_a_pasted_requeue_lets_the_command_run_again(cluster, scheduler):
    command = "echo leg; [[ $SLURM_RESTART_COUNT ]] || { trap '' TERM; scontrol requeue $SLURM_JOB_ID; }"
    info = await scheduler.run(cluster.job(command, extra_scheduler_options="#SBATCH --requeue"))
    assert (info.outcome, await cluster.read(info.stdout_file)) == (Outcome.SUCCEEDED, "leg\nleg\n")


async def test_a_pasted_name_wins_over_a_functions_name(cluster, scheduler):
    pool = pool_on(cluster, scheduler, extra_scheduler_options="#SBATCH -J pasted")
    assert await pool.run(os.getenv, "SLURM_JOB_NAME") == "pasted"


async def test_a_pasted_dependency_holds_beside_after(cluster, scheduler):
    one, other = [await held(cluster, scheduler, []) for _ in range(2)]
    job_id = await held(cluster, scheduler, [f"#SBATCH -d afterany:{one}"], after=[other])
    await assert_like_sbatch(cluster, job_id, [f"#SBATCH -d afterany:{one},afterok:{other}"])


async def test_files_and_the_directory_are_those_that_sbatch_uses(cluster, scheduler):
    command = "cat; pwd; echo oops >&2"
    await cluster.shell("mkdir work; echo input >work/in")
    lines = [f"#SBATCH -D {cluster.folder}/work -J sim -i in", "#SBATCH --output=%x-%u-%N-%a-%3t%%.%9j.out"]
    native = await sbatch(cluster, lines, command=command)
    job_id = await scheduler.submit(JobDescription(command=command, extra_scheduler_options=lines))

    followed = "".join([text async for text in scheduler.follow(job_id)])
    info, _ = await asyncio.gather(scheduler.wait(job_id), scheduler.wait(native))
    native_file = (await cluster.shell(f"ls $PWD/work/*0{native}.out")).strip()
    assert info.stdout_file == info.stderr_file == native_file.replace(native.zfill(9), job_id.zfill(9))
    assert followed == await cluster.read(native_file) == f"input\n{cluster.folder}/work\noops\n"
    assert info.name == "sim"


async def test_tasks_with_files_of_their_own_stay_one_array(cluster, scheduler):
    lines = "#SBATCH -o logs/%A_%a.out -e logs/%j.err"
    jobs = [cluster.job(f"echo out {n}; echo err {n} >&2", extra_scheduler_options=lines) for n in range(2)]
    job_ids = await scheduler.submit_many(jobs)
    for n, job_id in enumerate(job_ids):
        assert "".join([text async for text in scheduler.follow(job_id, "stderr")]) == f"err {n}\n"
        assert (await scheduler.wait(job_id)).stdout_file == f"{cluster.folder}/logs/{job_id}.out"
        assert await cluster.read(f"logs/{job_id}.out") == f"out {n}\n"


async def test_variables_and_commands_expand_once_also_in_what_the_engine_reads(cluster):
    scheduler = cluster.connect(prefix=f"HERE={cluster.folder}; MORE='-J sim --open-mode=append';")
    await cluster.shell("echo before >'a b'")
    lines = '#SBATCH --chdir=$HERE $MORE -o "$(echo >>$HERE/calls; echo "a b" | cat)"'
    job = JobDescription(command="echo $SLURM_JOB_NAME", extra_scheduler_options=lines)
    info = await scheduler.run(job, key="once")
    assert (info.stdout_file, await cluster.read("a b")) == (f"{cluster.folder}/a b", "before\nsim\n")
    assert (await scheduler.submit(job, key="once"), await cluster.read("calls")) == (info.job_id, "\n")


async def test_a_file_field_wins_over_a_pasted_file(cluster, scheduler, caplog):
    info = await scheduler.run(cluster.job("echo hello", stdout_file="mine", extra_scheduler_options="-o pasted"))
    assert (await cluster.read(info.stdout_file), await cluster.exists("pasted")) == ("hello\n", False)
    assert "The output file in extra_scheduler_options is ignored" in caplog.text


@pytest.mark.on("slurm+ssh")  # mpirun refuses to run as root.
async def test_mpirun_starts_as_many_processes_as_the_options_ask_for(cluster, scheduler):
    info = await scheduler.run(cluster.job("echo rank", launcher="mpirun", extra_scheduler_options="#SBATCH -N1 -n3"))
    assert await cluster.read(info.stdout_file) == "rank\n" * 3


async def test_what_is_ignored_is_warned_about(cluster, caplog):
    scheduler = cluster.connect(prefix="export SBATCH_REQUEUE=1 SBATCH_JOB_NAME=profile;")
    job_id = await held(cluster, scheduler, ["#PBS -q long"])
    await assert_like_sbatch(cluster, job_id, ["#SBATCH -J profile"])
    await held(cluster, scheduler, [])
    assert caplog.text.count("SBATCH_REQUEUE is ignored") == 1
    assert "#PBS lines" in caplog.text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--arr=1-3", "--array would make the job untraceable"),
        ("-HW", "--wait would"),
        ("-Mother", "slurm_cluster"),
        ("#SBATCH --clusters other", "slurm_cluster"),
        ("#SBATCH -J two words", "'words' is no option"),
        ("#SBATCH -J it's", "line 1 has a ' that is not closed"),
        ("--qos", "needs a value"),
        ("#PBS -l walltime=1:00:00", "another scheduler's"),
        ("--comment=" + "x" * 200_000, "128 KiB"),
    ],
    ids=lambda text: text[:20],
)
async def test_what_cannot_be_honoured_is_refused_before_any_contact(options, words):
    async with connect("slurm", prefix="false") as scheduler:
        with pytest.raises(InvalidInputError, match=words):
            await scheduler.submit(JobDescription(command="true", extra_scheduler_options=options))


async def test_sbatch_clusters_points_to_the_setting(cluster):
    with pytest.raises(SetupError, match="slurm_cluster"):
        await cluster.connect(prefix="export SBATCH_CLUSTERS=other;").submit(cluster.job("true"))


@pytest.mark.slow
async def test_slurm_cluster_holds_for_every_command():
    """The two clusters share their accounts, through which the first one's commands find the second."""
    async with private_cluster("slurm", accounting=True) as (cluster, here), private_cluster("slurm") as (_, there):
        await there.stop_controller()
        await there.admin(f"""
            grep ^AccountingStorage {here.folder}/slurm.conf >>$SLURM_CONF
            cp {here.folder}/munge.key {there.folder}
            kill $(<{there.folder}/run/munged.pid); while [[ -e {there.folder}/run/munge.sock ]]; do sleep 0.1; done
            cd {there.folder}; munged --key-file=$PWD/munge.key --socket=$PWD/run/munge.sock \\
                --pid-file=$PWD/run/munged.pid --seed-file=$PWD/run/munge.seed --log-file=$PWD/log/munged.log
        """)
        await there.start_controller()
        name = "testbed" + there.folder.name.removeprefix("slurm-")
        await there.admin(f"until SLURM_CONF={here.folder}/slurm.conf squeue -M {name} &>/dev/null; do sleep 0.2; done")
        shims = Shims(cluster)
        shims.replace("sacct", 'echo "$*" >"$here/sacct.words"; real "$@"')
        scheduler = shims.connect(slurm_cluster=name)

        info = await scheduler.run(cluster.job("echo $SLURM_CLUSTER_NAME", include_nodes=[f"i{name[-1]}n2", "gone"]))
        assert (info.outcome, await cluster.read(info.stdout_file)) == (Outcome.SUCCEEDED, f"{name}\n")
        assert f"/slurm-{name}/" in info.stdout_file
        job_id = await held(cluster, scheduler, [f"#SBATCH -M {name}"])
        assert (await scheduler.get_info(job_id)).native_state == "PENDING"
        await scheduler.cancel(job_id)
        await there.admin(f"[[ $(squeue -h -t all -j {job_id} -o %T) == CANCELLED ]]")
        with pytest.raises(LookupError):
            await scheduler.get_status("999")
        assert f"--clusters={name}" in (shims.folder / "sacct.words").read_text()
        assert await cluster.shell("squeue -h -t all") == ""
        with pytest.raises(SetupError, match="slurm_cluster"):
            await cluster.connect(slurm_cluster="nosuch").describe()

        url, options = f"{cluster.url}?slurm_cluster={name}", {"slurm_cluster": name}
        say = "printenv SLURM_CLUSTER_NAME"
        settings = {key: cluster.options[key] for key in ("prefix", "ssh_config", "state_directory")}
        cerulean = Shell(cluster.folder, cluster.url, **settings)
        for words in (["--on", url], ["--set", f"slurm_cluster={name}"]):
            assert (await cerulean(*words, "run", "--", *say.split())).stdout == f"{name}\n"
        sweep = campaign(cluster.folder, stage(1, f"{say} >ran"), clusters={"far": site(cluster, settings=options)})
        assert ((await sweep.run()).succeeded, await cluster.read("ran")) == (True, f"{name}\n")
        assert await cluster.shell("squeue -h -t all") == ""


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("slurm", {"slurm_cluster": "all"}),
        ("slurm", {"slurm_cluster": "a,b"}),
        ("slurm", {"slurm_cluster": "a; true"}),
        ("slurm?slurm_cluster=a", {"slurm_cluster": "b"}),
        ("slurm+ssh://alpha?slurm_cluster=", {}),
        ("slurm+ssh://alpha?slurm_cluster=a&b=c", {}),
        ("torque+ssh://alpha?slurm_cluster=a", {}),
    ],
)
def test_slurm_cluster_must_name_one_cluster_of_slurms(url, options):
    with pytest.raises(InvalidInputError, match="slurm_cluster"):
        connect(url, **options)


async def test_the_commands_own_default_name_and_directory_give_way(cluster):
    await cluster.shell("mkdir work")
    cerulean = Shell(cluster.folder, cluster.url, state_directory=cluster.options["state_directory"])
    extra = "--extra=#SBATCH -J pasted -D work"
    result = await cerulean("run", extra, "--", "bash", "-c", "echo $SLURM_JOB_NAME $PWD")
    assert result.stdout == f"pasted {cluster.folder}/work\n"
