"""Batch scripts as people really save them, scripts that cannot be submitted, and what a script's job can be asked.

test_like_native.py has the scripts with directives after their first command.
"""

import codecs
import logging
import re
from pathlib import Path

import pytest

import cerulean_async
from cerulean_async import InvalidInputError, JobStatus, KeyConflictError, Outcome, RemotePath, SubmitRefusedError
from tests.kit.shims import SUBMIT, Shims
from tests.kit.waiting import until
from tests.schedulers.scripts.comparing import Run, differences, on, open_site, side_by_side

ROUTES = ("slurm+ssh", "gridengine+ssh", "torque+ssh")
MARKS = {"slurm": "#SBATCH", "gridengine": "#$", "torque": "#PBS"}
# Each names the job, starts it in the submit folder, and sends all of its output to `out`.
HEADS = {
    "slurm": "#!/bin/bash\n#SBATCH --job-name=plain\n#SBATCH --time=5\n#SBATCH --output=out\n",
    "gridengine": "#!/bin/bash\n#$ -S /bin/bash\n#$ -N plain\n#$ -l h_rt=300\n#$ -cwd\n#$ -j y\n#$ -o out\n",
    "torque": "#!/bin/bash\n#PBS -N plain\n#PBS -l walltime=300\n#PBS -d .\n#PBS -j oe\n#PBS -o out\n",
}
# A stray carriage return would show in the text, break the continued line, and spoil the exit code.
BODY = "\n# Grüße\ncat <<END\nfirst\nEND\necho \\\n    café\n./report\nexit 3\n"
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "mixed-line-ends": lambda text: text.replace("\n", "\r\n", 3).replace("END\n", "END\r\n", 1).encode(),
    "byte-order-mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "no-final-newline": lambda text: text.rstrip("\n").encode(),
    "notepad": lambda text: codecs.BOM_UTF8 + text.rstrip("\n").replace("\n", "\r\n").encode(),
    "blank-lines-at-the-end": lambda text: f"{text}\n \n\n".encode(),
    "blanks-after-directives": lambda text: text.replace("plain\n", "plain \t\n").replace("out\n", "out  \n").encode(),
}


