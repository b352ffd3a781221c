"""Pasted lines of a submit file, beside condor_submit with the same lines, and pools that are set up otherwise."""

import asyncio
import json

import pytest

from cerulean_async import InvalidInputError, JobDescription, Outcome
from tests.kit.shims import Shims
from tests.schedulers.native.comparing import compare_all

pytestmark = pytest.mark.on("condor+ssh")

COMPARED = "JobBatchName,JobNotification,NotifyUser,RequestCpus,RequestMemory,RequestDisk,ShouldTransferFiles,Note"


async def condor_submit(cluster, lines, executable="/bin/true"):
    name = [] if any("JobBatchName" in line for line in lines) else ["batch_name = cerulean"]
    text = "\n".join([f"executable = {executable}", *name, *lines, "queue"])
    return (await cluster.shell("condor_submit -terse", stdin=text)).split()[0]


async def shown(cluster, job_id, attributes=COMPARED):
    (ad,) = json.loads(await cluster.shell("condor_q -json -attributes", attributes, job_id))
    return ad


async def held(cluster, scheduler, lines=(), **fields):
    return await scheduler.submit(cluster.job("true", extra_scheduler_options=["hold = true", *lines], **fields))


# The fields, the pasted lines, and the native lines that they amount to if those differ.
MERGES = [
    ({}, ["kind = sim", "JobBatchName = $(kind)-1", '+Note = "a|b \\', '  # c \\', '  d"'], None),
    ({}, ["batch_name = run-$(Cluster:none)$INT(1)", "batch_name = last", "should_transfer_files = NO"], None),
    ({"memory": 300, "cpus_per_process": 2}, ["+RequestMemory = 9", "RequestCpus = 4", "request_disk = 1M"],
     ["request_memory = 300", "request_cpus = 2", "request_disk = 1M"]),
    ({"notify_email": "me@example.org"}, ["notification = Always"],
     ["notification = Always", "notify_user = me@example.org"]),
]  # fmt: skip


async def test_lines_mean_what_they_do_to_condor_submit(cluster, scheduler):
    async def compare(fields, pasted, meant):
        job_id = await held(cluster, scheduler, pasted, **fields)
        native = await condor_submit(cluster, ["hold = true", *(meant or pasted)])
        try:
            return await shown(cluster, job_id), await shown(cluster, native)
        finally:
            await cluster.shell("condor_rm", native)

    await compare_all(MERGES, compare)


async def test_files_and_the_directory_are_those_that_condor_submit_uses(cluster, scheduler):
    command, work = "cat; pwd; echo oops >&2", cluster.folder / "work"
    await cluster.shell("mkdir work; echo input >work/in")
    lines = [f"initialdir = {work}", "stem = $(Cluster).$(Process)", "Input = in", "output = $(stem).out"]
    lines += ["error = $(stem).err"]
    await cluster.shell("cat >native.sh; chmod +x native.sh", stdin=f"#!/bin/bash\n{command}\n")
    native = await condor_submit(cluster, lines, cluster.folder / "native.sh")
    job_ids = await scheduler.submit_many([JobDescription(command=command, extra_scheduler_options=lines)] * 2)

    _, *infos = await asyncio.gather(*map(scheduler.wait, [native, *job_ids]))
    for info in infos:
        assert (info.stdout_file, info.stderr_file) == (f"{work}/{info.job_id}.out", f"{work}/{info.job_id}.err")
        assert await cluster.read(info.stdout_file) == await cluster.read(work / f"{native}.out") == f"input\n{work}\n"
        assert await cluster.read(info.stderr_file) == "oops\n"


async def test_retries_run_the_command_again_as_often_as_they_say(cluster, scheduler):
    job = cluster.job("echo >>runs; exit 3", rerunnable=True, extra_scheduler_options="max_retries = 1")
    info = await scheduler.run(job)
    assert (info.outcome, info.exit_code, await cluster.read("runs")) == (Outcome.FAILED, 3, "\n\n")


