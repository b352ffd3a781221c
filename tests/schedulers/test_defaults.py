"""A scheduler's `job_defaults`, and the checks between fields, which come after them."""

import attrs
import pytest

from cerulean_async import InvalidInputError, JobDescription, SubmitRefusedError, connect
from cerulean_async.schedulers.scheduler import backend_of

DEFAULTS = {"account": "a", "time_reserved": 600, "memory": "1G", "cpus_per_process": 4, "exclude_nodes": ["n9"]}


def resources(kind="slurm", defaults=None, **fields):
    return backend_of(connect(kind, job_defaults=defaults)).check(JobDescription(command="true", **fields)).resources


def test_a_default_fills_only_what_the_job_leaves_unset():
    found = resources(defaults=DEFAULTS, account="mine", memory_per_cpu=100, include_nodes=["n9"])
    assert (found.account, found.time_reserved, found.memory, found.exclude_nodes) == ("mine", 600, None, ())


def test_a_default_type_of_gpu_holds_only_for_jobs_that_ask_for_one():
    typed = ("--gres=gpu:v100:1", "--gpus=v100:1", "--gres=gpu:1,tmp:4", "--gpus=1")
    found = [resources(defaults={"gpu_type": "a100"}, gpus_per_node=1, extra_scheduler_options=each) for each in typed]
    assert [each.gpu_type for each in found] == [None, None, "a100", "a100"]
    assert resources(defaults={"gpu_type": "a100", "gpus_per_node": 1}, gpus_per_node=0).gpus_per_node is None
    assert [resources(defaults={"gpu_type": "a100"}, gpus_per_node=n).gpu_type for n in (0, 1)] == [None, "a100"]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("slurm", "-A b -t 5 --mem-per-cpu=1G --cpus-per-gpu=2"),
        ("torque", "-A b -l walltime=300,pmem=1gb,nodes=1:ppn=2"),
        ("pbs", "-A b -l walltime=300,select=1:ncpus=2:mem=1gb"),
        ("gridengine", "-A b -l h_rt=300,h_vmem=1G -pe smp 2"),
        ("condor", ["accounting_group = b", "allowed_job_duration = 300", "+RequestMemory = 9", "request_cpus = 2"]),
    ],
)
def test_a_native_option_wins_over_a_default_and_its_time_limit_counts_for_a_warning(kind, options):
    defaults = {name: value for name, value in DEFAULTS.items() if name != "exclude_nodes"}
    found = attrs.asdict(resources(kind, defaults, extra_scheduler_options=options, warn_before=299))
    assert {name: found[name] for name in defaults} == dict.fromkeys(defaults)
    with pytest.raises(InvalidInputError, match="warn_before: must be shorter than the time limit"):
        resources(kind, defaults, extra_scheduler_options=options, warn_before=300)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"warn_before": 60}, "warn_before: needs a time limit"),
        ({"warn_before": 120, "time_reserved": 60}, "warn_before: must be shorter"),
        ({"gpu_type": "a100"}, "gpu_type: needs a number of GPUs"),
        ({"gpu_type": "a100:8", "gpus_per_node": 1}, "gpu_type: .* is not a model"),
        ({"memory": 1, "memory_per_cpu": 1}, "memory_per_cpu: cannot be set beside memory"),
        ({"max_requeues": 3}, "max_requeues: needs the exit codes"),
        ({"requeue_on": [0]}, "requeue_on: must be from 1"),
        ({"requeue_on": [137]}, "requeue_on: 137 cannot be told from a death by a signal"),
        ({"requeue_on": 99}, "requeue_on: expected a list"),
    ],
)
def test_a_field_that_lacks_another_or_contradicts_it_is_refused(fields, message):
    with pytest.raises(InvalidInputError, match=message):
        resources(**fields)


@pytest.mark.parametrize(
    ("kind", "defaults", "message"),
    [
        ("slurm", {"command": "x"}, "job_defaults.command: is none of the resources"),
        ("slurm", {"memory": "lots"}, "job_defaults.memory: cannot read"),
        ("condor", {"queue_name": "q"}, "job_defaults.queue_name: HTCondor cannot honour"),
    ],
)
def test_a_bad_default_is_refused_at_once(kind, defaults, message):
    with pytest.raises(InvalidInputError, match=message):
        connect(kind, job_defaults=defaults)


def test_supports_knows_fields_and_methods():
    names = ("hold", "signal", "watch", "submit_script", "requeue_on", "gpu_type", "_backend", "nothing")
    lacking = {
        kind: [name for name in names[:6] if not connect(kind).supports(name)] for kind in ("slurm", "condor", "torque")
    }
    assert lacking == {"slurm": [], "condor": ["submit_script"], "torque": ["requeue_on", "gpu_type"]}
    assert not any(map(connect("slurm").supports, names[6:]))


@pytest.mark.on("direct")
async def test_a_key_does_not_depend_on_the_defaults(cluster):
    jobs = [cluster.job("echo >>ran", account=account) for account in (None, "a", None)]
    first = cluster.connect(job_defaults={"account": "a"})
    job_ids = await first.submit_many(jobs, key="k")

    assert await cluster.connect(job_defaults={"account": "b", "memory": 5}).submit_many(jobs, key="k") == job_ids
    assert len([info async for info in first.as_completed(job_ids)]) == len(await cluster.read("ran")) == 3


@pytest.mark.on("slurm+ssh", "condor+ssh", "gridengine+ssh", "torque+ssh", "pbs+ssh")
async def test_defaults_and_memory_for_each_cpu_are_read_back_from_the_scheduler(cluster):
    scheduler = cluster.connect(job_defaults={"account": "physics", "memory_per_cpu": "100M"})
    gpus = {"gpus_per_node": 1, "gpu_type": "Tesla V1.0"} if cluster.kind == "condor" else {}
    job_id = await scheduler.submit(cluster.job("true", cpus_per_process=3, hold=True, **gpus))
    command, expected = {
        "slurm": ("scontrol show job", ["Account=physics", "MinMemoryCPU=100M"]),
        "condor": ("condor_q -long", ['"physics"', "RequestMemory = 300\n", 'RequireGPUs = regexp("Tesla V1[.]0"']),
        "gridengine": ("qstat -j", ["physics", "h_vmem=100M"]),
        "torque": ("qstat -x", [">physics<", "<pmem>100mb<"]),
        "pbs": ("qstat -f -w", ["Account_Name = physics", ":ncpus=3:mpiprocs=1:ompthreads=3:mem=300mb"]),
    }[cluster.kind]

    shown = await cluster.shell(command, job_id)
    assert [text for text in expected if text not in shown] == []


@pytest.mark.on("slurm+ssh")
async def test_slurm_is_asked_for_the_type_of_gpu(cluster, scheduler):
    # The test cluster's GPUs have no type, so Slurm can only show that it has understood the request.
    with pytest.raises(SubmitRefusedError, match=r"node configuration is not available|Invalid generic resource"):
        await scheduler.submit(cluster.job("true", gpus_per_node=1, gpu_type="a100"))
