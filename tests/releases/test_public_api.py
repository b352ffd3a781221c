"""Whatever the first release exported, and every option of its command, is still there."""

import asyncio
import inspect
import pickle

import click
import pytest

import cerulean_async
from cerulean_async import JobInfo, KeyConflictError, RemotePath, Scheduler, TorqueScheduler, campaigns
from cerulean_async.cli import main
from tests.kit.releases import call_in
from tests.releases.public_api import breaks, describe


@pytest.fixture(scope="session")
def released(first_release):
    return asyncio.run(call_in(first_release, describe))


@pytest.fixture
def now_breaks(released):
    return lambda: breaks(released, describe())


def subcommand(*names):
    command = main
    for name in names:
        command = command.get_command(click.Context(command), name)
    return command


def test_nothing_that_was_released_is_lost(now_breaks):
    assert now_breaks() == []


# The rest take something away, to show that the test above would notice.


def test_a_lost_export_is_noticed(now_breaks, monkeypatch):
    monkeypatch.setattr(cerulean_async, "__all__", set(cerulean_async.__all__) - {"copy"})
    monkeypatch.setattr(campaigns, "__all__", set(campaigns.__all__) - {"Transfer"})
    assert {"copy is gone", "campaigns.Transfer is gone"} <= set(now_breaks())


def test_a_move_to_another_module_is_noticed(now_breaks, monkeypatch):
    monkeypatch.setattr(cerulean_async.current_job, "__module__", "cerulean_async.elsewhere")
    assert now_breaks() == ["current_job has lost the module cerulean_async.jobs.current, which pickles name"]


def test_every_export_can_be_found_where_its_pickle_says():
    exports = [getattr(module, name) for module in (cerulean_async, campaigns) for name in module.__all__]
    assert pickle.loads(pickle.dumps(exports)) == exports


def test_lost_members_are_noticed(now_breaks, monkeypatch):
    stage_status = inspect.get_annotations(campaigns.Status)["stages"].__args__[0]
    monkeypatch.delattr(RemotePath, "read_bytes")
    monkeypatch.delattr(RemotePath, "__truediv__")
    monkeypatch.delattr(JobInfo, "nodes")
    monkeypatch.delitem(JobInfo.__annotations__, "nodes")
    monkeypatch.delattr(stage_status, "done")
    monkeypatch.setattr(KeyConflictError.__base__, "__init__", lambda self, message, key: None)
    monkeypatch.setattr(cerulean_async, "JobStatus", cerulean_async.JobStatus.__base__("JobStatus", {"DONE": "over"}))
    assert {
        "RemotePath.read_bytes is gone",
        "RemotePath.__truediv__ is gone",
        "JobInfo.nodes is gone",
        "campaigns.Status.stages[].done is gone",
        "KeyConflictError.key is gone",
        "JobStatus.WAITING is gone",
        "JobStatus.DONE has lost the value 'DONE'",
    } <= set(now_breaks())


def test_a_lost_base_class_is_noticed(now_breaks, monkeypatch):
    monkeypatch.setattr(cerulean_async, "HostKeyError", type("HostKeyError", (cerulean_async.CeruleanError,), {}))
    lost = {f"HostKeyError has lost the base class {base}" for base in ("LoginError", "PermissionError", "OSError")}
    assert lost <= set(now_breaks())


@pytest.mark.parametrize(
    ("definition", "complaints"),
    [
        ("async def wait(self, job_id, timeout=None, *, more=None)", []),
        ("async def wait(self, job_id=None, *, timeout=None)", []),
        ("async def wait(self, job_id)", ["has lost the keyword timeout"]),
        ("async def wait(self, job_id, /, *, timeout=None)", ["has lost the keyword job_id"]),
        ("async def wait(self, *, job_id, timeout=None)", ["has lost job_id at position 0"]),
        ("async def wait(self, timeout=None, job_id=None)", ["has lost job_id at position 0"]),
        ("async def wait(self, job_id, *, timeout)", ["now requires timeout"]),
        ("async def wait(self, job_id, more, *, timeout=None)", ["now requires more"]),
        ("def wait(self, job_id, *, timeout=None)", ["has lost use with await"]),
    ],
)
def test_a_signature_may_grow_but_not_shrink(now_breaks, monkeypatch, definition, complaints):
    exec(f"{definition}: ...", namespace := {})
    monkeypatch.setattr(Scheduler, "wait", namespace["wait"])
    about_wait = [line for line in now_breaks() if line.startswith("Scheduler.wait ")]
    assert about_wait == [f"Scheduler.wait {complaint}" for complaint in complaints]


def test_a_lost_keyword_that_no_signature_shows_is_noticed(now_breaks, monkeypatch):
    original = TorqueScheduler.__init__

    def without_grace_period(self, terminal, prefix="", **settings):
        if "grace_period" in settings:
            raise TypeError
        original(self, terminal, prefix, **settings)

    monkeypatch.setattr(TorqueScheduler, "__init__", without_grace_period)
    assert {
        "TorqueScheduler() has lost the keyword grace_period",
        "connect('torque+ssh://localhost') has lost the keyword grace_period",
    } <= set(now_breaks())


def test_lost_subcommands_options_and_arguments_are_noticed(now_breaks, monkeypatch):
    monkeypatch.delitem(subcommand("campaign").commands, "retry")
    monkeypatch.setattr(subcommand("wait"), "params", [click.Option(["--key"]), click.Option(["--new"], required=True)])
    assert {
        "cerulean campaign retry is gone",
        "cerulean wait --timeout is gone",
        "cerulean wait -k is gone",
        "cerulean wait --key has lost use more than once",
        "cerulean wait has lost any number of arguments from position 0",
        "cerulean wait now requires --new",
    } <= set(now_breaks())
