"""The promise of campaigns, against three real schedulers: whatever is killed or cut, each task runs once."""

import contextlib
import json
import signal
from pathlib import Path

import attrs
import pytest

from cerulean_async.campaigns import Campaign
from tests.campaigns.kit import RECORD, once, query, runs, site
from tests.cli.shell import Shell
from tests.kit.clusters import open_cluster
from tests.kit.relay import Relay
from tests.kit.waiting import until

TASKS = 120


@pytest.mark.slow
@pytest.mark.daemon("sshd", "slurm", "condor", "gridengine")
async def test_every_task_runs_once_through_three_kills_and_an_outage(folder):
    async with contextlib.AsyncExitStack() as stack:
        relay = stack.enter_context(Relay())
        clusters = {}
        for kind in ("slurm", "condor", "gridengine"):
            cluster = await stack.enter_async_context(open_cluster(f"{kind}+ssh"))
            route = {"url": f"slurm+ssh://{relay.alias}", "ssh_config": relay.ssh_config} if kind == "slurm" else {}
            clusters[kind] = attrs.asdict(site(cluster, working_directory=folder, max_active=10, **route))
        stage = {"name": "work", "command": RECORD, "params": {"i": list(range(TASKS))}}
        properties = {"poll_interval": 2, "max_retries": 0}
        (path := folder / "sweep.json").write_text(
            json.dumps({"clusters": clusters, "properties": properties, "jobs": [stage]})
        )
        campaign = Campaign.load(path)

        def runner():  # Its output is not piped, as nothing reads it meanwhile.
            return Shell(Path(__file__).parents[2]).start("campaign", "run", path, stdout=None, stderr=None)

        def submitting():
            tables = campaign.state_file.exists() and query(campaign.state_file, "SELECT 1 FROM sqlite_master")
            return tables and query(campaign.state_file, "SELECT 1 FROM submissions")

        async def slurm_is_down():
            return "slurm" in (await campaign.status()).cluster_problems

        async with runner() as first:
            await until(submitting, interval=0.01)
        async with runner() as second:
            await until(lambda: len(runs(folder)) >= 24)
            relay.refuse()
            relay.cut()
            await until(slurm_is_down)
        async with runner() as third:
            before = len(runs(folder))
            await until(slurm_is_down)
            await until(lambda: len(runs(folder)) >= before + 16)
            relay.refuse(False)
            await until(lambda: len(runs(folder)) >= before + 32 and submitting(), interval=0.01)
        async with runner() as last:
            await last.wait()

    assert [process.returncode for process in (first, second, third, last)] == [*[-signal.SIGKILL] * 3, 0]
    assert runs(folder) == once(TASKS)
    tasks = await campaign.tasks()
    assert {(task.state, task.attempts) for task in tasks} == {("SUCCEEDED", 1)}
    assert {task.cluster for task in tasks} == set(clusters)
