"""A batch script gives the same files, variables, resources and exit code by `submit_script` as by sbatch or qsub.

The native command is the reference. The table says only enough of its result to show that each script really ran.
"""

import fnmatch

import attrs
import pytest

from cerulean_async import Outcome
from tests.schedulers.scripts.comparing import HERE, Run, differences, on, open_site, side_by_side
from tests.schedulers.scripts.native import NATIVE

ODD = ["two words", "", "it's", '"$HOME"', "a;b", "*", "--wait", "back\\slash", "café"]
# Grid Engine's own qsub cuts an argument short at a line break.
ODDER = [*ODD, "line\nbreak"]


@attrs.frozen
class Case:
    script: str
    output: str
    """A pattern for the file with the standard output of the job, or of its first task."""
    text: str
    """A part of that output."""
    exit_codes: dict = attrs.Factory(lambda: {None: 0})
    """By array index."""
    arguments: list = ()
    reruns: bool = False


def array(*indices, failing=None):
    return {index: 4 if index == failing else 0 for index in indices}


CASES = [
    Case("slurm/serial.sbatch", "slurm-*.out", "is called serial.sbatch\na warning\ndone\n"),
    Case("slurm/separate_streams.slurm", "logs/streams-*.out", "result\n"),
    Case("slurm/array_step.slurm", "sweep_*_10.out", "10 of 10 to 30", array(10, 20, 30, failing=20)),
    Case("slurm/array_list_limit.slurm", "slurm-*_1.out", "aligning ant", array(1, 3, 5, 6)),
    Case("slurm/array_of_one.slurm", "logs/task-007.log", "task 7, one of 1", array(7), reruns=True),
    Case("slurm/array_from_zero.sbatch", "rates.*.out", "rate 0.1\n", array(0, 1)),
    Case("slurm/chdir.slurm", "run/here.out", "/work/run, submitted from"),
    Case("slurm/python.sbatch", "analysis.out", "__main__ ['x y'] 2\nno data\n", {None: 1}, ["x y"]),
    Case("slurm/login_shell.slurm", "slurm-*.out", "a login shell runs my run #2"),
    Case("slurm/stop_on_error.slurm", "steps.log", "first step\n", {None: 3}),
    Case("slurm/posix.job", "slurm-*.out", "bash: no"),
    Case("slurm/srun.slurm", "mpi-*.out", "rank 3 of 4 in step 0, 1 thread"),
    Case("slurm/checkpoint.slurm", "checkpoint.out", "saving\nsaved: yes\n"),
    Case("slurm/clean_up.slurm", "clean_up.out", "stopping\nleaving with 0\n"),
    Case("slurm/arguments.sbatch", "arguments.out", "10 arguments\n[two words]\n[]\n", arguments=ODDER),
    Case("slurm/export_none.slurm", "clean.out", "host: nothing\na step sees nothing\nand now it sees two\n"),
    Case("slurm/export_values.slurm", "values.out", "0.5 first, from the submit host: loaded"),
    Case("slurm/input_and_append.slurm", "old.log", "the first sample is ant"),
    Case("slurm/late_directives.slurm", "old.log", "called early"),
    Case("slurm/ported_from_pbs.slurm", "ported.out", "called ported", {None: 99}),
    Case("gridengine/home.sge", "~/home.sge.o*", "is called home.sge, and starts in /home/"),
    Case("gridengine/array_step.sge", "sweep.o*.2", "lines 2 to 3 of 7\nprogress\n", array(2, 4, 6, failing=4)),
    Case("gridengine/parallel.qsub", "logs/threads.*.out", "a login shell\n[two words]", arguments=ODD, reruns=True),
    Case("gridengine/python.sge", "task.3.out", "__main__ ['x y'] 3", {3: 1}, ["x y"]),
    Case("gridengine/late_directives.sge", "old.log", "called late, first sample ant", {None: 3}),
    Case("torque/serial.pbs", "serial.pbs.o*", "is called serial.pbs, and starts in /home/"),
    Case("torque/array_list_limit.pbs", "logs/align.log-1", "aligning ant\nprogress\n", array(1, 3, 5, 6, failing=3)),
    Case("torque/parallel.pbs", "logs/*.vm.out", "3 cores, 0.5 first\n[two words]", arguments=ODDER, reruns=True),
    Case("torque/python.pbs", "run/analysis.o*", "/work/run loaded", {None: 1}),
    Case("torque/late_directives.pbs", "old.log", "called early, in bash\nleaving with 3\n", {None: 3}),
    Case("pbs/serial.pbs", "serial.pbs.o*", "is called serial.pbs, and starts in /home/"),
    Case("pbs/array_step.pbs", "sweep.o*.2", "sample bee of ", array(2, 4, 6, failing=4), reruns=True),
    Case("pbs/hybrid.pbs", "logs/*.OU", "2 processes of 2 threads, 0.5 first", reruns=True),
    Case("pbs/python.pbs", "logs/part.0.txt", "part 0\n", array(0, 1), reruns=True),
]