async def test_a_pasted_release_does_not_open_the_gate(cluster, scheduler):
    parent = await held(cluster, scheduler)
    fields = {"rerunnable": True, "extra_scheduler_options": "periodic_release = true"}
    child = await scheduler.submit(cluster.job("true", after=[parent], **fields))
    assert await cluster.shell(f"condor_q {child} -af PeriodicRelease") == "false\n"
    await cluster.shell("condor_release", parent)
    assert (await scheduler.wait(child)).outcome is Outcome.SUCCEEDED


async def test_a_pasted_hold_that_the_gate_would_lift_is_refused(cluster, scheduler):
    with pytest.raises(InvalidInputError, match="hold cannot go with after"):
        await held(cluster, scheduler, after=[await held(cluster, scheduler)])


async def test_transfers_that_have_no_meaning_are_warned_about(cluster, scheduler, caplog):
    lines = ["should_transfer_files = YES", "transfer_input_files = in", "transfer_output_files = out"]
    await cluster.shell("echo data >in")
    info = await scheduler.run(cluster.job("cp in out", extra_scheduler_options=lines))
    assert (info.outcome, await cluster.read("out")) == (Outcome.SUCCEEDED, "data\n")
    assert "transfer_input_files is ignored" in caplog.text


def configured(cluster, **settings):
    """A client whose HTCondor commands have these settings."""
    variables = " ".join(f"_CONDOR_{name}={value}" for name, value in settings.items())
    return cluster.connect(prefix=f"{cluster.options['prefix']} export {variables};")


async def test_memory_is_sent_with_a_unit(cluster):
    job_id = await held(cluster, configured(cluster, SUBMIT_REQUEST_MISSING_UNITS="error"), memory=300)
    assert await shown(cluster, job_id, "RequestMemory") == {"RequestMemory": 300}


async def test_the_gate_needs_no_getenv(cluster):
    shims = Shims(cluster)
    shims.replace("condor_submit", 'text=$(cat); [[ $text != *getenv* ]] && real "$@" <<<"$text"')
    scheduler = shims.connect()
    parent = await scheduler.submit(cluster.job("true"))
    assert (await scheduler.run(cluster.job("true", after=[parent]))).outcome is Outcome.SUCCEEDED


async def test_a_job_does_not_match_a_machine_outside_the_shared_file_system(cluster, scheduler):
    job_id = await held(cluster, scheduler)
    machine = (await cluster.shell("condor_status -long -constraint PartitionableSlot")).strip()
    stranger = machine.replace('FileSystemDomain = "testbed"', 'FileSystemDomain = "elsewhere"')
    job = await cluster.shell("condor_q -long", job_id)
    requirements = await cluster.shell(f"condor_q {job_id} -af:r Requirements")

    async def matches(ad):
        await cluster.shell("cat >ad", stdin=f"{job.strip()}\n{ad}\nFits = {requirements.replace('TARGET.', '')}")
        return await cluster.shell("condor_status -ads ad -af Fits")

    assert (await matches(machine), await matches(stranger)) == ("true\n", "false\n")


async def test_a_pool_that_does_not_declare_its_shared_file_system_still_runs_jobs(cluster):
    info = await configured(cluster, FILESYSTEM_DOMAIN="only.this.host").run(cluster.job("touch ran"))
    assert (info.outcome, await cluster.exists("ran")) == (Outcome.SUCCEEDED, True)


async def test_the_time_limit_holds_on_a_version_without_allowed_job_duration(cluster):
    shims = Shims(cluster)
    shims.replace("condor_config_val", 'real "$@" | sed "s/^[0-9]*[.][0-9]*[.][0-9]*$/9.0.17/"')
    shims.replace("condor_submit", 'grep -vi "allowed_job_duration\\|AllowedJobDuration" | real "$@"')
    scheduler = shims.connect()
    job_id = await scheduler.submit(cluster.job("sleep 600", time_reserved=1))
    assert (await scheduler.wait(job_id, timeout=60)).outcome is Outcome.TIMEOUT
