import pytest

from cerulean_async.campaigns.run import session
from tests.campaigns.scripted import ScriptedSchedulers


@pytest.fixture
def schedulers(monkeypatch):
    """Gives every cluster of a run a `ScriptedScheduler`. `kit.several` makes the clusters for its names."""
    schedulers = ScriptedSchedulers()
    monkeypatch.setattr(session, "scheduler_for", schedulers.scheduler_for)
    return schedulers


@pytest.fixture
def scripted(schedulers):
    """The `ScriptedScheduler` behind the one cluster that `kit.campaign` has by default."""
    return schedulers["state"]
