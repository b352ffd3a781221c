"""What a campaign says that its jobs used, in its status and its exports. The jobs are scripted."""

import csv
import json
from datetime import UTC, datetime

import attrs
import pytest

from cerulean_async import InvalidInputError, JobUsage, Outcome
from tests.campaigns.kit import campaign, several, stage

USED = JobUsage(cpu_time=15, wall_time=10, peak_memory=50, cpu_efficiency=0.75)


@pytest.fixture
async def sweep(folder, schedulers):
    """On `a`, two tasks of which one is pre-empted once. On `b`, one task that is not measured."""
    endings = iter([Outcome.PREEMPTED])
    schedulers["a"].on_submit = lambda job: job.end(next(endings, Outcome.SUCCEEDED), usage=USED)
    schedulers["b"].on_submit = lambda job: job.end(started_at=datetime.now(UTC))
    stages = stage(2, name="first", clusters="a", resources={"cpus": 2}), stage(1, name="=second", clusters="b")
    await (sweep := campaign(folder, *stages, clusters=several(folder, "a", "b"))).run()
    return sweep


async def test_the_totals_count_every_job_and_guess_nothing(sweep):
    status = await sweep.status()
    first, second = status.stages
    assert attrs.astuple(first.usage) == (3, 0, 30, 45, 60, 50)
    assert attrs.astuple(second.usage) == (1, 1, None, None, None, None)
    assert attrs.astuple(status.usage) == (4, 1, 30, 45, 60, 50)
    assert status.cluster_usage == first.cluster_usage | second.cluster_usage == {"a": first.usage, "b": second.usage}
    assert [task.usage for task in await sweep.tasks()] == [USED, USED, None]


async def test_the_exports_have_each_tasks_usage_or_the_totals(sweep, folder):
    await sweep.export(folder / "tasks.json")
    await sweep.export(folder / "tasks.csv")
    await sweep.export(folder / "totals.txt", totals=True)
    assert [task["usage"] for task in json.loads((folder / "tasks.json").read_text())][1:] == [attrs.asdict(USED), None]
    rows = csv.DictReader((folder / "tasks.csv").read_text().splitlines())
    assert [row["usage.peak_memory"] for row in rows] == ["50", "50", ""]
    assert [line.split(",")[:3] for line in (folder / "totals.txt").read_text().splitlines()[1:]] == [
        *(["first", "a", "3"], ["first", "", "3"], ["'=second", "b", "1"], ["'=second", "", "1"]),
        *(["", "a", "3"], ["", "b", "1"], ["", "", "4"]),
    ]


@pytest.mark.parametrize("method", ["export", "report"])
async def test_nothing_is_written_over_the_database(sweep, method):
    with pytest.raises(InvalidInputError, match="would overwrite the campaign"):
        await getattr(sweep, method)(sweep.state_file)
    assert (await sweep.status()).succeeded