def test_every_script_has_a_case():
    assert {case.script for case in CASES} == {f"{kind}/{p.name}" for kind in NATIVE for p in (HERE / kind).iterdir()}


@pytest.mark.parametrize(("kind", "case"), [on(case.script.split("/")[0], case, id=case.script) for case in CASES])
async def test_a_script_runs_as_under_the_native_command(kind, case):
    async with open_site(kind) as cluster:
        scheduler, script = cluster.connect(), HERE / case.script
        native, ours = Run(cluster, "native"), Run(cluster, "ours")
        _, job_ids = await side_by_side(
            native.natively(script, case.arguments), ours.by(scheduler, script, case.arguments)
        )
        assert {index: task.exit_code for index, task in native.tasks.items()} == case.exit_codes
        assert any(case.text in native.files[name][1] for name in fnmatch.filter(native.files, case.output))
        assert len(list(native.reports.glob("*.variables"))) == len(case.exit_codes)

        assert differences(native, ours) == {}
        assert job_ids == [ours.tasks[index].job_id for index in case.exit_codes]
        # This differs on purpose: Slurm, Torque and PBS rerun a job unless it says otherwise.
        assert {task.reruns for task in ours.tasks.values()} == {case.reruns}

        infos = await side_by_side(*map(scheduler.wait, job_ids))
        assert [(info.outcome, info.exit_code) for info in infos] == [
            (Outcome.FAILED if code else Outcome.SUCCEEDED, code) for code in case.exit_codes.values()
        ]
        assert case.text in "".join([text async for text in scheduler.follow(job_ids[0])])


@pytest.mark.parametrize(
    ("kind", "name", "limit", "resource", "variable"),
    [
        on("slurm", "serial.sbatch", "#SBATCH --nice=5", "Nice", "SLURM_LOCALID", id="slurm"),
        on("gridengine", "home.sge", "#$ -l h_vmem=900M", "hard resource_list", "SGE_ARCH", id="gridengine"),
        on("torque", "serial.pbs", "#PBS -l mem=90mb", "mem", "PBS_NP", id="torque"),
    ],
)
async def test_the_comparison_shows_each_kind_of_difference_and_no_other(
    tmp_path, kind, name, limit, resource, variable
):
    script, changed = HERE / kind / name, tmp_path / name
    head, _, body = script.read_text().partition("\n\n")
    changes = f'unset {variable}; trap "" USR2; : >"$SLURM_SUBMIT_DIR$SGE_O_WORKDIR$PBS_O_WORKDIR/old.log"'
    changed.write_text(f"{head}\n{limit}\n{changes}\n{body}exit 5\n")
    async with open_site(kind) as cluster:
        first, same, other = (Run(cluster, name) for name in ("first", "same", "other"))
        await side_by_side(first.natively(script), same.natively(script), other.natively(changed))
        assert differences(first, same) == {}
        assert differences(first, other).keys() == {
            *("file old.log", "exit code", "process"),
            *(f"resource {resource}", f"variable {variable}"),
        }
