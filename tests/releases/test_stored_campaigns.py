"""Today's code finishes the campaigns that the first release left half done, and runs no task twice."""

import asyncio
import contextlib
import sqlite3

import attrs
import pytest

from cerulean_async.campaigns.state import database
from tests.campaigns.kit import query
from tests.kit.releases import call_in
from tests.kit.waiting import until
from tests.releases import campaign_program

pytestmark = pytest.mark.on("direct")  # What a campaign stores does not depend on the scheduler.

EACH_ONCE = ["report-0.5", *(f"simulate-{i}" for i in range(5))]
FINISHED = ["SUCCEEDED", "FAILED", "SUCCEEDED", "SUCCEEDED", "SUCCEEDED", "SUCCEEDED"]
LAYOUT = """
    SELECT t.type, t.name, c.* FROM sqlite_master t LEFT JOIN pragma_table_info(t.name) c ORDER BY t.name, cid
"""


def runs(folder):
    return sorted((folder / "ran").read_text().split())


async def test_tasks_that_are_done_failed_under_way_and_waiting(first_release, cluster):
    folder = cluster.folder
    campaign_program.write(folder)
    old_ids = await call_in(first_release, campaign_program.store_half_done, folder)
    (folder / "model").write_text("changed on the cluster\n")  # A second upload would undo this.
    campaign = campaign_program.load(folder)

    assert [task.state for task in await campaign.tasks()] == campaign_program.HALF_DONE
    status = await campaign.status()
    assert query(campaign.state_file, "PRAGMA user_version") == [(1,)]  # Only a run migrates the file.
    assert [(failure.reason, failure.tasks) for failure in status.failures] == [("exit code 3", (2,))]

    async def is_attached():
        return running.done() or (await campaign.status()).owner

    running = asyncio.create_task(campaign.run())
    await until(is_attached)
    await cluster.open_gate()
    await running

    tasks = await campaign.tasks()
    assert [(task.state, task.attempts) for task in tasks] == [(state, 1) for state in FINISHED]
    assert [task.job_id for task in tasks[:4]] == old_ids[:4]
    assert runs(folder) == EACH_ONCE
    downloads = {path.name: path.read_text() for path in folder.glob("local/out-*")}
    assert downloads == {"out-0": "model\n"} | {f"out-{i}": "changed on the cluster\n" for i in (2, 3, 4)}

    (folder / "repaired").touch()
    status = await campaign.run(retry_failed=True)
    assert (status.succeeded, status.maybe_stale) == (True, ("report",))
    assert runs(folder) == sorted([*EACH_ONCE, "simulate-1"])
    with database.private_copy(folder / "new.db") as new:
        assert query(campaign.state_file, LAYOUT) == list(map(tuple, new.execute(LAYOUT)))


async def test_needs_and_inputs_that_are_added_at_the_upgrade_run_nothing_again(first_release, cluster):
    folder = cluster.folder
    campaign_program.write(folder)
    await call_in(first_release, campaign_program.store_half_done, folder)
    simulate, report = (campaign := campaign_program.load(folder)).stages
    stages = attrs.evolve(simulate, inputs="model"), attrs.evolve(report, needs="simulate")
    await cluster.open_gate()

    await (campaign := attrs.evolve(campaign, stages=stages)).run()
    assert [task.state for task in await campaign.tasks()] == [*FINISHED[:-1], "BLOCKED"]
    assert runs(folder) == EACH_ONCE[1:]


async def test_a_result_that_the_first_release_made_from_too_few_is_said_to_be_in_doubt(first_release, cluster):
    campaign_program.write(cluster.folder)
    await cluster.open_gate()
    assert await call_in(first_release, campaign_program.fail_and_retry, cluster.folder)
    assert (await campaign_program.load(cluster.folder).status()).maybe_stale == ("report",)


@pytest.mark.parametrize("after_sending", [False, True], ids=["not sent", "sent"])
async def test_a_submit_whose_answer_was_never_noted(first_release, cluster, after_sending):
    folder = cluster.folder
    campaign_program.write(folder)
    await cluster.open_gate()
    old_ids = await call_in(first_release, campaign_program.die_in_a_submit, folder, after_sending)
    campaign = campaign_program.load(folder)
    with contextlib.closing(sqlite3.connect(campaign.state_file)) as database:
        assert database.execute("SELECT count(*) FROM submissions").fetchone() == (1,)

    await campaign.run()

    tasks = await campaign.tasks()
    assert [(task.state, task.attempts) for task in tasks] == [(state, 1) for state in FINISHED]
    assert [task.job_id for task in tasks[: len(old_ids)]] == old_ids
    assert runs(folder) == EACH_ONCE
