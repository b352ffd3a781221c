"""What keeps a task from waiting for ever or unexplained: the limits of queues, and the scheduler's reasons."""

from datetime import timedelta

import pytest

from cerulean_async import JobDescription, Outcome, QueueInfo, connect
from cerulean_async.campaigns import Cluster, TaskState
from cerulean_async.campaigns.policy.queue_limits import usable_queues, within_queues
from cerulean_async.schedulers.scheduler import backend_of
from tests.campaigns.kit import campaign, change, kinds, query, running, several, site, stage
from tests.kit.waiting import until

QUEUES = [
    QueueInfo(name="short", default=True, max_time=60, max_memory=100),
    QueueInfo(name="long", max_time=600, max_memory=1000),
    QueueInfo(name="open"),
]


@pytest.mark.parametrize(
    ("queue_name", "seconds", "memory"),
    [(None, 60, 100), ("long", 600, 500), ("short,long", 600, 500), ("short,open", None, 500), ("hidden", None, 500)],
)
def test_the_ceilings_are_the_lower_of_the_clusters_and_those_of_the_best_queue(queue_name, seconds, memory):
    cluster = within_queues(Cluster("slurm", max_mem=500), usable_queues(QUEUES, queue_name, None))
    assert (cluster.max_time, cluster.max_mem) == (seconds and timedelta(seconds=seconds), memory)


def test_a_job_that_the_site_has_routed_to_another_queue_may_go_to_any():
    assert usable_queues(QUEUES, None, "short") == QUEUES[:1]
    assert usable_queues(QUEUES, None, "long") == QUEUES


@pytest.mark.parametrize(
    ("url", "options"), [("slurm", "#SBATCH -plong"), ("torque", "#PBS -q long@server"), ("gridengine", "-q long")]
)
def test_a_queue_that_a_native_option_names_counts(url, options):
    backend = backend_of(connect(url))
    asked_for = backend.queue_name(backend.check(JobDescription(command="true", extra_scheduler_options=options)))
    assert usable_queues(QUEUES, asked_for, None) == QUEUES[1:2]


@pytest.mark.parametrize(
    ("outcome", "column", "asked", "limit"),
    [
        (Outcome.TIMEOUT, "time_reserved", [10, 40, 60], "0:01:00"),
        (Outcome.OUT_OF_MEMORY, "memory", [10, 40, 100], "100 MB"),
    ],
)
async def test_a_retry_rises_to_the_queues_limit_and_no_further(folder, scripted, outcome, column, asked, limit):
    scripted.known_queues = QUEUES
    scripted.on_submit = lambda job: job.end(outcome)
    await (sweep := campaign(folder, stage(1, resources={"time": "10s", "mem": 10}), max_retries=9)).run()
    assert [value for (value,) in query(sweep.state_file, f"SELECT {column} FROM attempts")] == asked
    (task,) = await sweep.tasks()
    assert (task.state, task.outcome) == (TaskState.FAILED, outcome)
    assert task.reason == f"here: the queue short allows no more than {limit}"


async def test_a_retry_goes_to_the_cluster_whose_queue_allows_it(folder, schedulers):
    schedulers["small"].known_queues = QUEUES
    schedulers["small"].on_submit = lambda job: job.end(Outcome.TIMEOUT)
    sweep = campaign(
        folder, stage(6, resources={"time": "60s"}), clusters=several(folder, "small", "large", max_active=1)
    )
    assert (await sweep.run()).succeeded
    assert {job.description.time_reserved for job in schedulers["small"].jobs} <= {60}
    assert sorted(schedulers["large"].ran()) == list(range(6))


@pytest.mark.on("slurm+ssh")
@pytest.mark.parametrize(
    "keys",
    [
        {"resources": {"time": 1, "partition": "short"}},
        {"resources": {"time": 1}, "extra_scheduler_options": "-p short"},
    ],
)
async def test_a_retry_beyond_a_real_partitions_limit_fails_and_does_not_wait(cluster, keys):
    sweep = campaign(cluster.folder, stage(1, "exit 1", **keys), clusters={"slurm": site(cluster)})
    await sweep.run()
    # Slurm takes over a minute to time a job out, so the database is told that it has.
    timed_out = """state = 'PENDING', outcome = 'TIMEOUT', needs = '{"retries": 1, "too_little_time": 60}'"""
    change(sweep.state_file, f"UPDATE tasks SET {timed_out}")
    (failure,) = (await sweep.run()).failures
    assert failure.reason == "timeout (slurm: the queue short allows no more than 0:01:00)"


@pytest.mark.on("slurm+ssh")
async def test_slurms_reason_shows_for_a_task_that_its_partition_will_never_start(cluster):
    work = stage(2, resources={"time": 5, "partition": "short"})
    sweep = campaign(cluster.folder, work, clusters={"slurm": site(cluster)})

    async def reasons():
        return [(group.state, group.cluster, group.reason, group.count) for group in (await sweep.status()).waiting]

    async def both_are_explained():
        return kinds(events)["waiting"] and await reasons() == [(TaskState.QUEUED, "slurm", "PartitionTimeLimit", 2)]

    async with running(sweep) as (events, _):
        await until(both_are_explained)
    assert [task.reason for task in await sweep.tasks()] == ["PartitionTimeLimit"] * 2
    assert "work: queued on slurm: PartitionTimeLimit" in map(str, events)
    assert (await sweep.cancel()).waiting == ()


@pytest.mark.on("slurm+ssh", "condor+ssh", "gridengine+ssh", "torque+ssh")
async def test_a_held_stage_says_why_it_waits_and_runs_once_it_is_released(cluster):
    sweep = campaign(cluster.folder, stage(1, hold=True), clusters={"only": site(cluster)})
    async with running(sweep) as (events, run):
        await until(lambda: kinds(events)["waiting"])
        (task,) = await sweep.tasks()
        assert (task.state, bool(task.reason)) == (TaskState.QUEUED, True)
        await cluster.connect().release(task.job_id)
        await run
    (task,) = await sweep.tasks()
    assert (task.state, task.reason) == (TaskState.SUCCEEDED, None)
