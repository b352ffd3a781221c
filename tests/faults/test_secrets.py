"""A secret in `environment` reaches the job, and nothing else that anybody can read."""

import asyncio
import logging
import secrets
import shutil
import stat
import subprocess
import traceback
from pathlib import Path

import pytest

from cerulean_async import CeruleanError, Outcome
from tests.kit import testbed
from tests.kit.clusters import ONE_OF_EACH
from tests.kit.processes import command_lines
from tests.kit.shims import SUBMIT, Shims
from tests.kit.tools import open_to_group_by_default
from tests.kit.waiting import until

FULL_LISTINGS = {
    "direct": "ps -A -ww -o args=",
    "slurm": "scontrol -dd show job {id}; scontrol write batch_script {id} -",
    "condor": "condor_q -long {id}",
    "gridengine": "qstat -j {id}",
    "torque": "qstat -x {id}",
    "pbs": "qstat -f -w {id}",
}


@pytest.fixture
def secret():
    return f"secret{secrets.token_hex(8)}"


def others_can_read(path, top):
    folders = [folder for folder in path.parents if folder.is_relative_to(top)]
    return all(folder.stat().st_mode & 0o011 for folder in folders) and path.stat().st_mode & 0o044


def recording_shim(cluster):
    """The submit command is over too soon for `ps`, so this notes its arguments and its environment."""
    shims = Shims(cluster)
    if name := SUBMIT.get(cluster.kind):
        shims.replace(name, '{ echo "$@"; env; } >>"$here/submitted"; real "$@"')
    return shims.prefix


@pytest.mark.on(*ONE_OF_EACH, "direct", "slurm+openssh")
async def test_a_secret_is_in_no_log_repr_listing_or_file_that_others_can_read(cluster, secret, caplog):
    caplog.set_level(logging.DEBUG)
    scheduler = cluster.connect(prefix=f"umask 000; {recording_shim(cluster)}")
    job = cluster.gated_job(then='rev <<<"$TOKEN"', environment={"TOKEN": secret}, setup="set -x")
    job_id = await scheduler.submit(job)
    await until(lambda: cluster.exists("gate.reached"), timeout=200, interval=0.3)
    listing = await cluster.shell(FULL_LISTINGS[cluster.kind].format(id=job_id))
    assert "job.sh" in listing or "cerulean" in listing
    seen = {
        "scheduler": listing,
        "ps": command_lines().decode(errors="replace"),
        "running": await scheduler.get_info(job_id),
    }
    await cluster.open_gate()
    info = await scheduler.wait(job_id)
    assert await cluster.read(info.stdout_file) == f"{secret[::-1]}\n"

    seen |= {"ended": info, "description": job, "object": scheduler, "log": caplog.text, "tasks": asyncio.all_tasks()}
    assert "Listed the queue" in caplog.text
    assert [where for where, thing in seen.items() if secret in f"{thing!r} {thing}"] == []
    holders = [
        path for path in Path(cluster.folder).rglob("*") if path.is_file() and secret.encode() in path.read_bytes()
    ]
    assert [path.name for path in holders] == ["tasks"]
    assert not others_can_read(holders[0], cluster.folder)
    assert stat.S_IMODE(holders[0].parent.stat().st_mode) == 0o700
    if cluster.kind in testbed.PREFIXES:
        spool = subprocess.run(
            ["grep", "-rlsF", "-D", "skip", "-f-", testbed.TESTBED / cluster.kind],
            input=secret.encode(),
            stdout=subprocess.PIPE,
        )
        assert spool.stdout == b""


@pytest.mark.on("direct", "slurm+ssh")
async def test_no_failure_repeats_a_secret(cluster, scheduler, secret, caplog):
    caplog.set_level(logging.DEBUG)
    environment = {"TOKEN": secret}
    await scheduler.submit(cluster.job("true"), key="taken")
    failures = [
        lambda: scheduler.submit(cluster.job("true", environment=environment), key="taken"),
        lambda: scheduler.submit(cluster.job("true", environment={"TOKEN": f"{secret}\0"})),
        lambda: scheduler.submit(cluster.job("true", environment={f"TOKEN={secret}": ""})),
        lambda: scheduler.submit(cluster.job("true", environment=[f"TOKEN={secret}"])),
        lambda: scheduler.submit(cluster.job("true", environment=environment, extra_scheduler_options="--no-such")),
        lambda: cluster.connect(state_directory="/dev/null/state").submit(cluster.job("true", environment=environment)),
    ]
    shown = []
    for failure in failures:
        with pytest.raises(CeruleanError) as caught:
            await failure()
        shown += [repr(caught.value), *traceback.format_exception(caught.value)]
    for fields in ({"setup": "set -x; false"}, {"environment": {"UID": secret}, "setup": "set -xv"}):
        info = await scheduler.run(cluster.job("true", **{"environment": environment, **fields}))
        assert info.outcome is Outcome.START_FAILURE
        shown += [repr(info), await cluster.read(info.stderr_file)]
    assert [text for text in [*shown, caplog.text] if secret in text] == []


@pytest.mark.on("direct+ssh")
async def test_a_prefix_that_traces_does_not_put_a_secret_in_an_error(cluster, secret, caplog):
    scheduler = cluster.connect(prefix="set -xv", state_directory="/dev/null/state")
    with pytest.raises(CeruleanError) as caught:
        await scheduler.submit(cluster.job("true", environment={"TOKEN": secret}))
    assert "Not a directory" in str(caught.value)
    assert secret not in f"{caught.value} {caplog.text}"


def modes(folders):
    return {stat.S_IMODE(folder.stat().st_mode) for folder in folders}


@pytest.mark.on("direct", "slurm+ssh")
async def test_a_default_acl_opens_no_folder_of_the_record(cluster, scheduler):
    open_to_group_by_default(cluster.folder)
    state = cluster.folder / "state"

    for _ in range(2):  # The second time, the client has been here before.
        assert (await scheduler.run(cluster.job("true"))).outcome is Outcome.SUCCEEDED
        assert modes(state.glob("**/")) == {0o700}
        shutil.rmtree(state)


@pytest.mark.on("direct")
async def test_a_state_directory_that_was_left_open_is_closed(cluster):
    await cluster.connect().run(cluster.job("true"))
    await cluster.shell("chmod -R g+rwX state")

    await cluster.connect().run(cluster.job("true"))

    state = cluster.folder / "state"
    assert modes([state, state / "v1", *state.glob("v1/*"), *state.glob("v1/*/jobs")]) == {0o700}


@pytest.mark.on("direct")
@pytest.mark.parametrize("own", ["home", "project"])
async def test_a_folder_of_the_user_s_own_keeps_its_mode(cluster, own, monkeypatch):
    monkeypatch.setenv("HOME", str(cluster.folder / "home"))
    await cluster.shell("mkdir -m 750 home project; touch project/.notes")
    open_to_group_by_default(cluster.folder / own)

    await cluster.connect(state_directory=str(cluster.folder / own)).run(cluster.job("true"))

    assert (modes([cluster.folder / own]), modes((cluster.folder / own).glob("v1/**/"))) == ({0o750}, {0o700})
