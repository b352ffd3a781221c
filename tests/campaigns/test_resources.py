"""GPU models, memory by CPU and long runs in a campaign, and retries beside a saved cluster's job defaults."""

import pytest

from cerulean_async import InvalidInputError, Outcome
from cerulean_async.campaigns import Cluster, Resources, SpecialCase
from cerulean_async.campaigns.plan.job_description import resources_for
from tests.campaigns.kit import campaign, here, query, site, stage


@pytest.fixture
def saved(cluster_file, folder):
    """Gives the clusters of a campaign: one that is saved with these lines in its table `job`."""

    def saved(*lines, url="slurm", **keys):
        cluster_file.write_text("\n".join(["[clusters.lab]", f'url = "{url}"', "[clusters.lab.job]", *lines]))
        return [Cluster("lab", state_directory=folder / "state", **keys)]

    return saved


async def test_the_fields_reach_the_job_and_change_no_tasks_identity(folder, scripted):
    resources = Resources(gpus=1, gpu_type="a100", memory_per_cpu="1G", time="1h")
    long_run = {"resources": resources, "warn_before": "2m", "requeue_on": 99, "max_requeues": 5}
    await campaign(folder, stage(1)).run()
    assert (await campaign(folder, stage(2, **long_run)).run()).succeeded
    assert scripted.ran() == [0, 1]
    job = scripted.jobs[1].description
    assert (job.gpu_type, job.memory, job.memory_per_cpu) == ("a100", None, 1024)
    assert (job.warn_before, job.requeue_on, job.max_requeues) == (120, (99,), 5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"resources": {"mem": 1, "memory_per_cpu": 1}}, "resources.memory_per_cpu: cannot be given together"),
        ({"resources": {"time": "1m"}, "warn_before": "2m"}, "warn_before, on cluster here"),
        ({"resources": {"gpu_type": "a100"}}, "gpu_type, on cluster here"),
        ({"requeue_on": [0]}, r"requeue_on\[0\]: must be at least 1"),
        ({"requeue_on": [137]}, "requeue_on, on cluster here"),
    ],
)
async def test_a_wrong_field_is_refused_before_anything_is_submitted(folder, scripted, keys, message):
    with pytest.raises(InvalidInputError, match=message):
        await campaign(folder, stage(1, **keys)).run()
    assert scripted.jobs == []


@pytest.mark.parametrize(
    ("usual", "special", "expected"),
    [
        ({"mem": 1}, {"memory_per_cpu": 2}, {"memory_per_cpu": 2}),
        ({"memory_per_cpu": 1}, {"mem": 2}, {"mem": 2}),
        ({"memory_per_cpu": 1}, {"cpus": 2}, {"memory_per_cpu": 1, "cpus": 2}),
        ({"gpus": 1, "gpu_type": "a100"}, {"gpus": 0}, {"gpus": 0}),
    ],
)
def test_a_special_case_drops_what_would_contradict_it(usual, special, expected):
    work = stage(1, resources=usual, special_cases=[SpecialCase(files={"path": "x"}, resources=special)])
    assert resources_for(work, [0]) == Resources(**expected)


@pytest.mark.parametrize("is_saved", [False, True])
async def test_memory_by_cpu_is_raised_by_cpu_up_to_the_ceiling_for_the_node(folder, scripted, saved, is_saved):
    scripted.on_submit = lambda job: job.end(Outcome.OUT_OF_MEMORY)
    clusters = (
        saved("memory_per_cpu = 10", "cpus_per_process = 3", max_mem=100) if is_saved else [here(folder, max_mem=100)]
    )
    work = stage(1, resources={} if is_saved else {"cpus": 3, "memory_per_cpu": 10})
    sweep = campaign(folder, work, clusters=clusters, exp_backoff_factor=2, max_retries=9)
    (failure,) = (await sweep.run()).failures
    assert "max_mem allows no more" in failure.reason
    asked = [(job.description.memory, job.description.memory_per_cpu) for job in scripted.jobs]
    assert asked == [(None, None if is_saved else 10), (None, 20), (None, 33)]
    assert query(sweep.state_file, "SELECT memory FROM attempts") == [(30,), (60,), (100,)]


async def test_a_retry_builds_on_the_saved_memory_and_keeps_the_saved_exclusions(folder, scripted, saved):
    outcomes = iter([Outcome.OUT_OF_MEMORY, Outcome.NODE_FAILURE, Outcome.SUCCEEDED])
    scripted.on_submit = lambda job: job.end(next(outcomes), nodes=("n1",))
    assert (await campaign(folder, stage(1), clusters=saved("memory = 10", 'exclude_nodes = "n0"')).run()).succeeded
    asked = [(job.description.memory, job.description.exclude_nodes) for job in scripted.jobs]
    assert asked == [(None, []), (40, []), (40, ["n0", "n1"])]


async def test_a_warning_and_a_gpu_model_can_rest_on_saved_defaults(folder, saved):
    work = stage(1, resources={"gpu_type": "a100"}, warn_before="1m")
    assert (
        await campaign(folder, work, clusters=saved('time_reserved = "1h"', "gpus_per_node = 1", url="direct")).run()
    ).succeeded


@pytest.mark.on("slurm+ssh")
async def test_slurm_gets_more_memory_by_cpu_for_a_retry(cluster):
    command = "echo $SLURM_MEM_PER_CPU >>asked; /usr/bin/python3 -c 'x = b\"x\" * (150 << 20)'"
    work = stage(1, command, resources=Resources(cpus=2, memory_per_cpu=40))
    assert (
        await campaign(cluster.folder, work, clusters={"slurm": site(cluster)}, exp_backoff_factor=3).run()
    ).succeeded
    assert await cluster.read("asked") == "40\n120\n"


@pytest.mark.on("slurm+ssh")
async def test_a_stages_native_options_are_added_to_its_clusters(cluster):
    command = "scontrol show job $SLURM_JOB_ID | grep -o -e 'Comment=.*' -e 'Partition=[a-z]*' >seen"
    work = stage(1, command, resources={"time": 1}, extra_scheduler_options={"slurm": "#SBATCH --comment=stage"})
    clusters = {"slurm": site(cluster, extra_scheduler_options="-p short --comment=cluster")}
    assert (await campaign(cluster.folder, work, clusters=clusters).run()).succeeded
    assert (await cluster.read("seen")).split() == ["Partition=short", "Comment=stage"]


@pytest.mark.on("direct", "slurm+ssh", "condor+ssh", "gridengine+ssh")
async def test_a_task_that_is_warned_and_requeued_is_one_attempt(cluster):
    folder = cluster.folder
    program = "[[ -e warned ]] || { trap 'touch warned; exit 99' USR1; while sleep 0.1; do :; done; }; cat >params"
    (folder / "sim").write_text(program)
    work = stage(1, "cd . && bash sim", resources={"time": "60s"}, warn_before=58, requeue_on=[99])
    assert (await (sweep := campaign(folder, work, clusters={"only": site(cluster)})).run()).succeeded
    assert [task.attempts for task in await sweep.tasks()] == [1]
    assert (folder / "params").read_text() == '{"i":0}\n'
