"""One job's trouble reaches no other job, and trouble that passes reaches none."""

import asyncio
import logging
import os
import re
from pathlib import Path

import pytest

from cerulean_async import JobStatus, Outcome, RecordError
from cerulean_async.files.refresh import refresh_script
from cerulean_async.schedulers.shell import shell_code
from tests.kit.private import private_cluster
from tests.kit.shims import Shims, local_tools
from tests.kit.waiting import until
from tests.kit.watching import KILL_WRAPPER, in_background, left_the_queue, purged, record_folder, start_gated, starts
from tests.kit.witness import BATCH_SYSTEMS

FLOODS = {
    "70 MB of errors": "yes 'slurmstepd: error: =>> PBS: job killed: who knows why' | head -c 70000000",
    "one line of 70 MB": "{ printf 'error: '; head -c 70000000 /dev/zero | tr '\\0' x; }",
}


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


@pytest.mark.on(*BATCH_SYSTEMS, flood=list(FLOODS))
async def test_job_that_floods_its_log_and_crashes_breaks_no_call(cluster, flood):
    # So that a read that needs the whole line in memory fails.
    limit = 'grep() { (ulimit -v 60000; exec grep "$@"); };'
    scheduler = cluster.connect(prefix=f"{cluster.options['prefix']} {limit}")
    other = await start_gated(cluster, scheduler)
    command = f"{FLOODS[flood]} >&2; kill -SEGV $$"
    job_id = await scheduler.submit(cluster.job(command, system_err_file="system.err"))

    async with in_background(scheduler.wait(other)) as waiting:
        info = await scheduler.wait(job_id)
        assert (info.outcome, info.exit_code) == (Outcome.FAILED, 139)
        assert len(await scheduler.list_jobs()) == 2
        await scheduler.cancel(other)
        assert (await waiting).outcome is Outcome.CANCELLED

    assert Path(cluster.folder, "system.err").stat().st_size >= 70_000_000
    await scheduler.prune(older_than=0)
    assert await scheduler.list_jobs() == []


@pytest.mark.slow
async def test_sacct_that_hangs_for_one_job_holds_up_no_other():
    async with private_cluster("slurm", accounting=True, MIN_JOB_AGE="2") as (cluster, _):
        shims = Shims(cluster)
        scheduler = shims.connect(command_timeout=280)
        silent = await scheduler.submit(cluster.job(KILL_WRAPPER))
        other = await start_gated(cluster, scheduler, then="exit 3")
        await purged(cluster, silent)
        shims.block("sacct")

        async with in_background(scheduler.wait(silent)) as waiting:
            await shims.blocked("sacct")
            await cluster.open_gate()
            assert (await scheduler.wait(other, timeout=60)).exit_code == 3
            assert not waiting.done()
            shims.release("sacct")
            assert (await waiting).exit_code == 137


@pytest.mark.on("direct")
async def test_reader_of_the_record_that_is_killed_is_ridden_out(cluster, monkeypatch, caplog):
    shims = local_tools(cluster, monkeypatch)
    shims.restore("awk")
    scheduler = cluster.connect()
    job_id = await start_gated(cluster, scheduler, then="exit 3")
    # The job runs awk too, to measure its usage. Only the reader's program has this function.
    is_reader = "[[ $* == *show_labels* ]]"
    shims.replace("awk", f'{is_reader} && mkdir "$here/killed" 2>/dev/null && kill -KILL $$; real "$@"')

    await cluster.open_gate()
    await left_the_queue(cluster, job_id)
    info = await scheduler.wait(job_id)

    assert (shims.folder / "killed").exists()
    assert info.exit_code == 3
    assert any("cannot be read" in message for message in warnings(caplog))


@pytest.mark.on("direct+ssh")
async def test_state_directory_that_is_unreadable_for_8_seconds_is_ridden_out(cluster, scheduler, caplog):
    job_id = await start_gated(cluster, scheduler, then="exit 3")
    await cluster.open_gate()
    await left_the_queue(cluster, job_id)
    state = Path(cluster.options["state_directory"])

    state.chmod(0)
    try:
        async with in_background(scheduler.wait(job_id)) as waiting:
            await asyncio.wait([waiting], timeout=8)
            state.chmod(0o700)
            assert (await waiting).exit_code == 3
    finally:
        state.chmod(0o700)

    assert any("cannot be read" in message for message in warnings(caplog))


@pytest.mark.on("direct+ssh")
async def test_closed_state_directory_is_not_listed_as_empty(cluster, scheduler):
    await scheduler.run(cluster.job("true"))
    state = Path(cluster.options["state_directory"])

    state.chmod(0)
    try:
        with pytest.raises(RecordError, match="cannot be read"):
            await scheduler.list_jobs()
    finally:
        state.chmod(0o700)


# Reads one job once for each step of `cr_read`, and changes a folder's mode just before that step.
READ_WITH_A_CHANGE = """
here=$PWD cr_root=$1 pointer=$2 folder=$3 before=$4 after=$5
for ((step = 1; ; step++)); do
    chmod "$before" "$folder"
    rm -f changed
    echo "$pointer 0" | (
        set -T
        trap '((++steps != step)) || [[ -e $here/changed ]] || { chmod "$after" "$folder"; : >"$here/changed"; }' DEBUG
        cr_read
    ) 2>/dev/null || echo '!failed'
    chmod 700 "$folder"
    [[ -e changed ]] || break
    echo ---
done
"""


@pytest.mark.on("direct+ssh")
async def test_folder_that_is_closed_or_opened_at_any_step_of_a_read_makes_no_file_seem_missing(cluster, scheduler):
    info = await scheduler.run(cluster.job("exit 3"))
    job = record_folder(cluster)
    root = job.parent.parent
    await cluster.shell("cat >read.sh", stdin=refresh_script([]) + shell_code("login/read.sh") + READ_WITH_A_CHANGE)

    for folder in (root.parent, root, root / "ids", root / "jobs", job):
        for modes in (("700", "0"), ("0", "700")):
            answers = (await cluster.shell("bash read.sh", root, f"ids/{info.job_id}", folder, *modes)).split("---\n")

            assert len(answers) > 5
            wrong = [text for text in answers if not re.search(r"^(!| exit \d+ 3 )", text, re.MULTILINE)]
            assert wrong == [], (folder, modes)


@pytest.mark.on("slurm+ssh")
@pytest.mark.parametrize("damage", ["70 MB of events", "a FIFO for events", "noise for a header"])
async def test_damaged_record_fails_its_own_job_alone_which_can_still_be_cancelled(cluster, scheduler, damage):
    job_id = await start_gated(cluster, scheduler)
    folder = record_folder(cluster)
    other = await start_gated(cluster, scheduler, "other", then="exit 3")
    if damage == "70 MB of events":
        (folder / "0.events").write_bytes(b"opened 1 .\n" * 7_000_000)
    elif damage == "a FIFO for events":
        (folder / "0.events").unlink()
        os.mkfifo(folder / "0.events", 0o644)
    else:
        (folder / "record").write_text("noise\n")

    async with asyncio.timeout(60):
        error, info = await asyncio.gather(*map(scheduler.get_info, [job_id, other]), return_exceptions=True)
        assert isinstance(error, RecordError)
        assert "damaged" in str(error)
        assert info.status is JobStatus.RUNNING
        await scheduler.cancel(job_id)
    await until(lambda: cluster.shell(f"squeue -h -j {job_id} -t COMPLETING,CANCELLED"))

    await cluster.open_gate("other")
    assert (await scheduler.wait(other)).exit_code == 3
    assert starts(cluster, "other") == 1
