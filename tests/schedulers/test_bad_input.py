"""Bad input is refused by name, before anything is sent."""

import copy
import pickle
from datetime import timedelta

import attrs
import pytest

import cerulean_async
from cerulean_async import InvalidInputError, JobDescription, PartialSubmitError, connect
from cerulean_async.jobs.spec import fingerprint, snapshot
from cerulean_async.terminals.transport import Transport


@pytest.fixture(autouse=True)
def nothing_is_sent(monkeypatch):
    monkeypatch.setattr(Transport, "request", lambda *_, **__: pytest.fail("something was sent"))


async def refusal(kind, **fields):
    async with connect(kind) as scheduler:
        with pytest.raises(InvalidInputError) as raised:
            await scheduler.submit(JobDescription(**{"command": "true", **fields}))
    assert str(raised.value).startswith(raised.value.field)
    return raised.value


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("command", value) for value in (None, "", " \n", ["ls"], "a\0b")),
        *(("arguments", value) for value in ("one string", [None], [b"x"], [True], ["\0"], ["\ud800"], ["x" * 2**17])),
        ("arguments", ["x" * 100_000] * 11),
        *(("environment", value) for value in ({"1A": ""}, {"A-B": ""}, {"A\n": ""}, {"A": None}, {"A": "\0"}, ["A"])),
        *(("time_reserved", value) for value in (-1, 0, "1h", True, float("nan"), float("inf"), timedelta())),
        *(
            ("memory", value)
            for value in ("lots", "4 monkeys", "4X", "", "-4G", "0G", 0, -1, "nan", "1,5G", "9999999T", [4])
        ),
        *(("num_nodes", value) for value in (0, 1.5, "2", True)),
        ("gpus_per_node", -1),
        ("working_directory", 7),
        ("stdout_file", ""),
        ("name", 7),
        ("queue_name", "a b"),
        ("account", "a\nqueue 5"),
        ("notify_email", "$(id)@example.org"),
        ("include_nodes", "n1"),
        ("exclude_nodes", ["n1|n2"]),
        ("after", "123"),
        ("after", ["--all"]),
        ("rerunnable", "no"),
        ("launcher", "ibrun"),
        ("setup", [1]),
    ],
    ids=lambda value: repr(value)[:20],
)
async def test_a_bad_field_is_named(field, value):
    assert (await refusal("slurm", **{field: value})).field.startswith(field)


async def test_a_wrong_type_is_a_type_error_too():
    assert isinstance(await refusal("slurm", num_nodes="2"), TypeError)


async def test_host_lists_must_leave_enough_hosts():
    assert (await refusal("slurm", include_nodes=["a"], exclude_nodes=["a"])).field == "exclude_nodes"
    assert (await refusal("slurm", include_nodes=["a"], num_nodes=2)).field == "include_nodes"


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("direct", "notify_email", "me@example.org"),
        ("direct", "exclude_nodes", ["a"]),
        ("direct", "launcher", "srun"),
        ("slurm", "extra_scheduler_options", "--qos=x --array=1-3"),
        ("torque", "exclude_nodes", ["a"]),
        ("torque", "system_out_file", "a b"),
        ("torque", "extra_scheduler_options", "-t 1-3"),
        ("condor", "queue_name", "batch"),
        ("condor", "num_nodes", 2),
        ("condor", "system_err_file", "$$(crash)"),
        ("condor", "extra_scheduler_options", ["rank = Memory", "queue 5"]),
        ("gridengine", "num_nodes", 2),
        ("gridengine", "gpus_per_node", 1),
        ("gridengine", "system_out_file", "a,b"),
    ],
)
async def test_what_a_scheduler_cannot_honour_is_refused(kind, field, value):
    assert (await refusal(kind, **{field: value})).field == field


@pytest.mark.parametrize("kind", ["direct", "slurm", "torque", "condor", "gridengine"])
@pytest.mark.parametrize("job_id", ["", "abc", "-u", "1 2", "1;id", "1\n", "*", "١٢", 12, None])
async def test_a_malformed_id_is_refused(kind, job_id):
    async with connect(kind) as scheduler:
        for call in (scheduler.get_status, scheduler.wait, scheduler.cancel, scheduler.forget):
            with pytest.raises(InvalidInputError, match="job_id"):
                await call(job_id)


@pytest.mark.parametrize(
    "url",
    [
        *("", "nqs", "slurm+ssh", "slurm://a", "ssh://a", "slurm+rsh://a", "slurm+ssh://", "slurm+ssh://a:x"),
        *("slurm+ssh://a:99999", "slurm+ssh://a/path", "slurm+ssh://a?x=1", "slurm+ssh://me:hunter2@a", None),
    ],
)
def test_a_malformed_url_is_refused(url):
    with pytest.raises(InvalidInputError, match="url") as raised:
        connect(url)
    assert "hunter2" not in str(raised.value)


def test_a_url_gives_its_scheduler_and_terminal_without_connecting():
    assert repr(connect("condor+openssh://me@Alias:2200")) == "<CondorScheduler on me@Alias:2200>"
    assert (
        type(connect("gridengine+ssh://[::1]", memory_resource="mem_free", password="x").terminal).__name__
        == "SshTerminal"
    )
    with pytest.raises(InvalidInputError, match="pasword"):
        connect("slurm+ssh://a", pasword="x")


@pytest.mark.parametrize(
    ("memory", "megabytes"),
    [("4G", 4096), ("1.5GB", 1536), ("2 GiB", 2048), ("512m", 512), ("100K", 1), ("300", 300), (0.5, 1)],
)
def test_units_of_memory_are_binary(memory, megabytes):
    assert snapshot(JobDescription(command="true", memory=memory)).resources.memory == megabytes


def test_every_field_is_checked_and_counts_for_the_key():
    values = {"arguments": ["x"], "environment": {"A": ""}, "rerunnable": True, "launcher": "srun"}
    values |= {"hold": True, "requeue_on": [99]}
    values |= {name: ["1"] for name in ("include_nodes", "exclude_nodes", "after", "input_files", "output_files")}
    for field in attrs.fields(JobDescription):
        value = values.get(field.name, 1 if "int" in str(field.type) or "float" in str(field.type) else "x")
        changed = JobDescription(**{"command": "true", field.name: value})
        assert fingerprint([snapshot(changed)]) != fingerprint([snapshot(JobDescription(command="true"))]), field.name


def test_a_snapshot_does_not_follow_its_description():
    description = JobDescription(command="true", arguments=["a"], environment={"TOKEN": "hunter2"})
    spec = snapshot(description)
    assert "hunter2" not in repr(description) + repr(spec)
    description.arguments.append("b")
    description.environment.clear()
    assert (spec.arguments, spec.environment) == (("a",), {"TOKEN": "hunter2"})


def test_errors_survive_copying_and_share_one_base():
    error = PartialSubmitError("words", "k", ["1", None])
    for twin in (copy.copy(error), pickle.loads(pickle.dumps(error))):
        assert (type(twin), str(twin), twin.key, twin.job_ids) == (PartialSubmitError, "words", "k", ["1", None])
    errors = [getattr(cerulean_async, name) for name in cerulean_async.__all__ if name.endswith("Error")]
    assert all(issubclass(kind, cerulean_async.CeruleanError) for kind in errors)
