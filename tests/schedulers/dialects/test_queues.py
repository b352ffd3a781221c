"""The queues of sites that the testbed does not have, and those that it has beside the native commands."""

import re
import socket

import attrs
import pytest

from cerulean_async import QueueInfo, SchedulerUnavailableError
from cerulean_async.schedulers.dialects import Reply
from cerulean_async.schedulers.dialects.condor.dialect import Condor
from cerulean_async.schedulers.dialects.gridengine.dialect import GridEngine
from cerulean_async.schedulers.dialects.slurm.dialect import Slurm
from cerulean_async.schedulers.dialects.torque.dialect import Torque
from tests.kit.private import private_cluster
from tests.kit.waiting import until
from tests.kit.watching import start_gated
from tests.recordings.scenario import Scenario
from tests.schedulers.dialects.test_torque_recordings import reply

FAILED = Reply(1, "", "it is out of order")
TORQUE = [reply("nodes_and_queues", 1), reply("server_settings", 0), reply("nodes_and_queues", 0)]


def answers(*texts):
    return [Reply(0, text, "") for text in texts]


def table(queues):
    """All fields but `max_memory`, which test_queue_limits.py covers."""
    return [attrs.astuple(queue, filter=attrs.filters.exclude(attrs.fields(QueueInfo).max_memory)) for queue in queues]


def test_slurm_adds_up_unlike_nodes_and_counts_a_job_in_each_of_its_partitions():
    sinfo = (
        "CLUSTER: beta\nPARTITION|AVAIL|TIMELIMIT|NODES|CPUS(A/I/O/T)|GRES\n"
        "gpu*|up|2-00:00:00|3|10/80/6/96|gpu:a100:4(S:0,1),gpu:v100:no_consume:2,mps:200\n"
        "gpu*|up|2-00:00:00|2|0/64/0/64|gpu,gpumem:80G\n"
        "old|drain|30:00|1|0/8/0/8|(null)\nempty|unknown|infinite|0|0/0/0/0|(null)\n"
    )
    assert table(Slurm().parse_queues(answers(sinfo, "1 CLUSTER: beta\n5 gpu\n2 old,gpu\nend\n", ""))) == [
        ("gpu", True, True, 172_800, 160, 144, 20, 7),
        ("old", False, False, 1800, 8, 8, 0, 2),
        ("empty", None, False, None, 0, 0, 0, 0),
    ]
    for squeue in (FAILED, *answers("5 gpu\n")):
        assert {queue.waiting_jobs for queue in Slurm().parse_queues([*answers(sinfo), squeue, FAILED])} == {None}


def test_condor_adds_up_slots():
    slots = "      3 Claimed 2 1 128\n      2 Unclaimed 13 2 4000\n      1 Owner 4 0 500\nend\n"
    totals = "Total for query: 9 jobs; 0 completed, 1 removed, 2 idle, 3 running, 3 held, 0 suspended\n"
    queues = Condor().parse_queues(answers("cm2, cm1\n", slots, totals, ""))
    assert table(queues) == [("cm1", True, True, None, 36, 26, 7, 5)]


def test_torques_recorded_queues():
    assert table(Torque().parse_queues(TORQUE)) == [
        ("batch", True, True, None, 16, 14, 0, 2),
        ("short", True, False, 60, 16, 14, 0, 0),
        ("parked", False, False, None, 16, 14, 0, 1),
    ]
    assert Torque().parse_queues([TORQUE[0], FAILED, FAILED])[0] == QueueInfo(name="batch", up=True, waiting_jobs=2)


def test_torques_queues_have_the_nodes_that_they_need_and_the_servers_limit():
    def node(name, state, more):
        return f"<Node><name>{name}</name><state>{state}</state><np>8</np>{more}</Node>"

    def queue(name, kind="Execution", more=""):
        return f"Queue: {name}\n    queue_type = {kind}\n{more}    enabled = True\n    started = True\n\n"

    nodes = (
        node("a", "free", "<properties>big,gpu</properties><jobs>0,2-3/167.vm,1/168[2].vm</jobs><gpus>2</gpus>"),
        node("b", "offline", "<properties>gpu</properties><note>a & b</note><gpus>1</gpus>"),
        node("c", "free", "<jobs>0/1.head-2, 1/1.head-2</jobs>"),
    )
    queues = (
        queue("all"),
        queue("gpu", more="    resources_default.neednodes = gpu\n    resources_max.walltime = 01:00:00\n"),
        queue("listed", more="    acl_hosts = a,b\n"),
        queue("route", "Route"),
    )
    server = "Server vm\n\tdefault_queue = route\n\tresources_max.walltime = 48:00:00\n\n"
    assert table(Torque().parse_queues(answers("".join(queues), server, f"<Data>{''.join(nodes)}</Data>\n"))) == [
        ("all", True, False, 172_800, 24, 10, 3, None),
        ("gpu", True, False, 3600, 16, 4, 3, None),
        ("listed", True, False, 172_800, None, None, None, None),
        ("route", True, True, 172_800, None, None, None, None),
    ]


