"""`max_memory` on sites that the testbed does not have, and real jobs that ask for a queue's limits or more."""

import pytest

from cerulean_async import JobStatus, Outcome, SubmitRefusedError
from cerulean_async.schedulers.dialects import Reply
from cerulean_async.schedulers.dialects.condor.dialect import Condor
from cerulean_async.schedulers.dialects.gridengine import memory as gridengine_memory
from cerulean_async.schedulers.dialects.slurm import memory as slurm_memory
from cerulean_async.schedulers.dialects.torque.dialect import Torque
from tests.kit.private import private_cluster
from tests.kit.waiting import until
from tests.recordings.scenario import Scenario
from tests.schedulers.dialects.test_queues import FAILED, TORQUE, answers

SMALL, LARGE = "CPUTot=16 RealMemory=4000", "CPUTot=8 RealMemory=6000 MemSpecLimit=500"
NO_LIMIT = "MaxMemPerNode=UNLIMITED"


def by_name(queues):
    return {queue.name: queue.max_memory for queue in queues}


@pytest.mark.parametrize(
    ("config", "partition", "nodes", "expected"),
    [
        (NO_LIMIT, NO_LIMIT, [SMALL, LARGE], 5500),
        ("MaxMemPerNode=3000", NO_LIMIT, [SMALL, LARGE], 3000),
        ("MaxMemPerNode=3000", "MaxMemPerNode=9000", [SMALL, LARGE], 5500),
        ("MaxMemPerNode=3000", "MaxMemPerCPU=UNLIMITED", [SMALL, LARGE], 5500),
        ("MaxMemPerNode=3000", "MaxMemPerCPU=9223372036854775807", [SMALL, LARGE], 5500),
        ("MaxMemPerCPU=100", NO_LIMIT, [SMALL, LARGE], 1600),
        (NO_LIMIT, "MaxMemPerCPU=600", [SMALL, LARGE], 4800),
        (NO_LIMIT, f"SelectTypeParameters=CR_CORE {NO_LIMIT}", [SMALL, LARGE], 6000),
        (NO_LIMIT, "MaxMemPerNode=3000", ["RealMemory=1", "RealMemory=1"], None),
        (NO_LIMIT, NO_LIMIT, [SMALL, "RealMemory=1"], None),
        (NO_LIMIT, NO_LIMIT, [SMALL], None),
        (NO_LIMIT, "MaxMemPerNode=9000", [SMALL], 9000),
        (NO_LIMIT, NO_LIMIT, [SMALL, f"{LARGE} RealMemory=5"], 5500),
    ],
)
def test_slurms_limits_and_nodes(config, partition, nodes, expected):
    lines = [config, "SelectTypeParameters=CR_CPU_MEMORY", f"PartitionName=a TotalNodes=2 {partition}"]
    lines += [*(f"{node} Partitions=b,a" for node in nodes), "RealMemory=99000 Partitions=aa", "RealMemory=99000"]
    assert slurm_memory.parse(Reply(0, "".join(f"1 {line}\n" for line in lines) + "end\n", "")) == {"a": expected}


@pytest.mark.parametrize(
    ("consumable", "queue", "hosts", "expected"),
    [
        ("YES", "", ["vf=8G", "gpu=1,vf=16G"], 16_384),
        ("YES", "", ["vf=8G", "NONE"], None),
        ("YES", "complex_values vf=3g\n", ["vf=8G", "NONE"], 2861),
        ("NO", "", ["vf=1G", "vf=2G"], 8192),
        ("NO", "", ["vf=1G", "vf=2G,slots=3"], 6144),
        ("NO", "pe_list NONE\n", ["vf=1G", "vf=2G"], 2048),
        ("NO", "", ["NONE", "NONE"], None),
        ("JOB", "", ["vf=8G", "vf=16G"], None),
    ],
)
def test_gridengines_resources_and_hosts(consumable, queue, hosts, expected):
    text = f"virtual_free vf MEMORY <= YES {consumable} 0 0\n"
    text += "".join(f"qname a\nhostname n{n}\nslots 4\n{queue}h_vmem 1M\n" for n in range(2))
    text += "qname a\nhostname unused\nslots 0\n"
    text += "".join(f"hostname n{n}\ncomplex_values {values}\n" for n, values in enumerate(hosts))
    reply = Reply(0, text.replace("vf=", "virtual_free=") + "end\n", "")
    found = [gridengine_memory.parse(reply, name).get("a") for name in ("virtual_free", "vf", "unknown")]
    assert found == [expected, expected, None]


@pytest.mark.parametrize("version", ["slurm-22.05", "gridengine-8.1"])
def test_an_answer_on_memory_that_fails_or_is_cut_gives_none(version):
    scenario = Scenario.load(version, "waiting_and_running")
    *others, whole = scenario.replies("queues")
    for reply in [FAILED, *answers(*(whole.stdout[:end] for end in range(len(whole.stdout))))]:
        assert {queue.max_memory for queue in scenario.dialect.parse_queues([*others, reply])} == {None}


@pytest.mark.parametrize(
    ("sizes", "flock_to", "expected"),
    [
        (["128", "16384.0", "500"], "", 16_384),
        (["128", "undefined"], "", None),
        ([], "", None),
        (["128"], "cm\n", None),
    ],
)
def test_condors_largest_slot(sizes, flock_to, expected):
    slots = "".join(f"      1 Claimed 1 0 {size}\n" for size in sizes) + "end\n"
    assert by_name(Condor().parse_queues(answers("cm\n", slots, "", flock_to))) == {"cm": expected}


