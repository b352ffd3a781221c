"""A client that is itself a job passes nothing of its allocation on."""

import pytest

from cerulean_async import Outcome


@pytest.mark.on("slurm+ssh")
async def test_srun_works_in_the_child_of_a_job_that_has_other_resources(cluster):
    resources = "--mem-per-cpu=100 -c2 -n2 --gres=gpu:1 --export=ALL --wait -Q -o /dev/null"
    await cluster.shell(f"sbatch {resources} --wrap 'srun -n1 bash -c \"export -p\" >parent'")
    prefix = f"{cluster.options['prefix']} . {cluster.folder}/parent; export SLURM_TIME_FORMAT=%s;"
    job = cluster.job("env", memory=150, launcher="srun")

    async def variables(scheduler):
        info = await scheduler.run(job)
        assert info.outcome is Outcome.SUCCEEDED, await cluster.read(info.stderr_file)
        lines = (await cluster.read(info.stdout_file)).splitlines()
        return {line.partition("=")[0] for line in lines if line.startswith(("SLURM", "SRUN", "CUDA", "GPU"))}

    assert await variables(cluster.connect(prefix=prefix)) == await variables(cluster.connect()) | {"SLURM_TIME_FORMAT"}


@pytest.mark.on("slurm+ssh", "gridengine+ssh", "condor+ssh")
async def test_a_job_that_asks_for_the_whole_environment_gets_no_other_jobs_variables(cluster):
    parent = "SLURM_JOB_ID=old SLURM_NTASKS=old PBS_JOBID=old PBS_NODEFILE=old SGE_BINDING=old CUDA_VISIBLE_DEVICES=old"
    scheduler = cluster.connect(prefix=f"{cluster.options['prefix']} export {parent} SLURM_SITE_SETTING=old;")
    everything = {"slurm": "--export=ALL", "gridengine": "-V", "condor": "getenv = true"}[cluster.kind]
    info = await scheduler.run(cluster.job("env | grep =old$", extra_scheduler_options=everything))
    assert await cluster.read(info.stdout_file) == "SLURM_SITE_SETTING=old\n"