@pytest.mark.parametrize("version", ["slurm-22.05", "condor-23.9", "gridengine-8.1", "torque"])
def test_a_main_answer_that_fails_or_is_cut_within_a_line_raises(version):
    if version == "torque":
        dialect, replies = Torque(), list(TORQUE)
    else:
        scenario = Scenario.load(version, "waiting_and_running")
        dialect, replies = scenario.dialect, scenario.replies("queues")
    main = 1 if dialect.name == "condor" else 0
    text = replies[main].stdout
    for replies[main] in [FAILED, *answers(*(text[:end] for end in range(len(text) - 1) if text[end - 1] != "\n"))]:
        with pytest.raises(SchedulerUnavailableError):
            dialect.parse_queues(replies)


def test_a_gridengine_queue_has_the_longest_limit_of_its_hosts():
    def instance(name, limit):
        resource = f'<resource name="h_rt" type="qf">{limit}</resource>'
        return f"<Queue-List>\n<name>{name}</name>\n<slots_total>4</slots_total>\n{resource}\n"

    limits = {"a@1": "01:00:00", "a@2": "1:00:00:00", "b@1": "01:00:00", "b@2": "infinity"}
    text = "".join(instance(name, limit) for name, limit in limits.items()) + "</job_info>\n"
    assert table(GridEngine().parse_queues(answers(text, ""))) == [
        ("a", True, None, 86_400, 8, None, None, 0),
        ("b", True, None, None, 8, None, None, 0),
    ]


# The tests below have a cluster to themselves, so that nobody else's jobs change the counts.


async def start_one_and_park_three(cluster, **fields):
    scheduler = cluster.connect()
    await start_gated(cluster, scheduler, cpus_per_process=2)
    await scheduler.submit_many([cluster.job("true", **await cluster.parked(scheduler), **fields)] * 3)
    return scheduler


async def test_slurms_partitions_are_those_of_scontrol():
    async with private_cluster("slurm") as (cluster, daemons):
        await daemons.admin('scontrol create PartitionName=one Nodes="$(sinfo -hN -o %N | tail -n 1)" MaxTime=2-0')
        await daemons.admin("scontrol create PartitionName=none State=DRAIN")
        await start_one_and_park_three(cluster, queue_name="short,one")

        queues = await cluster.connect(prefix=f"{daemons.prefix} SINFO_PARTITION=short;").queues()

        lines = (await cluster.shell("scontrol -o show partition")).splitlines()
        native = [dict(re.findall(r"(\w+)=(\S+)", line)) for line in lines]
        assert {(queue.name, queue.up, queue.default, queue.cpus) for queue in queues} == {
            (each["PartitionName"], each["State"] == "UP", each["Default"] == "YES", int(each["TotalCPUs"]))
            for each in native
        }
        by_name = {queue.name: queue for queue in queues}
        assert (by_name["batch"].idle_cpus, by_name["batch"].gpus, by_name["one"].gpus) == (30, 4, 2)
        assert [by_name[name].max_time for name in ("batch", "short", "one")] == [None, 60, 172_800]
        assert [by_name[name].waiting_jobs for name in ("batch", "short", "one")] == [0, 3, 3]


async def test_gridengines_queues_are_those_of_qstat():
    async with private_cluster("gridengine") as (cluster, daemons):
        scheduler = await start_one_and_park_three(cluster, queue_name="all.q")
        copy = "qconf -sq all.q | sed -e 's/all.q/off.q/' -e 's/^h_rt.*/h_rt 30:00:00/' -e 's/^slots.*/slots 4/'"
        await daemons.admin(f"{copy} >{daemons.folder}/off.q; qconf -Aq {daemons.folder}/off.q; qmod -d off.q")

        queues = await scheduler.queues()

        native = [line.split() for line in (await cluster.shell("qstat -g c")).splitlines()[2:]]
        assert [(each.name, each.idle_cpus, each.cpus) for each in queues] == [
            (name, int(available), int(total)) for name, _, _, _, available, total, *_ in native
        ]
        assert table(queues) == [
            ("all.q", True, None, None, 16, 14, None, 3),
            ("off.q", False, None, 108_000, 4, 0, None, 0),
        ]
        assert [info.queue_name for info in await scheduler.list_jobs()] == ["all.q"] * 4


async def test_condors_pool_is_that_of_condor_status():
    async with private_cluster("condor") as (cluster, _):
        scheduler = await start_one_and_park_three(cluster)

        (pool,) = await until(scheduler.queues, lambda queues: (queues[0].cpus, queues[0].idle_cpus) == (16, 14))

        slot = "condor_status -constraint PartitionableSlot -af TotalSlotCpus Cpus"
        assert await cluster.shell(slot) == f"{pool.cpus} {pool.idle_cpus}\n"
        assert (pool.name, pool.up, pool.waiting_jobs) == ((await scheduler.describe()).cluster, True, 3)


@pytest.mark.on("torque")
async def test_the_torque_stand_ins_queues(cluster):
    batch, short, parked = await (await start_one_and_park_three(cluster, queue_name="short")).queues()
    assert (batch.name, batch.default, batch.waiting_jobs, batch.cpus) == ("batch", True, 0, 16)
    assert (short.max_time, short.waiting_jobs, parked.up) == (60, 3, False)


@pytest.mark.on("direct")
async def test_directs_queue_is_the_host(cluster, scheduler):
    cpus = int(await cluster.shell("grep -c ^processor /proc/cpuinfo"))
    assert await scheduler.queues() == [QueueInfo(name=socket.gethostname(), up=True, default=True, cpus=cpus)]
