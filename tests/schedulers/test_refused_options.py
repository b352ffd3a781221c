"""Native options that Torque, Grid Engine or HTCondor could not honour are refused before any contact."""

import pytest

from cerulean_async import InvalidInputError, JobDescription, connect


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("torque", "-hI", "-I would make the job untraceable"),
        ("torque", "#PBS -W job_array_request=0-3", "untraceable"),
        ("torque", "#PBS -F 'a b'", "arguments"),
        ("torque", "#PBS -j yes", "-j takes oe or eo or n"),
        ("torque", "#PBS -o 'a b'", "cannot use a path with ' '"),
        ("torque", "#PBS -d /scratch/run -q", "-q needs a value"),
        ("torque", "#SBATCH -p long", "another scheduler's"),
        ("gridengine", "#$-t 1-3", "submit_many"),
        ("gridengine", "#$ -w v", "untraceable"),
        ("gridengine", "#$ -N two words", "'words' is no option"),
        ("gridengine", "#$ -pe smp", "a name and a number of slots"),
        ("gridengine", "#$ -r maybe", "-r takes y or n"),
        ("condor", "on_exit_remove = ExitCode == 0", "on_exit_remove can start the job again; set rerunnable"),
        ("condor", "+OnExitRemove = false", "rerunnable"),
        ("condor", "Max_Retries = 2", "rerunnable"),
        ("condor", "success_exit_code = 1", "rerunnable"),
        ("condor", "periodic_release = NumJobStarts < 3", "rerunnable"),
        ("condor", 'MY.Cmd = "/bin/true"', "untraceable"),
        ("condor", "output = $RANDOM_INTEGER(1,9)", "output can use only"),
        ("condor", "a = $(a)$(a)$(a)\noutput = $(a)", "output can use only"),
        ("condor", "initialdir = run$(Process)", "cannot depend on the job's id"),
        ("condor", "#PBS -l walltime=90", "another scheduler's"),
    ],
)
async def test_the_error_names_the_cause(kind, options, words):
    async with connect(kind, prefix="false") as scheduler:
        with pytest.raises(InvalidInputError, match=words) as raised:
            await scheduler.submit(JobDescription(command="true", extra_scheduler_options=options))
    assert raised.value.field == "extra_scheduler_options"
