"""`cerulean run --script` and `submit --script`."""

import asyncio
import signal

import pytest

from tests.cli.shell import finish

ARRAY = """#!/bin/bash
#SBATCH --array=2-6:2
#SBATCH --output=out-%a.txt
echo "$SLURM_ARRAY_TASK_ID $1"
[[ $SLURM_ARRAY_TASK_ID != 4 ]] || exit 7
"""


@pytest.mark.on("slurm+ssh")
async def test_an_array_gives_several_ids_and_its_output_in_order(cerulean, cluster):
    (cluster.folder / "array.sh").write_text(ARRAY)
    words = ["--script", "array.sh", "-k", "k", "-C", cluster.folder, "--", "--it's $a"]
    job_ids = (await cerulean("submit", *words)).stdout.splitlines()
    assert len(set(job_ids)) == 3
    result = await cerulean("run", *words, code=7)
    assert result.stdout == "2 --it's $a\n4 --it's $a\n6 --it's $a\n"
    assert result.stderr == f"cerulean: Job {job_ids[1]} ended as FAILED: it exited with code 7\n"
    assert "name one of its tasks" in (await cerulean("logs", job_ids[0].partition("_")[0], code=1)).stderr

    (cluster.folder / "sub").mkdir()
    (cluster.folder / "sub").chmod(0o777)
    (cluster.folder / "sub/one.sh").write_text("#!/bin/bash\n#SBATCH -e errors\npwd; echo oops >&2\n")
    result = await cerulean("run", "--remote-script", "one.sh", "-C", cluster.folder / "sub")
    assert result == (f"{cluster.folder}/sub\n", "oops\n")


@pytest.mark.on("slurm")
async def test_a_file_that_tasks_and_streams_share_is_shown_once_and_whole(cerulean, cluster):
    directives = "#SBATCH --array=0-1%1 --open-mode=append --output=on-%N.txt --nodelist=n1"
    second_waits = "((SLURM_ARRAY_TASK_ID == 0)) || until [[ -e gate ]]; do sleep 0.1; done"
    (cluster.folder / "job.sh").write_text(f"#!/bin/bash\n{directives}\n{second_waits}\necho $SLURM_ARRAY_TASK_ID\n")
    async with cerulean.start("run", "--script", "job.sh") as process:
        assert await process.stdout.readline() == b"0\n"
        await cluster.open_gate()
        assert await finish(process, 0) == ("1\n", "")


@pytest.mark.on("slurm")
async def test_ctrl_c_cancels_a_whole_array_which_on_this_machine_starts_from_here(cerulean, cluster, scheduler):
    (cluster.folder / "long.sh").write_text("#!/bin/bash\n#SBATCH --array=0-1%1\npwd; sleep 600\n")
    async with cerulean.start("run", "--script", "long.sh") as process:
        assert await process.stdout.readline() == f"{cluster.folder}\n".encode()
        process.send_signal(signal.SIGINT)
        assert "Cancelled 2 jobs" in (await finish(process, 130)).stderr
    jobs = await asyncio.gather(*(scheduler.wait(job.job_id) for job in await scheduler.list_jobs()))
    assert [job.outcome for job in jobs] == ["CANCELLED"] * 2


@pytest.mark.on("slurm")
async def test_a_script_that_cannot_be_submitted_is_wrong_use(cerulean, cluster):
    (cluster.folder / "other.sh").write_text("#!/bin/bash\n#PBS -l walltime=1:00\ntrue\n")
    assert "#PBS" in (await cerulean("submit", "--script", "other.sh", code=2)).stderr
    assert "missing.sh" in (await cerulean("submit", "--script", "missing.sh", code=2)).stderr
    assert "HTCondor" in (await cerulean("submit", "--on", "condor", "--script", "other.sh", code=2)).stderr
    assert await cerulean.json("status") == []


@pytest.mark.on("slurm")
async def test_a_batch_script_given_as_a_command_gets_a_note(cerulean, cluster):
    for name, text in {"array.sh": ARRAY, "plain.sh": "#!/bin/bash\n# Not for #SBATCH -t 1\n"}.items():
        (cluster.folder / name).write_text(text)
        (cluster.folder / name).chmod(0o755)
    assert "its #SBATCH lines have no effect" in (await cerulean("run", "./array.sh")).stderr
    assert (await cerulean("run", "./plain.sh")).stderr == ""
