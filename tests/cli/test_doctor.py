"""`cerulean doctor`."""

import os
import re

import pytest

from cerulean_async import RecordError
from tests.kit.clusters import UNSHARED
from tests.kit.relay import Relay
from tests.kit.shims import Shims
from tests.kit.sshd import private_sshd


async def failure(cerulean, *options):
    findings = await cerulean.json("doctor", *options, code=1)
    results = [finding["result"] for finding in findings]
    at = results.index("failed")
    assert results == ["ok"] * at + ["failed"] + ["skipped"] * (4 - at)
    return f"{findings[at]['check']}: {findings[at]['detail']}"


@pytest.mark.on("slurm+ssh", "direct")
async def test_a_healthy_cluster_passes_and_keeps_no_trace(cerulean, cluster, scheduler):
    report = (await cerulean("doctor")).stdout
    assert [line.split()[0] for line in report.splitlines()] == ["ok"] * 5
    assert (await scheduler.describe()).version in report
    assert await scheduler.list_jobs() == []
    assert await cluster.shell("ls state") == "v1\n"


@pytest.mark.on("direct")
async def test_a_state_directory_without_hard_links_fails_as_a_submit_does(cerulean, cluster, monkeypatch):
    (cluster.folder / "bin").mkdir()
    (cluster.folder / "bin/ln").write_text("#!/bin/sh\necho 'ln: x: Operation not permitted' >&2; exit 1\n")
    (cluster.folder / "bin/ln").chmod(0o755)
    monkeypatch.setenv("PATH", str(cluster.folder / "bin"), prepend=os.pathsep)
    cerulean.variables["PATH"] = os.environ["PATH"]

    assert re.match("state directory: cannot write .*ln: x: Operation not permitted", await failure(cerulean))
    with pytest.raises(RecordError, match="Operation not permitted"):
        await cluster.connect().submit(cluster.job("true"))


@pytest.mark.on("slurm+ssh")
@pytest.mark.parametrize(
    ("options", "check", "advice"),
    [
        (["--prefix", "PATH=/nowhere"], "scheduler", '--prefix "module load slurm;"'),
        (["--state-directory", "/usr/cerulean"], "state directory", "Pass a --state-directory"),
        (["--queue", "nowhere"], "test job", "Pass the --queue"),
    ],
)
async def test_each_failure_says_what_to_do(cerulean, options, check, advice):
    found = await failure(cerulean, *options)
    assert found.startswith(f"{check}: ")
    assert advice in found


@pytest.mark.on("slurm+ssh")
async def test_a_test_job_that_does_not_start_is_cancelled(cerulean, scheduler):
    assert "JobHeldUser" in await failure(cerulean, "--extra=--hold", "--timeout", "1s")
    (job,) = await scheduler.list_jobs()
    assert (await scheduler.wait(job.job_id)).outcome == "CANCELLED"


@pytest.mark.on("slurm+ssh")
async def test_a_test_job_that_cannot_start_blames_the_state_directory_only_if_its_node_lacks_that(cerulean, cluster):
    found = await failure(cerulean, "--extra=--chdir=/nowhere")
    assert re.search(r"START_FAILURE: the working directory /nowhere .*\. See: cerulean logs \d+$", found)

    shims = Shims(cluster)
    hide_the_record = f'sed "s|{cluster.folder}/state|/nowhere|" job.sh >"$here/job.sh"'
    shims.replace("sbatch", hide_the_record + '; real "${@:1:$#-1}" "$here/job.sh"')
    found = await failure(cerulean, "--prefix", shims.prefix)
    assert re.search(r"START_FAILURE: it never reached its record .*\. Pass a --state-directory", found)


@pytest.mark.on("direct")
@pytest.mark.parametrize("name", ["state", "state/v1"])
async def test_a_state_directory_that_is_open_to_others_fails_until_the_next_submit(cerulean, cluster, scheduler, name):
    await cluster.shell(f"mkdir -p -m 700 state state/v1; chmod g+rx {name}")

    found = await failure(cerulean)
    assert found.startswith(f"state directory: {cluster.folder / name} is open to other users (drwxr-x---)")

    await scheduler.run(cluster.job("true"))
    await cerulean("doctor", "--no-job")


@pytest.mark.daemon("sshd")
async def test_a_host_that_cannot_be_reached_fails_the_login(folder, shell_in):
    with Relay() as relay:
        relay.refuse()
        found = await failure(shell_in(folder, f"slurm+ssh://{relay.alias}", ssh_config=relay.ssh_config))
    assert found.startswith("login: cannot connect")


async def test_an_account_without_a_shell_fails_at_bash(folder, shell_in):
    with private_sshd(shell="/usr/sbin/nologin") as sshd:
        found = await failure(shell_in(folder, f"direct+ssh://{sshd.alias}", ssh_config=sshd.ssh_config))
    assert found.startswith("bash: bash did not start")


@pytest.mark.on(UNSHARED)
async def test_a_pool_without_shared_files_is_found_out_and_passes_with_the_setting(cerulean, cluster):
    assert re.match(
        r"test job: .*cannot see the state directory.* --set shared_file_system=false", await failure(cerulean)
    )

    findings = await cerulean.json("doctor", "--set", "shared_file_system=false")
    assert findings[-1]["detail"].endswith("its files were carried there and back")
    assert await cluster.shell("ls state") == "v1\n"
