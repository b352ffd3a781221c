"""Campaigns that name their clusters from `clusters.toml`."""

import json

import pytest

from cerulean_async import InvalidInputError
from cerulean_async.campaigns import Campaign, CampaignStateError, TaskState
from cerulean_async.campaigns.run import session
from cerulean_async.schedulers import saved_clusters
from tests.campaigns.kit import GATED, campaign, detach_after, once, query, runs, stage

SAVED = """
default = "alpha"
[clusters.alpha]
url = "slurm+ssh://login.example.org"
prefix = "saved"
state_directory = "saved"
poll_interval = 120
keepalive = 5
job.account = "saved"
[clusters.beta]
url = "condor"
[clusters.faulty]
url = 1
"""


@pytest.fixture
def load(cluster_file):
    cluster_file.write_text(SAVED)

    def load(top, **options):
        (path := cluster_file.with_name("sweep.yaml")).write_text(top + "\njobs: [{name: a, command: x, params: [{}]}]")
        return Campaign.load(path, **options)

    return load


@pytest.mark.parametrize(
    ("top", "urls"),
    [
        (
            "clusters: [alpha, beta, slurm]",
            {"alpha": "slurm+ssh://login.example.org", "beta": "condor", "slurm": "slurm"},
        ),
        ("clusters: beta", {"beta": "condor"}),
        ("clusters: [{url: beta, max_active: 5}]", {"beta": "condor"}),
        ("clusters: {one: beta, two: {url: beta}}", {"one": "condor", "two": "condor"}),
        ("", {"direct": "direct"}),  # The default is not taken.
    ],
)
def test_the_ways_to_name_a_saved_cluster(load, top, urls):
    assert {name: cluster.url for name, cluster in load(top).clusters.items()} == urls


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ("clusters: [alpha, bta]", r"sweep.yaml: clusters\[1\].url: .*did you mean 'beta'.* has alpha, beta"),
        ("clusters: [faulty]", r"sweep.yaml: clusters\[0\].url: /.*clusters.toml: clusters.faulty.url: expected"),
        ("clusters: [beta, beta]", "has 'beta' twice"),
        ("clusters: []", "at least one"),
    ],
)
def test_a_wrong_list_of_clusters_is_refused(load, top, message):
    with pytest.raises(InvalidInputError, match=message):
        load(top)


@pytest.mark.parametrize(("properties", "poll_interval"), [("{}", 120), ("{poll_interval: 30}", 30)])
async def test_the_campaign_wins_over_options_and_they_over_what_is_saved(load, monkeypatch, properties, poll_interval):
    top = f"properties: {properties}\nclusters: [{{url: alpha, prefix: own}}]"
    sweep = load(top, prefix="option", state_directory="option")
    connect = session.scheduler_for

    def report(route, keywords):
        raise LookupError(keywords)

    def spy(cluster, options):
        monkeypatch.setattr(saved_clusters, "build_scheduler", report)
        return connect(cluster, options)

    monkeypatch.setattr(session, "scheduler_for", spy)
    with pytest.raises(LookupError) as raised:
        await sweep.run()
    assert raised.value.args[0] == {
        "prefix": "own",
        "state_directory": "option",
        "poll_interval": poll_interval,
        "keepalive": 5,
        "job_defaults": {"account": "saved"},
    }


async def test_a_name_that_is_edited_midway_loses_no_job_and_repeats_none(cluster_file, folder):
    def pointing_to(records):
        cluster_file.write_text(f'[clusters.lab]\nurl = "direct"\nstate_directory = "{folder / records}"')
        return campaign(folder, stage(1, GATED), clusters=["lab"])

    await detach_after(pointing_to("old"), "started")
    with pytest.raises(CampaignStateError, match=r"lab now leads to .*/new, but has tasks under way .*/old"):
        await (moved := pointing_to("new")).run()
    cluster_file.unlink()
    assert (await moved.cancel()).stages[0].counts == {TaskState.CANCELLED: 1}
    (folder / "ran").unlink(missing_ok=True)
    (folder / "gate").touch()
    assert (await pointing_to("new").run()).succeeded
    assert (await campaign(folder, stage(1, GATED)).run()).succeeded  # A task's identity has nothing of its cluster.
    assert runs(folder) == once(1)
    stored = {name: json.loads(text) for name, text in query(moved.state_file, "SELECT name, settings FROM clusters")}
    assert stored["lab"]["saved_options"] == {"state_directory": str(folder / "new")}
    assert list(stored["here"]) == ["url", "prefix", "ssh_config", "state_directory", "settings"]