def test_torques_limits_and_recorded_node():
    assert set(by_name(Torque().parse_queues(TORQUE)).values()) == {24_102}
    limits = {"low": "4gb", "high": "1tb", "words": "512mw", "bytes": "2097153"}
    queues = "".join(
        f"Queue: {name}\n    queue_type = Execution\n    resources_max.mem = {size}\n\n"
        for name, size in limits.items()
    )
    replies = answers(f"{queues}Queue: plain\n    queue_type = Execution\n\n", "Server vm\n\tresources_max.mem = 1gb\n")
    expected = {"low": 4096, "high": 24_102, "words": 4096, "bytes": 2, "plain": 1024}
    assert by_name(Torque().parse_queues([*replies, TORQUE[2]])) == expected

    down = "<Node><name>b</name><state>down</state><np>8</np></Node></Data>"
    nodes = answers(TORQUE[2].stdout.replace("</Data>", down))
    assert by_name(Torque().parse_queues([*replies, *nodes])) == expected | {"high": 2**20}
    assert set(by_name(Torque().parse_queues([*TORQUE[:2], *nodes])).values()) == {None}


async def check_limit(cluster, scheduler, field, limit, **fields):
    """A job at the limit runs. One above it is refused, or still waits when the later job has ended."""
    try:
        above = await scheduler.submit(cluster.job("true", **{field: limit + 1}, **fields))
    except SubmitRefusedError:
        above = None
    info = await scheduler.wait(await scheduler.submit(cluster.job("true", **{field: limit}, **fields)), timeout=90)
    assert info.outcome is Outcome.SUCCEEDED
    if above:
        assert await scheduler.get_status(above) is JobStatus.WAITING
        await scheduler.cancel(above)
    return info


async def test_slurm_starts_a_job_at_the_limits_and_none_above():
    async with private_cluster("slurm") as (cluster, daemons):
        await daemons.admin("""
            scontrol update PartitionName=short MaxMemPerNode=3000 MaxTime=1-00:00:01
            scontrol create PartitionName=each Nodes=ALL MaxMemPerCPU=100
        """)
        scheduler = cluster.connect()
        queues = {queue.name: queue for queue in await scheduler.queues()}

        assert by_name(queues.values()) == {"batch": 4000, "short": 3000, "parked": 4000, "each": 1600}
        for name in ("batch", "short", "each"):
            await check_limit(cluster, scheduler, "memory", queues[name].max_memory, queue_name=name)
        await check_limit(cluster, scheduler, "time_reserved", queues["short"].max_time, queue_name="short")


async def test_gridengine_starts_a_job_at_the_limits_and_none_above():
    async with private_cluster("gridengine") as (cluster, daemons):
        edits = "s/all.q/small.q/; s/^h_rt.*/h_rt 30:00:01/; s/^slots.*/slots 4/; s/^h_vmem.*/h_vmem 2G/"
        await daemons.admin(f"qconf -sq all.q | sed '{edits}' >{daemons.folder}/q; qconf -Aq {daemons.folder}/q")
        scheduler = cluster.connect()
        await scheduler.submit(cluster.gated_job(memory="8G", queue_name="all.q"))
        await until(lambda: cluster.exists("gate.reached"))
        whole, small = await scheduler.queues()
        await cluster.open_gate()

        assert (whole.max_memory, small.max_memory, small.max_time) == (32_768, 8192, 108_001)
        for cpus in (1, 3):
            info = await check_limit(cluster, scheduler, "memory", 32_768, queue_name="all.q", cpus_per_process=cpus)
            assert info.memory in (32_768, None)
        await check_limit(cluster, scheduler, "memory", 8192, queue_name="small.q", cpus_per_process=4)
        await check_limit(cluster, scheduler, "time_reserved", small.max_time, queue_name="small.q", warn_before=60)


async def test_condor_starts_a_job_as_large_as_the_slot_and_none_larger():
    # HTCondor rounds a request up to a multiple of 128, which this is not.
    async with private_cluster("condor", EXTRA_CONFIG="MEMORY = 1000") as (cluster, _):
        scheduler = cluster.connect()
        await scheduler.submit(cluster.gated_job(memory=256))
        (pool,) = await until(scheduler.queues, lambda queues: (queues[0].cpus, queues[0].idle_cpus) == (16, 15))
        await cluster.open_gate()

        assert pool.max_memory == 1000
        await check_limit(cluster, scheduler, "memory", pool.max_memory)


@pytest.mark.on("torque")
async def test_the_torque_stand_in_starts_a_job_at_the_time_limit_and_none_above(cluster, scheduler):
    _, short, _ = await scheduler.queues()
    assert short.max_memory == 24_102
    await check_limit(cluster, scheduler, "time_reserved", short.max_time, queue_name="short")


@pytest.mark.slow
async def test_a_slurm_job_for_several_partitions_names_the_one_in_which_it_was_killed():
    hog = "/usr/bin/python3 -c 'import time; data = b\"x\" * (300 << 20); time.sleep(60)'"
    async with private_cluster("slurm") as (cluster, _):
        info = await cluster.connect().run(cluster.job(hog, memory=50, queue_name="parked,batch"))
        assert (info.outcome, info.queue_name) == (Outcome.OUT_OF_MEMORY, "batch")