def save(folder, content, name="job.sh"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


async def output_of(scheduler, job_id):
    return "".join([text async for text in scheduler.follow(job_id)])


@pytest.mark.parametrize("kind", [on(kind, id=kind) for kind in HEADS])
async def test_however_a_script_was_saved_it_runs_as_the_clean_one_does(tmp_path, kind):
    clean = HEADS[kind] + BODY
    async with open_site(kind) as cluster:
        scheduler, native = cluster.connect(), Run(cluster, "native")
        runs = {name: Run(cluster, name) for name in SAVED_AS}
        await side_by_side(
            native.natively(save(tmp_path, clean)),
            *(runs[name].by(scheduler, save(tmp_path / name, saved(clean))) for name, saved in SAVED_AS.items()),
        )
        assert (native.files["out"][1], native.tasks[None].exit_code) == ("first\ncafé\n", 3)
        assert {name: differences(native, run) for name, run in runs.items()} == {name: {} for name in runs}


@pytest.mark.parametrize("kind", [on("slurm")])
async def test_an_odd_file_name_names_the_job_as_it_does_natively(tmp_path, kind):
    script = save(tmp_path / "données [2] 日本", f"#!/bin/bash\n#SBATCH --output=%x.out\n{BODY}", "my job's (é).SH")
    async with open_site(kind) as cluster:
        native, ours = Run(cluster, "native"), Run(cluster, "ours")
        await side_by_side(native.natively(script), ours.by(cluster.connect(), script))
        assert native.files.keys() == {"my job's (é).SH.out"}
        assert differences(native, ours) == {}


@pytest.mark.on("slurm+ssh")
async def test_the_line_ends_of_an_old_mac_are_read_or_named_in_an_error(cluster, scheduler, folder):
    """sbatch takes such a file for one long first line."""
    script = save(folder, f"{HEADS['slurm']}echo first\necho second\n".replace("\n", "\r"))
    try:
        (job_id,) = await scheduler.submit_script(script, working_directory=cluster.folder)
    except InvalidInputError as error:
        assert re.search("carriage return|line end", error.problem)  # noqa: PT017 - either result is right
    else:
        assert await output_of(scheduler, job_id) == "first\nsecond\n"


@pytest.mark.on("slurm+ssh")
async def test_bytes_that_are_not_utf8_reach_the_job_unchanged(cluster, scheduler, tmp_path):
    """An older editor saves Latin-1, which sbatch takes as it is."""
    script = save(tmp_path, f"{HEADS['slurm']}# Grüße\necho café\n".encode("latin-1"))
    (job_id,) = await scheduler.submit_script(script, working_directory=cluster.folder)
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED
    assert Path(cluster.folder, "out").read_bytes() == b"caf\xe9\n"


async def assert_refused(cluster, script, words):
    """The error names the cause, and the scheduler's submit command has not been run."""
    shims = Shims(cluster)
    shims.restore(SUBMIT[cluster.kind])
    scheduler = shims.connect()
    with pytest.raises(InvalidInputError, match=words):
        await scheduler.submit_script(script, working_directory=cluster.folder, key="refused")
    assert shims.calls(SUBMIT[cluster.kind]) == 0
    assert await scheduler.find("refused") is None


NO_TEXT = {
    "empty": (b"", "empty"),
    "blank": (b" \r\n\n", "empty"),
    "only-a-byte-order-mark": (codecs.BOM_UTF8, "empty"),
    "utf-16": ((HEADS["slurm"] + BODY).encode("utf-16"), "UTF-16"),
    "utf-16-with-no-mark": ((HEADS["slurm"] + "true\n").encode("utf-16-le"), "UTF-16|NUL"),
    "a-program": (b"\x7fELF\x02\x01\x01\0\0\0\0\0", "NUL|binary|not (a )?text"),
}


# In these tests the files have plain names, so that no path in a message can match in place of the cause.
@pytest.mark.on("slurm+ssh", form=NO_TEXT)
async def test_a_file_that_holds_no_script_is_refused(cluster, folder, form):
    content, words = NO_TEXT[form]
    await assert_refused(cluster, save(folder, content), words)


@pytest.mark.parametrize(
    ("kind", "meant_for"),
    [
        on(kind, other, id=f"{other}-on-{kind}")
        for kind in HEADS
        for other in HEADS
        if other != kind and (kind, other) != ("slurm", "torque")  # sbatch reads #PBS lines itself.
    ],
)
async def test_a_script_for_another_scheduler_is_refused(folder, kind, meant_for):
    words = {"slurm": "Slurm|#SBATCH", "gridengine": r"Grid Engine|#\$", "torque": "Torque|PBS"}[meant_for]
    async with open_site(kind) as cluster:
        await assert_refused(cluster, save(folder, HEADS[meant_for] + BODY), words)


@pytest.mark.on(*ROUTES)
async def test_a_script_with_directives_for_several_schedulers_runs_on_each(cluster, scheduler, tmp_path):
    # sbatch would read the lines for Torque as its own, and take `-d .` for a dependency.
    heads = [head for kind, head in HEADS.items() if (cluster.kind, kind) != ("slurm", "torque")]
    script = save(tmp_path, "".join(heads) + "echo portable\n")
    (job_id,) = await scheduler.submit_script(script, working_directory=cluster.folder)
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED
    assert await cluster.read("out") == "portable\n"


@pytest.mark.parametrize(
    ("kind", "option", "words"),
    [
        on("slurm", "--wait", "--wait"),
        on("slurm", "-W", "--wait|-W"),
        on("gridengine", "-sync y", "-sync"),
        on("torque", "-I", "-I"),
    ],
)
async def test_an_option_that_keeps_the_submit_command_waiting_is_refused(folder, kind, option, words):
    async with open_site(kind) as cluster:
        await assert_refused(cluster, save(folder, f"{HEADS[kind]}{MARKS[kind]} {option}\ntrue\n"), words)


@pytest.mark.on("slurm+ssh", place=["here", "on the cluster"], name=["missing.sh", "logs"])
async def test_a_path_that_leads_to_no_file_is_named_in_the_error(cluster, scheduler, place, name):
    Path(cluster.folder, "logs").mkdir()
    path = Path(cluster.folder, name) if place == "here" else RemotePath(scheduler.terminal, cluster.folder / name)
    with pytest.raises((InvalidInputError, FileNotFoundError, IsADirectoryError), match=name):
        await scheduler.submit_script(path, working_directory=cluster.folder)
    assert await scheduler.list_jobs() == []


async def test_htcondor_refuses_scripts_without_asking_the_cluster(folder):
    async with cerulean_async.connect("condor", prefix=f"touch {folder}/asked; exit 1;") as scheduler:
        with pytest.raises(InvalidInputError, match="HTCondor"):
            await scheduler.submit_script(save(folder, "#!/bin/bash\ntrue\n"))
        assert not scheduler.supports("submit_script")
    assert not (folder / "asked").exists()


@pytest.mark.on("slurm+ssh")
async def test_a_key_binds_the_content_the_arguments_and_the_folder(cluster, scheduler, tmp_path):
    text = f'{HEADS["slurm"]}#SBATCH --array=2,5\necho "$1" >>runs.$SLURM_ARRAY_TASK_ID\n'
    script, elsewhere = save(tmp_path, text), cluster.folder / "elsewhere"
    await cluster.shell("mkdir", elsewhere)

    def submit(client=scheduler, argument="a", folder=cluster.folder):
        return client.submit_script(script, [argument], working_directory=folder, key="night")

    job_ids = await submit()
    assert len(job_ids) == 2
    assert await submit(cluster.connect()) == job_ids
    for change in ({"argument": "b"}, {"folder": elsewhere}):
        with pytest.raises(KeyConflictError, match="night"):
            await submit(**change)
    with pytest.raises(KeyConflictError, match="night"):
        await scheduler.submit(cluster.job("true"), key="night")
    for edited in (f"{text}true\n", text.replace("--time=5", "--time=6")):
        script.write_text(edited)
        with pytest.raises(KeyConflictError, match="night"):
            await submit()

    await side_by_side(*map(scheduler.wait, job_ids))
    script.write_text(text)
    assert await submit() == job_ids
    assert (await scheduler.find("night")).job_id == job_ids[0]
    assert [await cluster.read(f"runs.{index}") for index in (2, 5)] == ["a\n", "a\n"]


@pytest.mark.on(*ROUTES)
async def test_a_script_on_the_cluster_runs_as_it_was_at_the_submit(cluster, scheduler):
    script = RemotePath(scheduler.terminal, cluster.folder / "it's a job.sh")
    hold = {"slurm": "--hold", "gridengine": "-h", "torque": "-h"}[cluster.kind]
    await script.write_bytes(SAVED_AS["notepad"](f'{HEADS[cluster.kind]}{MARKS[cluster.kind]} {hold}\necho "$1"\n'))
    (job_id,) = await scheduler.submit_script(script, [42], working_directory=cluster.folder)
    await script.write_bytes(b"#!/bin/bash\necho edited\n")
    await cluster.shell("scontrol release" if cluster.kind == "slurm" else "qrls", job_id)
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED
    assert await cluster.read("out") == "42\n"


STEPPED = {
    "slurm": "#SBATCH --array=3-9:3\n#SBATCH --output=out.%a\nindex=$SLURM_ARRAY_TASK_ID\n",
    "gridengine": "#$ -S /bin/bash -cwd -t 3-9:3 -o out.$TASK_ID -j y\nindex=$SGE_TASK_ID\n",
    "pbs": "#PBS -J 3-9:3 -o out.^array_index^ -j oe\ncd $PBS_O_WORKDIR; index=$PBS_ARRAY_INDEX\n",
    "torque": "#PBS -d . -t 3,6,9 -o out -j oe\nindex=$PBS_ARRAYID\n",  # Torque has lists, but no steps.
}
STEPPED_BODY = """echo "task $index"
case $index in
    6) touch reached; while [[ -e reached ]]; do sleep 0.2; done ;;
    9) exit 9 ;;
esac
"""


@pytest.mark.on(*ROUTES, "pbs+ssh")
async def test_a_task_of_a_stepped_array_is_a_job_like_any_other(cluster, scheduler, tmp_path):
    script = save(tmp_path, f"#!/bin/bash\n{STEPPED[cluster.kind]}{STEPPED_BODY}", "steps.sh")
    job_ids = await scheduler.submit_script(script, working_directory=cluster.folder, key="steps")
    first, running, last = job_ids
    await until(lambda: cluster.exists("reached"))
    other = cluster.connect()  # It knows the tasks from the record alone.
    assert [await output_of(other, job_id) for job_id in (first, last)] == ["task 3\n", "task 9\n"]
    await until(lambda: other.get_status(running), lambda status: status is JobStatus.RUNNING)
    assert [(info.job_id, info.key) for info in await other.list_jobs()] == [(job_id, "steps") for job_id in job_ids]

    await other.cancel(running)
    infos = await side_by_side(*map(scheduler.wait, job_ids))
    assert [info.outcome for info in infos] == [Outcome.SUCCEEDED, Outcome.CANCELLED, Outcome.FAILED]
    assert (infos[0].exit_code, infos[2].exit_code) == (0, 9)
    assert (await output_of(other, running)).startswith("task 6\n")
    assert Path(infos[2].stdout_file).read_text() == "task 9\n"


@pytest.mark.on(*ROUTES)
async def test_a_command_that_holds_directives_gets_a_warning(cluster, scheduler, caplog):
    def warnings():
        return [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING and "submit_script" in r.message]

    plain = await scheduler.submit(cluster.job(f"# A comment.\necho '{MARKS[cluster.kind]} -N quoted'"))
    assert warnings() == []
    pasted = await scheduler.submit(cluster.job(f"{HEADS[cluster.kind]}true"))
    assert len(warnings()) == 1
    infos = await side_by_side(scheduler.wait(plain), scheduler.wait(pasted))
    assert [info.outcome for info in infos] == [Outcome.SUCCEEDED] * 2


@pytest.mark.on("slurm+ssh")
async def test_an_output_file_that_cannot_be_written_is_named(cluster, scheduler, tmp_path):
    (job_id,) = await scheduler.submit_script(save(tmp_path, "#!/bin/sh\ntrue\n"), working_directory="/usr")
    info = await scheduler.wait(job_id)
    assert info.outcome is Outcome.START_FAILURE
    assert f"/usr/slurm-{job_id}.out" in info.reason


@pytest.mark.daemon("sshd", "gridengine")
async def test_grid_engines_default_requests_in_the_folder_hold_as_natively(tmp_path):
    script = save(tmp_path, '#$ -N defaults\n./report; echo "$FOO"; echo error >&2\n')
    async with open_site("gridengine") as cluster:
        native, ours = Run(cluster, "native"), Run(cluster, "ours")
        for run in (native, ours):
            (run.folder / ".sge_request").write_text("# For this project\n-cwd -j y\n\n-v FOO=bar -N other")
        await side_by_side(native.natively(script), ours.by(cluster.connect(), script))
        assert [text for _, text in native.files.values()] == ["bar\nerror\n"]
        assert differences(native, ours) == {}


@pytest.mark.on("slurm+ssh")
async def test_slurm_takes_brackets_and_pbs_resources_and_a_futile_requeue_gets_a_warning(cluster, tmp_path, caplog):
    script = save(tmp_path, "#!/bin/sh\n#SBATCH -H --array=[3-4]\n#PBS -l mem=300mb\nscontrol requeue $SLURM_JOB_ID\n")
    scheduler = cluster.connect(job_defaults={"memory": 100, "time_reserved": 120})
    job_ids = await scheduler.submit_script(script, working_directory=cluster.folder)
    info = await scheduler.get_info(job_ids[-1])
    assert (info.job_id[-2:], info.memory, info.time_reserved) == ("_4", 300, 120)
    assert "#SBATCH --requeue" in caplog.text


@pytest.mark.on(*ROUTES)
async def test_a_missing_folder_is_refused(cluster, scheduler, tmp_path):
    with pytest.raises(SubmitRefusedError, match=r"working directory .*/typo is missing"):
        await scheduler.submit_script(save(tmp_path, "#!/bin/sh\ntrue\n"), working_directory=cluster.folder / "typo")
