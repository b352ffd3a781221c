"""A caller's campaign. Both an earlier release and today's code run it, so it uses only the API."""

import asyncio
import json
import os
from pathlib import Path

from cerulean_async import Scheduler
from cerulean_async.campaigns import Campaign
from tests.kit.waiting import until

HALF_DONE = ["SUCCEEDED", "FAILED", "RUNNING", "RUNNING", "PENDING", "PENDING"]

# Task 1 fails until the file `repaired` exists, and those from 2 on wait at a gate.
_SIMULATE = """echo simulate-{{i}} >>ran
[[ {{i}} != 1 || -e repaired ]] || exit 3
while [[ {{i}} -ge 2 && -e ran && ! -e gate ]]; do sleep 0.1; done
cat model >out-{{i}}"""


def write(folder):
    """Write the campaign's file. Its jobs work in `folder`, and its local files are in `folder/local`."""
    cluster = {"url": "direct", "state_directory": f"{folder}/state", "working_directory": str(folder), "max_active": 2}
    simulate = {"name": "simulate", "command": _SIMULATE, "params": {"i": list(range(5))}, "resources": {"time": "10"}}
    simulate |= {"environment": {"NOTE": "é"}, "upload": ["model"], "download": ["out-{{i}}"]}
    report = {"name": "report", "command": "echo report-{{rate}} >>ran", "params": [{"rate": 0.5}]}
    document = {"clusters": {"here": cluster}, "properties": {"poll_interval": 0.5}, "jobs": [simulate, report]}
    (folder / "local").mkdir()
    (folder / "local/model").write_text("model\n")
    (folder / "local/sweep.yaml").write_text(json.dumps(document))


def load(folder):
    return Campaign.load(Path(folder, "local/sweep.yaml"))


async def store_half_done(folder):
    """Detach when the tasks' states are `HALF_DONE`, and return their job ids."""
    campaign, kinds = load(folder), []

    async def run():
        async for event in campaign.events():
            kinds.append(event.kind)

    async def is_half_done():
        assert not running.done(), running.result()
        return "submitted" in kinds and [task.state for task in await campaign.tasks()] == HALF_DONE

    running = asyncio.create_task(run())
    await until(is_half_done)
    running.cancel()
    await asyncio.wait([running])
    return [task.job_id for task in await campaign.tasks()]


async def fail_and_retry(folder):
    await load(folder).run()
    Path(folder, "repaired").touch()
    return (await load(folder).run(retry_failed=True)).succeeded


async def die_in_a_submit(folder, after_sending):
    """End the process when the first submit is in the database, but the scheduler's answer to it is not."""
    submit_many = Scheduler.submit_many

    async def submit_and_die(*arguments, **keywords):
        job_ids = await submit_many(*arguments, **keywords) if after_sending else []
        print(json.dumps(job_ids), flush=True)
        os._exit(0)

    Scheduler.submit_many = submit_and_die
    await load(folder).run()
