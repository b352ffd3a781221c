"""What the campaign tests share."""

import asyncio
import contextlib
import sqlite3
from collections import Counter

from cerulean_async.campaigns import Campaign, Cluster, Stage, TaskState
from cerulean_async.campaigns.campaign import plan_stages
from cerulean_async.campaigns.plan.tasks import expand_campaign
from cerulean_async.campaigns.values import decode

RECORD = "echo {{i}} >>ran"
"""A command that leaves one line for each time that it runs."""
GATED = f"{RECORD}; while [[ -e ran && ! -e gate ]]; do sleep 0.1; done"


def site(cluster, **settings):
    """The campaign's view of a `cluster` fixture."""
    options = {key: cluster.options.get(key) or "" for key in ("prefix", "ssh_config", "state_directory")}
    return Cluster(settings.pop("url", cluster.url), **{**options, "working_directory": cluster.folder, **settings})


def here(folder, **settings):
    """This machine as a cluster."""
    return Cluster("direct", **{"state_directory": folder / "state", "max_active": 8, **settings})


def several(folder, *names, **settings):
    """Clusters on this machine, each with a working directory and a state directory that bear its name."""
    return {
        name: here(folder, working_directory=name, state_directory=folder / "states" / name, **settings)
        for name in names
    }


def campaign(folder, *stages, clusters=None, **properties):
    return Campaign(
        stages,
        state_file=folder / "campaign.db",
        clusters=clusters or {"here": here(folder)},
        properties={"poll_interval": 0.5, **properties},
        directory=folder,
    )


def stage(count, command=RECORD, name="work", **keys):
    return Stage(name=name, command=command, params={"i": range(count)}, **keys)


def runs(folder):
    """How often each task ran."""
    path = folder / "ran"
    return Counter(map(int, path.read_text().split())) if path.exists() else Counter()


def once(count):
    return Counter(range(count))


async def states(sweep):
    return Counter(task.state for task in await sweep.tasks())


def query(state_file, sql):
    """Ask the database, as its documented format allows."""
    with contextlib.closing(sqlite3.connect(state_file, timeout=60)) as db:
        return db.execute(sql).fetchall()


def change(state_file, sql):
    with contextlib.closing(sqlite3.connect(state_file, timeout=60)) as db, db:
        db.execute(sql)


async def detach_after(sweep, kind, count=1):
    """Run until there have been so many events of that kind."""
    async with contextlib.aclosing(sweep.events()) as events:
        async for event in events:
            if event.kind == kind:
                count -= 1
            if not count:
                return
    raise AssertionError(f"the campaign ended before enough {kind} events")


@contextlib.asynccontextmanager
async def running(sweep):
    """Run in the background. Yields the list of events so far, and the task."""
    events = []

    async def run():
        async for event in sweep.events():
            events.append(event)

    task = asyncio.create_task(run())
    try:
        yield events, task
    finally:
        task.cancel()
        await asyncio.wait([task])


def kinds(events):
    return Counter(event.kind for event in events)


def planned(path):
    """The parameters of each stage of a campaign file, as it is checked before a run."""
    stages = expand_campaign(plan_stages(Campaign.load(path), path))
    return [list(map(decode, tasks.values())) for tasks in stages.values()]


def shim(folder, name, body):
    """Put a wrapper round a scheduler's command, and return the prefix that brings it into force."""
    (folder / "shims").mkdir(exist_ok=True)
    (path := folder / "shims" / name).write_text(f"#!/bin/bash\ncd {folder}\n{body}\n")
    path.chmod(0o755)
    return f"PATH={folder}/shims:$PATH;"


SUCCEEDED, FAILED, SKIPPED = TaskState.SUCCEEDED, TaskState.FAILED, TaskState.SKIPPED
